"""The calibration step of Cranmer, Pavez and Louppe (2015).

If a classifier's score s is monotone in a likelihood ratio, the ratio equals p(s | numerator) over
p(s | denominator), and those one-dimensional densities can be estimated from fresh simulations.
Here the estimate is an offset to the score, shrunk towards zero. So an empty bin keeps the
classifier's own answer, where a ratio of counts would be 0 or ∞.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import final

import numpy as np
from scipy import optimize, special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.methods.carl.settings import CARL


def _histogram(scores: Floats, counts: Floats) -> Floats:
    return np.eye(CARL.bins)[np.arange(len(scores)) * CARL.bins // len(scores)].T


def _kernel(scores: Floats, counts: Floats) -> Floats:
    places = np.linspace(0, 1, len(scores))
    return np.exp(-0.5 * ((places - np.linspace(0, 1, 2 * CARL.bins)[:, None]) * CARL.bins) ** 2)


def _isotonic(scores: Floats, counts: Floats) -> Floats:
    totals = counts.sum(axis=0) + 1e-12
    edges = optimize.isotonic_regression(counts[0] / totals, weights=totals).blocks
    cells = np.arange(len(scores))
    return ((edges[:-1, None] <= cells) & (cells < edges[1:, None])).astype(np.float64)


NEIGHBOURHOODS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "kernel": _kernel,
    "histogram": _histogram,
    "isotonic": _isotonic,
}
"""For each way to calibrate, the weight that each estimate gives to each cell of scores."""


@final
@storable("method.carl.calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """A curve from score to log ratio for each anchor in parameter space, blended smoothly."""

    anchors: Floats
    """(k, d), in units of `width`."""
    width: Floats
    scores: Floats
    offsets: Floats
    """(k, scores): what each anchor adds to a score."""

    def __call__(self, scores: Floats, u: Floats) -> Floats:
        """Calibrated log ratios for (n, m) scores, each row taken at its own point u."""
        shares = _shares(u, self.anchors, self.width)
        return scores + sum(
            share[:, None] * np.interp(scores, self.scores, offsets)
            for share, offsets in zip(shares.T, self.offsets, strict=True)
        )


def calibrate(kind: str, numerator: Floats, denominator: Floats, u: Floats) -> Calibration:
    """Learn from (n, ·) scores of each class, each row taken at the point u of that row.

    A NaN score is a failed simulation. Cross-validation chooses how many anchors there are and how
    far the curves may stray from the score; of those within a standard error of the best, it takes
    the simplest.
    """
    counts = [k for k in CARL.anchor_counts if k == 1 or k * CARL.fewest_for_anchor <= len(u)]
    candidates = list(product(counts if np.ptp(u, axis=0).any() else [1], CARL.freedoms))
    folds = np.arange(len(u)) % CARL.folds
    losses = np.empty((len(candidates), len(u)))
    for fold in range(CARL.folds):
        held = folds == fold
        sample = _ScoreCounts(numerator[~held], denominator[~held], u[~held])
        for index, candidate in enumerate(candidates):
            curves = sample.fit(kind, *candidate)
            losses[index, held] = _loss(curves(numerator[held], u[held])) + _loss(
                -curves(denominator[held], u[held])
            )
    excess = losses - losses[losses.mean(axis=1).argmin()]
    is_near_best = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(u))
    return _ScoreCounts(numerator, denominator, u).fit(
        kind, *candidates[int(is_near_best.argmax())]
    )


def _loss(logits: Floats) -> Floats:
    return np.nan_to_num(-special.log_expit(logits)).mean(axis=1)


def _shares(u: Floats, anchors: Floats, width: Floats) -> Floats:
    points = u / width
    return special.softmax(points @ anchors.T - 0.5 * np.square(anchors).sum(axis=1), axis=1)


@final
class _ScoreCounts:
    """Both classes' scores, counted in fine cells of equal mass."""

    def __init__(self, numerator: Floats, denominator: Floats, u: Floats) -> None:
        self.u = u
        classes = [numerator, denominator]
        pooled = np.concatenate([each[:, 0] for each in classes])
        self.scores = np.unique(np.nanquantile(pooled, (np.arange(CARL.cells) + 0.5) / CARL.cells))
        borders = (self.scores[1:] + self.scores[:-1]) / 2
        self.cells = [np.searchsorted(borders, np.nan_to_num(each)) for each in classes]
        self.weights = [np.isfinite(each) / each.shape[1] for each in classes]

    def fit(self, kind: str, count: int, freedom: float) -> Calibration:
        width = (self.u.std(axis=0) + 1e-12) / count ** (1 / self.u.shape[1])
        anchors = self.u[:count] / width
        offsets = [
            _offsets(kind, self.scores, self._counts(share), freedom)
            for share in _shares(self.u, anchors, width).T
        ]
        return Calibration(anchors, width, self.scores, np.array(offsets))

    def _counts(self, share: Floats) -> Floats:
        return np.array(
            [
                np.bincount(cells.ravel(), (share[:, None] * weights).ravel(), len(self.scores))
                for cells, weights in zip(self.cells, self.weights, strict=True)
            ]
        )


def _offsets(kind: str, scores: Floats, counts: Floats, freedom: float) -> Floats:
    """A straight line first, and then what each neighbourhood of scores adds to it."""
    design = np.column_stack([np.ones_like(scores), scores])
    line = design @ _logistic_fit(design, scores, counts[None], freedom)[0]
    weights = NEIGHBOURHOODS[kind](scores, counts)
    weights = weights[weights.any(axis=1)]
    local = _logistic_fit(design[:, :1], scores + line, weights[:, None] * counts, freedom)
    return line + np.interp(scores, weights @ scores / weights.sum(axis=1), local[:, 0])


def _logistic_fit(design: Floats, start: Floats, counts: Floats, freedom: float) -> Floats:
    """Coefficients with a normal prior of sd `freedom`, for each (2, cells) table of counts."""
    coefficients = np.zeros((len(counts), design.shape[1]))
    totals, ridge = counts.sum(axis=1), np.eye(design.shape[1]) / freedom**2
    for _ in range(CARL.newton_steps):
        chance = special.expit(start + coefficients @ design.T)
        slope = (counts[:, 0] - totals * chance) @ design - coefficients @ ridge
        curvature = (design.T * (totals * chance * (1 - chance))[:, None]) @ design + ridge
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        # A full step overshoots when the score is far too confident.
        coefficients += step / np.maximum(1, 4 * np.abs(step).max(axis=1, keepdims=True))
        if np.abs(step).max() < 1e-4:
            break
    return coefficients
