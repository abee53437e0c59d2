"""The marginal likelihood of a population, and the evidence, by nested importance sampling.

Each group's φ is integrated out with draws from its proposal. The product over the groups is
unbiased, so it can stand for the likelihood in an outer importance sampler (Tran et al. 2013).
"""

import math

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.samplers.hierarchical.surrogate import GroupSurrogate
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.hierarchical.transport import GroupTransport
from posterity.samplers.particles import Particles, WeightedParticles
from posterity.samplers.target import Source

_VALUES_IN_A_BATCH = 2**17
_PILOT = 64
_VARIANCE = 0.7
"""Of the log of the product. Tran et al. find the least cost at about one."""
_FEWEST_POPULATIONS = 40


@np.errstate(all="ignore")
def group_weights(
    target: GroupedTarget, surrogate: GroupSurrogate, u: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """For each population, a draw of every group's φ and its log importance weight."""
    population = target.hierarchy.population.from_real(u)
    transport = GroupTransport.of(target.hierarchy, surrogate, u, population)
    eta = transport.propose(len(u), rng)
    phi = transport.law.values(eta)
    return phi, np.fmax(target(population, phi) + transport.log_prior_ratio(eta), -np.inf)


def log_marginals(
    target: GroupedTarget,
    surrogate: GroupSurrogate,
    u: Floats,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Each group's log marginal likelihood under each population: (n, groups)."""
    size, found = max(_VALUES_IN_A_BATCH // (draws * math.prod(target.shape)), 1), []
    for start in range(0, len(u), size):
        rows = np.repeat(u[start : start + size], draws, axis=0)
        weights = group_weights(target, surrogate, rows, rng)[1]
        found.append(special.logsumexp(weights.reshape(-1, draws, target.shape[1]), axis=1))
    return np.concatenate(found) - np.log(draws)


def log_density(
    target: GroupedTarget,
    surrogate: GroupSurrogate,
    u: Floats,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Of populations in ℝᵈ, unnormalised."""
    marginals = log_marginals(target, surrogate, u, draws, rng).sum(axis=1)
    return target.log_prior(u) + marginals


def weigh_populations(
    target: GroupedTarget,
    surrogate: GroupSurrogate,
    source: Source,
    central: Floats,
    budget: float,
    rng: np.random.Generator,
) -> WeightedParticles:
    """Draws of the source, for about `budget` likelihoods. A pilot runs at a `central` one."""
    pilot = group_weights(target, surrogate, np.tile(central, (_PILOT, 1)), rng)[1]
    with np.errstate(invalid="ignore"):
        weights = special.softmax(pilot, axis=0)
    variance = np.sum(_PILOT * np.nan_to_num(np.square(weights).sum(axis=0), nan=1) - 1)
    draws = int(np.clip(np.ceil(variance / _VARIANCE), 2, max(budget / _FEWEST_POPULATIONS, 2)))
    u = source.sample(max(int(budget / draws), _FEWEST_POPULATIONS), rng)
    is_alive, found = np.isfinite(u).all(axis=1), np.full((2, len(u)), -np.inf)
    found[0, is_alive] = log_density(target, surrogate, u[is_alive], draws, rng)
    found[1, is_alive] = source.log_prob(u[is_alive])
    return WeightedParticles.of(Particles(u, *found))
