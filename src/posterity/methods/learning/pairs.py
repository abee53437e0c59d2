"""Pairs (θ, x) for posterior estimators, in which x is a whole dataset like the observed one."""

import dataclasses
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.estimators.inputs import as_simulations
from posterity.methods.base import Context
from posterity.simulation import Problem, Runner

FEWEST_PAIRS = 20
_PIECES = 10
_KEPT_FOR_CHECKS = 1000


def simulations_per_dataset(problem: Problem) -> int:
    """With `replicates`, a dataset takes one simulation for each observed row."""
    return int((~failed_rows(problem.x_observed)).sum()) if problem.replicates else 1


def affordable_datasets(context: Context, each: int | None = None) -> int:
    """How many datasets of `each` simulations the budget holds. Too few to fit are refused."""
    each = each or simulations_per_dataset(context.problem)
    count = context.runner.remaining // each
    if count < FEWEST_PAIRS:
        hint = f" with {each} replicates; 'nle' and 'nre' need fewer" if each > 1 else ""
        raise InputError(
            f"simulations must be at least {FEWEST_PAIRS * each} for this method{hint}"
        )
    return count


def simulate_in_time(runner: Runner, theta: Floats, each: int = 1) -> Floats:
    """Simulations for the first rows of θ: all of them, unless the runner's deadline comes first.

    Even then there are enough to learn from, if a dataset takes `each`.
    """
    pieces: list[Floats] = []
    for rows in np.array_split(theta, int(np.clip(len(theta) // (50 * each), 1, _PIECES))):
        if pieces and runner.deadline is not None and time.monotonic() > runner.deadline:
            runner.cut_short = True
            break
        pieces.append(runner.simulate(rows))
    return np.concatenate(pieces)


@dataclass(frozen=True, eq=False)
class Groups:
    """Simulations in groups that share a θ. Without `replicates`, each group is one simulation."""

    theta: Floats
    rows: Floats
    """(groups, the observation's rows, ...), NaN where a simulation failed or none was run."""
    was_run: np.ndarray
    replicates: bool

    @classmethod
    def simulate(cls, runner: Runner, theta: Floats, sizes: np.ndarray | None = None) -> "Groups":
        """For the first rows of θ, as time allows. By default each is as large as the data."""
        problem = runner.problem
        if not problem.replicates:
            x = simulate_in_time(runner, theta)
            return cls._of_one(theta[: len(x)], x)
        most = simulations_per_dataset(problem)
        sizes = np.full(len(theta), most) if sizes is None else sizes
        x = simulate_in_time(runner, np.repeat(theta, sizes, axis=0), most)
        sizes = sizes[np.cumsum(sizes) <= len(x)]
        # Rows that the observation lacks altogether are the last to be filled.
        was_run = failed_rows(problem.x_observed).argsort(kind="stable").argsort() < sizes[:, None]
        rows = np.full((len(sizes), *problem.x_observed.shape), np.nan)
        rows[was_run] = x[: sizes.sum()]
        return cls(theta[: len(sizes)], rows, was_run, True)

    @classmethod
    def from_prior(
        cls, runner: Runner, simulations: int, any_size: bool, rng: np.random.Generator
    ) -> "Groups":
        """Each has as many rows as the observation, or with `any_size` up to as many."""
        if not runner.problem.replicates:
            return cls._of_one(*runner.from_prior(simulations))
        most = simulations_per_dataset(runner.problem)
        sizes = np.full(simulations // most, most)
        if any_size:
            sizes = np.r_[most, rng.integers(1, most + 1, 2 * len(sizes))]
            sizes = sizes[np.cumsum(sizes) <= simulations]
        return cls.simulate(runner, runner.problem.prior.sample(len(sizes), rng), sizes)

    @classmethod
    def _of_one(cls, theta: Floats, x: Floats) -> "Groups":
        return cls(theta, x[:, None], np.ones((len(x), 1), bool), False)

    @property
    def singles(self) -> tuple[Floats, Floats]:
        """A pair for each simulation."""
        return np.repeat(self.theta, self.was_run.sum(axis=1), axis=0), self.rows[self.was_run]

    @cached_property
    def datasets(self) -> Floats:
        """One for each θ, shaped as the observation. It fails if any of its replicates does."""
        if not self.replicates:
            return self.rows[:, 0]
        x = self.rows.copy()
        x[np.nonzero(self.was_run)[0][failed_rows(self.rows[self.was_run])]] = np.nan
        return x


def prior_pairs(context: Context, any_size: bool = False) -> tuple[Floats, Floats]:
    """Spend the budget on datasets from the prior. Failed ones stay in, as NaN."""
    affordable_datasets(context)
    runner = context.runner
    groups = Groups.from_prior(runner, runner.remaining, any_size, context.rng("sets"))
    return groups.theta, groups.datasets


def present_rows(x: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """One simulation of this shape or several, as a batch, without those that are all NaN."""
    rows = as_simulations(x, shape, "x")
    return rows[~failed_rows(rows)]


def lack_just(x: Floats, lacking: np.ndarray) -> np.ndarray:
    """Which datasets have these gaps and no others."""
    return np.asarray((np.isnan(x) == lacking).all(axis=tuple(range(1, x.ndim))))


def require_survivors(x: Floats) -> None:
    """Refuse simulations of which too few are left to learn from."""
    survivors = int((~failed_rows(x)).sum())
    if survivors < FEWEST_PAIRS:
        raise InputError(
            f"only {survivors} of {len(x):,} simulated datasets did not fail, and a fit needs "
            f"{FEWEST_PAIRS}; raise simulations or max_time, or narrow the prior"
        )


def posterior_estimator(
    context: Context, own: Estimator | None = None, **options: Any
) -> Estimator:
    """The user's `own` estimator, or one with these options that suits the problem's datasets."""
    if own is None:
        if context.problem.replicates:
            options["mapping"] = "set"
        own = Estimator(**options)
    return dataclasses.replace(own, missing=True) if context.missing else own


def for_checks(x: Floats) -> Floats:
    """A few of the simulations, for `Fit.simulated`."""
    return x[-_KEPT_FOR_CHECKS:].copy()
