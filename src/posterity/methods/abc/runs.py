"""Independent runs within one set of particles, so that they can be simulated as one batch.

Chain c belongs to run c mod `RUNS`. Runs share the distance and the tolerances, but are resampled
and given proposals apart, so their disagreement shows the Monte Carlo error.
"""

from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import DRAWS, Pool
from posterity.samplers.particles import Particles, WeightedParticles
from posterity.samplers.weights import resample

RUNS = 2
FEWEST_IN_RUN = 5
"""A run is never left with fewer particles, or no covariance could be fitted to it."""


def independent(u: Floats, x: Any = None) -> Particles:
    """Independent draws and their data, dealt to the runs in turn. No density is evaluated yet."""
    return Particles(u, np.zeros(len(u)), np.zeros(len(u)), x, np.arange(len(u)))


def by_run(sample: WeightedParticles) -> list[WeightedParticles]:
    return [sample[sample.particles.chain % RUNS == run] for run in range(RUNS)]


def resampled_by_run(sample: WeightedParticles, n: int, rng: np.random.Generator) -> Particles:
    """The starts of `n` new chains, with each run's share drawn from that run alone."""
    particles = Particles.join([run.resampled(n // RUNS, rng) for run in by_run(sample)])
    particles.chain = np.arange(len(particles)).reshape(-1, RUNS).T.ravel()
    return particles


def chain_draws(visits: WeightedParticles, prior: Prior, rng: np.random.Generator) -> Pool:
    """Equally weighted states of a trace, in its order."""
    states = visits.particles[np.sort(resample(visits.log_weights, DRAWS, rng))]
    return Pool(prior.from_real(states.u), chain=states.chain)
