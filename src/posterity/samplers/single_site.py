"""Random-scan Metropolis within Gibbs, for posteriors with several discrete parameters.

A step in all the coordinates at once must be short, or it changes some discrete value for the
worse. Here each chain moves one coordinate, by u′ = √(1 − ρ²) u + ρ ξ with ξ standard normal. Where
ρ is one, that draws it afresh from the prior.
"""

import numpy as np

from posterity.priors import Prior
from posterity.samplers.particles import Particles, Tempered

_FEWEST_DISCRETE = 2
_FRESH = 0.6
"""The share of the steps with ρ = 1. The others suit a coordinate's spread among the chains."""
_MOST_MOVES = 4


def single_site_moves(prior: Prior) -> int:
    """How many go with each step of another kernel."""
    count = int(prior.discrete.sum())
    return 0 if count < _FEWEST_DISCRETE else min(count // 2, _MOST_MOVES)


def single_site(particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
    (n, dim), u = particles.u.shape, particles.u.copy()
    place = np.arange(n), rng.integers(dim, size=n)
    spreads = u.std(axis=0)[place[1]] * np.exp(rng.standard_normal(n))
    step = np.where(rng.random(n) < _FRESH, 1, np.minimum(spreads, 1))
    before = u[place]
    u[place] = np.sqrt(1 - step**2) * before + step * rng.standard_normal(n)
    density.accept(particles, density.at(u), (u[place] ** 2 - before**2) / 2, rng)
