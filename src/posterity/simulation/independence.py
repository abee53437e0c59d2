"""A permutation test of whether the rows of a simulated set are i.i.d., as `replicates=True` says.

Only the first row of a set is used, so no other check could notice. Several sets are simulated at
each of k values of θ. If the rows are i.i.d. they are exchangeable, so each θ gives exact
p-values. Fisher's method joins them: −2 Σ ln p follows χ² with 2k degrees of freedom.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.errors import InputError
from posterity.results import Distribution
from posterity.robust import average_ranks
from posterity.simulation.jobs.job import Job
from posterity.simulation.runner import Runner
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.summaries import summarise

ADVICE = (
    "If the rows are independent given θ, let the simulator return just one. If not, leave out "
    "replicates=True, so that the whole set is one dataset."
)

_FAULTS = (
    "depend on their place in it, as sorted or trending values do",
    "depend on their place in it, as sorted or trending values do",
    "vary together, as if they shared a random effect",
    "balance each other, as if they were centred or had a fixed total",
    "depend on their neighbours",
    "depend on their neighbours",
)
"""What each of `_statistics` shows."""


@dataclass(frozen=True)
class _IndependenceTest:
    sets_each: int = 8
    """At one θ. Several are needed to tell an effect of the set from one of θ."""
    budget_share: float = 1 / 8
    fewest_theta: int = 16
    """A p-value is rarely below 1/100, so fewer θ could seldom reach `false_alarms`."""
    most_theta: int = 128
    most_rows: int = 1024
    most_columns: int = 8
    places: int = 32
    """These four bound the work. A longer set is cut, and also averaged, to so many places."""
    shuffles: int = 99
    false_alarms: float = 1e-6
    """For all statistics together, by Bonferroni. An alarm stops the run, so it must be rare."""


_TEST = _IndependenceTest()


def dependence(
    problem: ProblemSpec, source: Distribution, seed: Seed, budget: int, **placement: Any
) -> str | None:
    """What is wrong with the simulator's sets at θ from `source`; None if nothing was found.

    It takes an eighth as many simulations as the run's `budget`, from 128 to 1,024; or one, if
    the simulator returns single rows. `placement` holds the options of `Runner`.
    """
    if not problem.replicates or problem.simulator is None or len(problem.observed) < 2:
        return None
    if problem.covariates is not None:  # The simulator then returns a single trial.
        return None
    rng = generator(seed, "independence")
    count = int(
        np.clip(_TEST.budget_share * budget / _TEST.sets_each, _TEST.fewest_theta, _TEST.most_theta)
    )
    theta = source.sample(count, seed=rng)
    runner = Runner(_WholeSets(problem), seed=rng, stops_early=False, **placement)
    trial = runner.simulate(theta[:1])
    if failed_rows(trial).all():
        trial = runner.simulate(theta)
    if np.isnan(trial[:, 0, 1:]).all() and not failed_rows(trial).all():
        return None
    sets = runner.simulate(np.repeat(theta, _TEST.sets_each, axis=0))
    groups = [each[~failed_rows(each)] for each in np.split(sets, count)]
    views = range(1 + (len(problem.observed) >= 2 * _TEST.places))
    p = np.array(
        [[_p_values(each[:, view], rng) for view in views] for each in groups if len(each) > 1]
    )
    if not len(p):
        return None
    joined = special.chdtrc(2 * len(p), -2 * np.log(p).sum(axis=0))
    is_found = (joined < _TEST.false_alarms / joined.size).any(axis=(0, 2))
    if not is_found.any():
        return None
    return (
        f"The simulator returns a whole set of replicates whose rows {_FAULTS[is_found.argmax()]}."
    )


def refuse_dependence(problem: ProblemSpec, seed: Seed, budget: int, **placement: Any) -> None:
    """`dependence` over the prior, as an error."""
    if problem.replicates and (
        fault := dependence(problem, problem.prior, seed, budget, **placement)
    ):
        raise InputError(f"replicates=True does not hold. {fault} {ADVICE}")


def _p_values(sets: Floats, rng: np.random.Generator) -> Floats:
    """For (sets, places, columns) at one θ: each statistic of each column's level and spread."""
    count, places, columns = sets.shape
    ranks = average_ranks(np.nan_to_num(sets, nan=np.inf).reshape(-1, columns))
    scores = special.ndtri(ranks / (len(ranks) + 1))
    scores = np.hstack([scores, np.abs(scores)])
    orders = rng.permuted(np.tile(np.arange(len(scores)), (1 + _TEST.shuffles, 1)), axis=1)
    orders[0].sort()
    found = _statistics(
        (scores - scores.mean(axis=0))[orders].reshape(len(orders), count, places, -1)
    )
    excess = found - found[:, :1]
    above, tied = (excess > 1e-9).sum(axis=1), (np.abs(excess) <= 1e-9).sum(axis=1)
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
        sets = (sets if self.batched else sets[None])[:, : _TEST.most_rows]
        count, length = sets.shape[:2]
        rows = sets.reshape(count * length, *sets.shape[2:])
        worked = ~failed_rows(rows)
        found = summarise(self.summary, self.batched, rows[worked], self.axes)
        found = found.reshape(len(found), -1)
        found = found[:, :: math.ceil(found.shape[1] / _TEST.most_columns)]
        x = np.full((count, length, found.shape[1]), np.nan)
        x.reshape(len(rows), -1)[worked] = np.where(np.isinf(found), np.nan, found)
        places = min(length, _TEST.places)
        runs = x[:, : length - length % places].reshape(count, places, length // places, -1)
        views = np.stack([x[:, :places], np.nan_to_num(runs).mean(axis=2)], axis=1)
        return views if self.batched else views[0]


class _WholeSets(ProblemSpec):
    """The problem with a whole set for a dataset. A single row is followed by rows of NaN."""

    def __init__(self, problem: ProblemSpec) -> None:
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
        return dataclasses.replace(super().simulation_job(summarised), pads_sets=True)
