"""Whether a posterior's draws fall into separate modes, which a mean and an sd would hide.

The draws are split, and each part again, wherever a projection of them has a deep valley. The
projections are each parameter on its own scale, and the least normal directions (projection
pursuit by one-unit FastICA). In a few dimensions the components of the nearest-neighbour graph
also part modes that no straight cut can.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.checks.evidence import listed
from posterity.priors import Prior
from posterity.results import Finding, Posterior, Verdict

Rows = NDArray[np.intp]

_LEAST_WEIGHT = 0.02
_FEWEST_DRAWS = 200
_MOST_MODES = 12
_DEPTH = 2.0
"""How many times denser than its valley each mode must be."""
_WINDOWS = (0.004, 0.016, 0.032, 0.064)
"""The shares of the draws over which a valley's density is measured."""
_CLUMP = 0.0075
"""A sampler's draws are correlated, so this share of them can be absent from a gap by chance."""
_CUTS = 200
_ICA_STEPS = 25
_GRAPH_DIMENSIONS, _GRAPH_DRAWS, _NEIGHBOURS = 5, 1000, 30
_NAMED = 4


def with_modes(posterior: Posterior, theta: Floats, jointly: bool = True) -> Posterior:
    """The posterior, with a note on any modes among its draws `theta`."""
    assert posterior.prior is not None
    verdict = posterior.verdict
    notes = mode_notes(theta, posterior.prior, jointly)
    if not notes or any(each.check == notes[0].check for each in verdict.findings):
        return posterior
    return dataclasses.replace(
        posterior, verdict=Verdict((*verdict.findings, *notes), verdict.checked)
    )


def mode_notes(theta: Floats, prior: Prior, jointly: bool = True) -> list[Finding]:
    """A note with each mode's weight and place, if there are several.

    Without `jointly` it looks at one parameter at a time, which is many times quicker.
    """
    scaled = prior.to_scale(theta)
    usable = (np.abs(scaled) < 1e100).all(axis=1)
    theta, scaled = theta[usable], scaled[usable]
    modes = find_modes(scaled, jointly)
    if len(modes) < 2:
        return []
    quartiles = np.array([np.quantile(scaled[rows], [0.25, 0.5, 0.75], axis=0) for rows in modes])
    widths = np.maximum((quartiles[:, 2] - quartiles[:, 0]).mean(axis=0), 1e-100)
    separation = np.ptp(quartiles[:, 1], axis=0) / widths
    apart = np.flatnonzero(separation > 2)
    lead = f"The draws fall into {len(modes)} separate modes"
    if len(apart):
        places = np.array([np.median(theta[rows], axis=0) for rows in modes])
    else:
        # The medians of a curved mode can lie outside it.
        lead, apart = (
            f"{lead}, which show only in several parameters together",
            np.arange(prior.dim),
        )
        offsets = np.abs((scaled - quartiles[0, 1]) / widths).sum(axis=1)
        places = theta[[rows[offsets[rows].argmin()] for rows in modes]]
    shown = np.sort(apart[np.argsort(-separation[apart])[:_NAMED]])
    names = tuple(prior.names[i] for i in apart)
    weights = np.array([len(rows) for rows in modes]) / len(theta)
    texts = [
        f"{weight:.0%} near {place}"
        for weight, place in zip(weights, _described(places, shown, prior.names), strict=True)
    ]
    advice = "A mean and an sd mix them, so use the draws, or narrow the prior to one."
    values = {
        "kind": "several modes",
        "modes": len(modes),
        "weights": weights,
        "places": places,
        "names": names,
    }
    return [Finding("multimodality", "note", f"{lead}: {listed(texts, '; ')}.", advice, values)]


def _described(places: Floats, shown: Rows, names: Sequence[str]) -> list[str]:
    """To three figures, or as many as tell the modes apart."""
    for digits in range(3, 16):
        texts = [
            ", ".join(f"{names[i]} = {place[i]:.{digits}g}" for i in shown) for place in places
        ]
        if len(set(texts)) == len(texts):
            break
    return texts


def find_modes(points: Floats, jointly: bool = True) -> list[Rows]:
    """The rows of each mode, heaviest first."""
    total, modes = len(points), list[Rows]()
    pending = [np.arange(total)]
    while pending:
        rows, side = pending.pop(0), None
        if total >= _FEWEST_DRAWS and len(modes) + len(pending) + 1 < _MOST_MODES:
            side = _split(points[rows], total, jointly)
        if side is None:
            modes.append(rows)
        else:
            pending += [rows[side], rows[~side]]
    return sorted(modes, key=len, reverse=True)


def _split(points: Floats, total: int, jointly: bool) -> NDArray[np.bool_] | None:
    """One side of a gap in these points, which are some of `total` draws."""
    points = points[:, np.ptp(points, axis=0) > 0]
    if not points.size or len(points) < 3 * _LEAST_WEIGHT * total:
        return None
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    side = _across_valley(points, points, total)
    if side is not None or not jointly or points.shape[1] == 1:
        return side
    white = _whitened(points)
    side = _across_valley(white @ _least_normal_directions(white), white, total)
    if side is None and white.shape[1] <= _GRAPH_DIMENSIONS:
        side = _graph_component(white, total)
    return side


def _across_valley(projections: Floats, points: Floats, total: int) -> NDArray[np.bool_] | None:
    """The points below the deepest valley in any column of `projections`, if one is deep enough.

    A ring or a wave also has two peaks in some projections. It differs in that the valley holds
    as many draws as a peak does, or in that it is a thin ridge, as dense in the joint space.
    """
    ordered, n = np.sort(projections, axis=0), len(projections)
    fewest = int(_LEAST_WEIGHT * total)
    below = np.unique(np.linspace(fewest, n - fewest, _CUTS).astype(np.intp))
    above = n - below

    def at(ranks: NDArray[Any]) -> Floats:
        return ordered[np.clip(ranks, 0, n - 1).astype(np.intp)]

    def density(count: float, width: Floats) -> Floats:
        """An upper confidence bound, in draws per unit length."""
        return (count + 4 * count**0.5 + _CLUMP * total) / width

    with np.errstate(divide="ignore", invalid="ignore"):
        spacings = np.diff(ordered[: below[-1] + 1], axis=0)
        valley = density(1, np.maximum.reduceat(spacings, below - 1))
        for count in np.multiply(_WINDOWS, total):
            # A window that reached further would count a side's own tail as its valley.
            fits = 2 * count <= np.minimum(below, above)[:, None]
            width = at(below + count / 2) - at(below - count / 2)
            valley = np.where(fits, np.fmin(valley, density(count, width)), valley)
        lower = below[:, None] / 2 / (at(0.75 * below) - at(0.25 * below))
        upper = above[:, None] / 2 / (at(below + 0.75 * above) - at(below + 0.25 * above))
        bridging = valley * (at(below + above / 2) - at(below / 2))
        is_valley = bridging < np.minimum(below, above)[:, None]
        is_valley &= np.minimum(lower, upper) > _DEPTH * valley
    for column in np.argsort(np.where(is_valley, bridging, np.inf).min(axis=0)):
        if not is_valley[:, column].any():
            break
        best = np.where(is_valley[:, column], valley[:, column], np.inf).argmin()
        order, cut = np.argsort(projections[:, column]), int(below[best])
        depths = np.array([lower[best, column], upper[best, column]]) / valley[best, column]
        along, sorted_points = ordered[:, column], points[order]
        cut = _thinnest(along, cut, n // _CUTS + 1)
        if not _is_ridge(along, sorted_points, cut, depths):
            return projections[:, column] < along[cut]
    return None


def _thinnest(along: Floats, near: int, reach: int) -> int:
    """The rank, within `reach` of this one, that follows the widest spacing."""
    start = max(near - reach, 0)
    return start + 1 + int(np.diff(along[start : near + reach + 1]).argmax())


def _is_ridge(along: Floats, points: Floats, cut: int, depths: Floats) -> bool:
    """Whether the valley is about as dense as a mode, by being thinner in another direction."""
    sides = np.arange(cut), np.arange(cut, len(along))
    cores = [side[len(side) // 4 : 3 * len(side) // 4] for side in sides]
    start, end = along[cores[0][-1]], along[cores[1][0]]
    inside = np.flatnonzero(np.abs(along - (start + end) / 2) < (end - start) / 6)
    if len(inside) < 10:
        return False
    valley, *modes = (_spread_across(along[rows], points[rows]) for rows in (inside, *cores))
    # By chance alone, a few draws can be twice as thin in one of many coordinates.
    thinning = (np.array(modes) / valley).max(axis=1) / np.exp(3 / len(inside) ** 0.5)
    return bool((thinning > 1.5).all() and (depths / thinning < _DEPTH).any())


def _spread_across(along: Floats, points: Floats) -> Floats:
    """Each coordinate's median distance from its line on `along`.

    The line is Tukey's resistant one, since the tails of a curve can cross the slice again.
    """
    third = len(along) // 3
    run = np.median(along[-third:]) - np.median(along[:third])
    rise = np.median(points[-third:], axis=0) - np.median(points[:third], axis=0)
    residuals = points - np.outer(along, rise / max(run, 1e-100))
    return np.median(np.abs(residuals - np.median(residuals, axis=0)), axis=0) + 1e-9


def _whitened(points: Floats) -> Floats:
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    kept = variances > 1e-12
    return points @ (axes[:, kept] / np.sqrt(variances[kept]))


def _least_normal_directions(white: Floats) -> Floats:
    """Fixed points of FastICA, from the axes of the fourth moments.

    The Gaussian contrast finds modes of like weight, and the skewness those of unlike weight.
    """
    n, dim = white.shape
    starts = np.linalg.eigh((white.T * np.square(white).sum(axis=1)) @ white)[1]
    directions = np.hstack([starts, starts])
    for _ in range(_ICA_STEPS):
        even, odd = np.hsplit(white @ directions, 2)
        bell = np.exp(-np.square(even) / 2)
        steps = white.T @ np.hstack([even * bell, np.square(odd)]) / n
        steps[:, :dim] -= directions[:, :dim] * ((1 - np.square(even)) * bell).mean(axis=0)
        directions = steps / np.maximum(np.linalg.norm(steps, axis=0), 1e-300)
    return directions


def _graph_component(white: Floats, total: int) -> NDArray[np.bool_] | None:
    """The second largest component of the graph that joins mutual nearest neighbours."""
    from scipy.sparse import csgraph, csr_array
    from scipy.spatial import KDTree

    step = -(-total // _GRAPH_DRAWS)
    nodes = white[::step]
    if len(nodes) < 6 * _NEIGHBOURS:
        return None
    distances, nearest = KDTree(nodes).query(nodes, _NEIGHBOURS)
    starts = np.arange(0, nearest.size + 1, _NEIGHBOURS)
    edges = csr_array((np.ones(nearest.size), nearest.ravel(), starts), (len(nodes),) * 2)
    labels = csgraph.connected_components(edges.multiply(edges.T), directed=False)[1]
    sizes = np.bincount(labels)
    is_large = sizes[labels] >= 3 * _NEIGHBOURS
    if len(np.unique(labels[is_large])) < 2:
        return None
    side = labels[is_large][KDTree(nodes[is_large]).query(white)[1]] == np.argsort(sizes)[-2]
    own, others = np.flatnonzero(side[::step]), np.flatnonzero(~side[::step])
    gaps, facing = KDTree(nodes[others]).query(nodes[own])
    # A sudden fall in density also parts the graph, but leaves no gap on the thinner side's scale.
    radii = np.maximum(distances[own, -1], distances[others[facing], -1])
    return side if (gaps > 0.8 * radii).all() else None
