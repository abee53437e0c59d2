"""The distribution of one value of a dataset, given θ: its noise, and regressions for it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.methods.switching.families import Family
from posterity.methods.switching.regression import ThresholdRegression, ThresholdTerms

_CLEAR = 3.5
"""Standard errors, in Dean and Lawless's (1989) test of the variance of counts."""
_TRIALS_SLACK = 1.15
"""A binomial's trials are the largest count, if its variance puts them no further above."""
_SQUARES = Family("gamma", False, 2.0)
"""Of normal residuals."""


class ValueFit(NamedTuple):
    """A normal value has the regression of its variance too."""

    mean: ThresholdRegression
    variance: ThresholdRegression | None = None

    @property
    def parts(self) -> list[ThresholdRegression]:
        return [each for each in self if each is not None]

    def residuals(self, rng: np.random.Generator) -> Floats:
        """Standard normal, if the fit is right."""
        y, mean, family = self.mean.y, self.mean.mean, self.mean.family
        if self.variance is not None:
            return (y - mean) / np.sqrt(self.variance.mean)
        levels = family.cdf(y, mean)
        if family.noise == "count":
            levels -= rng.random(len(y)) * (levels - family.cdf(y - 1, mean))
        return special.ndtri(np.clip(levels, 1e-15, 1 - 1e-15))


def value_fits(regressors: ThresholdTerms, y: Floats) -> Iterator[ValueFit]:
    """One for each noise that could have made these values, as they are asked for."""
    if y.min() >= 0 and not (y % 1).any():
        yield _counts(regressors, y)
        return
    yield _normal(regressors, Family("normal", True), y)
    if y.min() > 0:
        yield _normal(regressors, Family("normal", False), np.log(y))
        mean = _by_better_link(regressors, Family("gamma", True, 1.0), y)
        mean.family = mean.family._replace(alpha=_gamma_dispersion(y / mean.mean))
        yield ValueFit(mean)


def _by_better_link(regressors: ThresholdTerms, family: Family, y: Floats) -> ThresholdRegression:
    links = (family._replace(is_linear=each) for each in (True, False))
    fits = [ThresholdRegression(regressors, each, y) for each in links]
    return min(fits, key=lambda fit: fit.criterion)


def _counts(regressors: ThresholdTerms, y: Floats) -> ValueFit:
    fit = _by_better_link(regressors, Family("count", True, -1.0 * (y.max() == 1)), y)
    excess, squares = np.sum((y - fit.mean) ** 2 - y), np.sum(fit.mean**2)
    if y.max() == 1 or abs(excess) < _CLEAR * np.sqrt(2 * squares):
        return ValueFit(fit)
    alpha = float(excess / squares)
    if alpha * _TRIALS_SLACK * y.max() < -1:
        alpha = -1 / float(y.max())
    return ValueFit(_by_better_link(regressors, Family("count", True, alpha), y))


def _normal(regressors: ThresholdTerms, family: Family, y: Floats) -> ValueFit:
    precisions: Floats | float = 1.0
    for _ in range(2):
        mean = ThresholdRegression(regressors, family, y, precisions)
        variance = ThresholdRegression(regressors, _SQUARES, (y - mean.mean) ** 2 + 1e-24 * y.var())
        precisions = 1 / variance.mean
        if not mean.is_complete or not np.ptp(precisions):
            break
    return ValueFit(mean, variance)


def _gamma_dispersion(ratios: Floats) -> float:
    """One over the shape, by the usual approximation to its maximum-likelihood estimate."""
    gap = max(float(np.mean(ratios - 1 - np.log(ratios))), 1e-30)
    return float(12 * gap / (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)))
