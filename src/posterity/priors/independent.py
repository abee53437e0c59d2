"""Independent parameters. Their map to ℝᵈ makes the prior a standard normal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.priors.block import Block, Mask
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale
from posterity.priors.scipy_priors import ScipyDiscrete, ScipyMarginal


@storable("prior.independent")
@dataclass(frozen=True)
class Independent(Block):
    marginals: tuple[Marginal, ...]

    @property
    def bounds(self) -> Floats:
        return np.array([marginal.support for marginal in self.marginals])

    @property
    def scales(self) -> tuple[Scale, ...]:
        return tuple(marginal.parameter_scale for marginal in self.marginals)

    @cached_property
    def discrete(self) -> Mask:
        return np.array([marginal.is_discrete for marginal in self.marginals])

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        """The columns of equal marginals. They share one call, to save its overhead."""
        groups: dict[Marginal | int, list[int]] = {}
        for column, marginal in enumerate(self.marginals):
            key = id(marginal) if isinstance(marginal, ScipyMarginal | ScipyDiscrete) else marginal
            groups.setdefault(key, []).append(column)
        return list(map(np.array, groups.values()))

    def _columns(self, method: str, rows: Floats, *leading: int) -> Floats:
        result = np.empty((*leading, *rows.shape))
        for columns in self._groups:
            result[..., columns] = getattr(self.marginals[columns[0]], method)(rows[:, columns])
        return result

    def log_prob(self, theta: Floats) -> Floats:
        return self._columns("log_prob", theta).sum(axis=1)

    def to_real(self, theta: Floats) -> Floats:
        return self._columns("to_real", theta)

    def from_real(self, u: Floats) -> Floats:
        return self._columns("from_real", u)

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        lower, upper = self._columns("cells", theta, 2)
        return lower, upper
