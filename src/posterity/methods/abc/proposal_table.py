"""ABC by importance sampling (Fearnhead and Prangle 2012), on the simulations of `bsl`'s chains.

Their independent proposals have a known density g. So those whose datasets lie nearest to the
observation, weighted by π / g, are ABC's particles, which the search for lost information needs.
"""

from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.distance import log_kernel, norms
from posterity.methods.abc.accepted import Accepted
from posterity.methods.abc.runs import independent
from posterity.mixture import StudentMixture
from posterity.priors import Prior
from posterity.samplers.particles import Particles, WeightedParticles


@dataclass(eq=False)
class ProposalTable:
    """It keeps the `size` nearest datasets, and `spared` of each proposal's for rivals to learn."""

    size: int
    spared: int
    _nearest: list[tuple[Floats, Floats, Floats]] = field(default_factory=list)
    _training: list[Particles] = field(default_factory=list)

    def add(self, u: Floats, x: Floats, s: Floats) -> None:
        """For each row of u, n datasets and their summaries. A NaN summary is a failure's."""
        points, is_complete = np.repeat(u[:, None], x.shape[1], axis=1), ~np.isnan(s).any(axis=2)
        is_spared = np.arange(x.shape[1]) < self.spared
        learned, tested = is_complete & is_spared, is_complete & ~is_spared
        self._training.append(independent(points[learned], x[learned]))
        self._nearest.append((points[tested], x[tested], s[tested]))
        if sum(len(each[0]) for each in self._nearest) > 2 * self.size:
            self._nearest = [self._narrowed()]

    @property
    def is_empty(self) -> bool:
        return not any(len(each[0]) for each in self._nearest)

    @property
    def training(self) -> tuple[Floats, Floats]:
        pairs = Particles.join(self._training)
        return pairs.u, pairs.x

    def accepted(self, prior: Prior, proposal: StudentMixture) -> Accepted:
        u, x, s = self._narrowed()
        distances = norms(s)
        log_weights = prior.log_prob_real(u) - proposal.log_prob(u)
        log_weights += log_kernel("epanechnikov", distances / (1.001 * distances.max() + 1e-300))
        return Accepted.of(WeightedParticles(independent(u, x), log_weights), s)

    def _narrowed(self) -> tuple[Floats, Floats, Floats]:
        u, x, s = map(np.concatenate, zip(*self._nearest, strict=True))
        rows = np.argsort(norms(s))[: self.size]
        return u[rows], x[rows], s[rows]
