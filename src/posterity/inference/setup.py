"""From a user's options to a method and its runners, for `infer` and `train` alike."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

from posterity import checks
from posterity.arrays import as_count
from posterity.errors import InputError
from posterity.methods import Context, Method, method_class
from posterity.simulation import Problem, Runner


def choose_method(method: str | Method, estimator: Any = None) -> Method:
    """The method object for a name, with the user's estimator in it."""
    chosen = method if isinstance(method, Method) else method_class(method)()
    if estimator is None:
        return chosen
    if not (dataclasses.is_dataclass(chosen) and hasattr(chosen, "estimator")):
        raise InputError(f"estimator: the method {chosen.name!r} does not use one")
    return dataclasses.replace(chosen, estimator=estimator)  # type: ignore[type-var]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that every method shares. `infer` describes them."""

    simulations: int | None = None
    check_simulations: int | None = None
    seed: int = 0
    workers: int | None = None
    timeout: float | None = None
    max_time: float | None = None
    client: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))
        for name, minimum in (("simulations", 1), ("check_simulations", 0), ("workers", 1)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_count(getattr(self, name), name, minimum))
        for name in ("timeout", "max_time"):
            seconds = getattr(self, name)
            is_number = isinstance(seconds, int | float)
            if seconds is not None and not (is_number and 0 < seconds < math.inf):
                raise InputError(f"{name} must be a positive number of seconds, not {seconds!r}")

    def context(self, problem: Problem, method: Method) -> Context:
        """What the method runs in. Its clock starts now."""
        if not isinstance(problem, Problem):
            raise InputError(
                f"problem must be a posterity.Problem, not {type(problem).__name__}; "
                "posterity.load reads one from a file"
            )
        limit = self.simulations or method.default_simulations(problem)
        deadline = None if self.max_time is None else time.monotonic() + self.max_time
        return Context(self._runner(problem, "fit", limit), self.seed, deadline)

    def check_runner(self, problem: Problem) -> Runner:
        """The checks' own simulations, apart from the fit's in their stream and their count."""
        limit = self.check_simulations
        limit = checks.default_check_simulations(problem) if limit is None else limit
        return self._runner(problem, "checks", limit)

    def _runner(self, problem: Problem, stream: str, limit: int) -> Runner:
        return Runner(
            problem,
            seed=self.seed,
            limit=limit,
            stream=stream,
            workers=self.workers,
            timeout=self.timeout,
            client=self.client,
        )
