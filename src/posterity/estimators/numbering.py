"""Which of a prior's columns a network gives a mass function, and the numbers of their values."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from posterity.arrays import Floats
from posterity.estimators.densities import Density
from posterity.estimators.densities.categorical import MassChain
from posterity.priors import Prior
from posterity.priors.discrete import Discrete
from posterity.priors.discretised import discrete_groups

_WINDOW = 128
"""The most values of one softmax. A posterior over more is smooth, and is dequantised."""
_FILLED = 0.75
"""The most of a window that the training values may span, so that the rest holds their tails."""


@final
@dataclass(frozen=True, eq=False)
class Numbering:
    """The `chosen` columns hold the numbers of their values, counted from the prior's `first`.

    The free column of a simplex may be among them, with one value.
    """

    prior: Prior
    chosen: np.ndarray
    first: Floats

    @classmethod
    def fit(cls, prior: Prior, theta: Floats) -> "Numbering":
        chosen, first = prior.dequantised & ~prior.discrete, np.zeros(prior.dim)
        for own, marginal in discrete_groups(prior):
            low, high = marginal.index(np.array([theta[:, own].min(), theta[:, own].max()]))
            if marginal.count <= _WINDOW or high - low < _FILLED * _WINDOW:
                start = min((low + high - _WINDOW) // 2, marginal.count - _WINDOW)
                chosen[own], first[own] = True, max(start, 0)
        return cls(prior, chosen, first)

    @cached_property
    def _groups(self) -> list[tuple[slice, Discrete]]:
        return [group for group in discrete_groups(self.prior) if self.chosen[group[0].start]]

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each column's values; zero if it is not chosen."""
        counts = self.chosen.astype(int)
        for own, marginal in self._groups:
            counts[own] = min(marginal.count, _WINDOW)
        return counts

    def density(self, continuous: Density) -> Density:
        """A mass function for the chosen columns, with this density for the others."""
        ordered = np.zeros(self.prior.dim, bool)
        for own, _ in self._groups:
            ordered[own.start + 1 : own.stop] = True
        return MassChain(continuous, tuple(self.counts.tolist()), tuple(ordered.tolist()))

    def _numbers(self, theta: Floats) -> Floats:
        numbers = np.zeros(theta.shape)
        for own, marginal in self._groups:
            numbers[..., own] = marginal.index(theta[..., own]) - self.first[own]
        return numbers

    def covers(self, theta: Floats) -> np.ndarray:
        numbers = self._numbers(theta)[..., self.chosen]
        return np.asarray(((numbers >= 0) & (numbers < self.counts[self.chosen])).all(axis=-1))

    def numbered(self, u: Floats, theta: Floats) -> Floats:
        """u with numbers in the chosen columns. A value outside its window gets the nearest."""
        return np.where(self.chosen, np.clip(self._numbers(theta), 0, self.counts - 1), u)

    def from_numbered(self, real: Floats) -> Floats:
        """θ for the result of `numbered`."""
        theta = self.prior.from_real(np.where(self.chosen, 0, real))
        for own, marginal in self._groups:
            numbers = np.clip(np.rint(np.nan_to_num(real[..., own])), 0, self.counts[own] - 1)
            theta[..., own] = marginal.value(numbers + self.first[own])
        return theta
