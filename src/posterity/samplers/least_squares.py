"""Gauss–Newton curvature and climbs, for a likelihood that is made of residuals.

Steps are taken in the prior's straight chart, where the ridges of a kinetic model, such as a fixed
product of two rates, are lines.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.priors.laws import standard_normal_log_pdf
from posterity.samplers.chart import Chart
from posterity.samplers.target import Target

STIFFNESS = 3.0
"""Stands in for the prior's curvature of one, since a ridge seldom stays straight that far."""
_DIFFERENCE = 1e-6
_MOST_VALUES = 2**22
"""In the Jacobians that are held at one time."""
_DAMPINGS = np.array([1 / 30, 1 / 3, 3, 30])
_LONGEST_STEP = 0.5
_PATIENCE = 8
_LEAST_GAIN, _LEAST_SHARE_OF_GAP = 0.02, 0.01
"""What a climb must gain in `_PATIENCE` steps: in nats, and of its distance from the highest."""


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A target with residuals, in the coordinates w of a chart. Its prior is independent."""

    target: Target
    chart: Chart

    def curvature(self, w: Floats) -> tuple[Floats, Floats]:
        """The likelihood's at each point, as eigenvalues and, in columns, eigenvectors."""
        slopes = (self._slopes(block, self._terms(block)) for block in self._blocks(w))
        strengths, axes = np.linalg.eigh(np.concatenate([each @ each.mT for each in slopes]))
        return np.clip(strengths, 0, 1e18), axes

    def climb(
        self, w: Floats, highest: float = -np.inf, anchors: Floats | None = None, steps: int = 100
    ) -> tuple[Floats, Floats]:
        """Local maxima of the density of u, and their heights. Hopeless climbs are given up.

        With `anchors`, each climb's prior is centred on its own u rather than on zero.
        """
        ends, centres = [], np.zeros_like(w) if anchors is None else anchors
        for block, own in zip(self._blocks(w), self._blocks(centres), strict=True):
            ends.append(self._climb(block.copy(), highest, own, steps))
            highest = max(highest, ends[-1][1].max())
        points, heights = zip(*ends, strict=True)
        return np.concatenate(points), np.concatenate(heights)

    def _climb(
        self, w: Floats, highest: float, anchors: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        terms, damping = self._terms(w), np.ones(len(w))
        terms[:, 0] += self._tilt(w, anchors)
        heights = [terms[:, 0].copy()]
        rising = np.flatnonzero(terms[:, 0] > -np.inf)
        for _ in range(steps):
            if not len(rising):
                break
            trials, tried = self._trials(w[rising], terms[rising], damping[rising], anchors[rising])
            tried[..., 0] += self._tilt(trials, anchors[rising, None])
            best = np.arange(len(rising)), tried[..., 0].argmax(axis=1)
            gained = tried[best][:, 0] > terms[rising, 0]
            w[rising[gained]], terms[rising[gained]] = trials[best][gained], tried[best][gained]
            change = np.where(gained, _DAMPINGS[best[1] % len(_DAMPINGS)], 1000)
            damping[rising] = np.clip(damping[rising] * change, 0.01, 1e15)
            heights.append(terms[:, 0].copy())
            if len(heights) > _PATIENCE:
                gap = max(highest, heights[-1].max()) - heights[-1][rising]
                gain = heights[-1][rising] - heights[-1 - _PATIENCE][rising]
                rising = rising[gain > np.maximum(_LEAST_GAIN, _LEAST_SHARE_OF_GAP * gap)]
        return w, heights[-1]

    def _trials(
        self, w: Floats, terms: Floats, damping: Floats, anchors: Floats
    ) -> tuple[Floats, Floats]:
        """Levenberg–Marquardt steps of several lengths, and each again, bent back to the ridge.

        The bend undoes what the linear model missed, as in Transtrum and Sethna (2012).
        """
        slopes = self._slopes(w, terms)
        residuals = terms[:, 1 : 1 + slopes.shape[2] // 2]
        of_residuals, of_scales = np.split(slopes, 2, axis=2)
        pull, stiffness = self._prior_terms(w, anchors)
        gradient = residuals[:, None] @ of_residuals.mT + (of_scales.sum(axis=2) + pull)[:, None]
        strengths, axes = np.linalg.eigh(slopes @ slopes.mT + stiffness)
        # Far from the fit all is steep, and the damping has to keep up.
        misfit = np.maximum(np.square(residuals).mean(axis=1), 1)
        extra = np.multiply.outer(damping * misfit, _DAMPINGS)
        strengths = np.maximum(strengths, 0)[:, None] + extra[:, :, None]

        def descend(start: Floats, gradient: Floats) -> Floats:
            step = np.nan_to_num(-((gradient @ axes) / strengths) @ axes.mT)
            step /= np.maximum(np.abs(step).max(axis=2, keepdims=True) / _LONGEST_STEP, 1)
            return self.chart.short_of_walls(start, start + step)

        straight = descend(w[:, None], gradient)
        first = self._terms(straight)
        expected = residuals[:, None] + (straight - w[:, None]) @ of_residuals
        bent = descend(
            straight, (first[..., 1 : 1 + expected.shape[2]] - expected) @ of_residuals.mT
        )
        return np.hstack([straight, bent]), np.hstack([first, self._terms(bent)])

    def _prior_terms(self, w: Floats, anchors: Floats) -> tuple[Floats, Floats]:
        """The gradient and curvature of u²/2, which keeps a climb off the chart's walls."""
        u, boxed = self.chart.inverse(w), self.chart.boxed
        rate = self.chart.spread / np.where(boxed, np.exp(standard_normal_log_pdf(u)), 1)
        stiffness = rate**2 * (1 + boxed * u**2)
        return (u - anchors) * rate, stiffness[:, :, None] * np.eye(u.shape[1])

    def _tilt(self, w: Floats, anchors: Floats) -> Floats:
        u = self.chart.inverse(w.reshape(-1, w.shape[-1])).reshape(w.shape)
        return ((u - anchors / 2) * anchors).sum(axis=-1)

    def _terms(self, w: Floats) -> Floats:
        rows = self.target.terms(self.chart.inverse(w.reshape(-1, w.shape[-1])))
        return rows.reshape(*w.shape[:-1], -1)

    def _slopes(self, w: Floats, terms: Floats) -> Floats:
        """Of the residuals and log scales, shaped (points, parameters, terms)."""
        inward = np.where(w > 0, -_DIFFERENCE, _DIFFERENCE)[:, :, None]
        shifted = self._terms(w[:, None] + inward * np.eye(w.shape[1]))
        failed: NDArray[np.bool_] = np.isinf(shifted[..., 0]) | np.isinf(terms[:, :1])
        slopes = (shifted[..., 1:] - terms[:, None, 1:]) / inward
        slopes[failed] = 0
        return slopes

    def _blocks(self, w: Floats) -> list[Floats]:
        values = (w.shape[1] + 2 * len(_DAMPINGS)) * self._term_count
        return np.array_split(w, min(1 + len(w) * values // _MOST_VALUES, len(w)))

    @cached_property
    def _term_count(self) -> int:
        return self.target.terms(np.zeros((1, self.target.prior.dim))).size
