"""Poisson and negative binomial counts, with the mean y and the variance y + α·y².

    ln p(m) = Σⱼ₌₀ᵐ⁻¹ ln(1 + jα) − ln m! + m ln y − (m + 1/α) ln(1 + αy)

The dispersion α = 0 gives Poisson's distribution. Residuals are deviance residuals, and counts are
drawn by inverting the CDF, so that a standard normal draw gives the count of its own quantile.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.petab.location_scale import one_column_if_equal
from posterity.priors.laws import log_between

NEGLIGIBLE_MEAN = 1e-6
"""The solver may leave a mean that has died out this far below zero."""
_POISSON_BELOW, _STIRLING_BELOW = 1e-15, 1e-2
"""Of α. Gamma functions of a large 1/α would cancel."""
_DISPERSION_STEP = 1e-4
"""Relative. The CDF has no closed derivative by α."""
_UNDERFLOW, _TAIL_TERMS = 1e-280, 64
_LARGEST_COUNT = 2.0**52
_MOST_SEARCH_STEPS = 110
"""Enough to double a step up to the largest count, and to halve it again."""


class CountNoise:
    """The distributions of some counts, as `LocationScale` has those of other measurements."""

    def __init__(self, _: float | None, y: Floats, dispersion: Floats, *unused: Floats) -> None:
        self.y = np.where((y > -NEGLIGIBLE_MEAN) & (y < np.inf), np.maximum(y, 0), np.nan)
        alpha = one_column_if_equal(dispersion)
        self.alpha = np.where((alpha >= 0) & (alpha < np.inf), alpha, np.nan)

    def log_density(self, m: Floats) -> Floats:
        return _log_pmf(m, self.y, self.alpha)

    def residuals(self, m: Floats) -> Floats:
        loss = _of_mean(m, m, self.alpha) - _of_mean(m, self.y, self.alpha)
        return np.copysign(np.sqrt(2 * np.maximum(loss, 0)), m - self.y)

    def least_squares(self, m: Floats) -> tuple[Floats, Floats]:
        return self.residuals(m), -_log_pmf(m, m, self.alpha)

    def slopes(self, m: Floats) -> list[Floats]:
        y, alpha = self.y, self.alpha
        spread = 1 + alpha * y
        by_y = np.where(m > 0, m / y, 0) - (1 + alpha * m) / spread
        by_alpha = _by_count(_rising_slope, m, alpha) + y * (
            (y - m) / spread - y * _log_remainder(alpha * y)
        )
        return [by_y, by_alpha]

    def draw(self, normal: Floats) -> Floats:
        y, alpha, normal = np.broadcast_arrays(self.y, self.alpha, normal)
        return _quantiles(y.ravel(), alpha.ravel(), normal.ravel()).reshape(y.shape)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return _log_mass(low, high, self.y, self.alpha)

    def mass_slopes(self, low: Floats, high: Floats) -> list[Floats]:
        y, alpha, log_mass = self.y, self.alpha, self.log_mass(low, high)
        by_y, by_alpha = np.zeros((2, *y.shape))
        # The CDF at k has the slope −p(k)·(1 + αk)/(1 + αy) by y.
        for sign, k in ((1, np.ceil(low) - 1), (-1, np.floor(high))):
            share = np.exp(_log_pmf(k, y, alpha) - log_mass) * (1 + alpha * k) / (1 + alpha * y)
            by_y += np.where((k >= 0) & (k < np.inf), sign * share, 0)
        if alpha.any():
            above = alpha * (1 + _DISPERSION_STEP) + 1e-10
            below = np.maximum(2 * alpha - above, 0)
            rise = _log_mass(low, high, y, above) - _log_mass(low, high, y, below)
            by_alpha = rise / (above - below)
        return [by_y, by_alpha]

    def deviance(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        # An interval is about most likely where the mean is its middle.
        best = np.where(low > 0, (np.ceil(low) + np.floor(high)) / 2, 0)
        is_interval = (best > 0) & (best < np.inf)
        at_best = _log_mass(low, high, np.where(is_interval, best, 1), self.alpha)
        log_most = np.where(is_interval, at_best, 0)
        loss = np.maximum(log_most - self.log_mass(low, high), 0)
        residuals = np.copysign(np.sqrt(2 * loss), best - self.y)
        return residuals, residuals, -log_most


def _log_pmf(m: Floats, y: Floats, alpha: Floats) -> Floats:
    return _of_mean(m, y, alpha) + _by_count(_log_coefficient, m, alpha)


def _by_count(function: Callable[[Floats, Floats], Floats], m: Floats, alpha: Floats) -> Floats:
    """Special functions are slow, and the counts that share a dispersion repeat."""
    if m.ndim != 1 or alpha.shape[1:] != (1,):
        return function(m, alpha)
    distinct, places = np.unique(m, return_inverse=True)
    return function(distinct, alpha)[..., places]


def _log_coefficient(m: Floats, alpha: Floats) -> Floats:
    return _log_rising(m, alpha) - special.gammaln(m + 1)


def _of_mean(m: Floats, y: Floats, alpha: Floats) -> Floats:
    """The terms of ln p(m) that depend on y."""
    power = np.where(m > 0, m * np.log(y), 0)
    if not alpha.any():
        return power - y
    alpha = np.maximum(alpha, 1e-100)
    return power - (m + 1 / alpha) * np.log1p(alpha * y)


def _log_rising(m: Floats, alpha: Floats) -> Floats | float:
    """Σ ln(1 + jα) over j < m."""
    if not alpha.any():
        return 0.0
    alpha = np.maximum(alpha, 1e-100)
    size, ratio = 1 / alpha, 1 / (1 + m * alpha)
    found = special.gammaln(m + size) - special.gammaln(size) + m * np.log(alpha)
    if (is_small := alpha < _STIRLING_BELOW).any():
        series = alpha * (ratio - 1) / 12 - alpha**3 * (ratio**3 - 1) / 360
        found = np.where(is_small, (m + size - 0.5) * np.log1p(m * alpha) - m + series, found)
    return found


def _rising_slope(m: Floats, alpha: Floats) -> Floats:
    """Its derivative by α."""
    size, ratio = 1 / alpha, 1 / (1 + m * alpha)
    found = size * (m - size * (special.digamma(m + size) - special.digamma(size)))
    if (is_small := alpha < _STIRLING_BELOW).any():
        series = (ratio**2 - 1) / 12 - alpha**2 * (ratio**4 - 1) / 120
        found = np.where(is_small, m * (m * _log_remainder(m * alpha) - ratio / 2) + series, found)
    return found


def _log_remainder(x: Floats) -> Floats:
    """(x − ln(1 + x)) / x²."""
    return np.where(x < 1e-4, 0.5 - x * (1 / 3 - x / 4), (x - np.log1p(x)) / (x * x))


def _log_mass(low: Floats, high: Floats, y: Floats, alpha: Floats) -> Floats:
    return log_between(_CountLaw(y, alpha), np.ceil(low) - 1, np.floor(high))


class _CountLaw:
    """Both tails at whole numbers, in log space."""

    def __init__(self, y: Floats, alpha: Floats) -> None:
        self.y, self.alpha = y, alpha

    def log_cdf(self, k: Floats) -> Floats:
        return self._log_tail(k, is_upper=False)

    def log_sf(self, k: Floats) -> Floats:
        return self._log_tail(k, is_upper=True)

    def _log_tail(self, k: Floats, *, is_upper: bool) -> Floats:
        k, y, alpha = np.broadcast_arrays(k, self.y, self.alpha)
        tail = np.where(np.isnan(y + alpha), np.nan, (k < 0) == is_upper)
        inner = (k >= 0) & (k < np.inf)
        tail[inner] = _tail(k[inner], y[inner], alpha[inner], is_upper)
        log_tail = np.log(tail)
        if (far := inner & (tail < _UNDERFLOW)).any():
            log_tail[far] = _far_tail(k[far], y[far], alpha[far], is_upper)
        return log_tail


def _tail(k: Floats, y: Floats, alpha: Floats, is_upper: bool) -> Floats:
    """P(m > k) or P(m ≤ k), for flat arrays."""
    tail, plain = np.empty(len(k)), alpha < _POISSON_BELOW
    tail[plain] = (special.gammainc if is_upper else special.gammaincc)(k[plain] + 1, y[plain])
    k, size, odds = k[~plain], 1 / alpha[~plain], (alpha * y)[~plain]
    if is_upper:
        tail[~plain] = special.betainc(k + 1, size, odds / (1 + odds))
    else:
        # The form whose last argument is not rounded to 1.
        lower, few = special.betainc(size, k + 1, 1 / (1 + odds)), odds < 1e-4
        lower[few] = special.betaincc(k[few] + 1, size[few], (odds / (1 + odds))[few])
        tail[~plain] = lower
    return tail


def _far_tail(k: Floats, y: Floats, alpha: Floats, is_upper: bool) -> Floats:
    """The logarithm of a tail that underflows: its first terms, and then a geometric series."""
    count, odds = k + is_upper, y / (1 + alpha * y)
    first, total, term = _log_pmf(count, y, alpha), np.zeros(len(k)), np.ones(len(k))
    for _ in range(_TAIL_TERMS):
        if is_upper:
            ratio, count = odds * (1 + alpha * count) / (count + 1), count + 1
        else:
            ratio = np.where(count > 0, count / (odds * (1 + alpha * (count - 1))), 0)
            count = count - 1
        total, term = total + term, term * ratio
    return first + np.log(total + term / (1 - ratio))


def _quantiles(y: Floats, alpha: Floats, normal: Floats) -> Floats:
    """The least k with P(m > k) ≤ Φ(−normal), by steps that double from a guess, and bisection."""
    # Wilson and Hilferty's quantile of the gamma distribution with the same mean and variance.
    share = (1 + alpha * y) / (9 * (y + 1e-300))
    guess = np.round(y * np.maximum(1 - share + normal * np.sqrt(share), 0) ** 3)
    found, level = guess.copy(), special.ndtr(-normal)
    open_ = np.flatnonzero(guess < _LARGEST_COUNT)
    probe = guess[open_]
    too_low, enough = np.full(len(open_), -1.0), np.full(len(open_), np.inf)
    for attempt in range(_MOST_SEARCH_STEPS):
        is_enough = _tail(probe, y[open_], alpha[open_], True) <= level[open_]
        too_low, enough = np.where(is_enough, too_low, probe), np.where(is_enough, probe, enough)
        found[open_] = enough
        left = enough - too_low > 1
        open_, too_low, enough = open_[left], too_low[left], enough[left]
        if not len(open_):
            break
        middle, step = np.floor((too_low + enough) / 2), 2.0**attempt
        probe = np.where(enough == np.inf, too_low + step, np.maximum(middle, enough - step))
    return found
