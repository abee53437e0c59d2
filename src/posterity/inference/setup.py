"""From a user's options to a method and its runners, for `infer` and `train` alike."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from posterity import checks
from posterity.arrays import Floats, Seed, as_count, as_seconds
from posterity.errors import InputError
from posterity.inference.supplied import Supplied
from posterity.methods import Context, Method, method_class
from posterity.simulation import Problem, Runner, Store

_TRAINING_SHARE, _TRAINING_SECONDS = 0.3, 60.0
"""How much of `max_time` simulations from the prior leave for learning from them."""


def choose_method(method: str | Method, estimator: Any = None) -> Method:
    """The method object for a name, with the user's estimator in it."""
    chosen = method if isinstance(method, Method) else method_class(method)()
    if estimator is None:
        return chosen
    if not (dataclasses.is_dataclass(chosen) and hasattr(chosen, "estimator")):
        raise InputError(f"estimator: the method {chosen.name!r} does not use one")
    return dataclasses.replace(chosen, estimator=estimator)  # type: ignore[type-var]


@dataclass(frozen=True)
class Options:
    """The options that every method shares. `infer` describes them."""

    simulations: int | None = None
    check_simulations: int | None = None
    seed: int = 0
    workers: int | None = None
    timeout: float | None = None
    max_time: float | None = None
    client: Any = None
    store: Store | None = None
    supplied: Supplied | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))
        for name, minimum in (("simulations", 1), ("check_simulations", 0), ("workers", 1)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_count(getattr(self, name), name, minimum))
        for name in ("timeout", "max_time"):
            as_seconds(getattr(self, name), name)
        if self.client is not None and not hasattr(self.client, "nthreads"):
            raise InputError(f"client must be a Dask Client, not {type(self.client).__name__}")
        if self.client is not None and self.workers is not None:
            raise InputError("workers is for this machine; a Dask cluster has its own number")

    @property
    def stated(self) -> dict[str, Any]:
        """The limits that the user set, which bear on the result."""
        names = ("simulations", "check_simulations", "timeout", "max_time")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def supplying(
        self, path: str | Path | None, problem: Problem, method: Method
    ) -> tuple["Options", Method]:
        """With the simulations of a file, if there is one, and the method that will use them."""
        if path is None:
            return self, method
        supplied = Supplied.read(Path(path), problem, self.seed, self.check_simulations)
        simulations = self.simulations or len(supplied)
        options = dataclasses.replace(self, supplied=supplied, simulations=simulations)
        return options, supplied.method_for(method, simulations)

    def context(self, problem: Problem, method: Method) -> Context:
        """What the method runs in. Its clock starts now."""
        limit = self.simulations or method.default_simulations(problem)
        given = None if self.supplied is None else self.supplied.for_fit
        runner = self._runner(problem, stream="fit", limit=limit, given=given)
        deadline = None
        if self.max_time is not None:
            deadline = time.monotonic() + self.max_time
            runner.deadline = deadline - min(_TRAINING_SHARE * self.max_time, _TRAINING_SECONDS)
        return Context(runner, self.seed, deadline, stated_budget=self.simulations is not None)

    def check_runner(self, problem: Problem, fit: Runner | None = None) -> Runner:
        """The checks' own simulations, apart from the `fit`'s in their stream and their count."""
        limit = self.check_simulations
        if limit is None:
            limit = checks.default_check_simulations(problem, None if fit is None else fit.limit)
        limit = 0 if problem.simulator is None else limit
        return self._runner(problem, stream="checks", limit=limit, stops_early=False)

    def simulator(self, problem: Problem) -> Callable[[Floats, Seed], Floats]:
        """`problem.simulate` for after the run, under the run's timeout."""

        def simulate(theta: Floats, seed: Seed) -> Floats:
            return Runner(
                problem, seed=seed, workers=self.workers, timeout=self.timeout, stops_early=False
            ).simulate_raw(theta)

        return problem.simulate if (self.workers, self.timeout) == (None, None) else simulate

    def _runner(self, problem: Problem, **particulars: Any) -> Runner:
        return Runner(
            problem,
            seed=self.seed,
            workers=self.workers,
            timeout=self.timeout,
            client=self.client,
            store=self.store if self.store and self.store.problem is problem else None,
            **particulars,
        )
