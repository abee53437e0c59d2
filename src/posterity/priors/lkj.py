"""The LKJ prior of a correlation matrix R (Lewandowski, Kurowicka and Joe 2009): p(R) ∝ |R|^(η−1).

Its partial correlations on a C-vine are independent, and those of level j = 1, 2, … are beta
distributed on (−1, 1) with both shapes η + (K − 1 − j) / 2. Their CDFs are its map to ℝᵈ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.priors.block import Block

_ETA = 2.0
"""It keeps correlations off ±1, where a few groups would otherwise leave much of their mass."""


@final
@storable("prior.correlations")
@dataclass(frozen=True)
class Correlations(Block):
    """A column for each two of the `keys`."""

    keys: tuple[str, ...]

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The earlier and the later key of each column."""
        return np.triu_indices(len(self.keys), 1)

    @cached_property
    def _shapes(self) -> Floats:
        return _ETA + (len(self.keys) - 2 - self.pairs[0]) / 2

    def names(self, key: str) -> tuple[str, ...]:
        return tuple(f"{self.keys[a]}_{self.keys[b]}_corr" for a, b in np.transpose(self.pairs))

    @property
    def bounds(self) -> Floats:
        return np.tile([-1.0, 1.0], (len(self._shapes), 1))

    @np.errstate(invalid="ignore", divide="ignore")
    def factor(self, theta: Floats) -> Floats:
        """The Cholesky factor of each row's matrix. It has NaN if that is not positive definite."""
        size = len(self.keys)
        factor = np.tile(np.eye(size), (len(theta), 1, 1))
        factor[:, self.pairs[1], self.pairs[0]] = theta
        for j in range(size):
            column = factor[:, j:, j] - (factor[:, j:, :j] * factor[:, j, None, :j]).sum(axis=2)
            factor[:, j:, j] = column / np.sqrt(column[:, :1])
        return factor

    def log_determinant(self, theta: Floats) -> Floats:
        return 2 * np.log(np.diagonal(self.factor(theta), axis1=1, axis2=2)).sum(axis=1)

    def log_prob(self, theta: Floats) -> Floats:
        b = self._shapes
        log_normaliser = np.sum((2 * b - 1) * np.log(2) + special.betaln(b, b))
        return np.fmax((_ETA - 1) * self.log_determinant(theta) - log_normaliser, -np.inf)

    @np.errstate(invalid="ignore", divide="ignore")
    def to_real(self, theta: Floats) -> Floats:
        factor, (first, second) = self.factor(theta), self.pairs
        left = np.cumsum(np.square(factor[..., ::-1]), axis=2)[..., ::-1]
        partial = (factor / np.sqrt(left))[:, second, first]
        tail = special.betainc(self._shapes, self._shapes, (1 - np.abs(partial)) / 2)
        return np.copysign(special.ndtri(tail), partial)

    def from_real(self, u: Floats) -> Floats:
        tail = special.betaincinv(self._shapes, self._shapes, special.ndtr(-np.abs(u)))
        partial, (first, second) = np.tile(np.eye(len(self.keys)), (len(u), 1, 1)), self.pairs
        partial[:, second, first] = np.copysign(1 - 2 * np.maximum(tail, 1e-7), u)
        factor = partial.copy()
        factor[..., 1:] *= np.sqrt(np.cumprod(1 - np.square(partial[..., :-1]), axis=2))
        return (factor @ factor.mT)[:, first, second]
