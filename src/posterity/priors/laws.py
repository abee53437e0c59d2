"""Untruncated distributions, with both tails in log space so that far truncations stay exact."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special

from posterity.arrays import Floats

LOG_HALF = float(np.log(0.5))
_LOG_ROOT_TWO_PI = float(0.5 * np.log(2 * np.pi))
_LOG_UNDERFLOW = -600.0
"""A tail probability below e⁻⁶⁰⁰ is near the end of float64, so it is computed as a logarithm."""
_LOG_FAR = -15.0
"""Below it, a tail that SciPy finds as one minus the other has few digits."""


def log1mexp(a: Floats) -> Floats:
    """ln(1 − eᵃ) for a ≤ 0."""
    return np.where(a > LOG_HALF, np.log(-np.expm1(a)), np.log1p(-np.exp(a)))


def standard_normal_log_pdf(u: Floats) -> Floats:
    return -0.5 * u * u - _LOG_ROOT_TWO_PI


class Tails(Protocol):
    def log_cdf(self, y: Floats, /) -> Floats: ...
    def log_sf(self, y: Floats, /) -> Floats: ...


class UnivariateLaw(Tails, Protocol):
    """A distribution on an interval. The inverses are only asked for tails of at most a half."""

    @property
    def support(self) -> tuple[float, float]: ...
    def log_pdf(self, y: Floats) -> Floats: ...
    def from_log_cdf(self, log_p: Floats) -> Floats: ...
    def from_log_sf(self, log_p: Floats) -> Floats: ...


def log_between(law: Tails, a: Floats, b: Floats) -> Floats:
    """ln P(a < y < b), from whichever tail is smaller, to avoid cancellation near 1."""
    above_a, below_b = law.log_sf(a), law.log_cdf(b)
    upper = above_a + log1mexp(np.minimum(law.log_sf(b) - above_a, 0))
    lower = below_b + log1mexp(np.minimum(law.log_cdf(a) - below_b, 0))
    return np.where(a >= b, -np.inf, np.where(above_a < LOG_HALF, upper, lower))


def mirrored(a: Floats, b: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """Which ranges lie mostly above 0, and both ends with those turned about 0.

    The lower tail of a symmetric law keeps its digits.
    """
    return a > -b, np.minimum(a, -b), np.minimum(b, -a)


def log_between_symmetric(log_cdf: Callable[[Floats], Floats], a: Floats, b: Floats) -> Floats:
    """`log_between` for a law that is symmetric about 0, in half the time."""
    low, high = map(log_cdf, mirrored(a, b)[1:])
    return np.where(a >= b, -np.inf, high + log1mexp(np.minimum(low - high, 0)))


@dataclass(frozen=True)
class _Symmetric(ABC):
    """A location-scale law whose upper tail mirrors its lower one. `e` is (y − location)/scale."""

    location: float
    scale: float
    support = (-np.inf, np.inf)

    @abstractmethod
    def _log_pdf(self, e: Floats) -> Floats: ...

    @abstractmethod
    def _log_cdf(self, e: Floats) -> Floats: ...

    @abstractmethod
    def _from_log_cdf(self, log_p: Floats) -> Floats: ...

    def log_pdf(self, y: Floats) -> Floats:
        return self._log_pdf((y - self.location) / self.scale) - np.log(self.scale)

    def log_cdf(self, y: Floats) -> Floats:
        return self._log_cdf((y - self.location) / self.scale)

    def log_sf(self, y: Floats) -> Floats:
        return self._log_cdf((self.location - y) / self.scale)

    def from_log_cdf(self, log_p: Floats) -> Floats:
        return self.location + self.scale * self._from_log_cdf(log_p)

    def from_log_sf(self, log_p: Floats) -> Floats:
        return self.location - self.scale * self._from_log_cdf(log_p)


class NormalLaw(_Symmetric):
    def _log_pdf(self, e: Floats) -> Floats:
        return standard_normal_log_pdf(e)

    def _log_cdf(self, e: Floats) -> Floats:
        return special.log_ndtr(e)

    def _from_log_cdf(self, log_p: Floats) -> Floats:
        return special.ndtri_exp(log_p)


class LaplaceLaw(_Symmetric):
    def _log_pdf(self, e: Floats) -> Floats:
        return LOG_HALF - np.abs(e)

    def _log_cdf(self, e: Floats) -> Floats:
        return np.where(e < 0, LOG_HALF + e, np.log1p(-0.5 * np.exp(-np.abs(e))))

    def _from_log_cdf(self, log_p: Floats) -> Floats:
        return log_p - LOG_HALF


class CauchyLaw(_Symmetric):
    def _log_pdf(self, e: Floats) -> Floats:
        return -np.log(np.pi) - 2 * np.log(np.hypot(1, e))

    def _log_cdf(self, e: Floats) -> Floats:
        tail = np.arctan2(1, np.abs(e)) / np.pi
        return np.where(e < 0, np.log(tail), np.log1p(-tail))

    def _from_log_cdf(self, log_p: Floats) -> Floats:
        return -1 / np.tan(np.pi * np.exp(log_p))


@dataclass(frozen=True)
class UniformLaw:
    low: float
    high: float

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_pdf(self, y: Floats) -> Floats:
        return np.full_like(y, -np.log(self.high - self.low))

    def log_cdf(self, y: Floats) -> Floats:
        return np.log((y - self.low) / (self.high - self.low))

    def log_sf(self, y: Floats) -> Floats:
        return np.log((self.high - y) / (self.high - self.low))

    def from_log_cdf(self, log_p: Floats) -> Floats:
        return self.low + (self.high - self.low) * np.exp(log_p)

    def from_log_sf(self, log_p: Floats) -> Floats:
        return self.high - (self.high - self.low) * np.exp(log_p)


@dataclass(frozen=True)
class WeibullLaw:
    """Shape 1 is the exponential law, and shape 2 Rayleigh's."""

    shape: float
    scale: float
    support = (0.0, np.inf)

    def log_pdf(self, y: Floats) -> Floats:
        power = special.xlogy(self.shape - 1, y / self.scale)
        return np.log(self.shape / self.scale) + power + self.log_sf(y)

    def log_cdf(self, y: Floats) -> Floats:
        return log1mexp(self.log_sf(y))

    def log_sf(self, y: Floats) -> Floats:
        return -((y / self.scale) ** self.shape)

    def from_log_cdf(self, log_p: Floats) -> Floats:
        return self.from_log_sf(log1mexp(log_p))

    def from_log_sf(self, log_p: Floats) -> Floats:
        return self.scale * (-log_p) ** (1 / self.shape)


@dataclass(frozen=True)
class GammaLaw:
    """Where SciPy's incomplete gamma functions underflow, their confluent forms take over."""

    shape: float
    scale: float
    support = (0.0, np.inf)

    def log_pdf(self, y: Floats) -> Floats:
        e = y / self.scale
        power = special.xlogy(self.shape - 1, e)
        return power - e - special.gammaln(self.shape) - np.log(self.scale)

    def log_cdf(self, y: Floats) -> Floats:
        log_p = np.array(np.log(special.gammainc(self.shape, y / self.scale)))
        far = (log_p < _LOG_UNDERFLOW) & (y > 0)
        series = special.hyp1f1(1, self.shape + 1, y[far] / self.scale) / self.shape
        log_p[far] = self.log_pdf(y[far]) + np.log(y[far] * series)
        return log_p

    def log_sf(self, y: Floats) -> Floats:
        log_p = np.array(np.log(special.gammaincc(self.shape, y / self.scale)))
        far = (log_p < _LOG_UNDERFLOW) & np.isfinite(y)
        series = special.hyperu(1, self.shape + 1, y[far] / self.scale)
        log_p[far] = self.log_pdf(y[far]) + np.log(y[far] * series)
        return log_p

    def from_log_cdf(self, log_p: Floats) -> Floats:
        return self._invert(log_p, special.gammaincinv, self.log_cdf, 1)

    def from_log_sf(self, log_p: Floats) -> Floats:
        return self._invert(log_p, special.gammainccinv, self.log_sf, -1)

    def _invert(self, log_p: Floats, inverse: Any, log_tail: Any, direction: int) -> Floats:
        y = np.array(self.scale * inverse(self.shape, np.exp(log_p)))
        far = (log_p < _LOG_UNDERFLOW) & np.isfinite(log_p)
        if far.any():
            # Bisection on ln y, over the whole range of float64.
            low, high = np.full((2, far.sum()), [[-745.0], [700.0]])
            for _ in range(64):
                middle = (low + high) / 2
                beyond = direction * (log_tail(np.exp(middle)) - log_p[far]) > 0
                low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
            y[far] = np.exp(low)
        return y


@dataclass(frozen=True)
class ScipyLaw:
    """A frozen SciPy distribution, or one of its newer random variables."""

    distribution: Any

    def _call(self, frozen_name: str, newer_name: str, values: Floats) -> Floats:
        is_frozen = hasattr(self.distribution, "ppf")
        method = getattr(self.distribution, frozen_name if is_frozen else newer_name)
        return np.asarray(method(values), dtype=np.float64)

    @cached_property
    def support(self) -> tuple[float, float]:
        low, high = self.distribution.support()
        return float(low), float(high)

    def log_pdf(self, y: Floats) -> Floats:
        return self._call("logpdf", "logpdf", y)

    def log_cdf(self, y: Floats) -> Floats:
        return self._log_tail(("cdf", "cdf"), ("logcdf", "logcdf"), y)

    def log_sf(self, y: Floats) -> Floats:
        return self._log_tail(("sf", "ccdf"), ("logsf", "logccdf"), y)

    @np.errstate(divide="ignore")
    def _log_tail(self, plain: tuple[str, str], logged: tuple[str, str], y: Floats) -> Floats:
        """SciPy's logarithms can take five times as long, so they serve only the far tail."""
        log_p, (low, high) = np.array(np.log(self._call(*plain, y))), self.support
        if (far := (log_p < _LOG_FAR) & (low < y) & (y < high)).any():
            log_p[far] = self._call(*logged, y[far])
        return log_p

    def from_log_cdf(self, log_p: Floats) -> Floats:
        return self._call("ppf", "icdf", np.exp(log_p))

    def from_log_sf(self, log_p: Floats) -> Floats:
        return self._call("isf", "iccdf", np.exp(log_p))
