"""Answers requests for one of the user's functions, from the store or from workers."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.simulation.chunks import Chunk, Outcome
from posterity.simulation.failures import FailureLog, HopelessError
from posterity.simulation.jobs import Job
from posterity.simulation.local import Local
from posterity.simulation.progress import Bar, announce_total
from posterity.simulation.schedule import Pace, Schedule

if TYPE_CHECKING:
    from posterity.simulation.store import Shelf

_FIRST_COMPILED_ROWS = 512


@dataclass(frozen=True)
class Placement:
    """Where the user's code runs."""

    workers: int | None = None
    timeout: float | None = None
    client: Any = None
    isolate: bool = True
    """Whether a simulator gets a process of its own even when that gains no time."""


@dataclass
class Service:
    """One job, with its workers, its pace and its failures."""

    job: Job
    placement: Placement
    parameters: tuple[str, ...]
    failures: FailureLog
    stops_early: bool = True
    reused: int = 0
    _backend: Any = None
    _has_announced: bool = False
    _pace: Pace = field(init=False)

    def __post_init__(self) -> None:
        row_values = math.prod(self.job.value_shape) + len(self.parameters)
        self._pace = Pace(row_values, _FIRST_COMPILED_ROWS if self.job.compiled else 0)

    def answer(
        self,
        request: Chunk,
        shelf: "Shelf | None" = None,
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

        if shelf is not None:
            for outcome in shelf.read(request, self.job.value_shape, self.placement.timeout):
                accept(outcome)
                self.reused += len(outcome.values)
        if missing.any():
            self._compute(request, _gaps(missing, request.start), accept, shelf, deadline, later)
        return values[: np.argmax(missing)] if missing.any() else values

    def refuse_if_hopeless(self, is_last: bool = False) -> None:
        if self.stops_early and self.failures.is_hopeless(is_last):
            raise HopelessError(self.failures.describe(self.job.name, self.parameters))

    def _compute(
        self,
        request: Chunk,
        gaps: deque[tuple[int, int]],
        accept: Any,
        shelf: "Shelf | None",
        deadline: float | None,
        later: int,
    ) -> None:
        label = "simulations" if self.job.is_simulator else "likelihoods"

        def receive(outcome: Outcome) -> None:
            accept(outcome)
            self.refuse_if_hopeless()
            if shelf is not None:
                shelf.write(request.part(outcome.start, outcome.stop), outcome)
            bar.advance(len(outcome.values))
            if self.job.is_simulator and not self._has_announced:
                pace, rows = self._pace, bar.left + later
                self._has_announced = announce_total(
                    label, rows, pace.row_seconds, pace.busy, schedule.lanes
                )

        schedule = Schedule(request, gaps, self._pace, receive, deadline)
        bar = Bar(label, schedule.rows)
        try:
            self.drain(schedule)
        finally:
            bar.close()

    def drain(self, schedule: Schedule) -> None:
        self._backend = self._backend or self._new_backend()
        self._backend.drain(schedule)

    def _new_backend(self) -> Any:
        where = self.placement
        if where.client is None:
            isolate = where.isolate and self.job.is_simulator
            return Local(self.job, where.workers, where.timeout, isolate)
        if not hasattr(where.client, "nthreads"):
            raise InputError(f"client must be a Dask Client, not {type(where.client).__name__}")
        from posterity.simulation.cluster import Cluster

        return Cluster(self.job, where.client, where.timeout)


def _gaps(missing: Any, first: int) -> deque[tuple[int, int]]:
    """The runs of missing rows, as (start, stop)."""
    if missing.all():
        return deque([(first, first + len(missing))])
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False)) + first
    return deque(map(tuple, edges.reshape(-1, 2).tolist()))
