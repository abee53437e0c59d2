"""Regression adjustment: move each particle to where it would lie had it matched exactly."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, spatial

from posterity.arrays import Floats
from posterity.methods.abc.regression import fit_ridge
from posterity.samplers.weights import effective_size

_PER_REGRESSOR = 15
_NEIGHBOURS = 15
_GRAPH_SIZE = 800
_MOST_RESCALING = np.log(3)


def modes(u: Floats) -> list[NDArray[np.intp]]:
    """The rows of each clump of distinct points that no chain of near neighbours joins."""
    points = u / np.maximum(u.std(axis=0), 1e-300)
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


def adjusted(
    u: Floats,
    summaries: Floats,
    weights: Floats,
    *,
    heteroscedastic: bool,
    further: Floats | None = None,
) -> Floats:
    """m(sₒ) + (u − m(s))·σ(sₒ)/σ(s), for summaries measured from sₒ.

    Linear m (Beaumont et al. 2002) and log-linear σ (after Blum and François 2010), fitted in each
    mode apart: one line through two mirrored modes would only blur both. `further`
    regressors then correct what the summaries missed, where there are particles enough.
    """
    result = u.copy()
    for rows in modes(u):
        s, w = summaries[rows], weights[rows]
        mean = fit_ridge(s, u[rows], w)
        residuals = (u[rows] - mean(s)) / np.sqrt(mean.freedom)
        centre = mean.intercept
        if further is not None and further.shape[1] * _PER_REGRESSOR < effective_size(np.log(w)):
            rest = fit_ridge(further[rows], residuals, w)
            residuals = (residuals - rest(further[rows])) / np.sqrt(rest.freedom)
            centre = centre + rest.intercept
        if heteroscedastic:
            variance = np.square(residuals)
            log_sd = fit_ridge(s, np.log(variance + 0.01 * variance.mean(axis=0) + 1e-300) / 2, w)
            residuals *= np.exp(np.clip(-s @ log_sd.slopes, -_MOST_RESCALING, _MOST_RESCALING))
            residuals -= np.average(residuals, axis=0, weights=w)
        result[rows] = centre + residuals
    return result
