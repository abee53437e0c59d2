"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), from any source to a target.

From the prior it searches. From a proposal that fits, it takes one step, and is importance
sampling.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.moves import Mover, Population
from posterity.samplers.proposals import fit_guide
from posterity.samplers.target import Source, Target
from posterity.samplers.weights import effective_size, log_mean_exp, next_power, resample

MOST_TEMPERATURES = 1000
_KEPT_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Stage:
    """Weighted particles that stand for source^(1−β) · target^β."""

    beta: float
    particles: Population
    log_weights: Floats
    log_evidence: float
    variance: float
    """Of `log_evidence`, if the moves mixed perfectly."""


def temper(
    source: Source, target: Target, start: Population, rng: np.random.Generator, sweeps: int
) -> Iterator[Stage]:
    """The stages up to β = 1, from draws of the source of which at least one has a likelihood."""
    particles, n = start, len(start.u)
    mover = Mover(source, target, rng)
    beta = log_evidence = variance = 0.0
    for stage in range(MOST_TEMPERATURES):
        kept = _KEPT_SHARE if stage < MOST_TEMPERATURES - 1 else 0
        rise = next_power(particles.log_ratio, 1 - beta, kept)
        beta = 1.0 if rise == 1 - beta else beta + rise
        log_weights = rise * particles.log_ratio
        log_evidence += log_mean_exp(log_weights)
        variance += max(1 / effective_size(log_weights) - 1 / n, 0)
        yield Stage(beta, particles, log_weights, log_evidence, variance)
        if beta == 1:
            return
        guide = fit_guide(particles.u, log_weights, rng)
        particles = particles.take(resample(log_weights, n, rng))
        mover.move(particles, guide, beta, sweeps)
