"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), from any source to a target.

The particles pass through source^(1−β) · target^β. Each rise in β leaves half of them effective;
they are then resampled, and moved by pCN steps on a mixture fitted to them. The product of the mean
weights is the evidence. From a source that fits, it takes one step, and is importance sampling.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.mcmc import decorrelate
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import fit_proposal
from posterity.samplers.weights import (
    effective_size,
    log_mean_exp,
    next_power,
    normalised,
    pareto_k,
    resample,
)

PARETO_LIMIT = 0.7
_MOST_TEMPERATURES = 1000
_KEPT_SHARE = 0.5
_HARMLESS_WEIGHT = 0.005
"""If no draw weighs more than this, the tail's shape is too faint to matter."""


@dataclass(frozen=True, eq=False)
class WeightedParticles:
    """Particles that stand for source^(1−β) · target^β, and the log of its integral."""

    particles: Particles
    log_weights: Floats
    log_evidence: float
    error: float
    """Of `log_evidence`, if any moves mixed perfectly."""
    beta: float = 1.0

    @classmethod
    def of(cls, particles: Particles) -> "WeightedParticles":
        """Independent draws of the source, weighted to stand for the target."""
        log_weights = particles.log_ratio
        return cls(particles, log_weights, log_mean_exp(log_weights), _variance(log_weights) ** 0.5)

    @property
    def effective(self) -> float:
        return effective_size(self.log_weights)

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.particles)

    @property
    def has_sound_weights(self) -> bool:
        harmless = normalised(self.log_weights).max() < _HARMLESS_WEIGHT
        return bool(harmless or pareto_k(self.log_weights) < PARETO_LIMIT)

    def resampled(self, n: int, rng: np.random.Generator) -> Particles:
        return self.particles[resample(self.log_weights, n, rng)]


def smc(
    particles: Particles, path: Tempered, sweeps: int, rng: np.random.Generator
) -> Iterator[WeightedParticles]:
    """The stages up to β = 1, from draws of the source of which at least one has a likelihood."""
    beta = log_evidence = variance = 0.0
    kernel = None
    for count in range(_MOST_TEMPERATURES):
        kept = _KEPT_SHARE if count < _MOST_TEMPERATURES - 1 else 0
        rise = next_power(particles.log_ratio, 1 - beta, kept)
        beta = 1.0 if rise == 1 - beta else beta + rise
        log_weights = rise * particles.log_ratio
        log_evidence += log_mean_exp(log_weights)
        variance += _variance(log_weights)
        yield (
            stage := WeightedParticles(particles, log_weights, log_evidence, variance**0.5, beta)
        )
        if beta == 1:
            return
        proposal = fit_proposal(particles.u, log_weights, rng)
        kernel = kernel or CrankNicolson(proposal)
        kernel.proposal, particles = proposal, stage.resampled(len(particles), rng)
        decorrelate(particles, path.to_power(beta), kernel, sweeps, rng)


def _variance(log_weights: Floats) -> float:
    """Of the log of the mean weight."""
    return max(1 / max(effective_size(log_weights), 1) - 1 / len(log_weights), 0)
