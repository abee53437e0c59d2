"""From a user's options to a method and its runners, for `infer` and `train` alike."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from posterity import checks
from posterity.arrays import Floats, Seed, as_count, as_parameters, as_seconds
from posterity.checkpointing import checkpointing
from posterity.errors import InputError
from posterity.inference.precomputed import Precomputed
from posterity.methods import Amortised, Context, Method, method_class
from posterity.results import Distribution, Finding
from posterity.simulation import Problem, ProblemSpec, Runner, Store, independence
from posterity.simulation.history import RunHistory

_TRAINING_SHARE, _TRAINING_SECONDS = 0.3, 60.0
"""How much of `max_time` simulations from the prior leave for learning from them."""
_CHECKPOINTS = ".posterity-training"


def choose_method(method: Any, estimator: Any = None, default: str = "auto") -> Method:
    """The method object for a name or a class, with the user's estimator in it.

    An estimator in the method's place is for the `default` method, and so is "auto".
    """
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, str | Method):
        from posterity.estimators import Estimator

        if estimator is not None or not isinstance(method, Estimator):
            raise InputError(f"method must be a name, or one of posterity.methods, not {method!r}")
        method, estimator = default, method
    if isinstance(method, str):
        method = method_class(default if method == "auto" else method)()
    if estimator is None:
        return method
    if isinstance(estimator, str):
        from posterity.estimators import Estimator

        estimator = Estimator(density=estimator)
    if not (dataclasses.is_dataclass(method) and hasattr(method, "estimator")):
        raise InputError(f"estimator: the method {method.name!r} does not use one")
    return dataclasses.replace(method, estimator=estimator)  # type: ignore[type-var, return-value]


@contextmanager
def resumable(folder: str | Path, problem: Problem, overwrite: bool) -> Iterator[Store]:
    """The store of a run's simulations. Every training within the block is checkpointed there."""
    with Store(folder, problem, overwrite) as store, checkpointing(store.root / _CHECKPOINTS):
        yield store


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
    precomputed: Precomputed | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))
        for name, minimum in (("simulations", 1), ("check_simulations", 0), ("workers", 1)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_count(getattr(self, name), name, minimum))
        for name in ("timeout", "max_time"):
            object.__setattr__(self, name, as_seconds(getattr(self, name), name))
        if self.client is not None and not hasattr(self.client, "nthreads"):
            raise InputError(f"client must be a Dask Client, not {type(self.client).__name__}")
        if self.client is not None and self.workers is not None:
            raise InputError("workers is for this machine; a Dask cluster has its own number")

    @property
    def stated(self) -> dict[str, Any]:
        """The limits that the user set, which bear on the result."""
        names = ("simulations", "check_simulations", "timeout", "max_time")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def with_precomputed(
        self, source: Any, problem: Problem, method: Method
    ) -> tuple["Options", Method]:
        """With the simulations of `simulations_from`, if any, and the method that will use them."""
        if source is None:
            return self, method
        if problem.covariates is not None:
            raise InputError("simulations_from cannot be used for a problem with covariates")
        learns_posterior = isinstance(method, Amortised) and not (method.surrogate or method.single)
        can_refit = (learns_posterior or method.name == "auto") and not problem.replicates
        precomputed = Precomputed.read(
            source, problem, self.seed, self.check_simulations, can_refit
        )
        simulations = self.simulations or len(precomputed)
        options = dataclasses.replace(self, precomputed=precomputed, simulations=simulations)
        return options, precomputed.method_for(method, problem, simulations)

    def context(self, problem: ProblemSpec, method: Method) -> Context:
        """What the method runs in. Its clock starts now."""
        limit = self.simulations or method.default_simulations(problem)
        independence.refuse_dependence(problem, self.seed, limit, **self._placement)
        given = None if self.precomputed is None else self.precomputed.for_fit
        history, store = None, self._store_of(problem)
        if store is not None and RunHistory.is_worth_keeping(problem, limit):
            history = RunHistory(store, self._runner, self.seed, limit, repr(method), given)
            runner = history.runner
        else:
            runner = self._runner(problem, stream="fit", limit=limit, given=given)
        deadline = None
        if self.max_time is not None:
            deadline = time.monotonic() + self.max_time
            runner.deadline = deadline - min(_TRAINING_SHARE * self.max_time, _TRAINING_SECONDS)
        return Context(
            runner,
            self.seed,
            deadline,
            stated_budget=self.simulations is not None,
            history=history,
            cross_validates=self.cross_validates(problem),
        )

    def cross_validates(self, problem: ProblemSpec) -> bool:
        """Whether the checks have no simulations of their own, and those would be costly."""
        if self.precomputed is not None and problem.simulator is None:
            return len(self.precomputed.for_checks[0]) == 0
        return self.check_simulations == 0 and not problem.compiled

    def replicate_findings(self, runner: Runner, posterior: Distribution) -> list[Finding]:
        """Rows may depend on each other only in the part of the prior that the data choose."""
        budget = runner.limit or 0
        fault = independence.dependence(
            runner.problem, posterior, self.seed, budget, **self._placement
        )
        if fault is None:
            return []
        return [Finding("replicates", "failed", fault, independence.ADVICE)]

    def check_runner(
        self, problem: ProblemSpec, fit: Runner | None = None, stream: str = "checks"
    ) -> Runner:
        """The checks' own simulations, apart from the `fit`'s in their stream and their count."""
        limit = self.check_simulations
        if limit is None:
            limit = checks.default_check_simulations(problem, None if fit is None else fit.limit)
        limit = 0 if problem.simulator is None else limit
        return self._runner(problem, stream=stream, limit=limit, stops_early=False)

    def simulator(self, problem: Problem) -> Callable[[Floats, Seed], Floats]:
        """`problem.simulate` for after the run, under the run's timeout."""

        def simulate(theta: Floats, seed: Seed) -> Floats:
            return Runner(
                problem, seed=seed, workers=self.workers, timeout=self.timeout, stops_early=False
            ).simulate_raw(as_parameters(theta, problem.prior.names))

        return problem.simulate if (self.workers, self.timeout) == (None, None) else simulate

    @property
    def _placement(self) -> dict[str, Any]:
        return {"workers": self.workers, "timeout": self.timeout, "client": self.client}

    def _runner(self, problem: ProblemSpec, **particulars: Any) -> Runner:
        particulars.setdefault("store", self._store_of(problem))
        return Runner(problem, seed=self.seed, **self._placement, **particulars)

    def _store_of(self, problem: ProblemSpec) -> Store | None:
        return self.store if self.store and self.store.problem is problem else None
