"""Independent parameters. Their map to ℝᵈ makes the prior a standard normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.priors.laws import standard_normal_log_pdf
from posterity.priors.marginal import Marginal
from posterity.priors.scipy_priors import ScipyMarginal


@storable("prior.independent")
@dataclass(frozen=True)
class Independent:
    marginals: tuple[Marginal, ...]

    map_is_exact = True

    @property
    def bounds(self) -> Floats:
        return np.array([marginal.support for marginal in self.marginals])

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        """The columns of equal marginals. They share one call, to save its overhead."""
        groups: dict[Marginal | int, list[int]] = {}
        for column, marginal in enumerate(self.marginals):
            key = id(marginal) if isinstance(marginal, ScipyMarginal) else marginal
            groups.setdefault(key, []).append(column)
        return list(map(np.array, groups.values()))

    def _columns(self, function: Callable[[Marginal, Floats], Floats], rows: Floats) -> Floats:
        result = np.empty(rows.shape)
        for columns in self._groups:
            result[:, columns] = function(self.marginals[columns[0]], rows[:, columns])
        return result

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.from_real(rng.standard_normal((n, len(self.marginals))))

    def log_prob(self, theta: Floats) -> Floats:
        return self._columns(Marginal.log_prob, theta).sum(axis=1)

    def to_real(self, theta: Floats) -> Floats:
        return self._columns(Marginal.to_real, theta)

    def from_real(self, u: Floats) -> Floats:
        return self._columns(Marginal.from_real, u)

    def log_prob_real(self, u: Floats) -> Floats:
        return standard_normal_log_pdf(u).sum(axis=1)

    def log_jacobian(self, theta: Floats) -> Floats:
        return self.log_prob(theta) - self.log_prob_real(self.to_real(theta))
