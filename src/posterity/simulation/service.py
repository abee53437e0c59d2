"""Answers requests for one of the user's functions, from the store or from workers."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.simulation.chunks import Chunk, Outcome, spans
from posterity.simulation.failures import FailureLog
from posterity.simulation.jobs import Job
from posterity.simulation.local import Local
from posterity.simulation.parquet import Segment
from posterity.simulation.problem import Problem
from posterity.simulation.progress import Bar, announce_total
from posterity.simulation.reuse import Calls, Stored
from posterity.simulation.schedule import Pace, Schedule

if TYPE_CHECKING:
    from posterity.simulation.store import Shelf

_ESTIMATE_AFTER = 3.0


@dataclass(frozen=True)
class Placement:
    """Where the user's code runs."""

    workers: int | None = None
    timeout: float | None = None
    client: Any = None
    isolate: bool = True
    """Whether a simulator gets a process of its own even when that gains no time."""
    watch: bool = False
    """Whether the files that it uses are wanted, for the store."""


@dataclass(frozen=True)
class Filing:
    """Where in the store a request belongs, and under which name."""

    shelf: "Shelf"
    name: str


@dataclass
class Service:
    """One job, with its workers, its pace and its failures."""

    job: Job
    placement: Placement
    problem: Problem
    failures: FailureLog
    stops_early: bool = True
    _backend: Any = None
    _has_announced: bool = False
    _held_back: list[tuple["Shelf", Segment]] = field(default_factory=list)

    def __post_init__(self) -> None:
        row_values = math.prod(self.job.value_shape) + self.problem.prior.dim
        self._pace = Pace(row_values, self.job.compiled, self.job.cost)

    def answer(
        self,
        request: Chunk,
        filing: Filing | None = None,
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
            if filing is not None:
                self._keep(filing, request.part(outcome.start, outcome.stop).theta, outcome)
            self.refuse_if_hopeless()

        if filing is not None:
            for stored in self._recall(filing, request, values):
                accept(stored)
                self.failures.reused += len(stored.values)
        if missing.any():
            gaps = deque(spans(missing, request.start))
            self._drain_in_view(Schedule(request, gaps, self._pace, receive, deadline), later)
        return values[: np.argmax(missing)] if missing.any() else values

    def refuse_if_hopeless(self, is_last: bool = False) -> None:
        if self.stops_early and self.failures.is_hopeless(is_last):
            raise InputError(self.failures.describe(self.job.name, self.problem))

    def _keep(self, filing: Filing, theta: Floats, outcome: Outcome) -> None:
        """Until something has worked, failures may be the machine's, and are not stored."""
        filing.shelf.store.reuse(self.job.is_simulator).note(outcome)
        kept = theta.copy() if self.job.is_simulator else None
        self._held_back.append((filing.shelf, Segment(filing.name, kept, outcome)))
        while self._held_back and self.failures.failed < self.failures.calls:
            shelf, segment = self._held_back.pop(0)
            shelf.store.keep(shelf, segment)

    def _recall(self, filing: Filing, request: Chunk, values: Floats) -> Iterator[Outcome]:
        """The stored rows that may be reused, which are gathered in `values`."""
        shelf, first = filing.shelf, request.start
        reuse = shelf.store.reuse(self.job.is_simulator)
        whole, found = Outcome(first, values), np.zeros(len(values), dtype=bool)
        for part in shelf.read(filing.name, request, self.placement.timeout):
            rows = slice(part.start - first, part.stop - first)
            values[rows], found[rows] = part.values, True
            whole.reasons |= part.reasons
        if not found.any():
            return
        if shelf.was_filled_earlier:
            stored = Stored(request, whole, found, functools.partial(self._compute, request))
            if not reuse.confirms(stored):
                return
            for start, stop in set(map(stored.call_of, reuse.to_try_again(stored))):
                found[start - first : stop - first] = False
        for start, stop in spans(found, first):
            part = Outcome(start, values[start - first : stop - first])
            failed = (np.flatnonzero(failed_rows(part.values)) + start).tolist()
            part.reasons = {row: whole.reasons[row] for row in failed if row in whole.reasons}
            yield part

    def _compute(self, request: Chunk, calls: Calls) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self._drain(Schedule(request, deque(calls), self._pace, outcomes.append))
        return sorted(outcomes, key=lambda each: each.start)

    def _drain_in_view(self, schedule: Schedule, later: int) -> None:
        label = "simulations" if self.job.is_simulator else "likelihoods"
        bar, pace = Bar(label, schedule.rows), self._pace
        receive: Callable[[Outcome], None] = schedule.receive

        def receive_and_show(outcome: Outcome) -> None:
            receive(outcome)
            bar.advance(len(outcome.values))
            if not self._has_announced and pace.busy > _ESTIMATE_AFTER:
                self._has_announced = True
                announce_total(label, bar.left + later, pace.row_seconds, schedule.lanes)

        schedule.receive = receive_and_show
        try:
            self._drain(schedule)
        finally:
            bar.close()

    def _drain(self, schedule: Schedule) -> None:
        receive, cause = schedule.receive, f"{self.job.name} returns its labels in changing order"

        def receive_in_order(outcome: Outcome) -> None:
            self.failures.order.add(outcome.axes, cause)
            receive(outcome)

        schedule.receive = receive_in_order
        self._backend = self._backend or self._new_backend()
        self._backend.drain(schedule)

    def _new_backend(self) -> Any:
        where = self.placement
        if where.client is None:
            isolate = where.isolate and self.job.is_simulator
            watch = where.watch and not self.job.compiled
            return Local(self.job, where.workers, where.timeout, isolate, watch)
        from posterity.simulation.cluster import Cluster

        return Cluster(self.job, where.client, where.timeout)
