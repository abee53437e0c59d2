"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006): reweight, resample and move.

Particles pass along a path of densities π₀, π₁, …, each chosen to leave enough of them effective.
A step weights them by πₜ / πₜ₋₁, and a move then renews them without changing πₜ. The path here is
of temperatures; `methods/abc/tolerances.py` has one of ABC tolerances.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posterity.samplers.mcmc import decorrelate
from posterity.samplers.particles import Particles, Tempered, WeightedParticles
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import fit_proposal
from posterity.samplers.weights import log_mean_exp, log_mean_variance, next_power

_MOST_STAGES = 1000
_KEPT_SHARE = 0.5
"""Of the effective particles, at each rise in temperature. It is the customary choice."""


class DensityPath(Protocol):
    """A sequence of densities, of which each is chosen from the particles of the one before."""

    @property
    def is_complete(self) -> bool: ...

    def advanced(self, sample: WeightedParticles, must_end: bool) -> WeightedParticles:
        """The sample, reweighted to stand for the next density."""


def smc(
    sample: WeightedParticles,
    path: DensityPath,
    move: Callable[[WeightedParticles], WeightedParticles],
) -> Iterator[WeightedParticles]:
    """The sample at each density of the path, after weighting and before any move."""
    for left in reversed(range(_MOST_STAGES)):
        yield (sample := path.advanced(sample, must_end=not left))
        if path.is_complete:
            return
        sample = move(sample)


@dataclass
class Temperatures:
    """The path source^(1−β) · target^β. The product of the mean weights is the evidence."""

    beta: float = 0.0
    log_evidence: float = 0.0
    variance: float = 0.0

    @property
    def is_complete(self) -> bool:
        return self.beta == 1

    def advanced(self, sample: WeightedParticles, must_end: bool) -> WeightedParticles:
        """The particles must be equally weighted, as resampling leaves them."""
        particles, rest = sample.particles, 1 - self.beta
        rise = next_power(particles.log_ratio, rest, 0 if must_end else _KEPT_SHARE)
        self.beta = 1.0 if rise == rest else self.beta + rise
        log_weights = rise * particles.log_ratio
        self.log_evidence += log_mean_exp(log_weights)
        self.variance += log_mean_variance(log_weights)
        error = self.variance**0.5
        return WeightedParticles(particles, log_weights, self.log_evidence, error, self.beta)


def tempered_smc(
    particles: Particles, density: Tempered, sweeps: int, rng: np.random.Generator
) -> Iterator[WeightedParticles]:
    """The stages up to β = 1, from draws of the source of which at least one has a likelihood.

    The moves are up to `sweeps` pCN steps, on a mixture fitted to the particles. From a source
    that fits, there is one stage, and this is importance sampling.
    """
    kernel: CrankNicolson | None = None

    def move(stage: WeightedParticles) -> WeightedParticles:
        nonlocal kernel
        proposal = fit_proposal(stage.u, stage.log_weights, rng)
        kernel = kernel or CrankNicolson(proposal)
        kernel.proposal, moved = proposal, stage.resampled(len(stage), rng)
        decorrelate(moved, density.to_power(stage.beta), kernel, sweeps, rng)
        return WeightedParticles.equal(moved)

    return smc(WeightedParticles.equal(particles), Temperatures(), move)
