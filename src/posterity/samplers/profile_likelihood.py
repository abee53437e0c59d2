"""Profile likelihoods (Venzon and Moolgavkar 1988), by predictor–corrector continuation.

    p(c) = min { f(z) : zⱼ = c },    and the interval is where  r = √(2 (p − min f)) ≤ √χ²₁(level).

Each side of each coordinate is a path. It steps outwards, aiming at equal gains in r, predicts the
other coordinates, and minimises over them. A search that stops early overrates p, and so would end
an interval too soon. So an end is confirmed by a search that converges, and is then challenged
from the points that the other paths and the global search found.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.global_search import SAME_VALUE
from posterity.samplers.lock_step import Chain, Trial, run_chains
from posterity.samplers.trust_region import Objective, Searches


@dataclass(frozen=True)
class ProfileSettings:
    """Differences of values are shares of the rise that ends an interval."""

    points: int = 5
    """On a parabola, from the optimum to an end."""
    first_step: float = 0.25
    longest_step: float = 1.0
    most_points: int = 400
    """Tried on one walk. A cliff takes about forty."""
    reach: float = 7.0
    """An unbounded coordinate is followed this far past the optimum: a factor of a thousand."""
    resolution: float = 1e-5
    """Of the distance walked. A walk ends at a cliff this near, or ten times as near to a bound."""
    damping: float = 0.1
    """The predictor hardly moves along directions with less curvature."""
    near: float = 0.01
    """A point this close to the threshold is an end, up to interpolation."""
    rough: float = 0.003
    tolerance: float = 2e-4
    """The gain of its last steps at which a search is over: on the way, and at an end."""
    rough_steps: int = 40
    most_steps: int = 400
    challengers: int = 3
    most_rounds: int = 30
    """Of walking, challenging, or starting again from a better optimum."""


SETTINGS = ProfileSettings()


class ProfilePoint(NamedTuple):
    z: Floats
    value: float
    is_converged: bool = False


@dataclass(eq=False)
class Side:
    """One direction of one coordinate's profile."""

    column: int
    sign: int
    points: list[ProfilePoint] = field(default_factory=list)
    ending: Literal["crossing", "open", "cliff", "unfinished"] = "unfinished"
    end: float = np.nan
    """The coordinate there."""
    last: ProfilePoint | None = None
    """The point at the end, or for an unfinished side the furthest."""
    beyond: Floats | None = None
    """Where the objective jumps, past a cliff."""
    threshold: float = np.nan
    """That for which the end was found."""
    is_challenged: bool = False

    def outward(self, z: Floats) -> float:
        return self.sign * float(z[self.column])


class Profiler:
    """The profiles of some `columns`, from the `starts` at which a global search ended.

    `rise` is half the χ² quantile. Go through `steps` to its end, or until time runs out.
    """

    def __init__(
        self, objective: Objective, starts: Floats, columns: Sequence[int], rise: float
    ) -> None:
        self.objective, self.rise, self._columns = objective, rise, columns
        values = objective(starts)
        self.seen = [ProfilePoint(*pair) for pair in zip(starts, values.tolist(), strict=True)]
        self.best = self.origin = min(self.seen, key=lambda point: point.value)
        self.sides = self._new_sides()
        self.restarts = 0

    @property
    def threshold(self) -> float:
        return self.best.value + self.rise

    def inside(self) -> list[ProfilePoint]:
        """All the points so far that the data allow."""
        return [point for point in self.seen if point.value <= self.threshold]

    def steps(self) -> Iterator[None]:
        chains = None
        for _ in range(SETTINGS.most_rounds):
            if chains is None:
                chains = yield from self._from_the_optimum()
            for _ in run_chains(self.objective, chains, SETTINGS.tolerance * self.rise):
                yield
                if self.best.value < self.origin.value - SAME_VALUE:
                    chains, self.sides = None, self._new_sides()
                    self.restarts += 1
                    break
            else:
                if not (chains := self._follow_ups()):
                    return
        for side in self.sides:
            side.ending = (
                side.ending if side.is_challenged or side.ending == "open" else "unfinished"
            )

    def _new_sides(self) -> list[Side]:
        return [Side(column, sign) for column in self._columns for sign in (-1, 1)]

    def _from_the_optimum(self) -> Generator[None, None, list[Chain]]:
        search = Searches.at(self.best.z[None], np.array([self.best.value]), np.zeros(1, int))
        while not search.converged[0] and search.steps[0] < SETTINGS.most_steps:
            search = search.advanced(self.objective)
            self._record(search)
            yield
        self.origin = self.best
        search.matrices[0] = self.objective.curvature(self.best.z)
        for side in self.sides:
            side.points.append(self.origin)
        return [self._walk(side, self.origin, search) for side in self.sides]

    def _follow_ups(self) -> list[Chain]:
        """For the ends that other points lie beyond, that are outdated, or yet unchallenged."""
        inside, chains = self.inside(), []
        z = np.array([point.z for point in inside])
        for side in self.sides:
            if side.ending in ("open", "unfinished") or side.last is None:
                continue
            furthest = inside[(side.sign * z[:, side.column]).argmax()]
            margin = SETTINGS.near * abs(side.end - self.origin.z[side.column])
            is_outdated = side.threshold > self.threshold + SETTINGS.rough * self.rise
            if is_outdated or side.outward(furthest.z) > side.sign * side.end + margin:
                chains.append(self._resume(side, furthest.z[None], None))
            elif not side.is_challenged:
                side.is_challenged = True
                starts = _spread_out(z, side.last.z, SETTINGS.challengers)
                starts[:, side.column] = side.last.z[side.column]
                chains += [self._resume(side, start[None], side.last) for start in starts]
        return chains

    def _resume(self, side: Side, start: Floats, rival: ProfilePoint | None) -> Chain:
        """Walk on from a search at `start`. Against a `rival` end, only if it does better."""
        search = yield Trial(start, side.column, self._is_roughly_over)
        if search is None:
            return
        here = self._record(search)
        if rival is not None:
            is_better = here.value < min(rival.value, self.threshold) - SETTINGS.near * self.rise
            if not is_better or side.last is not rival:
                return
            side.points = [point for point in side.points if point is not rival]
        side.points.append(here)
        yield from self._walk(side, here, search)

    def _walk(self, side: Side, here: ProfilePoint, search: Searches) -> Chain:
        side.ending, side.last, side.is_challenged = "unfinished", here, False
        before, longest, slope = here, SETTINGS.first_step, self._slope(side, search)
        origin, limit = side.outward(self.origin.z), self._limit(side)
        is_first = here is self.origin
        for _ in range(SETTINGS.most_points):
            position, side.last, side.threshold = side.outward(here.z), here, self.threshold
            if limit - position <= 10 * SETTINGS.resolution * (limit - origin):
                side.ending, side.end = "open", side.sign * np.inf
                return
            is_near = here.value > self.threshold - SETTINGS.near * self.rise
            if is_near and not here.is_converged:
                search = (yield Trial(here.z[None], side.column, self._is_over, search)) or search
                side.points = [point for point in side.points if point is not here]
                side.points.append(here := self._record(search, is_converged=True))
                continue
            root = self._root(here)
            aim = 1.1 if is_near else min(root + 1 / SETTINGS.points, 1)
            step = min((aim - root) / max(slope, 1e-300), longest) if aim > root else longest
            step = min(step, limit - position)
            starts = self._predictions(side, before, here, search, min(position + step, limit))
            found = yield Trial(starts, side.column, self._is_roughly_over, search)
            new = ProfilePoint(starts[0], np.inf) if found is None else self._record(found)
            allowed = self.threshold + (0 if is_near else SETTINGS.near * self.rise)
            if is_first and allowed >= new.value and self._root(new) > 2 / SETTINGS.points:
                # The quadratic model was too flat, and the curve would lack its lower part.
                is_first, slope = False, self._root(new) / step
                continue
            is_first = False
            if found is not None and new.value <= allowed:
                # Any point on the way that lay above the threshold has proved wrong.
                side.points = [
                    point
                    for point in side.points
                    if not position < side.outward(point.z) <= position + step
                ]
                side.points.append(new)
                before, here, search = here, new, found
                slope = (self._root(here) - root) / step
                longest = min(max(2 * step, longest), SETTINGS.longest_step)
                continue
            if found is not None:
                side.points.append(new)
                if is_near:
                    side.ending, side.end = "crossing", self._crossing(side, before, here, new)
                    return
            if step <= SETTINGS.resolution * max(position - origin, SETTINGS.resolution):
                side.ending, side.end, side.beyond = "cliff", here.z[side.column], new.z
                return
            share = 0.5 if found is None else (1 - root) / (self._root(new) - root)
            longest, slope = step * float(np.clip(share, 0.1, 0.9)), 0.0

    def _crossing(
        self, side: Side, before: ProfilePoint, here: ProfilePoint, outer: ProfilePoint
    ) -> float:
        """Where r, taken as linear between `here` and a neighbour, reaches the threshold."""
        root = self._root(here)
        other = before if self._root(before) < 1 < root else outer
        gain = self._root(other) - root
        share = np.clip((1 - root) / gain, 0, 1) if gain else 0.0
        return float(here.z[side.column] + share * (other.z - here.z)[side.column])

    def _root(self, point: ProfilePoint) -> float:
        """r, in units of its value at the threshold."""
        return (max(point.value - self.best.value, 0) / self.rise) ** 0.5

    def _limit(self, side: Side) -> float:
        bound = side.sign * self.objective.box[side.column, max(side.sign, 0)]
        return float(bound if bound < np.inf else abs(self.origin.z[side.column]) + SETTINGS.reach)

    def _slope(self, side: Side, search: Searches) -> float:
        """Of `_root`, by the quadratic model."""
        tangent = self._tangent(side, search)
        return float(max(tangent @ search.matrices[0] @ tangent, 0) / (2 * self.rise)) ** 0.5

    def _tangent(self, side: Side, search: Searches) -> Floats:
        """How the model's minimum moves with one unit outwards."""
        z, matrix, (low, high) = search.points[0], search.matrices[0], self.objective.box.T
        free = np.flatnonzero((low < z) & (z < high) & (np.arange(len(z)) != side.column))
        system, tangent = matrix[np.ix_(free, free)], np.zeros(len(z))
        damping = SETTINGS.damping + 1e-12 * np.abs(system).max(initial=0)
        tangent[side.column] = 1
        tangent[free] = -np.linalg.solve(
            system + damping * np.eye(len(free)), matrix[free, side.column]
        )
        return side.sign * tangent

    def _predictions(
        self, side: Side, before: ProfilePoint, here: ProfilePoint, search: Searches, to: float
    ) -> Floats:
        """Starts at the next position: unmoved, along the tangent, and along the secant."""
        directions = [np.zeros(len(here.z)), self._tangent(side, search)]
        if (last := side.outward(here.z - before.z)) > 0:
            directions.append((here.z - before.z) / last)
        starts = here.z + (to - side.outward(here.z)) * np.array(directions)
        starts[:, side.column] = side.sign * to
        return np.clip(starts, *self.objective.box.T)

    def _record(self, search: Searches, is_converged: bool = False) -> ProfilePoint:
        point = ProfilePoint(search.points[0], float(search.values[0]), is_converged)
        self.seen.append(point)
        self.best = point if point.value < self.best.value else self.best
        return point

    def _is_over(self, values: Floats, steps: int) -> bool:
        return steps >= SETTINGS.most_steps

    def _is_roughly_over(self, values: Floats, steps: int) -> bool:
        """Inside, a rough value does no harm. Outside, it must be unlikely ever to get in."""
        excess, least = values[0] - self.threshold, SETTINGS.rough * self.rise
        if excess <= 0:
            is_slow = 0 < values[1] - values[0] < least or values[2] - values[0] < least
        else:
            is_slow = values[3] - values[0] < max(least, excess / 20)
        return bool(is_slow or steps >= SETTINGS.rough_steps)


def _spread_out(points: Floats, first: Floats, count: int) -> Floats:
    """Up to `count` points, each the furthest from `first` and the others, and a long step away."""
    distances, chosen = np.linalg.norm(points - first, axis=1), list[int]()
    while len(chosen) < count and distances.max() > SETTINGS.longest_step:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return points[chosen]
