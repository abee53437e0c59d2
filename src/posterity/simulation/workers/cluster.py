"""Runs chunks on the workers of a Dask cluster."""

import functools
import logging
import queue
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from posterity.errors import InputError
from posterity.simulation.jobs.chunks import Chunk, Outcome, timed
from posterity.simulation.jobs.job import Job
from posterity.simulation.workers.pickling import PickledJob, pickle_job
from posterity.simulation.workers.process import Worker, WorkerSetup
from posterity.simulation.workers.scheduling import WorkQueue

_POLL_SECONDS = 1.0
_CONNECT_SECONDS = 10
_MOST_LOSSES = 5
_SLOW_ROW_SECONDS = 2.0

log = logging.getLogger("posterity")


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at this address, if there is an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; install the extra posterity[dask]") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client


class Cluster:
    """Keeps each thread of the cluster busy, as workers come and go."""

    def __init__(self, job: Job, client: Any, timeout: float | None) -> None:
        self._client = client
        self._run = functools.partial(
            _run_chunk, timeout=timeout, isolate=timeout is not None or not job.compiled
        )
        # As a task rather than scattered data, the job outlives the workers that hold it.
        self._pickled = client.submit(_keep, pickle_job(job), pure=False)
        self._threads, self._counted = -1, -_POLL_SECONDS

    def run(self, work: WorkQueue) -> None:
        running: dict[Any, Chunk] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        losses = 0

        def submit(chunk: Chunk) -> None:
            future = self._client.submit(self._run, self._pickled, chunk, pure=False)
            running[future] = chunk
            future.add_done_callback(finished.put)

        try:
            while running or not work.closed.is_set():
                work.n_workers = self._count_threads()
                # A second chunk for each thread hides the round trip, where that is noticeable.
                depth = 2 if work.pace.row_seconds < _SLOW_ROW_SECONDS else 1
                while len(running) < depth * work.n_workers and (chunk := work.take()):
                    submit(chunk)
                for future, outcome in self._collect(finished) if running else ():
                    chunk = running.pop(future)
                    if outcome is not None:
                        work.finish(outcome)
                    elif (losses := losses + 1) <= _MOST_LOSSES * work.n_workers:
                        submit(chunk)
                    else:
                        raise ConnectionError("the cluster keeps losing its workers")
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def _collect(self, finished: "queue.SimpleQueue[Any]") -> list[tuple[Any, Outcome | None]]:
        """The chunks that are done by now. Those that the cluster lost have no outcome."""
        from distributed import KilledWorker

        try:
            futures = [finished.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            return []
        futures += [finished.get() for _ in range(finished.qsize())]
        for future in futures:
            if future.cancelled():
                raise ConnectionError("the Dask scheduler is gone, or cancelled the simulations")
        kept = [
            future
            for future in futures
            if future.status != "error" or not isinstance(future.exception(), KilledWorker)
        ]
        outcomes = dict(zip(kept, self._client.gather(kept), strict=True))
        return [(future, outcomes.get(future)) for future in futures]

    def _count_threads(self) -> int:
        if time.monotonic() - self._counted > _POLL_SECONDS:
            if self._client.status != "running":
                raise ConnectionError("the connection to the Dask scheduler is closed")
            threads = sum(self._client.nthreads().values())
            if threads == 0 != self._threads:
                log.warning("Waiting for a Dask worker to join the scheduler.")
            self._threads, self._counted = threads, time.monotonic()
        return max(self._threads, 1)


def _keep(pickled: PickledJob) -> PickledJob:
    return pickled


_job = functools.lru_cache(maxsize=4)(PickledJob.open)
_setup = functools.lru_cache(maxsize=4)(WorkerSetup.here)


def _run_chunk(pickled: PickledJob, chunk: Chunk, timeout: float | None, isolate: bool) -> Outcome:
    """On a Dask worker. Python code runs in a child of it, which a crash or a timeout may end."""
    if not isolate:
        return timed(_job(pickled).run, chunk)
    worker, setup = Worker.borrow(), _setup(pickled)
    try:
        worker.prepare(setup)
        return timed(functools.partial(worker.run, setup, timeout=timeout), chunk)
    finally:
        worker.give_back()
