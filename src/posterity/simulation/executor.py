"""Runs requests for one of the user's functions: from the store if it can, else on workers."""

import functools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.progress import timed
from posterity.simulation.failures import FailureLog
from posterity.simulation.jobs.chunks import Chunk, Outcome, spans
from posterity.simulation.jobs.job import Job
from posterity.simulation.progress import Bar, announce_total
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.store.reuse import Calls
from posterity.simulation.store.store import Entry
from posterity.simulation.workers.local import Local
from posterity.simulation.workers.scheduling import Pace, WorkQueue

_ESTIMATE_AFTER = 3.0
"""Seconds of work after which the pace is known well enough to announce the total time."""


@dataclass(frozen=True)
class Placement:
    """Where the user's code runs."""

    workers: int | None = None
    timeout: float | None = None
    client: Any = None
    isolate: bool = True
    """Whether a simulator gets a process of its own even when that gains no time."""
    watch: bool = False
    """Whether to record the files that it uses, for the store."""


@dataclass
class Executor:
    """One job, with its workers, its pace and its failures."""

    job: Job
    placement: Placement
    problem: ProblemSpec
    failures: FailureLog
    stops_early: bool = True
    only_stored: bool = False
    """Whether to run nothing of a request that the store lacks altogether."""
    _backend: Any = None
    _has_announced: bool = False
    _unstored: list[tuple[Entry, Floats, Outcome]] = field(default_factory=list)

    def __post_init__(self) -> None:
        row_values = math.prod(self.job.value_shape) + self.problem.prior.dim
        self._pace = Pace(row_values, self.job.compiled, self.job.cost)

    def run(
        self,
        request: Chunk,
        entry: Entry | None = None,
        deadline: float | None = None,
        later: int = 0,
    ) -> Floats:
        """A value for each row, or for the first rows if the deadline comes.

        `later` is how many more rows the run may ask for.
        """
        values = np.empty((len(request.theta), *self.job.value_shape))
        missing = np.ones(len(values), dtype=bool)

        def accept(outcome: Outcome) -> None:
            rows = slice(outcome.start - request.start, outcome.stop - request.start)
            values[rows], missing[rows] = outcome.values, False
            self.failures.add(request.theta[rows], outcome)

        def receive(outcome: Outcome) -> None:
            accept(outcome)
            if entry is not None:
                self._keep(entry, request.part(outcome.start, outcome.stop).theta, outcome)
            self.stop_if_failing()

        if entry is not None:
            compute = functools.partial(self._compute, request)
            for stored in entry.read(request, values, compute, self.placement.timeout):
                accept(stored)
                self.failures.reused += len(stored.values)
        if missing.any() and not (self.only_stored and missing.all()):
            pending = deque(spans(missing, request.start))
            self._run_with_progress(
                WorkQueue(request, pending, self._pace, receive, deadline), later
            )
        return values[: np.argmax(missing)] if missing.any() else values

    def stop_if_failing(self, is_last: bool = False) -> None:
        if self.stops_early and self.failures.should_stop(is_last):
            raise InputError(self.failures.describe(self.job.name, self.problem))

    def _keep(self, entry: Entry, theta: Floats, outcome: Outcome) -> None:
        """Until one call has worked, failures may be the machine's, and are not stored."""
        entry.record_inputs(outcome)
        self._unstored.append((entry, theta.copy(), outcome))
        while self._unstored and self.failures.failed < self.failures.calls:
            entry, theta, outcome = self._unstored.pop(0)
            entry.add(theta, outcome)

    def _compute(self, request: Chunk, calls: Calls) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self._run_on_workers(WorkQueue(request, deque(calls), self._pace, outcomes.append))
        return sorted(outcomes, key=lambda each: each.start)

    @timed()
    def _run_with_progress(self, work: WorkQueue, later: int) -> None:
        label = "simulations" if self.job.is_simulator else "likelihoods"
        bar, pace = Bar(label, work.rows, self.failures.calls), self._pace
        receive: Callable[[Outcome], None] = work.receive

        def receive_and_show(outcome: Outcome) -> None:
            receive(outcome)
            bar.advance(len(outcome.values))
            if not self._has_announced and pace.busy > _ESTIMATE_AFTER:
                self._has_announced = True
                announce_total(label, bar.left + later, pace.row_seconds, work.n_workers)

        work.receive = receive_and_show
        try:
            self._run_on_workers(work)
        finally:
            bar.close()

    def _run_on_workers(self, work: WorkQueue) -> None:
        receive, cause = work.receive, f"{self.job.name} returns its labels in changing order"

        def receive_in_order(outcome: Outcome) -> None:
            self.failures.order.add(outcome.axes, cause)
            receive(outcome)

        work.receive = receive_in_order
        self._backend = self._backend or self._new_backend()
        self._backend.run(work)

    def _new_backend(self) -> Any:
        where = self.placement
        if where.client is None:
            isolate = where.isolate and self.job.is_simulator
            watch = where.watch and not self.job.compiled
            return Local(self.job, where.workers, where.timeout, isolate, watch)
        from posterity.simulation.workers.cluster import Cluster

        return Cluster(self.job, where.client, where.timeout)
