"""The modes of a set of particles, and the proposals that are fitted to them."""

import dataclasses

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, spatial

from posterity.arrays import Floats
from posterity.methods.mixtures import joined
from posterity.samplers.mixture import StudentMixture, fit_mixture
from posterity.samplers.pseudo_marginal import Particles

_NEIGHBOURS = 15
_GRAPH_SIZE = 800
_MOST_COMPONENTS = 5
PER_WEIGHT = 4
_TAILS = 10.0


def modes(u: Floats) -> list[NDArray[np.intp]]:
    """The rows of each clump of distinct points that no chain of near neighbours joins."""
    points = u / np.maximum(u.std(axis=0), 1e-100)
    nodes = points[:: -(-len(u) // _GRAPH_SIZE)]
    if len(nodes) <= 2 * _NEIGHBOURS:
        return [np.arange(len(u))]
    tree = spatial.KDTree(nodes)
    near = tree.query(nodes, _NEIGHBOURS + 1)[1]
    starts = np.arange(0, near.size + 1, _NEIGHBOURS + 1)
    graph = sparse.csr_array((np.ones(near.size), near.ravel(), starts), (len(nodes),) * 2)
    count, labels = sparse.csgraph.connected_components(graph, directed=False)
    if count == 1:
        return [np.arange(len(u))]
    labels = labels[tree.query(points)[1]]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def fit_normals(
    particles: Particles, count: int, rng: np.random.Generator, iterations: int = 20
) -> StudentMixture:
    return fit_mixture(
        particles.u, rng, log_weights=particles.log_weights, components=count, iterations=iterations
    )


def fit_guides(
    particles: Particles, wider: float, rng: np.random.Generator, per_weight: float = PER_WEIGHT
) -> list[StudentMixture]:
    """A heavy-tailed proposal for each run, with its components scaled up by `wider`.

    In each mode, half follows the shape closely and half is one component. Small components alone
    would seldom reach the tails, where a chain would then stick. Each number that is fitted
    rests on at least `per_weight` particles.
    """
    dim, guides = particles.u.shape[1], []
    for run in particles.by_run():
        run, parts, shares = run.distinct(), [], []
        for mode in (run[rows] for rows in modes(run.u)):
            finest = int(
                np.clip(mode.size / (per_weight * dim * (dim + 3) / 2), 1, _MOST_COMPONENTS)
            )
            counts = sorted({1, finest})
            parts += [fit_normals(mode, count, rng, iterations=5) for count in counts]
            shares += [mode.weight.sum() / len(counts)] * len(counts)
        guide = joined(parts, shares)
        guides.append(dataclasses.replace(guide, factors=wider * guide.factors, df=_TAILS))
    return guides
