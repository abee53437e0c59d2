"""Normal mixtures fitted to ABC's particles, each mode apart: its proposals, and its answer.

Modes are the connected components of the graph of nearest neighbours. EM keeps each mode's weight,
mean and covariance exactly, where a kernel density would add its bandwidth to the spread.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, spatial

from posterity.arrays import Floats
from posterity.methods.abc.runs import by_run
from posterity.methods.mixtures import Supported
from posterity.mixture import StudentMixture, fit_mixture, joined
from posterity.priors import Prior
from posterity.priors.discretised import stratified_mixture
from posterity.samplers.particles import WeightedParticles
from posterity.samplers.proposals import component_count


@dataclass(frozen=True)
class DensityEstimationSettings:
    neighbours: int = 15
    """With fewer, the graph of one mode on a line falls apart by chance."""
    graph_nodes: int = 800
    """The graph is built in every generation, so only on some of the particles."""
    proposal_components: int = 5
    """In a mode. Their density is evaluated twice for every proposal."""
    proposal_df: float = 10.0
    """Tails heavier than the posterior's keep an independence sampler from sticking."""
    counts: tuple[int, ...] = (1, 2, 3, 5, 8, 12, 18)
    """The sizes that are tried for the answer's mixture in a mode."""
    smoothed_particles: int = 6000
    """In a mode. More would cost time, and change the fit less than the tolerance does."""
    mass_draws: int = 20_000
    """They find the answer's mass inside a joint prior to within 1%."""


SETTINGS = DensityEstimationSettings()


def modes(u: Floats) -> list[NDArray[np.intp]]:
    """The rows of each clump of distinct points that no chain of near neighbours joins."""
    points, k = u / np.maximum(u.std(axis=0), 1e-100), SETTINGS.neighbours
    nodes = points[:: -(-len(u) // SETTINGS.graph_nodes)]
    if len(nodes) <= 2 * k:
        return [np.arange(len(u))]
    tree = spatial.KDTree(nodes)
    near = tree.query(nodes, k + 1)[1]
    starts = np.arange(0, near.size + 1, k + 1)
    graph = sparse.csr_array((np.ones(near.size), near.ravel(), starts), (len(nodes),) * 2)
    count, labels = sparse.csgraph.connected_components(graph, directed=False)
    if count == 1:
        return [np.arange(len(u))]
    labels = labels[tree.query(points)[1]]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def fit_normals(
    sample: WeightedParticles, count: int, rng: np.random.Generator, iterations: int = 20
) -> StudentMixture:
    return fit_mixture(
        sample.u, rng, log_weights=sample.log_weights, components=count, iterations=iterations
    )


def fit_proposals(
    sample: WeightedParticles, wider: float, rng: np.random.Generator
) -> list[StudentMixture]:
    """A heavy-tailed proposal for each run, with its components scaled up by `wider`.

    In each mode, half follows the shape closely and half is one component. Small components alone
    would seldom reach the tails, where a chain would then stick.
    """
    dim, proposals = sample.u.shape[1], []
    for run in (each.distinct() for each in by_run(sample)):
        weights, parts, shares = run.weights, [], []
        for rows in modes(run.u):
            mode = run[rows]
            counts = sorted({1, component_count(mode.effective, dim, SETTINGS.proposal_components)})
            parts += [fit_normals(mode, count, rng, iterations=5) for count in counts]
            shares += [weights[rows].sum() / len(counts)] * len(counts)
        mixture = joined(parts, shares)
        factors = wider * mixture.factors
        proposals.append(dataclasses.replace(mixture, factors=factors, df=SETTINGS.proposal_df))
    return proposals


def smooth(sample: WeightedParticles, prior: Prior, rng: np.random.Generator) -> Supported:
    """The particles as a distribution, which has a density and any number of distinct draws."""

    def fit(rows: NDArray[np.intp], columns: NDArray[np.bool_]) -> StudentMixture:
        own = sample[rows]
        particles = dataclasses.replace(own.particles, u=own.u[:, columns])
        own = dataclasses.replace(own, particles=particles)
        parts, weights = modes(own.u), own.weights
        masses = [weights[each].sum() for each in parts]
        return joined([_smooth_mode(own[each], rng) for each in parts], masses)

    mixture = stratified_mixture(prior, sample.u, sample.weights, fit)
    if prior.map_is_exact:
        return Supported(prior, mixture)
    kept = len(Supported(prior, mixture).trial(SETTINGS.mass_draws, rng))
    return Supported(prior, mixture, max(kept, 1) / SETTINGS.mass_draws)


def _smooth_mode(sample: WeightedParticles, rng: np.random.Generator) -> StudentMixture:
    """An average of three fits, near the size at which one run best predicts the other."""
    sample = sample[rng.permutation(len(sample))[: SETTINGS.smoothed_particles]]
    fewer, more = sorted(by_run(sample), key=len)
    scores = []
    for count in SETTINGS.counts if len(fewer) > 10 else ():
        scores.append(fewer.weights @ fit_normals(more, count, rng).log_prob(fewer.u))
        if len(scores) - np.argmax(scores) > 2:
            break
    best = SETTINGS.counts[np.argmax(scores)] if scores else 1
    counts = (best, round(1.4 * best), 2 * best)
    return joined([fit_normals(sample, count, rng) for count in counts], [1, 1, 1])
