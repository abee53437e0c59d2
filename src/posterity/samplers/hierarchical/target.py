"""A hierarchical posterior. Given the population, its groups are independent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.priors.hierarchy import Hierarchy
from posterity.samplers.target import Target


@dataclass(frozen=True, eq=False)
class GroupedTarget:
    """`by_group` takes rows of θ, and gives each group's log likelihood: (n, groups)."""

    whole: Target
    """It holds the prior and the limit. All the groups together count as one likelihood."""
    by_group: Callable[[Floats], Floats]
    modes: tuple[StudentMixture, ...] = ()
    own: int = 0
    """Among several modes, the population is confined to where this one is the likeliest.

    Chains that seldom cross to another would never mix, and no region may count twice.
    """

    def log_prior(self, u: Floats) -> Floats:
        return np.where(self.allows(u), self.hierarchy.population.log_prob_real(u), -np.inf)

    def allows(self, u: Floats) -> np.ndarray:
        if len(self.modes) < 2:
            return np.ones(len(u), bool)
        return np.argmax([each.log_prob(u) for each in self.modes], axis=0) == self.own

    @cached_property
    def hierarchy(self) -> Hierarchy:
        assert self.whole.prior.hierarchy is not None
        return self.whole.prior.hierarchy

    @property
    def shape(self) -> tuple[int, int]:
        """Of one chain's φ."""
        return len(self.hierarchy.varying), len(self.hierarchy.labels)

    def __call__(self, population: Floats, phi: Floats) -> Floats:
        """Each group's log likelihood. It is −∞, unasked, where a value has left its range."""
        self.whole.spend(len(phi))
        hierarchy, found = self.hierarchy, np.full((len(phi), self.shape[1]), -np.inf)
        theta, (low, high) = hierarchy.joined(population, phi), hierarchy.bounds[hierarchy.size :].T
        own = theta[:, hierarchy.size :]
        is_inside = ((low < own) & (own < high)).reshape(phi.shape)
        if not is_inside.all():
            typical = np.repeat(population[:, hierarchy.typical], self.shape[1], axis=1)
            np.copyto(own, typical, where=~is_inside.reshape(own.shape))
        rows = np.isfinite(theta).all(axis=1)
        if rows.any():
            found[rows] = self.by_group(theta if rows.all() else theta[rows])
        return np.where(is_inside.all(axis=1) & np.isfinite(found), found, -np.inf)
