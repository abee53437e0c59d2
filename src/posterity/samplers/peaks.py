"""Modes that tempering passes by, found by optimisation and sized by their curvature.

A narrow mode holds almost no mass at high temperatures, so particles may never enter it, though it
outweighs all else in the end. Gradients lead there regardless.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.bridge import Sample
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.optimise import minimise
from posterity.samplers.target import Exhausted, Target

_NEGLIGIBLE = 8.0
"""In nats: a peak that seems this much lighter than what is known is left alone."""
UNCOVERED = 4.0
"""In nats: a peak whose importance weight is this far above the mean is not yet covered."""
_MOST_MEASURED = 8


@dataclass(frozen=True, eq=False)
class Peaks:
    """Local maxima of a target, highest first."""

    u: Floats
    heights: Floats

    @classmethod
    def climb(cls, target: Target, starts: Floats, iterations: int, known: list[Sample]) -> "Peaks":
        """Climb from every start, and much further from the highest that lead somewhere new."""
        minima = minimise(lambda u: -target(u), starts, iterations=iterations)
        u, heights = minima.points, -minima.values
        best = np.arange(max(len(u) // 8, 1))
        rising = best[~minima.converged[best] & np.isfinite(heights[best])]
        rising = rising[~_covered(u[rising], heights[rising], known)] if len(rising) else rising
        if len(rising):
            with suppress(Exhausted):
                further = minimise(lambda u: -target(u), u[rising], iterations=6 * iterations)
                u[rising], heights[rising] = further.points, -further.values
        order = np.argsort(-heights)[: np.isfinite(heights).sum()]
        return cls(u[order], heights[order])

    def overlooked(self, target: Target, known: list[Sample]) -> Iterator[StudentMixture]:
        """A proposal for each weighty peak that `known`, which may grow meanwhile, leaves out."""
        measured: list[StudentMixture] = []
        # No mode is wider than the prior, a standard normal.
        widest = self.u.shape[1] / 2 * np.log(2 * np.pi)
        for u, height in zip(self.u[:, None], self.heights, strict=True):
            enough = max((each.log_evidence for each in known), default=-np.inf) - _NEGLIGIBLE
            if height + widest < enough or len(measured) == _MOST_MEASURED:
                return
            if _covered(u, height, known).item():
                continue
            if any(each.squared_distances(u).item() < u.size for each in measured):
                continue
            measured.append(laplace(target, u[0], height))
            if height - measured[-1].log_prob(u)[0] > enough:
                yield measured[-1]


def _covered(u: Floats, heights: Floats, known: list[Sample]) -> NDArray[np.bool_]:
    levels = [each.proposal.log_prob(u) + each.log_evidence for each in known]
    return heights - np.max(levels, axis=0) < UNCOVERED


def laplace(target: Target, peak: Floats, height: float) -> StudentMixture:
    """A t distribution with the target's curvature, measured at about its own width."""
    dim = len(peak)
    first, second = np.triu_indices(dim)
    axes = 1e-3 * np.eye(dim)
    for _ in range(4):
        steps = (axes[first] + axes[second]) / 2
        drops = 2 * height - target(np.concatenate([peak + steps, peak - steps])).reshape(
            2, -1
        ).sum(0)
        drops = np.minimum(drops, 1e8)
        own = drops[first == second]
        curvature = np.empty((dim, dim))
        curvature[first, second] = curvature[second, first] = (
            2 * drops - (own[first] + own[second]) / 2
        )
        strengths, directions = np.linalg.eigh(curvature)
        axes = directions.T @ axes / np.sqrt(np.maximum(np.abs(strengths), 1e-3))[:, None]
        _, widths, directions = np.linalg.svd(axes)
        axes = np.clip(widths, 1e-7, 1)[:, None] * directions
    factor = np.linalg.cholesky(axes.T @ axes + 1e-14 * np.eye(dim)).astype(np.float64)
    return StudentMixture(np.ones(1), peak[None], factor[None], df=4 + dim)
