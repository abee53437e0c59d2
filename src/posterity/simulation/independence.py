"""Whether the rows of a simulated set are independent and alike, as `replicates=True` declares.

Only the first row of a set is used, so no other check could notice. Several sets are simulated
at each of many θ. If the declaration is true, every shuffle of their rows is as likely as the
order that came, so each θ gives exact permutation p-values. Fisher's method joins them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.errors import InputError
from posterity.results import Distribution
from posterity.simulation.jobs import Job
from posterity.simulation.problem import Problem, summarise
from posterity.simulation.runner import Runner
from posterity.simulation.shapes import Expected

ADVICE = (
    "If the rows are independent given θ, let the simulator return just one. If not, leave out "
    "replicates=True, so that the whole set is one dataset."
)

_SETS_EACH = 8
_FEWEST_THETA, _MOST_THETA = 16, 128
_BUDGET_SHARE = 1 / 8
_MOST_ROWS, _MOST_COLUMNS, _PLACES = 1024, 8, 32
_SHUFFLES = 99
_FALSE_ALARMS = 1e-6
_FAULTS = (
    "depend on their place in it, as sorted or trending values do",
    "depend on their place in it, as sorted or trending values do",
    "vary together, as if they shared a random effect",
    "balance each other, as if they were centred or had a fixed total",
    "depend on their neighbours",
    "depend on their neighbours",
)
"""What each of `_statistics` shows."""


def dependence(
    problem: Problem, source: Distribution, seed: Seed, budget: int, **placement: Any
) -> str | None:
    """What is wrong with the simulator's sets at θ from `source`; None if nothing was found.

    It takes an eighth as many simulations as the run's `budget`, from 128 to 1,024; or one, if
    the simulator returns single rows. `placement` holds the options of `Runner`.
    """
    if not problem.replicates or problem.simulator is None or len(problem.observed) < 2:
        return None
    rng = generator(seed, "independence")
    count = int(np.clip(_BUDGET_SHARE * budget / _SETS_EACH, _FEWEST_THETA, _MOST_THETA))
    theta = source.sample(count, seed=rng)
    runner = Runner(_WholeSets(problem), seed=rng, stops_early=False, **placement)
    trial = runner.simulate(theta[:1])
    if failed_rows(trial).all():
        trial = runner.simulate(theta)
    if np.isnan(trial[:, 0, 1:]).all() and not failed_rows(trial).all():
        return None
    sets = runner.simulate(np.repeat(theta, _SETS_EACH, axis=0))
    groups = [each[~failed_rows(each)] for each in np.split(sets, count)]
    views = range(1 + (len(problem.observed) >= 2 * _PLACES))
    p = np.array(
        [[_p_values(each[:, view], rng) for view in views] for each in groups if len(each) > 1]
    )
    if not len(p):
        return None
    joined = special.chdtrc(2 * len(p), -2 * np.log(p).sum(axis=0))
    is_found = (joined < _FALSE_ALARMS / joined.size).any(axis=(0, 2))
    if not is_found.any():
        return None
    return (
        f"The simulator returns a whole set of replicates whose rows {_FAULTS[is_found.argmax()]}."
    )


def refuse_dependence(problem: Problem, seed: Seed, budget: int, **placement: Any) -> None:
    """`dependence` over the prior, as an error."""
    if problem.replicates and (
        fault := dependence(problem, problem.prior, seed, budget, **placement)
    ):
        raise InputError(f"replicates=True does not hold. {fault} {ADVICE}")


def _p_values(sets: Floats, rng: np.random.Generator) -> Floats:
    """For (sets, places, columns) at one θ: each statistic of each column's level and spread."""
    from scipy import stats  # It is slow to import, and most runs never come here.

    count, places, columns = sets.shape
    ranks = stats.rankdata(np.nan_to_num(sets, nan=np.inf).reshape(-1, columns), axis=0)
    scores = special.ndtri(ranks / (len(ranks) + 1))
    scores = np.hstack([scores, np.abs(scores)])
    orders = rng.permuted(np.tile(np.arange(len(scores)), (1 + _SHUFFLES, 1)), axis=1)
    orders[0].sort()
    found = _statistics(
        (scores - scores.mean(axis=0))[orders].reshape(len(orders), count, places, -1)
    )
    gaps = found - found[:, :1]
    above, tied = (gaps > 1e-9).sum(axis=1), (np.abs(gaps) <= 1e-9).sum(axis=1)
    return (above + (1 - rng.random(tied.shape)) * tied) / len(orders)


def _statistics(z: Floats) -> Floats:
    """(statistics, shuffles, columns), for centred scores (shuffles, sets, places, columns)."""
    by_place, by_set = z.sum(axis=1), z.sum(axis=2)
    trend = np.linspace(-1, 1, z.shape[2]) @ by_place
    between = np.square(by_set).sum(axis=1)
    serial = np.einsum("ksrc,ksrc->kc", z[:, :, 1:], z[:, :, :-1])
    return np.stack([trend**2, np.square(by_place).sum(axis=1), between, -between, serial, -serial])


@dataclass(frozen=True)
class _Views:
    """A set of summarised rows as its first few, and as the means of as many runs of rows.

    The means of independent rows are independent too, and show a slow or a weak effect better.
    """

    summary: Callable[[Floats], Any] | None
    batched: bool
    axes: Any

    def __call__(self, sets: Floats) -> Floats:
        sets = (sets if self.batched else sets[None])[:, :_MOST_ROWS]
        count, length = sets.shape[:2]
        rows = sets.reshape(count * length, *sets.shape[2:])
        worked = ~failed_rows(rows)
        found = summarise(self.summary, self.batched, rows[worked], self.axes)
        found = found.reshape(len(found), -1)
        found = found[:, :: math.ceil(found.shape[1] / _MOST_COLUMNS)]
        x = np.full((count, length, found.shape[1]), np.nan)
        x.reshape(len(rows), -1)[worked] = np.where(np.isinf(found), np.nan, found)
        places = min(length, _PLACES)
        runs = x[:, : length - length % places].reshape(count, places, length // places, -1)
        views = np.stack([x[:, :places], np.nan_to_num(runs).mean(axis=2)], axis=1)
        return views if self.batched else views[0]


class _WholeSets(Problem):
    """The problem with a whole set for a dataset. A single row is followed by rows of NaN."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(
            problem.prior,
            problem.simulator,
            problem.observed,
            batched=problem.batched,
            summary=_Views(problem.summary, problem.batched, problem.summary_axes),
        )
        self.batch_size = min(self.batch_size, problem.batch_size)
        self.axes, self.data_names = problem.axes, problem.data_names

    def simulation_job(self, summarised: bool) -> Job:
        job = super().simulation_job(summarised)
        return _SetJob(**{each.name: getattr(job, each.name) for each in dataclasses.fields(job)})


class _SetJob(Job):
    @functools.cached_property
    def expected(self) -> Expected:
        return _ExpectedSet(self.shape[1:], self.axes, self.data_names, self.shape[0])


class _ExpectedSet(Expected):
    def conform(self, value: Any, who: str, rows: int | None = None) -> Floats:
        given = self.sets(value, who, rows)
        whole = np.full((len(given), self.whole_set, *self.shape), np.nan)
        whole[:, : given.shape[1]] = given
        return whole[0] if rows is None else whole
