"""ABC by sequential Monte Carlo (Del Moral, Doucet and Jasra 2012), on a path of tolerances.

The densities are πₜ(u, x) ∝ π(u) p(x | u) 1[x ∈ Aₜ], for nested acceptance regions Aₜ. So a step
along the path only drops particles, and a move makes up their number again.
"""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.density_estimation import fit_proposals
from posterity.methods.abc.reference_table import first_population
from posterity.methods.abc.runs import independent, resampled_by_run
from posterity.methods.abc.simulator import SummarySimulator
from posterity.samplers.particles import Particles, WeightedParticles
from posterity.samplers.pseudo_marginal import IndependenceOrWalk, PseudoMarginal
from posterity.samplers.smc import smc
from posterity.samplers.trace import SparseTrace, traced

_WIDER = 1.35
"""The best proposal for ABC is near the root of the posterior, which has twice its variance."""


class Move(Protocol):
    """From the survivors of a narrowing to a whole population."""

    accepted: float
    """The effective number of simulations that were accepted in the last call."""

    def __call__(self, survivors: WeightedParticles) -> WeightedParticles: ...

    def last(self, sample: WeightedParticles) -> tuple[WeightedParticles, float]:
        """Spend all that is left. The number is what correlation leaves of the effective size."""


@dataclass(eq=False)
class Tolerances:
    """Each tolerance keeps `share` of the particles, while the last move can accept `wanted`."""

    simulator: SummarySimulator
    region: AcceptanceRegion
    move: Move
    share: float
    wanted: int
    is_complete: bool = False
    _spent: int = 0

    def advanced(self, sample: WeightedParticles, must_end: bool) -> WeightedParticles:
        simulator, region = self.simulator, self.region
        cost, self._spent = simulator.spent - self._spent, simulator.spent
        if region.criteria:
            # At worst, a narrowing cuts the acceptance rate by `share`.
            rate = self.share * self.move.accepted / max(cost, 1)
            is_affordable = (simulator.remaining - cost / self.share) * rate >= self.wanted
            is_over = must_end or region.is_narrowest or simulator.context.out_of_time
            self.is_complete = is_over or not is_affordable
        return sample if self.is_complete else sample[region.narrow(sample.particles, self.share)]

    def descend(self, size: int) -> tuple[WeightedParticles, float]:
        """SMC from `size` draws of the prior to the end of the path, and then `Move.last`."""
        pilot = max(size, self.simulator.remaining // 20)
        first = WeightedParticles.equal(first_population(self.simulator, self.region, size, pilot))
        return self.move.last(deque(smc(first, self, self.move), 1)[0])


@dataclass(eq=False)
class ResampleMove:
    """Resampling to `size` chains, and then ABC-MCMC (Marjoram et al. 2003)."""

    simulator: SummarySimulator
    region: AcceptanceRegion
    size: int
    jumps: float
    last_jumps: float
    rng: np.random.Generator
    accepted: float = 0

    def __call__(self, survivors: WeightedParticles) -> WeightedParticles:
        """It moves until most of the copies that resampling made have parted."""
        copies = 1 - len(survivors.distinct()) / self.size
        states, trace = self._run(survivors, self.jumps, float(np.clip(0.8 * copies, 0.3, 0.8)))
        self.accepted = trace.moves.sum()
        return WeightedParticles.equal(states)

    def last(self, sample: WeightedParticles) -> tuple[WeightedParticles, float]:
        return self._run(sample, self.last_jumps, np.inf)[1].visits()

    def _run(
        self, sample: WeightedParticles, jumps: float, moved: float
    ) -> tuple[Particles, SparseTrace]:
        """Until this share of the chains has `moved`, or too little is left for a useful step."""
        simulator, rng = self.simulator, self.rng
        log_prior = simulator.prior.log_prob_real
        density = PseudoMarginal(log_prior, self._estimate, lambda: simulator.remaining, ceiling=0)
        states = density.holding(resampled_by_run(sample, self.size, rng), 0)
        kernel = IndependenceOrWalk(fit_proposals(sample, _WIDER, rng), jumps)

        def is_done(trace: SparseTrace) -> bool:
            is_spent = simulator.remaining < max(self.size // 20, 1)
            has_moved = bool(np.mean(trace.moves > 0) >= moved)
            return is_spent or has_moved or simulator.context.out_of_time

        return states, traced(states, density, kernel, is_done, rng)

    def _estimate(self, u: Floats) -> tuple[Floats, Floats]:
        x = self.simulator.at(u)
        return np.where(self.region.accepts(independent(u, x)), 0.0, -np.inf), x
