"""The peaks of a likelihood that is made of residuals, from many quick climbs."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.chart import Chart
from posterity.samplers.least_squares import STIFFNESS, LeastSquares
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.peaks import UNCOVERED
from posterity.samplers.proposals import Guide
from posterity.samplers.target import Exhausted

_MOST_CLIMBS, _FEWEST_CLIMBS = 48, 2
_STEPS_OF_A_CLIMB = 40
_USUAL_EXPEDITIONS, _MOST_EXPEDITIONS = 6, 100
_MOST_HOPS, _IDLE_HOPS = 12, 2
_ENOUGH_ARRIVALS = 8
"""If this many climbs from the prior end at the greatest height, the landscape is simple."""
_USUAL_SHARE, _LARGEST_SHARE = 0.15, 0.4
_LEVEL = 0.5
_LIGHTEST = 15.0
"""In nats below the heaviest peak. A basin can far outweigh its peak."""
_MOST_MEASURED, _MOST_KEPT = 256, 24
_FAR_OUT = 5.0
"""In the prior's standard deviations. The chart is too coarse for data that pull further."""


@dataclass(frozen=True, eq=False)
class SizedPeaks:
    """A t distribution on each peak, heaviest first, and its log mass by Laplace's method."""

    chart: Chart
    shapes: list[StudentMixture]
    log_masses: Floats

    def guide(self) -> Guide:
        """Over the weighty ones. The lighter get more than their share."""
        below = self.log_masses[0] - self.log_masses[:_MOST_KEPT]
        shares = np.exp(-below[below < _LIGHTEST] / 4)
        kept = self.shapes[: len(shares)]
        means = np.concatenate([each.means for each in kept])
        factors = np.concatenate([each.factors for each in kept])
        return Guide(self.chart, StudentMixture(shares / shares.sum(), means, factors, kept[0].df))

    def share_left_out(self, guide: Guide, log_evidence: float) -> float:
        """The mass of the peaks that a fitted posterior does not cover, as a share of its own."""
        u = self.chart.inverse(np.concatenate([each.means for each in self.shapes]))
        own = [
            Guide(self.chart, shape).log_prob(at)[0]
            for shape, at in zip(self.shapes, u[:, None], strict=True)
        ]
        relative = self.log_masses - log_evidence
        is_covered = relative + own - guide.log_prob(u) < UNCOVERED
        return float(np.exp(np.minimum(relative[~is_covered], 50)).sum())


class Survey:
    """The ends of the climbs so far, highest first."""

    def __init__(self, climber: LeastSquares, rng: np.random.Generator) -> None:
        self.climber, self.rng = climber, rng
        dim, limit = climber.target.prior.dim, climber.target.limit
        cost = _STEPS_OF_A_CLIMB * (dim + 8)
        self.climbs = int(min(_USUAL_SHARE * limit / (8 * cost), _MOST_CLIMBS))
        self.w, self.heights, self.from_prior = np.empty((0, dim)), np.empty(0), np.empty(0, bool)

    @property
    def highest(self) -> float:
        return float(self.heights.max(initial=-np.inf))

    @property
    def arrivals(self) -> int:
        return int(self.from_prior[self.heights > self.highest - _LEVEL].sum())

    def explore(self) -> None:
        """Climb from prior draws, and then from shaken copies of the best peaks among those."""
        target, chart = self.climber.target, self.climber.chart
        u = self.rng.standard_normal((6 * self.climbs, target.prior.dim))
        likelier = np.argsort(-target.terms(u)[:, 0])[: 2 * self.climbs]
        w, heights = self._climb(u[likelier], -np.inf)
        idle = 0
        for _ in range(_MOST_HOPS if len(w) else 0):
            w, heights = _distinct(w, heights)
            hops, reached = self._climb(self._shaken(chart.inverse(w)), heights[0])
            idle = 0 if (reached > heights[0] + 1).any() else idle + 1
            if idle == _IDLE_HOPS or (idle and self.arrivals >= _ENOUGH_ARRIVALS):
                return
            w, heights = np.concatenate([w, hops]), np.concatenate([heights, reached])

    def peaks(self) -> SizedPeaks:
        """The distinct ends that could hold any weight."""
        chart, prior = self.climber.chart, self.climber.target.prior
        w, heights, masses = self.w, self.heights, []
        shapes: list[StudentMixture] = []
        while len(w) and len(shapes) < _MOST_MEASURED:
            shapes.append(self._shape(w[0]))
            u = chart.inverse(w)
            masses.append(heights[0] - Guide(chart, shapes[-1]).log_prob(u[:1])[0])
            # No mass exceeds its greatest likelihood.
            is_weighty = heights - prior.log_prob_real(u) >= max(masses) - _LIGHTEST
            left = is_weighty & (shapes[-1].squared_distances(w)[0] > w.shape[1])
            w, heights = w[left], heights[left]
        order = np.argsort(masses)[::-1]
        return SizedPeaks(chart, [shapes[k] for k in order], np.array(masses)[order])

    def _climb(self, u: Floats, highest: float) -> tuple[Floats, Floats]:
        w, heights = self.climber.climb(self.climber.chart.forward(u), highest)
        w, heights = w[heights > -np.inf], heights[heights > -np.inf]
        every = np.concatenate([self.heights, heights])
        kept = np.argsort(-every)
        self.w, self.heights = np.concatenate([self.w, w])[kept], every[kept]
        self.from_prior = np.append(self.from_prior, np.full(len(w), highest == -np.inf))[kept]
        return w, heights

    def _shaken(self, peaks: Floats) -> Floats:
        """Half have a few parameters drawn anew, and half have all moved a little."""
        rng = self.rng
        u = peaks[(rng.geometric(0.3, self.climbs) - 1) % len(peaks)]
        fresh = rng.standard_normal(u.shape)
        redrawn = np.where(rng.random(u.shape) < max(0.25, 1 / u.shape[1]), fresh, u)
        return np.where(rng.random((len(u), 1)) < 0.5, redrawn, 0.9 * u + 0.44 * fresh)

    def _shape(self, w: Floats) -> StudentMixture:
        (strengths,), (axes,) = self.climber.curvature(w[None])
        factor = np.linalg.qr((axes / np.sqrt(strengths + STIFFNESS)).T).R.T
        factor *= np.sign(np.diag(factor))
        return StudentMixture(np.ones(1), w[None], factor[None], df=4 + len(w))


def survey_twice(climber: LeastSquares, rng: np.random.Generator) -> list[Survey]:
    """Two independent surveys, kept up until they reach the same height.

    Where few climbs arrive, each makes several expeditions, lest both miss the same peak.
    None are returned if either finds nothing, or a summit lies far out in the prior's tail.
    """
    surveys, target = [Survey(climber, each) for each in rng.spawn(2)], climber.target
    with suppress(Exhausted), target.within(_LARGEST_SHARE):
        for turn in range(_MOST_EXPEDITIONS if surveys[0].climbs >= _FEWEST_CLIMBS else 0):
            lower, higher = sorted(surveys, key=lambda survey: survey.highest)
            is_thorough = turn >= _USUAL_EXPEDITIONS or higher.arrivals >= _ENOUGH_ARRIVALS
            if is_thorough and lower.highest > higher.highest - _LEVEL:
                break
            (lower if is_thorough else surveys[turn % 2]).explore()
    if not all(len(survey.w) for survey in surveys):
        return []
    summits = climber.chart.inverse(np.array([survey.w[0] for survey in surveys]))
    return surveys if np.abs(summits).max() < _FAR_OUT else []


def _distinct(w: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """The highest ends of climbs, without those that repeat a higher one's height."""
    order = np.argsort(-heights)
    order = order[np.append(True, -np.diff(heights[order]) > 0.05)][:_MOST_KEPT]
    return w[order], heights[order]
