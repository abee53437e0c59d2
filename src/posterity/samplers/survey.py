"""The peaks of a likelihood that is made of residuals, from many quick climbs."""

from contextlib import suppress

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.least_squares import STIFFNESS, LeastSquares
from posterity.samplers.mixture import StudentMixture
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
_DEEPEST, _LIGHTEST = 40.0, 15.0
"""In nats below the highest peak, and the heaviest. A basin can far outweigh its peak."""
_MOST_MEASURED, _MOST_KEPT = 64, 24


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

    def peaks(self) -> Guide:
        """A t distribution on each weighty peak. The lighter ones get more than their share."""
        w, heights, masses = self.w, self.heights, []
        shapes: list[StudentMixture] = []
        while len(w) and len(shapes) < _MOST_MEASURED:
            shapes.append(self._shape(w[0]))
            guide = Guide(self.climber.chart, shapes[-1])
            masses.append(heights[0] - guide.log_prob(guide.chart.inverse(w[:1]))[0])
            elsewhere = shapes[-1].squared_distances(w)[0] > w.shape[1]
            w, heights = w[elsewhere], heights[elsewhere]
        below = max(masses) - np.array(masses)
        kept = np.argsort(below)[: min((below < _LIGHTEST).sum(), _MOST_KEPT)]
        shares = np.exp(-below[kept] / 4)
        mixture = StudentMixture(
            shares / shares.sum(),
            np.concatenate([shapes[k].means for k in kept]),
            np.concatenate([shapes[k].factors for k in kept]),
            shapes[0].df,
        )
        return Guide(self.climber.chart, mixture)

    def _climb(self, u: Floats, highest: float) -> tuple[Floats, Floats]:
        w, heights = self.climber.climb(self.climber.chart.forward(u), highest)
        w, heights = w[heights > -np.inf], heights[heights > -np.inf]
        every = np.concatenate([self.heights, heights])
        kept = np.argsort(-every)[: (every > every.max(initial=-np.inf) - _DEEPEST).sum()]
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
    """Two independent surveys, kept up until they reach the same height; none if they find nothing.

    Where few climbs arrive, each makes several expeditions, lest both miss the same peak.
    """
    surveys, target = [Survey(climber, each) for each in rng.spawn(2)], climber.target
    with suppress(Exhausted), target.within(_LARGEST_SHARE):
        for turn in range(_MOST_EXPEDITIONS if surveys[0].climbs >= _FEWEST_CLIMBS else 0):
            lower, higher = sorted(surveys, key=lambda survey: survey.highest)
            is_thorough = turn >= _USUAL_EXPEDITIONS or higher.arrivals >= _ENOUGH_ARRIVALS
            if is_thorough and lower.highest > higher.highest - _LEVEL:
                break
            (lower if is_thorough else surveys[turn % 2]).explore()
    return surveys if all(len(survey.w) for survey in surveys) else []


def _distinct(w: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """The highest ends of climbs, without those that repeat a higher one's height."""
    order = np.argsort(-heights)
    order = order[np.append(True, -np.diff(heights[order]) > 0.05)][:_MOST_KEPT]
    return w[order], heights[order]
