"""Runs chunks on this machine: on threads for compiled code, and otherwise on processes."""

import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from posterity.simulation.inspection.file_use import watched
from posterity.simulation.jobs.chunks import Chunk, Outcome, timed
from posterity.simulation.jobs.job import Job
from posterity.simulation.workers.scheduling import WorkQueue

if TYPE_CHECKING:
    from posterity.simulation.workers.process import Worker, WorkerSetup

_WORTH_STARTING = 1.0
"""Seconds of work after which more processes are worth their start-up."""
_WORTH_A_THREAD, _WORTH_A_PROCESS = 0.0006, 0.002
"""Seconds of work in a request below which handing out chunks takes longer than it saves."""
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
    """The workers of one job. The calling thread is the first, and others join if they would help.

    With `isolate`, the first runs in a worker process too, so that a crash ends only that.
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
        self._n_workers = workers or default_workers()
        self._needs_processes = timeout is not None or (workers or 1) > 1
        self._uses_processes = timeout is not None or not (job.compiled or workers == 1)
        self._isolates = self._uses_processes and (isolate or self._needs_processes)
        self._delay = 0.0 if self._needs_processes else _WORTH_STARTING
        self._setup: WorkerSetup | None = None

    def run(self, work: WorkQueue) -> None:
        request = work.request
        worthwhile = _WORTH_A_PROCESS if self._uses_processes else _WORTH_A_THREAD
        if work.seconds > worthwhile and request.grid.after(request.start) < request.stop:
            work.n_workers = min(self._n_workers, work.rows)
        workers: list[Worker] = []
        threads: list[Future[None]] = []
        try:
            first = self._first_worker(workers)
            for _ in range(min(work.n_workers, self._n_workers) - 1):
                worker = self._borrow(workers) if self._uses_processes else None
                threads.append(_threads(os.getpid()).submit(self._run_beside, work, worker))
            _run_all(work, first)
            for thread in threads:
                thread.result()
        except BaseException:
            work.closed.set()
            for worker in workers:
                worker.cancel()
            wait(threads)
            raise
        finally:
            for worker in reversed(workers):
                worker.give_back()

    def _first_worker(self, workers: list["Worker"]) -> Callable[[Chunk], Outcome]:
        if self._isolates:
            return self._in_process_of(self._borrow(workers)) or self._run_here
        return self._run_here

    def _run_beside(self, work: WorkQueue, worker: "Worker | None") -> None:
        try:
            if worker is None:
                return _run_all(work, self._run_here)
            is_ready = worker.is_warm and self._setup is not None
            delay = 0 if is_ready else max(self._delay - work.pace.busy, 0)
            if not work.closed.wait(delay) and (run := self._in_process_of(worker)):
                _run_all(work, run)
        except BaseException:
            work.closed.set()
            raise

    def _borrow(self, workers: list["Worker"]) -> "Worker":
        from posterity.simulation.workers.process import Worker

        workers.append(Worker.borrow())
        return workers[-1]

    def _in_process_of(self, worker: "Worker") -> Callable[[Chunk], Outcome] | None:
        """How to run a chunk on the worker; None if the job has to stay in this process."""
        from posterity.simulation.workers.pickling import TransferError, pickle_job
        from posterity.simulation.workers.process import WorkerSetup

        try:
            self._setup = self._setup or WorkerSetup.here(pickle_job(self._job))
            worker.prepare(self._setup)
        except TransferError as error:
            if self._needs_processes:
                raise
            if self._n_workers > 1 or self._isolates:
                log.warning("Running on one core, because %s.", error)
            self._n_workers, self._isolates = 1, False
            return None
        return functools.partial(worker.run, self._setup, timeout=self._timeout)


def _run_all(work: WorkQueue, run: Callable[[Chunk], Outcome]) -> None:
    while (chunk := work.take()) is not None:
        work.finish(timed(run, chunk))
