"""Multi-start optimisation with basin hopping (Wales and Doye 1997).

Some searches start from fresh draws, and each of those founds a lineage: a chain of hops. The
others start from a perturbed copy of a lineage's best point, the better lineages more often.
Lineages share no points, so each one that reaches the best value has found it independently.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from posterity.arrays import Floats
from posterity.samplers.quadratic_model import times
from posterity.samplers.trust_region import Minima, Objective, Rows, Searches

Draw = Callable[[int, np.random.Generator], Floats]

SAME_VALUE = 0.1
"""Searches whose values differ by less have found the same optimum."""
ENOUGH_FINDS = 4


@dataclass(frozen=True)
class BasinHoppingSettings:
    fresh_share: float = 0.3
    """Of the searches start from fresh draws. Only those can confirm an optimum independently."""
    tied_share: float = 0.75
    """Of the draws give all counterparts one value."""
    screened: int = 4
    """The first lineages start from the best of so many draws, which saves steps."""
    screened_lineages: int = 100
    """Later ones do not, since that passes over the steep sides of a narrow optimum."""
    most_rounds_of_draws: int = 100
    """For a start at which the objective has a value."""
    most_steps_without_a_start: int = 1_000
    """After these, the objective is taken to fail everywhere."""
    tolerance: float = 1e-3
    """Of a local search. It is far below the difference that tells two optima apart."""
    most_steps: int = 2_000
    """Of a local search, which may creep along a ridge for ever."""
    share_of_gap: float = 0.02
    """A search is abandoned once its last steps close less than this of its gap to the best."""
    rank_power: float = 1.5
    """The k-th best lineage is chosen in proportion to 1/k to this power."""
    redrawn_share: float = 0.3
    """Of the coordinates, in a hop that draws some anew. The rest keep what was learned."""
    unidentified_share: float = 0.6
    """The same, of those that have ceased to matter, where a redraw loses little."""
    borrowing_share: float = 0.7
    """Of the hops that know the Gauss–Newton matrix, where there are counterparts."""
    flat_share: float = 0.6
    """A hop along the ridges moves in this share of the directions, the flattest."""
    perturbations: tuple[float, float] = 0.1, 0.3
    """The least and the most of the way towards a fresh draw, in a hop that moves all
    coordinates."""
    patience_per_parameter: int = 40
    """On a rugged objective, the searches that must fail to beat the best before it is believed."""


SETTINGS = BasinHoppingSettings()


class NoStart(Exception):
    """The objective has failed at every draw."""


@dataclass(eq=False)
class Ends(Rows):
    """Where searches ended."""

    points: Floats
    values: Floats
    converged: np.ndarray
    lineages: np.ndarray

    @classmethod
    def of(cls, searches: Searches) -> "Ends":
        return cls(searches.points, searches.values, searches.converged, searches.labels)

    def ranked(self) -> "Ends":
        return self.take(np.argsort(self.values, kind="stable"))

    def leaders(self) -> np.ndarray:
        """The row of each lineage's best, the best first."""
        order = np.argsort(self.values, kind="stable")
        return order[np.sort(np.unique(self.lineages[order], return_index=True)[1])]

    @property
    def is_best(self) -> np.ndarray:
        return self.values < self.values.min(initial=np.inf) + SAME_VALUE

    @property
    def times_found(self) -> int:
        """How many lineages have reached the best value."""
        return len(np.unique(self.lineages[self.is_best]))


class GlobalSearch:
    """Call `step` until `is_settled`. An exception from the objective leaves it as it was.

    Args:
        objective: What to minimise.
        draw: `draw(n, rng)` gives n start points.
        rng: Fixes the whole course.
        width: How many searches advance in lock step.
        patience: The fewest searches that must fail to beat the best before it is believed.
        most: How many searches to start, at most.
        partners: How many independent searches, this one among them, must reach the same value.
    """

    def __init__(
        self,
        objective: Objective,
        draw: Draw,
        rng: np.random.Generator,
        width: int = 16,
        patience: int = 32,
        most: int | None = None,
        partners: int = 1,
    ) -> None:
        self.objective, self.draw = objective, draw
        self.width, self.patience, self.most, self.partners = width, patience, most, partners
        self._seed, self._steps, self._lineages = int(rng.integers(2**63)), 0, 0
        self._sets = [np.array(each) for each in objective.counterparts if len(each) > 1]
        self._running = Searches.at(
            np.empty((0, len(objective.box))), np.empty(0), np.empty(0, int)
        )
        self._ended, self._steps_without_a_start = Ends.of(self._running), 0

    @property
    def started(self) -> int:
        return len(self._ended) + len(self._running)

    @property
    def best(self) -> float:
        """The lowest value so far."""
        return float(min(each.values.min(initial=np.inf) for each in (self._ended, self._running)))

    @property
    def is_spent(self) -> bool:
        """Whether `most` searches have ended."""
        return self.most is not None and len(self._ended) >= self.most

    @property
    def is_settled(self) -> bool:
        """Whether the best value has been found repeatedly, and has long not been beaten.

        That is for as long as it took to find, and the longer the more searches end elsewhere.
        """
        ended = self._ended
        if ended.times_found < ENOUGH_FINDS or self.best <= ended.values.min() - SAME_VALUE:
            return False
        before, elsewhere = int(ended.is_best.argmax()), 1 - ended.is_best.mean()
        rugged = (
            SETTINGS.patience_per_parameter * len(self.objective.box) * elsewhere / self.partners
        )
        return bool(len(ended) - before >= max(self.patience, rugged, before))

    def step(self, *others: "GlobalSearch") -> None:
        """Start searches in place of those that have ended, and take one step with all.

        `others` of the same objective take theirs in the same batches.
        """
        with one_blas_thread():
            starts = [each._refilled() for each in (self, *others)]
            running = Searches.joined(*(own for own, _ in starts))
            if len(running):
                running = running.advanced(self.objective, SETTINGS.tolerance)
        cuts = np.cumsum([0, *(len(own) for own, _ in starts)])
        for k, each in enumerate((self, *others)):
            each._take_stock(running.take(slice(cuts[k], cuts[k + 1])), starts[k][1])

    def _refilled(self) -> tuple[Searches, int]:
        """The running searches with new ones, and how many of those found a lineage."""
        rng = np.random.default_rng([self._seed, self._steps])
        wanted = self.width - len(self._running)
        wanted = max(wanted if self.most is None else min(wanted, self.most - self.started), 0)
        hops = (
            rng.binomial(wanted, 1 - SETTINGS.fresh_share) if len(self._ended) >= self.width else 0
        )
        running = self._running.joined(self._hops(hops, rng)) if hops else self._running
        if wanted > hops:
            running = running.joined(self._fresh(wanted - hops, rng))
        return running, wanted - hops

    def _take_stock(self, running: Searches, founded: int) -> None:
        gaps = running.values - running.values.min(initial=self.best)
        is_over = running.converged | (running.gains < SETTINGS.share_of_gap * gaps)
        is_over |= running.steps >= SETTINGS.most_steps
        ended = self._ended.joined(Ends.of(running).take(is_over)) if is_over.any() else self._ended
        self._running, self._ended = running.take(~is_over), ended
        self._steps, self._lineages = self._steps + 1, self._lineages + founded

    def ends(self) -> Ends:
        """Of all searches, those still running too, the best first."""
        return self._ended.joined(Ends.of(self._running)).ranked()

    def minima(self) -> Minima:
        """The same without their lineages."""
        ends = self.ends()
        return Minima(ends.points, ends.values, ends.converged)

    def modes(self, within: float = 15.0, most: int = 32) -> Minima:
        """The distinct minima `within` so much of the best, best first, with their curvatures.

        An end that lies inside the normal approximation at a better one belongs to it.
        """
        ends, d = self.ends(), len(self.objective.box)
        left, curvatures = np.flatnonzero(ends.values <= self.best + within), []
        kept: list[int] = []
        while len(left) and len(kept) < most:
            kept.append(left[0])
            curvatures.append(self.objective.curvature(ends.points[left[0]]))
            offsets = ends.points[left] - ends.points[left[0]]
            left = left[((offsets @ curvatures[-1] + offsets) * offsets).sum(axis=1) > d]
        found = ends.take(np.array(kept, int))
        return Minima(
            found.points, found.values, found.converged, np.reshape(curvatures, (-1, d, d))
        )

    def state(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on exactly as this search would."""
        return {
            "counts": np.array([self._seed, self._steps, self._lineages]),
            **{f"running {name}": each for name, each in vars(self._running).items()},
            **{f"ended {name}": each for name, each in vars(self._ended).items()},
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._seed, self._steps, self._lineages = state["counts"].tolist()
        self._running = Searches(**{name: state[f"running {name}"] for name in vars(self._running)})
        self._ended = Ends(**{name: state[f"ended {name}"] for name in vars(self._ended)})

    def _fresh(self, n: int, rng: np.random.Generator) -> Searches:
        """Draws at which the objective fails are replaced."""
        d = len(self.objective.box)
        points, values = np.empty((n, d)), np.full(n, np.inf)
        each = SETTINGS.screened if self._lineages < SETTINGS.screened_lineages else 1
        for _ in range(SETTINGS.most_rounds_of_draws):
            rows = np.flatnonzero(values == np.inf)
            if not len(rows):
                break
            draws = self._draws(each * len(rows), rng)
            found = self.objective(draws).reshape(len(rows), each)
            best = each * np.arange(len(rows)) + found.argmin(axis=1)
            points[rows], values[rows] = draws[best], found.min(axis=1)
        self._steps_without_a_start = (
            self._steps_without_a_start + 1 if values.min() == np.inf else 0
        )
        if self._steps_without_a_start > (
            SETTINGS.most_steps_without_a_start if self.started else 0
        ):
            raise NoStart
        return Searches.at(points, values, self._lineages + np.arange(n))

    def _hops(self, n: int, rng: np.random.Generator) -> Searches:
        """A lineage that many hops have not improved gives way to the others."""
        ended, d = self._ended, len(self.objective.box)
        leaders = ended.leaders()
        least, arrival = np.empty(self._lineages), np.full(self._lineages, len(ended))
        least[ended.lineages[leaders]] = ended.values[leaders]
        near = np.flatnonzero(ended.values < least[ended.lineages] + 5 * SAME_VALUE)
        np.minimum.at(arrival, ended.lineages[near], near)
        is_idle = np.arange(len(ended)) > arrival[ended.lineages]
        idle = np.bincount(ended.lineages[is_idle], minlength=self._lineages)
        weights = np.arange(1.0, len(leaders) + 1) ** -SETTINGS.rank_power
        weights /= 1 + idle[ended.lineages[leaders]] / d
        parents = ended.take(rng.choice(leaders, n, p=weights / weights.sum()))
        points = np.clip(self._perturbed(parents.points, rng), *self.objective.box.T)
        return Searches.at(points, self.objective(points), parents.lineages)

    def _perturbed(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Each point has some coordinates drawn anew, or all moved a little.

        With a Gauss–Newton matrix, half move only where the objective is flat instead.
        """
        (n, d), fresh = points.shape, self._draws(len(points), rng)
        is_redrawn = rng.random((n, d)) < SETTINGS.redrawn_share
        is_redrawn[np.arange(n), rng.integers(d, size=n)] = True
        towards = fresh - points + (self._draws(n, rng) - self._draws(n, rng)) / 2
        shifted = points + rng.uniform(*SETTINGS.perturbations, (n, 1)) * towards
        moved = np.where(rng.random((n, 1)) < 0.5, np.where(is_redrawn, fresh, points), shifted)
        rows = np.flatnonzero(rng.random(n) < 0.5)
        if len(rows) and self.objective.derivatives is not None and not self._running.is_bfgs.any():
            _, matrices = self.objective.differentiate(points[rows])
            if matrices is not None:
                moved[rows] = self._where_flat(points[rows], fresh[rows], matrices, rng)
                for row, matrix in zip(rows, matrices, strict=True) if self._sets else ():
                    if rng.random() < SETTINGS.borrowing_share:
                        moved[row] = self._borrowed(points[row], fresh[row], matrix, rng)
        return moved

    def _borrowed(
        self, point: Floats, fresh: Floats, matrix: Floats, rng: np.random.Generator
    ) -> Floats:
        """The experiments of one counterpart take the values that other experiments have."""
        chosen = rng.choice(self._sets[rng.integers(len(self._sets))])
        point, is_coupled = point.copy(), matrix[chosen] != 0
        is_coupled[chosen] = True
        for each in self._sets:
            others = each[~is_coupled[each]]
            choices = [*point[others], fresh[each[0]]]
            point[each[is_coupled[each]]] = rng.choice(choices)
        return point

    def _where_flat(
        self, points: Floats, fresh: Floats, matrices: Floats, rng: np.random.Generator
    ) -> Floats:
        """Redraw coordinates that have ceased to matter, or go towards a draw along the ridges.

        A poor optimum of a kinetic model is mostly one where some rates have run off to extremes.
        """
        (low, high), spread = self.objective.box.T, self._draws(100, rng).std(axis=0) + 1e-9
        is_unidentified = (
            (np.diagonal(matrices, axis1=1, axis2=2) < 1) | (points <= low) | (points >= high)
        )
        is_redrawn = is_unidentified & (rng.random(points.shape) < SETTINGS.unidentified_share)
        strengths, axes = np.linalg.eigh(matrices * spread * spread[:, None])
        strengths = np.maximum(strengths, 0)
        stiff = np.quantile(strengths, SETTINGS.flat_share, axis=1, keepdims=True) + 1
        along = times(axes, times(axes.mT, (fresh - points) / spread) / (1 + strengths / stiff))
        redraws = is_redrawn.any(axis=1, keepdims=True) & (rng.random((len(points), 1)) < 0.5)
        return np.where(redraws, np.where(is_redrawn, fresh, points), points + along * spread)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        """From independent draws, some of many experiments would always go astray."""
        draws = self.draw(n, rng)
        if self._sets:
            rows = np.flatnonzero(rng.random(n) < SETTINGS.tied_share)[:, None]
            for each in self._sets:
                draws[rows, each] = draws[rows, each[0]]
        return np.clip(draws, *self.objective.box.T)


def one_blas_thread() -> AbstractContextManager:
    """Threads only slow down the algebra of matrices as small as an optimiser's."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes longer than a step."""
    return ThreadpoolController()
