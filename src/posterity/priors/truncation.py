"""A law truncated to an interval, and its probability integral transform to a standard normal.

With F the truncated distribution function, u = Φ⁻¹(F(y)), and back y = F⁻¹(Φ(u)).
"""

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors.laws import NormalLaw, UniformLaw, UnivariateLaw, log_between

_EDGE = 8.3
"""Where a value exactly on a bound lands: the normal quantile of float64's resolution."""


class Truncated:
    """Works in whichever tail is smaller, to avoid cancellation near 1."""

    def __init__(self, law: UnivariateLaw, low: float, high: float) -> None:
        self.law = law
        self.low, self.high = max(low, law.support[0]), min(high, law.support[1])
        self._is_normal = isinstance(law, NormalLaw) and (self.low, self.high) == law.support
        with np.errstate(all="ignore"):
            ends = np.array([self.low, self.high])
            self._log_below = law.log_cdf(ends)[0]
            self._log_above = law.log_sf(ends)[1]
            self.log_mass = float(log_between(law, ends[:1], ends[1:])[0])

    @np.errstate(all="ignore")
    def log_pdf(self, y: Floats) -> Floats:
        """The log density, for values that the caller knows to lie inside."""
        return self.law.log_pdf(np.clip(y, self.low, self.high)) - self.log_mass

    @np.errstate(all="ignore")
    def normal_score(self, y: Floats) -> Floats:
        """Φ⁻¹(F(y)), infinite on and beyond the bounds."""
        if self._is_normal and isinstance(self.law, NormalLaw):
            return (y - self.law.location) / self.law.scale
        y = np.clip(y, self.low, self.high)
        if isinstance(self.law, UniformLaw):
            below, above = y - self.low, self.high - y
            tail = special.ndtri(np.minimum(below, above) / (self.high - self.low))
        else:
            below = log_between(self.law, np.array([self.low]), y)
            above = log_between(self.law, y, np.array([self.high]))
            tail = special.ndtri_exp(np.minimum(below, above) - self.log_mass)
        return np.where(below < above, tail, -tail)

    def to_real(self, y: Floats) -> Floats:
        return np.nan_to_num(self.normal_score(y), nan=np.nan, posinf=_EDGE, neginf=-_EDGE)

    @np.errstate(all="ignore")
    def from_real(self, u: Floats) -> Floats:
        """F⁻¹(Φ(u))."""
        if self._is_normal and isinstance(self.law, NormalLaw):
            return self.law.location + self.law.scale * u
        if isinstance(self.law, UniformLaw):
            inset = (self.high - self.low) * special.ndtr(-np.abs(u))
            return np.where(u < 0, self.low + inset, self.high - inset)
        below = np.logaddexp(self._log_below, special.log_ndtr(u) + self.log_mass)
        above = np.logaddexp(self._log_above, special.log_ndtr(-u) + self.log_mass)
        is_lower = below < above
        y = np.empty_like(u)
        y[is_lower] = self.law.from_log_cdf(below[is_lower])
        y[~is_lower] = self.law.from_log_sf(above[~is_lower])
        return y
