"""Randomised residuals for censored values (after Dunn and Smyth 1996).

All values in a censored range are reported as one number. That point mass has no spread, and it
can lie far from the values just outside the range, so a residual from it would mean nothing. Here
the range shrinks to a point, and the values in it become that point plus normal noise. Observed
and simulated values are treated alike, so they stay exchangeable whatever the size of that noise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, quiet_nan
from posterity.robust import column_quantiles

_FEWEST_UNCENSORED = 8
"""They give a column's standard deviation to about a quarter."""


def is_censored(values: Floats, ranges: Floats | None) -> NDArray[np.bool_]:
    """Which values lie in their column's range, as `Problem.censoring` gives them."""
    if ranges is None:
        return np.zeros(values.shape, bool)
    return (ranges[:, 0] <= values) & (values <= ranges[:, 1])


@dataclass(frozen=True, eq=False)
class Jitter:
    """Spreads out the point masses, on the scale of the simulations' own noise."""

    ranges: Floats | None
    spread: Floats | float = 0.0

    @classmethod
    def of(cls, ranges: Floats | None, x: Floats) -> "Jitter":
        if ranges is None:
            return cls(None)
        with quiet_nan():
            censored = is_censored(x, ranges)
            uncensored = np.where(censored, np.nan, _collapsed(x, ranges))
            is_known = (~np.isnan(uncensored)).sum(axis=0) >= _FEWEST_UNCENSORED
            own = np.where(is_known, np.nanstd(uncensored, axis=0), np.nan)
            # The more are censored, the more the rest are a tail, narrower than the noise.
            own *= 0.5 + 2 * censored.mean(axis=0)
            # Where nearly all are censored, the other columns or the bound must give the scale.
            usual = column_quantiles(own[:, None], np.array([0.5])).item()
            borrowed = np.fmax(usual, np.abs(_bound(ranges)) / 3)
        return cls(ranges, np.where(is_known, own, np.where(borrowed > 0, borrowed, 1)))

    def __call__(self, values: Floats, rng: np.random.Generator) -> Floats:
        if self.ranges is None:
            return values
        noise = self.spread * rng.standard_normal(values.shape)
        return _collapsed(values, self.ranges) + is_censored(values, self.ranges) * noise


def _bound(ranges: Floats) -> Floats:
    return np.where(np.isfinite(ranges[:, 1]), ranges[:, 1], ranges[:, 0])


def _collapsed(values: Floats, ranges: Floats) -> Floats:
    """With each range taken out of the number line."""
    outside = values - np.clip(values, ranges[:, 0], ranges[:, 1])
    return np.where(np.isnan(ranges[:, 0]), values, _bound(ranges) + outside)
