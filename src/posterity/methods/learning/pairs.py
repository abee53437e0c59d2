"""Pairs (θ, x) for posterior estimators, in which x is a whole dataset like the observed one."""

import dataclasses
import time
from typing import Any

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.estimators import Estimator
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


def simulate_in_time(runner: Runner, theta: Floats, sizes: np.ndarray | None = None) -> Floats:
    """Simulations for the first rows of θ: all of them, unless the runner's deadline comes first.

    With `sizes`, each is a set of that many replicates, padded with NaN to the observation's
    shape. A set fails if any of its replicates does.
    """
    pieces: list[Floats] = []
    for rows in np.array_split(np.arange(len(theta)), int(np.clip(len(theta) // 50, 1, _PIECES))):
        if pieces and runner.deadline is not None and time.monotonic() > runner.deadline:
            break
        own = theta[rows]
        pieces.append(runner.simulate(own) if sizes is None else _sets(runner, own, sizes[rows]))
    return np.concatenate(pieces)


def prior_pairs(context: Context, any_size: bool = False) -> tuple[Floats, Floats]:
    """Spend the budget on datasets from the prior. Failed ones stay in, as NaN.

    With `replicates`, each has as many rows as the observation, or with `any_size` up to as many,
    padded with rows of NaN.
    """
    problem, runner, count = context.problem, context.runner, affordable_datasets(context)
    if not problem.replicates:
        return runner.from_prior(count)
    rng, most = context.rng("sets"), simulations_per_dataset(problem)
    sizes = np.full(count, most)
    if any_size:
        sizes = rng.integers(1, most + 1, 2 * count)
        sizes[0] = most
        sizes = sizes[np.cumsum(sizes) <= runner.remaining]
    theta = problem.prior.sample(len(sizes), rng)
    x = simulate_in_time(runner, theta, sizes)
    return theta[: len(x)], x


def _sets(runner: Runner, theta: Floats, sizes: np.ndarray) -> Floats:
    rows = runner.simulate(np.repeat(theta, sizes, axis=0))
    observed = runner.problem.x_observed
    x = np.full((len(theta), *observed.shape), np.nan)
    # Rows that the observation lacks altogether are the last to be filled.
    turns = failed_rows(observed).argsort(kind="stable").argsort()
    x[turns < sizes[:, None]] = rows
    x[np.repeat(np.arange(len(theta)), sizes)[failed_rows(rows)]] = np.nan
    return x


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


def check_estimator(estimator: Any) -> None:
    """For the `__post_init__` of a method with an `estimator` field."""
    if not isinstance(estimator, Estimator | None):
        raise InputError(f"estimator must be a posterity.Estimator, not {estimator!r}")
