"""Moves of a population given its groups' φ, from the conjugate posteriors of flat priors.

With G groups, μ is proposed from N(mean φ, Ω / G), and each block of the covariance Ω from the
inverse Wishart distribution with G degrees of freedom about the groups' scatter. Only the ratio of
the true priors is then left to decide. For Ω as sds and a correlation matrix R of size K, that of
the proposal is |R|^(−(K+1)/2) / Π sd.
"""

from collections.abc import Callable

import numpy as np

from posterity.arrays import Floats
from posterity.priors.hierarchy import Hierarchy
from posterity.samplers.hierarchical.target import GroupedTarget


@np.errstate(all="ignore")
def move_centred(
    target: GroupedTarget, population: Floats, phi: Floats, rng: np.random.Generator
) -> Floats:
    """The population's columns, after a move of the typical values and one of their spread."""
    steps: list[Callable[..., tuple[Floats, Floats]]] = [_typical_values, _spreads]
    hierarchy = target.hierarchy
    log_prior = hierarchy.population.log_prob(population)
    for step in steps:
        proposed, log_hastings = step(hierarchy, population, phi, rng)
        found = hierarchy.population.log_prob(proposed)
        accepted = -rng.exponential(size=len(phi)) < found - log_prior + log_hastings
        if len(target.modes) > 1:
            accepted &= target.allows(hierarchy.population.to_real(proposed))
        population = np.where(accepted[:, None], proposed, population)
        log_prior = np.where(accepted, found, log_prior)
    return population


def _typical_values(
    hierarchy: Hierarchy, population: Floats, phi: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    law, proposed = hierarchy.law(population), population.copy()
    noise = rng.standard_normal(law.mean.shape) / np.sqrt(phi.shape[2])
    mean = law._replace(mean=phi.mean(axis=2, keepdims=True)).values(noise)
    proposed[:, hierarchy.typical] = hierarchy.from_scale(mean)[..., 0]
    stretch = hierarchy.log_stretch(mean) - hierarchy.log_stretch(law.mean)
    return proposed, stretch.sum(axis=(1, 2))


def _spreads(
    hierarchy: Hierarchy, population: Floats, phi: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    (n, varying, groups), proposed = phi.shape, population.copy()
    deviations, columns = phi - hierarchy.law(population).mean, hierarchy.typical + 1
    sd = np.sqrt(np.square(deviations).sum(axis=2) / rng.chisquare(groups, (n, varying)))
    log_hastings, own, prior = np.zeros(n), hierarchy.correlated, hierarchy.correlations
    if prior is not None and groups < len(own):
        sd[:, own] = population[:, columns[own]]
    elif prior is not None:
        covariance = _inverse_wishart(deviations[:, own], rng)
        sd[:, own] = spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        correlation = covariance / spread[:, None] / spread[..., None]
        proposed[:, hierarchy.correlation_columns] = new = correlation[:, *prior.pairs]
        old = population[:, hierarchy.correlation_columns]
        log_hastings += (
            (len(own) + 1) / 2 * (prior.log_determinant(new) - prior.log_determinant(old))
        )
    proposed[:, columns] = sd
    return proposed, log_hastings + np.log(sd / population[:, columns]).sum(axis=1)


def _inverse_wishart(deviations: Floats, rng: np.random.Generator) -> Floats:
    """By Bartlett's decomposition."""
    n, size, groups = deviations.shape
    bartlett, diagonal = np.tril(rng.standard_normal((n, size, size)), -1), np.arange(size)
    bartlett[:, diagonal, diagonal] = np.sqrt(rng.chisquare(groups - diagonal, (n, size)))
    root = np.linalg.solve(bartlett, np.linalg.qr(deviations.mT, "r"))
    return root.mT @ root
