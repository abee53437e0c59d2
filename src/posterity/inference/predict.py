"""`predict`: a model's species, observables and formulas over a posterior, under any conditions."""

import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_count, as_floats, as_parameters, generator
from posterity.errors import InputError, UnsupportedError
from posterity.petab import PetabProblem
from posterity.petab.prediction import Case, Request, cases_of, default_outputs
from posterity.petab.prediction.changes import start_of
from posterity.petab.prediction.subjects import Subjects
from posterity.results import Posterior
from posterity.results.distributions import Pool
from posterity.simulation import Problem
from posterity.simulation.arguments import flag
from posterity.simulation.problem import checked_problem
from posterity.simulation.workers.local import default_workers
from posterity.text import listed, printable, quoted

if TYPE_CHECKING:
    import xarray as xr

DRAWS, TIMES = 1000, 201
MOST_VALUES = 2**28
"""In one result: 2 GiB."""
MOST_READINGS = 2**22
"""Conditions times outputs times times."""

log = logging.getLogger("posterity")


def predict(
    problem: Problem,
    posterior: Posterior | ArrayLike,
    times: ArrayLike | None = None,
    outputs: str | Sequence[str] | Mapping[str, str] | None = None,
    conditions: str | Sequence[str] | Mapping[str, Mapping[Any, Any]] | None = None,
    base: str | Sequence[str] | None = None,
    noise: bool = False,
    *,
    subject: Literal["known", "new", "typical"] = "known",
    draws: int | None = None,
    seed: Seed = 0,
    workers: int | None = None,
) -> "xr.DataArray":
    """The model's time courses for draws of a posterior, with dims (draw, condition, output, time).

    A solve that fails is NaN under that condition, and `attrs["failed"]` counts such solves.

    Args:
        problem: From `load` of PEtab files or of a folder of results, or from `from_model`.
        posterior: A `Posterior`, or the parameters themselves, a row for each draw.
        times: By default, 201 that cover the measurements and changes. `inf` is the steady state.
        outputs: Observables, species, or formulas of these and the parameters; in a dict, under
            names of your own. By default, the observables and the species.
        conditions: Names of the problem's conditions, experiments or groups; by default all that
            were measured. Or a dict of new ones, such as `{"inhibited": {"k": "0.1 * k"}}`. Each
            sets parameters or species at the start, or at a time, as in `{30: {"k": 0}}`. With
            `{"doses": {"Gut": {0: 100, 12: 50}}}` it has these doses in place of the old ones.
        base: The old condition that new ones start from. With a list, they start from each.
        noise: Whether the observables get the noise of a new measurement.
        subject: In a population, whose `Varying` parameters to take: those of each condition's own
            group, of a new one from the population, or the typical ones. A new condition without
            a `base` has no group of its own, so it is for a new subject.
        draws: How many to take from a `Posterior`; by default 1,000.
        seed: For those draws, the noise and stochastic dynamics.
        workers: Threads to solve on; by default, one for each core.
    """
    import xarray as xr

    plan = Plan.of(problem, times, outputs, conditions, base, noise, subject)
    rng = generator(seed, "predict")
    theta = parameter_draws(plan.problem, posterior, draws, rng)
    values, failed = plan.solve(theta, rng, workers)
    coords = {
        "draw": np.arange(len(theta)),
        "condition": [case.label for case in plan.request.cases],
        "output": plan.labels,
        "time": plan.request.times,
    }
    attrs = {"verdict": posterior.verdict.status} if isinstance(posterior, Posterior) else {}
    return xr.DataArray(values, coords, list(coords), "prediction", attrs | {"failed": failed})


@dataclass(frozen=True, eq=False)
class Plan:
    """The checked arguments of `predict`, and the name of each output."""

    problem: PetabProblem
    request: Request
    labels: list[str]
    subject: str

    @classmethod
    def of(
        cls,
        problem: Problem,
        times: Any,
        outputs: Any,
        conditions: Any,
        base: Any,
        noise: bool,
        subject: str = "known",
    ) -> "Plan":
        if not isinstance(problem := checked_problem(problem), PetabProblem):
            raise UnsupportedError(
                "predict needs a model of reactions, from PEtab or from_model. A Python simulator "
                "gives new datasets through posterior.predictive(n)"
            )
        cases = cases_of(problem, conditions, base)
        named = _outputs(default_outputs(c.base for c in cases) if outputs is None else outputs)
        moments = _default_times(problem, cases) if times is None else _times(times, cases)
        if (size := len(cases) * len(named) * len(moments)) > MOST_READINGS:
            raise InputError(
                f"{len(cases):,} conditions, {len(named):,} outputs and {len(moments):,} times "
                f"are {size:,} values for each draw, past the limit of {MOST_READINGS:,}"
            )
        is_strict, options = outputs is not None, problem.simulator.options
        formulas, noise = list(named.values()), flag(noise, "noise")
        subjects = Subjects.of(problem.source.parameters, [c.base for c in cases], subject)
        request = Request(cases, formulas, moments, noise, is_strict, options, subjects)
        return cls(problem, request.checked(), [*named], subject)

    def beside(self, name: str, changes: Mapping[Any, Any]) -> "Plan":
        """With each of its old conditions followed by a new one that starts from it."""
        old = self.request.cases
        labels = [case.label for case in old]
        new = cases_of(self.problem, {name: changes}, labels if labels[1:] else labels[0])
        cases = [case for pair in zip(old, new, strict=True) for case in pair]
        subjects = Subjects.of(
            self.problem.source.parameters, [c.base for c in cases], self.subject
        )
        request = dataclasses.replace(self.request, cases=cases, subjects=subjects)
        return dataclasses.replace(self, request=request)

    def solve(
        self, theta: Floats, rng: np.random.Generator, workers: int | None
    ) -> tuple[Floats, int]:
        """The values, and the number of solves that failed."""
        request = self.request
        shape = (len(theta), len(request.cases), len(request.outputs), len(request.times))
        if math.prod(shape) > MOST_VALUES:
            raise InputError(
                "{:,} draws, {:,} conditions, {:,} outputs and {:,} times".format(*shape)
                + f" are past the limit of {MOST_VALUES:,} values; ask for fewer of one"
            )
        threads = default_workers() if workers is None else as_count(workers, "workers")
        values, failures = request.solve(theta, rng, threads)
        for label, reasons in failures.items():
            log.warning("%s", _failure(label, reasons, len(theta)))
        return values, sum(reasons.total() for reasons in failures.values())


def parameter_draws(
    problem: PetabProblem, posterior: Any, draws: int | None, rng: np.random.Generator
) -> Floats:
    """Rows of the problem's θ. A posterior may also have parameters that the problem fixes."""
    names = problem.prior.names
    if not isinstance(posterior, Posterior):
        if draws is not None:
            raise InputError("draws is for a Posterior; each row of an array is one draw")
        theta = np.atleast_2d(as_parameters(posterior, names, "posterior"))
        if theta.ndim != 2 or not len(theta) or not np.isfinite(theta).all():
            raise InputError("posterior must be a Posterior, or rows of finite parameters")
        return theta
    places = {name: place for place, name in enumerate(posterior.names)}
    if lacking := [name for name in names if name not in places]:
        raise InputError(f"the posterior is of another problem: it lacks {listed(lacking)}")
    known = {*names, *problem.source.parameters.fixed}
    if others := [name for name in posterior.names if name not in known]:
        raise InputError(f"the posterior is of another problem: this one lacks {listed(others)}")
    if draws is None:
        pool = posterior.distribution
        draws = min(DRAWS, len(pool.theta)) if isinstance(pool, Pool) else DRAWS
    theta = posterior.sample(as_count(draws, "draws"), rng)
    return theta[:, [places[name] for name in names]]


def _outputs(outputs: Any) -> dict[str, str]:
    listing = list(outputs) if isinstance(outputs, Iterable) else [outputs]
    listing = [outputs] if isinstance(outputs, str) else listing
    formulas = list(outputs.values()) if isinstance(outputs, Mapping) else listing
    if not listing or not all(isinstance(text, str) for text in (*listing, *formulas)):
        raise InputError(f"outputs must be names or formulas as text, not {quoted(repr(outputs))}")
    return dict(zip(listing, formulas, strict=True))


def _times(times: Any, cases: Sequence[Case]) -> Floats:
    moments = np.atleast_1d(as_floats(times, "times"))
    if moments.ndim != 1 or not len(moments) or np.isnan(moments).any():
        raise InputError("times must be one or more numbers, in a flat list and without NaN")
    if moments.min() < (start := min(start_of(case.experiment) for case in cases)):
        raise InputError(f"times: {moments.min():g} is before the experiment starts, at {start:g}")
    return moments


def _default_times(problem: PetabProblem, cases: Sequence[Case]) -> Floats:
    start = min(start_of(case.experiment) for case in cases)
    changed = max(case.experiment.periods[-1].start for case in cases)
    own = [item for case in cases for item in case.base.measurements]
    for measurements in (own, problem.source.measurements):
        if times := [m.setting.time for m in measurements if start < m.setting.time < math.inf]:
            return np.linspace(start, max(*times, changed + (changed - start) / 4), TIMES)
    raise InputError("times must be given: the problem has no measurement in mid-course")


def _failure(label: str, reasons: Counter[str], draws: int) -> str:
    why = "; ".join(f"{count:,}: {reason}" for reason, count in reasons.most_common(3))
    return (
        f"Under {printable(quoted(str(label)))}, {reasons.total():,} of {draws:,} draws could not "
        f"be solved, and are NaN ({why})."
    )
