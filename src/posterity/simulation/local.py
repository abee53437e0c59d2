"""Runs a schedule on this machine: on threads for compiled code, and otherwise on processes."""

import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from posterity.simulation.chunks import Chunk, Outcome, timed
from posterity.simulation.inputs import watched
from posterity.simulation.jobs import Job
from posterity.simulation.schedule import Schedule

if TYPE_CHECKING:
    from posterity.simulation.workers import Assignment, Worker

_PATIENCE = 1.0
"""Seconds of work after which more processes are worth their start-up."""
_WORTH_A_THREAD = 0.0006
_WORTH_A_PROCESS = 0.002
_MOST_THREADS = 1024

log = logging.getLogger("posterity")


@functools.cache
def default_workers() -> int:
    """The cores that this process may use, within a container's or a batch job's limits."""
    import loky

    return loky.cpu_count()


@functools.cache
def _threads(process_id: int) -> ThreadPoolExecutor:
    """Threads outlive a request, but not a fork."""
    return ThreadPoolExecutor(_MOST_THREADS, "posterity")


class Local:
    """The lanes of one job. The calling thread is the first, and others join if they would help.

    With `isolate`, the first lane runs in a worker process too, so that a crash ends only that.
    With `watch`, calls in this process list the files that they use, as those in workers do.
    """

    def __init__(
        self,
        job: Job,
        workers: int | None,
        timeout: float | None,
        isolate: bool,
        watch: bool = False,
    ) -> None:
        self._job, self._timeout = job, timeout
        self._run_here = functools.partial(watched, job.run) if watch else job.run
        self._lanes = workers or default_workers()
        self._insists = timeout is not None or (workers or 1) > 1
        self._uses_processes = timeout is not None or not (job.compiled or workers == 1)
        self._isolates = self._uses_processes and (isolate or self._insists)
        self._patience = 0.0 if self._insists else _PATIENCE
        self._assignment: Assignment | None = None

    def drain(self, schedule: Schedule) -> None:
        request = schedule.request
        worthwhile = _WORTH_A_PROCESS if self._uses_processes else _WORTH_A_THREAD
        if schedule.seconds > worthwhile and request.grid.after(request.start) < request.stop:
            schedule.lanes = min(self._lanes, schedule.rows)
        workers: list[Worker] = []
        helpers: list[Future[None]] = []
        try:
            first = self._first_lane(workers)
            for _ in range(min(schedule.lanes, self._lanes) - 1):
                worker = self._borrow(workers) if self._uses_processes else None
                helpers.append(_threads(os.getpid()).submit(self._help, schedule, worker))
            _work(schedule, first)
            for helper in helpers:
                helper.result()
        except BaseException:
            schedule.over.set()
            for worker in workers:
                worker.cancel()
            wait(helpers)
            raise
        finally:
            for worker in reversed(workers):
                worker.give_back()

    def _first_lane(self, workers: list["Worker"]) -> Callable[[Chunk], Outcome]:
        if self._isolates:
            return self._in_process_of(self._borrow(workers)) or self._run_here
        return self._run_here

    def _help(self, schedule: Schedule, worker: "Worker | None") -> None:
        try:
            if worker is None:
                return _work(schedule, self._run_here)
            is_ready = worker.is_warm and self._assignment is not None
            patience = 0 if is_ready else max(self._patience - schedule.pace.busy, 0)
            if not schedule.over.wait(patience) and (run := self._in_process_of(worker)):
                _work(schedule, run)
        except BaseException:
            schedule.over.set()
            raise

    def _borrow(self, workers: list["Worker"]) -> "Worker":
        from posterity.simulation.workers import Worker

        workers.append(Worker.borrow())
        return workers[-1]

    def _in_process_of(self, worker: "Worker") -> Callable[[Chunk], Outcome] | None:
        """How to run a chunk on the worker; None if the job has to stay in this process."""
        from posterity.simulation.shipping import ShippingError, pack
        from posterity.simulation.workers import Assignment

        try:
            self._assignment = self._assignment or Assignment.here(pack(self._job))
            worker.prepare(self._assignment)
        except ShippingError as error:
            if self._insists:
                raise
            if self._lanes > 1 or self._isolates:
                log.warning("Running on one core, because %s.", error)
            self._lanes, self._isolates = 1, False
            return None
        return functools.partial(worker.run, self._assignment, timeout=self._timeout)


def _work(schedule: Schedule, run: Callable[[Chunk], Outcome]) -> None:
    while (chunk := schedule.take()) is not None:
        schedule.finish(timed(run, chunk))
