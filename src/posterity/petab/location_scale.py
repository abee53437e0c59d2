"""Normal, Laplace and Student's t noise around a prediction.

With a transformation T, a measurement m of the prediction y has T(m) = T(y) + σ·e, where e has the
density exp(−penalty(e) − log_normaliser).
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.formulas.expressions import Expr, apply
from posterity.priors.laws import LaplaceLaw, NormalLaw, log_between_symmetric

_DF_STEP = 1e-4
"""Relative. The t distribution's CDF has no closed derivative by its degrees of freedom."""


class LocationScale(ABC):
    """The distributions of some measurements. Arrays are (n, measurements).

    For a logarithmic T, `unit` is how many natural-log units make one of its own.
    """

    log_normaliser: Any
    law: Any
    """Of e, for the probability of a range."""

    def __init__(self, unit: float | None, y: Floats, sigma: Floats, *_: Floats) -> None:
        self.unit, self.y, self.sigma = unit, y, sigma

    @abstractmethod
    def _penalty(self, e: Floats) -> Floats: ...

    @abstractmethod
    def _slope(self, e: Floats) -> Floats:
        """The penalty's derivative."""

    @abstractmethod
    def _from_penalty(self, penalty: Floats) -> Floats:
        """The size of an e that has this penalty."""

    @abstractmethod
    def _squarable(self, e: Floats) -> Floats:
        """A smooth function of e, half of whose square is about the penalty."""

    @abstractmethod
    def _from_normal(self, u: Floats) -> Floats:
        """The e with the same quantile."""

    def log_density(self, m: Floats) -> Floats:
        stretch = 0 if self.unit is None else np.log(m * self.unit)
        return (
            -self._penalty(self.residuals(m)) - np.log(self.sigma) - self.log_normaliser - stretch
        )

    def residuals(self, m: Floats) -> Floats:
        return _standardised(m, self.y, self.sigma, self.unit)

    def least_squares(self, m: Floats) -> tuple[Floats, Floats]:
        return self._squarable(self.residuals(m)), np.log(self.sigma)

    def slopes(self, m: Floats) -> list[Floats]:
        e = self.residuals(m)
        pull, inverse = self._slope(e), 1 / self.sigma
        return [pull * inverse * self._stretch, (pull * e - 1) * inverse]

    def draw(self, normal: Floats) -> Floats:
        shift = self.sigma * self._from_normal(normal)
        return self.y + shift if self.unit is None else self.y * np.exp(self.unit * shift)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return self._log_between(*self._ends(low, high))

    def mass_slopes(self, low: Floats, high: Floats) -> list[Floats]:
        ends, by_y, by_sigma = self._ends(low, high), *np.zeros((2, *self.y.shape))
        log_mass = self._log_between(*ends)
        for sign, end in zip((1, -1), ends, strict=True):
            share = sign * np.exp(self.law.log_pdf(end) - log_mass) / self.sigma
            by_y += np.where(np.isinf(end), 0, share * self._stretch)
            by_sigma += np.where(np.isinf(end), 0, share * end)
        return [by_y, by_sigma]

    def deviance(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """As the range narrows, these become its measurement's own, up to a constant in ln σ."""
        lower, upper = self._ends(low, high)
        half = (upper - lower) / 2
        log_most = self._log_between(-half, half)
        loss = np.maximum(log_most - self._log_between(lower, upper), 0)
        e = np.copysign(self._from_penalty(loss), lower + upper)
        return e, self._squarable(e), -log_most

    def _log_between(self, lower: Floats, upper: Floats) -> Floats:
        return log_between_symmetric(self.law.log_cdf, lower, upper)

    @property
    def _stretch(self) -> Floats | float:
        """The derivative of the transformation."""
        return 1.0 if self.unit is None else 1 / (self.y * self.unit)

    def _ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The values of e between which a measurement is censored."""
        y, sigma = self.y, self.sigma
        applies = np.isfinite(y) & np.isfinite(sigma) & (sigma >= 0)
        if self.unit is not None:
            y = np.where((y <= 0) & (low == -np.inf), 0.0, y)
        sigma = np.where(applies, np.abs(sigma), np.nan)
        lower = np.where(low == -np.inf, low, _standardised(low, y, sigma, self.unit))
        return lower, _standardised(high, y, sigma, self.unit)


class FixedShape(LocationScale):
    """Its log density is also a formula, which the solver compiles."""

    @staticmethod
    @abstractmethod
    def _penalty(e: Any) -> Any:
        """Of an array, or of a formula."""

    @classmethod
    def formula(cls, unit: float | None, m: Expr, y: Expr, sigma: Expr) -> Expr:
        distance = y - m if unit is None else apply("log", y / m) * (1 / unit)
        scale = sigma if unit is None else sigma * (m * unit)
        return -cls._penalty(distance / sigma) - apply("log", scale) - cls.log_normaliser


class NormalNoise(FixedShape):
    log_normaliser = 0.5 * math.log(2 * math.pi)
    law = NormalLaw(0, 1)

    @staticmethod
    def _penalty(e: Any) -> Any:
        return 0.5 * e * e

    def _slope(self, e: Floats) -> Floats:
        return e

    def _from_penalty(self, penalty: Floats) -> Floats:
        return np.sqrt(2 * penalty)

    def _squarable(self, e: Floats) -> Floats:
        return e

    def _from_normal(self, u: Floats) -> Floats:
        return u


class LaplaceNoise(FixedShape):
    log_normaliser = math.log(2)
    law = LaplaceLaw(0, 1)

    @staticmethod
    def _penalty(e: Any) -> Any:
        return abs(e)

    def _slope(self, e: Floats) -> Floats:
        return np.sign(e)

    def _from_penalty(self, penalty: Floats) -> Floats:
        return penalty

    def _squarable(self, e: Floats) -> Floats:
        return e / np.sqrt(np.hypot(1, e / 2))

    def _from_normal(self, u: Floats) -> Floats:
        return np.copysign(math.log(2) + special.log_ndtr(-np.abs(u)), u)


class StudentNoise(LocationScale):
    """With ν degrees of freedom, the penalty is (ν + 1)/2 · ln(1 + e²/ν)."""

    def __init__(self, unit: float | None, y: Floats, sigma: Floats, df: Floats) -> None:
        super().__init__(unit, y, sigma)
        self.law = _StudentLaw(one_column_if_equal(df))
        self.df, self.log_normaliser = self.law.df, self.law.log_normaliser

    def least_squares(self, m: Floats) -> tuple[Floats, Floats]:
        residuals, log_scales = super().least_squares(m)
        return residuals, log_scales + self.log_normaliser

    def slopes(self, m: Floats) -> list[Floats]:
        df, square = self.df, self.residuals(m) ** 2
        by_df = special.digamma((df + 1) / 2) - special.digamma(df / 2) - 1 / df
        by_df = by_df - np.log1p(square / df) + (df + 1) * square / (df * (df + square))
        return [*super().slopes(m), by_df / 2]

    def mass_slopes(self, low: Floats, high: Floats) -> list[Floats]:
        ends, step = self._ends(low, high), _DF_STEP * self.df
        up, down = (
            log_between_symmetric(_StudentLaw(self.df + each).log_cdf, *ends)
            for each in (step, -step)
        )
        return [*super().mass_slopes(low, high), (up - down) / (2 * step)]

    def _penalty(self, e: Floats) -> Floats:
        return self.law.penalty(e)

    def _slope(self, e: Floats) -> Floats:
        return (self.df + 1) * e / (self.df + e * e)

    def _from_penalty(self, penalty: Floats) -> Floats:
        return np.sqrt(self.df * np.expm1(2 * penalty / (self.df + 1)))

    def _squarable(self, e: Floats) -> Floats:
        return np.copysign(np.sqrt(2 * self._penalty(e)), e)

    def _from_normal(self, u: Floats) -> Floats:
        return np.copysign(special.stdtrit(self.df, special.ndtr(-np.abs(u))), u)


class _StudentLaw:
    def __init__(self, df: Floats) -> None:
        self.df = np.where((df > 0) & (df < np.inf), df, np.nan)

    @cached_property
    def log_normaliser(self) -> Floats:
        return special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df)

    def penalty(self, e: Floats) -> Floats:
        return (self.df + 1) / 2 * np.log1p(e * e / self.df)

    def log_pdf(self, e: Floats) -> Floats:
        return -self.penalty(e) - self.log_normaliser

    def log_cdf(self, e: Floats) -> Floats:
        size = np.abs(e)
        tail = special.stdtr(self.df, -size)
        log_tail = np.log(tail)
        if (underflows := (tail < 1e-290) & (size < np.inf)).any():
            mills_ratio = 1 / size + size / self.df
            log_tail = np.where(underflows, self.log_pdf(e) + np.log(mills_ratio), log_tail)
        return np.where(e < 0, log_tail, np.log1p(-tail))


def one_column_if_equal(values: Floats) -> Floats:
    """A shape is mostly one number for all measurements, and its special functions are slow."""
    return values[:, :1] if (values == values[:, :1]).all() else values


def _standardised(m: Floats, y: Floats, sigma: Floats, unit: float | None) -> Floats:
    e = m - y if unit is None else np.log(m / y) / unit
    e /= sigma
    return e
