"""Multimodality, by divisive clustering at the low-density points of projections.

The draws are split, and each part again, wherever a projection of them has a deep valley. Density
is estimated from spacings: k draws over the width that they span. The projections are each
parameter on its own scale, and the least normal directions, by one-unit FastICA (Hyvärinen 1999).
In a few dimensions, the components of the mutual nearest-neighbour graph (Brito et al. 1997) also
separate modes that no straight cut can.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import Finding
from posterity.text import listed

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class MultimodalitySettings:
    least_weight: float = 0.02
    """A lighter mode lies outside a 95% interval, and looks like a clump in a tail."""
    fewest_draws: int = 200
    """With fewer, the lightest mode would have under four."""
    most_modes: int = 12
    """Bounds the splitting."""
    depth: float = 2.0
    """How many times denser than its valley a mode must be. Equal normals need about 4 sds."""
    windows: tuple[float, ...] = (0.004, 0.016, 0.032, 0.064)
    """Shares of the draws over which a valley is measured: narrow for a gap, wide for a dip."""
    clump: float = 0.0075
    """A sampler's draws are correlated, so this share can be absent from a gap by chance."""
    cuts: int = 200
    """The places that are tried in each projection: four within the lightest mode."""
    thinning: float = 1.5
    """A valley that is this much thinner than both modes, in another direction, may be a ridge."""
    ica_steps: int = 25
    """FastICA converges at least quadratically, and a rough direction still shows a valley."""
    graph_dimensions: int = 5
    """In more, neighbours lie as far apart as modes do."""
    graph_draws: int = 1000
    """Bounds the cost of the search for neighbours."""
    neighbours: int = 30
    """Several times ln(draws), which keeps the graph of one mode connected."""
    graph_gap: float = 0.8
    """The least gap between two components, in the radii of their neighbourhoods."""
    apart: float = 2.0
    """The note names a parameter whose medians differ by this many interquartile ranges."""


MODES = MultimodalitySettings()


def mode_notes(theta: Floats, prior: Prior, jointly: bool = True) -> list[Finding]:
    """A note with each mode's weight and place, if there are several.

    Without `jointly` it looks at one parameter at a time, which is many times quicker.
    """
    # Every discrete value would count as a mode. `mass_notes` describes those.
    scaled = np.where(prior.discrete, 0, prior.to_scale(theta))
    usable = (np.abs(scaled) < 1e100).all(axis=1)
    theta, scaled = theta[usable], scaled[usable]
    modes = find_modes(scaled, jointly)
    if len(modes) < 2:
        return []
    quartiles = np.array([np.quantile(scaled[rows], [0.25, 0.5, 0.75], axis=0) for rows in modes])
    widths = np.maximum((quartiles[:, 2] - quartiles[:, 0]).mean(axis=0), 1e-100)
    separation = np.ptp(quartiles[:, 1], axis=0) / widths
    apart = np.flatnonzero(separation > MODES.apart)
    lead = f"The draws fall into {len(modes)} separate modes"
    if len(apart):
        places = np.array([np.median(theta[rows], axis=0) for rows in modes])
    else:
        # The medians of a curved mode can lie outside it.
        lead += ", which show only in several parameters together"
        apart = np.flatnonzero(~prior.discrete)
        offsets = np.abs((scaled - quartiles[0, 1]) / widths).sum(axis=1)
        places = theta[[rows[offsets[rows].argmin()] for rows in modes]]
    shown = np.sort(apart[np.argsort(-separation[apart])[:4]])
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
        if total >= MODES.fewest_draws and len(modes) + len(pending) + 1 < MODES.most_modes:
            side = _split(points[rows], total, jointly)
        if side is None:
            modes.append(rows)
        else:
            pending += [rows[side], rows[~side]]
    return sorted(modes, key=len, reverse=True)


def _split(points: Floats, total: int, jointly: bool) -> NDArray[np.bool_] | None:
    """One side of a gap in these points, which are some of `total` draws."""
    points = points[:, np.ptp(points, axis=0) > 0]
    if not points.size or len(points) < 3 * MODES.least_weight * total:
        return None
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    side = _across_valley(points, points, total)
    if side is not None or not jointly or points.shape[1] == 1:
        return side
    white = _whitened(points)
    side = _across_valley(white @ _least_normal_directions(white), white, total)
    if side is None and white.shape[1] <= MODES.graph_dimensions:
        side = _graph_component(white, total)
    return side


def _across_valley(projections: Floats, points: Floats, total: int) -> NDArray[np.bool_] | None:
    """The points below the deepest valley in any column of `projections`, if one is deep enough.

    A ring or a curved ridge is one mode, yet has two peaks in some projections. It is told apart
    in two ways: the stretch between the peaks holds as many draws as a peak does, or that stretch
    is thin in another direction, and so no less dense in the joint space.
    """
    ordered, n = np.sort(projections, axis=0), len(projections)
    fewest = int(MODES.least_weight * total)
    below = np.unique(np.linspace(fewest, n - fewest, MODES.cuts).astype(np.intp))
    above = n - below

    def at(ranks: NDArray[Any]) -> Floats:
        return ordered[np.clip(ranks, 0, n - 1).astype(np.intp)]

    def density(count: float, width: Floats) -> Floats:
        """In draws per unit length, at most: with four Poisson standard errors and a clump."""
        return (count + 4 * count**0.5 + MODES.clump * total) / width

    with np.errstate(divide="ignore", invalid="ignore"):
        spacings = np.diff(ordered[: below[-1] + 1], axis=0)
        valley = density(1, np.maximum.reduceat(spacings, below - 1))
        for count in np.multiply(MODES.windows, total):
            # A window that reached further would count a side's own tail as its valley.
            fits = 2 * count <= np.minimum(below, above)[:, None]
            width = at(below + count / 2) - at(below - count / 2)
            valley = np.where(fits, np.fmin(valley, density(count, width)), valley)
        # Each side's density, over its own interquartile range.
        lower = below[:, None] / 2 / (at(0.75 * below) - at(0.25 * below))
        upper = above[:, None] / 2 / (at(below + 0.75 * above) - at(below + 0.25 * above))
        between = valley * (at(below + above / 2) - at(below / 2))
        is_valley = between < np.minimum(below, above)[:, None]
        is_valley &= np.minimum(lower, upper) > MODES.depth * valley
    for column in np.argsort(np.where(is_valley, between, np.inf).min(axis=0)):
        if not is_valley[:, column].any():
            break
        best = np.where(is_valley[:, column], valley[:, column], np.inf).argmin()
        order, cut = np.argsort(projections[:, column]), int(below[best])
        depths = np.array([lower[best, column], upper[best, column]]) / valley[best, column]
        along, sorted_points = ordered[:, column], points[order]
        cut = _thinnest(along, cut, n // MODES.cuts + 1)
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
    return bool((thinning > MODES.thinning).all() and (depths / thinning < MODES.depth).any())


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
    for _ in range(MODES.ica_steps):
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

    step = -(-total // MODES.graph_draws)
    nodes = white[::step]
    if len(nodes) < 6 * MODES.neighbours:
        return None
    distances, nearest = KDTree(nodes).query(nodes, MODES.neighbours)
    starts = np.arange(0, nearest.size + 1, MODES.neighbours)
    edges = csr_array((np.ones(nearest.size), nearest.ravel(), starts), (len(nodes),) * 2)
    labels = csgraph.connected_components(edges.multiply(edges.T), directed=False)[1]
    sizes = np.bincount(labels)
    is_large = sizes[labels] >= 3 * MODES.neighbours
    if len(np.unique(labels[is_large])) < 2:
        return None
    side = labels[is_large][KDTree(nodes[is_large]).query(white)[1]] == np.argsort(sizes)[-2]
    own, others = np.flatnonzero(side[::step]), np.flatnonzero(~side[::step])
    gaps, facing = KDTree(nodes[others]).query(nodes[own])
    # A sudden fall in density also parts the graph, but leaves no gap on the thinner side's scale.
    radii = np.maximum(distances[own, -1], distances[others[facing], -1])
    return side if (gaps > MODES.graph_gap * radii).all() else None
