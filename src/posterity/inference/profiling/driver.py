"""`profile`: find the best fit, walk the profiles from it, and confirm their accuracy."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from posterity import progress
from posterity.arrays import Floats, Seed, as_floats, as_parameters, as_seconds
from posterity.errors import InputError
from posterity.inference.fitting import Optima, fit
from posterity.inference.fitting.objective import FitObjective
from posterity.inference.profiling.curves import curves_of
from posterity.inference.profiling.profiles import Profiles, rise_at
from posterity.samplers.global_search import SAME_VALUE
from posterity.samplers.profile_likelihood import Profiler
from posterity.simulation import Problem, Runner
from posterity.simulation.arguments import flag
from posterity.simulation.problem import checked_problem, refuse_population
from posterity.text import listed, quoted, suggestion

SEARCH_SECONDS = 120.0

_SEARCH_SHARE = 1 / 3
"""Of `max_time`."""
_HARMLESS_SHIFT = 0.02
"""Of the rise at an end, by tighter tolerances. It moves the end by 1% of its distance."""

log = logging.getLogger("posterity")


@progress.timed()
def profile(
    problem: Problem,
    parameters: str | Iterable[str] | None = None,
    level: float = 0.95,
    *,
    start: Any = None,
    priors: bool = False,
    max_time: float | None = None,
    seed: Seed = 0,
    workers: int | None = None,
    client: Any = None,
) -> Profiles:
    """Profile likelihoods, with confidence intervals and identifiability.

    Each parameter is moved both ways from the best fit, within its prior's bounds, while the others
    are fitted again. If that finds a better fit, all start again from it.

    Args:
        problem: Any problem with a likelihood.
        parameters: The names to profile; by default all. The name of a block stands for all of it.
        level: The confidence level of each interval.
        start: The result of `fit`, or parameters by name. By default it searches for the best fit
            as `fit` does, for at most two minutes.
        priors: Whether to add the densities of the priors that are not flat, as `fit` does.
        max_time: Seconds after which it wraps up. Ends that it has not reached are then NaN.
        seed: For the search. The same seed gives the same result, unless time runs out.
        workers: Processes or threads; by default one a core.
        client: A Dask client.
    """
    began, rise = time.monotonic(), rise_at(_checked_level(level))
    columns = _columns(checked_problem(problem), parameters)
    priors, limit = flag(priors, "priors"), as_seconds(max_time, "max_time") or np.inf
    where: dict[str, Any] = {"workers": workers, "client": client}
    spent, warnings = 0, []
    if start is None:
        seconds = min(SEARCH_SECONDS, _SEARCH_SHARE * limit)
        start = fit(problem, priors=priors, max_time=seconds, seed=seed, **where)
        spent, warnings = start.evaluations, list(start.warnings)
    theta, restarts = _start_points(start, problem), 0
    objectives = [FitObjective(Runner(problem, **where), {}, priors)]
    first = float(objectives[0].objective(objectives[0].coordinates.from_theta(theta)).min())
    if first == np.inf:
        raise InputError("start has no likelihood; leave it out to search for the best fit")

    def is_late() -> bool:
        return time.monotonic() > began + limit

    # Each round tightens the tolerances, which end at the limits of double precision.
    while True:
        own = objectives[-1]
        profiler = _walked(own, theta, columns, rise, is_late)
        restarts += profiler.restarts
        if is_late() or (tighter := own.problem.tightened()) is None:
            break
        objectives.append(FitObjective(Runner(tighter, **where), {}, priors))
        if _is_accurate(profiler, objectives[-1]):
            break
        theta = own.theta(np.array([point.z for point in profiler.inside()]))
    curves, doubts = curves_of(profiler, own)
    doubts += ["Time ran out. Raise max_time (--max-time)."] * is_late()
    doubts += _search_doubts(start, first - profiler.best.value)
    if (failures := own.runner.likelihood_failures).traceback:
        doubts.append(failures.describe("log_likelihood", problem))
    for doubt in doubts:
        log.warning("%s", doubt)
    best = own.theta(profiler.best.z[None])[0]
    return Profiles(
        curves,
        dict(zip(problem.prior.names, best.tolist(), strict=True)),
        profiler.best.value,
        float(level),
        problem.prior,
        restarts,
        spent + sum(each.runner.evaluations for each in objectives),
        time.monotonic() - began,
        (*warnings, *doubts),
    )


def _walked(
    own: FitObjective, theta: Floats, columns: list[int], rise: float, is_late: Callable[[], bool]
) -> Profiler:
    # A corrector starts close to its optimum, where BFGS steps in between do not pay.
    objective = dataclasses.replace(own.objective, gradient=None)
    profiler = Profiler(objective, own.coordinates.from_theta(theta), columns, rise)
    for _ in profiler.steps():
        if is_late():
            break
        if progress.is_due():
            done = sum(side.ending != "unfinished" for side in profiler.sides)
            progress.report(
                f"{done} of {len(profiler.sides)} ends are found; the best value is "
                f"{profiler.best.value:.3f}."
            )
    return profiler


def _is_accurate(profiler: Profiler, tighter: FitObjective) -> bool:
    """Whether tighter tolerances leave the rise at each end as it is, where they can be met."""
    ends = [side.last for side in profiler.sides if side.last and side.ending == "crossing"]
    points = [profiler.best, *ends]
    shifts = tighter.objective(np.array([each.z for each in points]))
    shifts -= [each.value for each in points]
    if shifts[0] == np.inf:
        return True
    return bool(np.abs(shifts[shifts < np.inf] - shifts[0]).max() < _HARMLESS_SHIFT * profiler.rise)


def _search_doubts(start: Any, gain: float) -> list[str]:
    """Intervals around an optimum that is not the best mean little."""
    if not isinstance(start, Optima) or start.stopped == "repeated":
        return []
    if gain < SAME_VALUE and start.times_found > 1:
        return []
    found = (
        "only once" if gain < SAME_VALUE else f"only by a profile, {gain:.3g} below the search's"
    )
    return [
        f"The best value was found {found}, so there may be a better one, with other intervals. "
        "Run a longer fit, and pass it as start (--start)."
    ]


def _checked_level(level: Any) -> float:
    value = as_floats(level, "level")
    if value.ndim or not 0 < value < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(value)


def _columns(problem: Problem, parameters: Any) -> list[int]:
    prior = problem.prior
    if not problem.has_likelihood:
        needed = "deterministic dynamics" if problem.compiled else "a log_likelihood"
        raise InputError(f"profile needs {needed}")
    refuse_population(problem, "profile")
    if prior.dequantised.any():
        names = listed(np.array(prior.names)[prior.dequantised].tolist())
        raise InputError(
            f"profile moves each parameter freely, and {names} is discrete or on a simplex; hold "
            "it with problem.fix"
        )
    if parameters is None:
        return list(range(prior.dim))
    is_several = isinstance(parameters, Iterable) and not isinstance(parameters, str)
    known = prior.blocks | {name: slice(at, at + 1) for at, name in enumerate(prior.names)}
    columns: list[int] = []
    for name in map(str, parameters if is_several else [parameters]):
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"parameters: {quoted(name)} is not an estimated parameter{hint}")
        columns += range(prior.dim)[known[name]]
    if not columns:
        raise InputError("parameters is empty; leave it out to profile all")
    return list(dict.fromkeys(columns))


def _start_points(start: Any, problem: Problem) -> Floats:
    names, (low, high) = problem.prior.names, problem.prior.bounds.T
    if isinstance(start, Optima):
        start = dict(zip(start.names, start.theta.T, strict=True))
    theta = as_parameters(start, names, "start").reshape(-1, len(names))
    # A value that was saved with few digits may lie just past its bound.
    clipped = np.clip(theta, low, high)
    outside = ~(np.isfinite(theta) & np.isclose(theta, clipped, 1e-6, 0)).all(axis=0)
    if outside.any() or not len(theta):
        raise InputError(f"start: {names[outside.argmax()]} has no value within its bounds")
    return clipped
