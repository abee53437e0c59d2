"""One independent search for a posterior, from its prior alone."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.samplers.bridge import Sample, bridge
from posterity.samplers.moves import Population
from posterity.samplers.peaks import Peaks
from posterity.samplers.proposals import Blend, learn_proposal
from posterity.samplers.smc import Stage, temper
from posterity.samplers.target import Exhausted, RealPrior, Source, Target

_MOST_PRIOR_BATCHES = 200
_MOST_REFITS = 5
_SETTLED = 0.12
"""A refit that moves the log evidence by less than this is the last."""
CLIMB_ITERATIONS = 200


@dataclass
class Search:
    """Temper from the prior, climb to any modes that this missed, and weigh them all."""

    target: Target
    rng: np.random.Generator
    particles: int
    sweeps: int
    climbs: int
    reached: Stage | None = None
    """The latest stage from the prior, for when the search is cut short."""

    def run(self) -> Sample:
        starts = self._temper_from_prior()
        assert self.reached is not None
        found = [self._settle(self._learn(self.reached), self.reached.log_evidence)]
        with suppress(Exhausted):
            if self.climbs:
                peaks = Peaks.climb(self.target, starts, CLIMB_ITERATIONS, found)
                for proposal in peaks.overlooked(self.target, found):
                    found.append(self._settle(proposal))
            if len(weighty(found)) > 1:
                return self._settle(pooled(found), max(each.log_evidence for each in found))
        return weighty(found)[0]

    def _temper_from_prior(self) -> Floats:
        """Returns points to climb from, spread over all temperatures."""
        source = RealPrior(self.target.prior)
        start = self._living_draws(source)
        seen = [start.u[: self.climbs].copy()]
        for self.reached in temper(source, self.target, start, self.rng, self.sweeps):  # noqa: B020
            seen.append(self.reached.particles.u[: self.climbs].copy())
        return self.rng.permutation(np.concatenate(seen))[: self.climbs]

    def _living_draws(self, source: RealPrior) -> Population:
        """Prior draws that have a likelihood."""
        n, target = self.particles, self.target
        u, log_target, tried = np.empty((0, target.prior.dim)), np.empty(0), 0
        for _ in range(_MOST_PRIOR_BATCHES):
            batch = source.sample(n, self.rng)
            values, tried = target(batch), tried + n
            u = np.concatenate([u, batch[values > -np.inf]])
            log_target = np.concatenate([log_target, values[values > -np.inf]])
            if len(u) >= 0.7 * n or target.spent + n > target.limit:
                break
        if len(u) == 0:
            raise InputError(f"the likelihood is zero, or fails, at all {tried:,} prior draws")
        return Population(u, source.log_prob(u), log_target).take(np.arange(n) % len(u))

    def _learn(self, draws: Stage | Sample) -> Source:
        return learn_proposal(draws.particles.u, draws.log_weights, self.rng, components=16)

    def _settle(self, proposal: Source, log_evidence: float = -np.inf) -> Sample:
        """Weigh draws and refit the proposal in turn, until the evidence stops changing."""
        sample = bridge(proposal, self.target, 2 * self.particles, self.sweeps, self.rng)
        with suppress(Exhausted):
            for _ in range(_MOST_REFITS):
                if abs(sample.log_evidence - log_evidence) < _SETTLED:
                    break
                log_evidence, proposal = sample.log_evidence, self._learn(sample)
                sample = bridge(proposal, self.target, 2 * self.particles, self.sweeps, self.rng)
        return sample


def weighty(samples: list[Sample]) -> list[Sample]:
    """Those that found at least a thousandth of the most mass, heaviest first."""
    ranked = sorted(samples, key=lambda sample: -sample.log_evidence)
    return [each for each in ranked if each.log_evidence >= ranked[0].log_evidence - np.log(1000)]


def pooled(samples: list[Sample]) -> Blend:
    """A proposal that covers what each found, and the lighter finds generously."""
    kept = weighty(samples)
    shares = np.exp([(each.log_evidence - kept[0].log_evidence) / 2 for each in kept])
    return Blend(tuple(each.proposal for each in kept), shares / shares.sum())
