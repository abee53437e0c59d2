"""Importance sampling: draws of a proposal q, with the weights π / q, whose mean is the evidence.

The weights restore a tail that q has too little of, which a Markov chain would seldom enter. In
adaptive importance sampling (Cappé et al. 2008), q is refitted to its own weighted draws.
"""

from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.mcmc import mcmc
from posterity.samplers.particles import Particles, Tempered, WeightedParticles
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import Proposal, fit_proposal
from posterity.samplers.smc import tempered_smc
from posterity.samplers.target import Exhausted, Source, Target
from posterity.samplers.weights import resample

LEAST_EFFICIENCY = 0.04
_NUDGES = 0.1, 0.01, 1e-3, 1e-4
_MOST_PARTING_SWEEPS = 60


def weigh(proposal: Source, target: Target, n: int, rng: np.random.Generator) -> WeightedParticles:
    """`n` weighted draws."""
    return WeightedParticles.of(Tempered(target, proposal).at(proposal.sample(n, rng)))


def truncated(sample: WeightedParticles) -> Floats:
    """Log weights cut at √n times their mean (Ionides 2008), so that no draw rules a fit."""
    return np.minimum(sample.log_weights, sample.log_evidence + np.log(len(sample.particles)) / 2)


def enlarged(
    pilot: WeightedParticles,
    proposal: Source,
    target: Target,
    effective: float,
    rng: np.random.Generator,
) -> WeightedParticles:
    """The pilot and more draws, up to this `effective` number or a third of what is left."""
    wanted = effective / pilot.efficiency - len(pilot.particles)
    more = int(min(wanted, (target.limit - target.spent) / 3))
    if more <= 0:
        return pilot
    rest = weigh(proposal, target, more, rng)
    return WeightedParticles.of(Particles.join([pilot.particles, rest.particles]))


def weigh_or_temper(
    proposal: Source, target: Target, n: int, sweeps: int, rng: np.random.Generator
) -> WeightedParticles:
    """About `n` effective draws: by plain weights, or by SMC from the proposal if they fail."""
    sample = pilot = weigh(proposal, target, n, rng)
    if pilot.effective == 0:
        raise Exhausted
    with suppress(Exhausted):
        if pilot.efficiency >= LEAST_EFFICIENCY:
            sample = enlarged(pilot, proposal, target, n, rng)
            if sample.has_sound_weights:
                return sample
        stages = tempered_smc(pilot.particles, Tempered(target, proposal), sweeps, rng)
        count, last = deque(enumerate(stages), 1)[0]
        return last if count else sample
    return sample


def distinct_draws(
    sample: WeightedParticles, target: Target, n: int, rng: np.random.Generator
) -> Floats:
    """Up to `n` equally weighted draws of u: resampled, then moved until repeats have parted."""
    particles = sample.resampled(n, rng)
    kernel = CrankNicolson(fit_proposal(sample.particles.u, sample.log_weights, rng))
    with suppress(Exhausted):
        for left in mcmc(particles, Tempered(target), [kernel], _MOST_PARTING_SWEEPS, rng):
            if left % 3 == 0 and len(np.unique(particles.u[:, 0])) >= 0.998 * n:
                break
    return particles.u[_firsts(particles.u)]


def resampled_in_order(
    sample: WeightedParticles, n: int, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.intp]]:
    """`n` equally weighted draws of u, with the copies of each side by side, and their parents."""
    parents = np.sort(resample(sample.log_weights, n, rng))
    return sample.particles.u[parents], parents


def parted(
    u: Floats, proposal: Proposal, target: Target, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.intp]]:
    """Draws of the target with the repeats nudged apart, and the rows that they came from.

    Dropping the repeats instead would thin out the places where a sampler is slow. Only those
    that still have not moved are dropped.
    """
    repeats, u = np.setdiff1d(np.arange(len(u)), _firsts(u)), u.copy()
    if len(repeats):
        with suppress(Exhausted):
            density = Tempered(target)
            particles = density.at(u[repeats])
            for step in _NUDGES:
                CrankNicolson(proposal, step, 0, 0)(particles, density, rng)
                u[repeats] = particles.u
    return u[rows := _firsts(u)], rows


def _firsts(u: Floats) -> NDArray[np.intp]:
    return np.sort(np.unique(u, axis=0, return_index=True)[1])
