"""From a learned proposal to the posterior: by importance weights, or by tempering if they fail."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.moves import Mover, Population
from posterity.samplers.proposals import fit_guide
from posterity.samplers.smc import temper
from posterity.samplers.target import Exhausted, Source, Target
from posterity.samplers.weights import effective_size, log_mean_exp, normalised, pareto_k, resample

PARETO_LIMIT = 0.7
_LEAST_EFFICIENCY = 0.04
_HARMLESS_WEIGHT = 0.005
"""If no draw weighs more than this, the tail's shape is too faint to matter."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Weighted draws of the posterior, and the proposal that led to them."""

    proposal: Source
    particles: Population
    log_weights: Floats
    log_evidence: float
    error: float
    temperatures: int
    """One for plain importance sampling."""

    @property
    def effective(self) -> float:
        return effective_size(self.log_weights)

    @property
    def has_sound_weights(self) -> bool:
        harmless = normalised(self.log_weights).max() < _HARMLESS_WEIGHT
        return bool(harmless or pareto_k(self.log_weights) < PARETO_LIMIT)


def bridge(
    proposal: Source, target: Target, n: int, sweeps: int, rng: np.random.Generator
) -> Sample:
    """About `n` effective draws, or as many as the target's limit leaves room for."""
    first = Population.at(proposal.sample(n, rng), proposal, target)
    efficiency = effective_size(first.log_ratio) / n
    if efficiency == 0:
        raise Exhausted
    sample = _weighted(proposal, [first])
    try:
        if efficiency >= _LEAST_EFFICIENCY:
            more = int(min(n / efficiency - n, (target.limit - target.spent) / 3))
            rest = [Population.at(proposal.sample(more, rng), proposal, target)] if more else []
            sample = _weighted(proposal, [first, *rest])
            if sample.has_sound_weights:
                return sample
        steps, last = deque(enumerate(temper(proposal, target, first, rng, sweeps), 1), 1)[0]
    except Exhausted:
        return sample
    if steps == 1:
        return sample
    error = float(np.sqrt(last.variance))
    return Sample(proposal, last.particles, last.log_weights, last.log_evidence, error, steps)


def _weighted(proposal: Source, batches: list[Population]) -> Sample:
    columns = zip(*((each.u, each.log_source, each.log_target) for each in batches), strict=True)
    particles = Population(*map(np.concatenate, columns))
    log_weights = particles.log_ratio
    error = np.sqrt(max(1 / effective_size(log_weights) - 1 / len(log_weights), 0))
    return Sample(proposal, particles, log_weights, log_mean_exp(log_weights), float(error), 1)


def distinct_draws(sample: Sample, target: Target, n: int, rng: np.random.Generator) -> Floats:
    """Up to `n` equally weighted draws of u: resampled, then moved until repeats have parted."""
    particles = sample.particles.take(resample(sample.log_weights, n, rng))
    guide = fit_guide(sample.particles.u, sample.log_weights, rng)
    mover = Mover(sample.proposal, target, rng)
    try:
        for _ in range(20):
            if len(np.unique(particles.u[:, 0])) >= 0.998 * n:
                break
            mover.move(particles, guide, 1.0, most=3, least=3)
    except Exhausted:
        pass
    return particles.u[np.sort(np.unique(particles.u[:, 0], return_index=True)[1])]
