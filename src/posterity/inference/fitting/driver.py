"""`fit`: a global search, under limits and with checkpoints, whose best ends are then refined."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from posterity import progress
from posterity.arrays import Seed, as_count, as_seconds, generator
from posterity.errors import InputError
from posterity.inference.fitting import accuracy
from posterity.inference.fitting.checkpoint import FitCheckpoint
from posterity.inference.fitting.objective import FitObjective
from posterity.inference.fitting.optima import Optima, Stop
from posterity.petab import PetabProblem
from posterity.samplers.global_search import GlobalSearch, NoStart
from posterity.simulation import Problem, ProblemSpec, Runner
from posterity.simulation.arguments import flag
from posterity.simulation.fixed import checked_values
from posterity.simulation.impossible import why_impossible
from posterity.simulation.problem import checked_problem, refuse_population

DEFAULT_SECONDS = 300.0

_SEARCH_SHARE = 0.9
"""Of `max_time`. The rest is for refining."""
_SAVE_SECONDS = 15.0
_SEARCHES_PER_WORKER, _FEWEST_WORKERS = 8, 2
_PATIENCE, _LEAST_PATIENCE = 2_000, 32
"""The first is shared out over the parameters: where they are few, searches are cheap."""

log = logging.getLogger("posterity")


@progress.timed()
def fit(
    problem: Problem,
    *,
    fixed: Mapping[str, float] | None = None,
    priors: bool = True,
    max_time: float | None = None,
    starts: int | None = None,
    seed: Seed = 0,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | Path | None = None,
    overwrite: bool = False,
) -> Optima:
    """The parameters with the highest likelihood, times the density of each prior that is not flat.

    Local searches start from draws of the prior, and from the best points so far. They go on until
    the best value has been found repeatedly, or a limit is reached: `optima.stopped` says which.

    Args:
        problem: Any problem with a likelihood.
        fixed: Values at which to hold some parameters. They may lie outside the bounds.
        priors: Whether their densities count. If not, this is maximum likelihood in their bounds.
        max_time: Seconds after which it wraps up. By default 300, or no limit with `starts`.
        starts: Run this many searches, however often they find the best value.
        seed: The same seed gives the same result with any `workers`, unless the time runs out.
        workers: Processes or threads; by default one a core.
        client: A Dask client. Eight searches run at once for each of its threads.
        checkpoint: A file that keeps the search. The same call then resumes it, and one with a
            higher limit carries it on. The time already spent counts towards `max_time`.
        overwrite: Whether a checkpoint of another problem or seed may be replaced.
    """
    began = time.monotonic()
    if not checked_problem(problem).has_likelihood:
        is_petab = isinstance(problem, PetabProblem)
        raise InputError(
            f"fit needs {'deterministic dynamics' if is_petab else 'a log_likelihood'}. Otherwise "
            "use infer, whose posterior has a mode()"
        )
    refuse_population(problem, "fit")
    priors = flag(priors, "priors")
    held = checked_values(fixed, problem.prior.names, "fixed")
    starts = None if starts is None else as_count(starts, "starts")
    max_time = as_seconds(max_time, "max_time") or (np.inf if starts else DEFAULT_SECONDS)
    runners: list[Runner] = []

    def objective_of(each: ProblemSpec) -> FitObjective:
        runners.append(Runner(each, workers=workers, client=client))
        return FitObjective(runners[-1], held, priors)

    own, rng = objective_of(problem), generator(seed, "starts")
    threads = 0 if client is None else sum(client.nthreads().values())
    width = _SEARCHES_PER_WORKER * max(threads, _FEWEST_WORKERS)
    patience = max(_PATIENCE // (len(own.free) + 4), _LEAST_PATIENCE)
    search = GlobalSearch(own.objective, own.draw, rng, width, patience, starts)
    trial_points = own.draw(3, rng)
    saved = None if checkpoint is None else FitCheckpoint(Path(checkpoint), own.theta(trial_points))
    earlier_seconds, earlier_work = saved.restore(search, overwrite) if saved else (0.0, 0)

    def seconds() -> float:
        return earlier_seconds + time.monotonic() - began

    def evaluations() -> int:
        return earlier_work + sum(runner.evaluations for runner in runners)

    def save() -> None:
        if saved and search.started:
            saved.save(search, seconds(), evaluations())

    try:
        stopped = _search(search, seconds, _SEARCH_SHARE * max_time, save)
    except NoStart:
        raise InputError(_why_no_start(own, rng)) from None
    finally:
        save()
    ends, warnings = accuracy.refined(
        search.ends(), own, objective_of, lambda: seconds() > max_time
    )
    warnings += accuracy.limit_warnings(own, ends.points[0])
    warnings += accuracy.gradient_warnings(own, trial_points)
    if (failures := own.runner.likelihood_failures).traceback:
        warnings.append(failures.describe("log_likelihood", problem))
    for warning in warnings:
        log.warning("%s", warning)
    neg_log_prior = own.neg_log_prior(ends.points)
    return Optima(
        problem.prior.names,
        own.theta(ends.points),
        ends.values - neg_log_prior,
        neg_log_prior,
        ends.converged,
        ends.lineages,
        evaluations(),
        seconds(),
        stopped,
        tuple(warnings),
        problem.source.parameters if isinstance(problem, PetabProblem) else None,
    )


def _search(
    search: GlobalSearch, seconds: Callable[[], float], limit: float, save: Callable[[], None]
) -> Stop:
    saved = seconds()
    while not (search.is_settled if search.most is None else search.is_spent):
        if search.started and seconds() > limit:
            return "max_time"
        search.step()
        if seconds() > saved + _SAVE_SECONDS:
            save()
            saved = seconds()
        if progress.is_due():
            progress.report(
                f"The best value is {search.best:.3f}, after {search.started:,} searches; "
                f"independent finds: {search.ends().times_found}."
            )
    return "repeated" if search.most is None else "starts"


def _why_no_start(own: FitObjective, rng: np.random.Generator) -> str:
    failures, theta = own.runner.likelihood_failures, own.theta(own.draw(20, rng))
    raised = "".join(f": {reason}" for reason, _ in failures.reasons.most_common(1))
    why = why_impossible(own.problem, theta) or raised
    return f"the objective failed at all the start points{why}"
