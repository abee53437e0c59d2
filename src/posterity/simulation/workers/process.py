"""Worker processes, kept for later runs. A hang or a crash costs only the simulation at fault."""

import atexit
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from loky.backend import get_context

from posterity.errors import InputError
from posterity.simulation.failures import timed_out
from posterity.simulation.inspection.object_graph import module_file
from posterity.simulation.jobs.chunks import Chunk, Outcome
from posterity.simulation.workers.main import IDLE, open_status, serve
from posterity.simulation.workers.pickling import (
    PickledJob,
    TransferError,
    is_in_package,
    users_modules,
)

_DEFAULT_ENVIRONMENT = {
    # The workers already fill the cores, and must share a GPU with the training.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_SENT_FROM_OUTSIDE = ("(SIGKILL)", "(SIGTERM)", "(SIGINT)", "(SIGHUP)")
_MOST_IDLE_DEATHS = 3
_MOST_FATAL_IN_A_ROW = 20
_POLL_SECONDS = 0.2

_idle: list["Worker"] = []
_lock = threading.Lock()


@dataclass(frozen=True)
class WorkerSetup:
    """A pickled job, with the folder, path and environment that a worker must run it in."""

    pickled: PickledJob
    folder: str
    path: list[str]
    environment: dict[str, str]
    imported: tuple[Any, ...]
    """JAX's precision and the last edit to a package. If they change, the worker restarts."""

    @classmethod
    def here(cls, pickled: PickledJob) -> "WorkerSetup":
        environment = {**_DEFAULT_ENVIRONMENT, **os.environ}
        environment["JAX_ENABLE_X64"] = "1" if pickled.jax_x64 else os.getenv("JAX_ENABLE_X64", "0")
        edits = [0.0]
        for name, module in users_modules().items():
            if is_in_package(name):
                with suppress(OSError):
                    edits.append(os.path.getmtime(str(module_file(module))))
        imported = (environment["JAX_ENABLE_X64"], max(edits))
        return cls(pickled, os.getcwd(), list(sys.path), environment, imported)


class _Lost(Exception):
    """The process ended, or was ended, during the call for these rows."""

    def __init__(self, rows: tuple[int, int], reason: str) -> None:
        self.rows, self.reason = rows, reason


class Worker:
    """One process at a time: it starts when needed, and again after it is lost."""

    def __init__(self) -> None:
        self._process: Any = None
        self._setup: WorkerSetup | None = None
        self._cancelled = False

    @staticmethod
    def borrow() -> "Worker":
        """An idle worker, or a new one that has no process yet."""
        with _lock:
            return _idle.pop() if _idle else Worker()

    def give_back(self) -> None:
        if self._cancelled:
            self.stop()
        elif self.is_warm:
            with _lock:
                _idle.append(self)

    @property
    def is_warm(self) -> bool:
        return self._process is not None

    def cancel(self) -> None:
        """From another thread: give up the chunk in progress, for good."""
        self._cancelled = True

    def prepare(self, setup: WorkerSetup) -> None:
        """Start the process and load the job, if that has yet to be done."""
        if self._setup is setup or self._setup == setup:
            return
        if self._setup is not None and self._setup.imported != setup.imported:
            self.stop()
        for _ in range(_MOST_IDLE_DEATHS):
            if self._process is None:
                self._start(setup.environment)
            request = (setup.pickled, setup.folder, setup.path)
            try:
                self._setup = None
                self._ask((*request, setup.environment), timeout=None)
                self._setup = setup
                return
            except _Lost as lost:
                reason = lost.reason
        raise TransferError(f"loading {setup.pickled.name} in a worker {reason}")

    def run(self, setup: WorkerSetup, chunk: Chunk, timeout: float | None) -> Outcome:
        """The outcome of a chunk, in which calls that hang or crash are failures."""
        chunk = replace(chunk, fatal={})
        waiting, done, deaths = [chunk], [], list[tuple[int, int]]()
        while waiting:
            self.prepare(setup)
            part = waiting.pop()
            try:
                done.append(self._ask(part, timeout))
                continue
            except _Lost as lost:
                rows, reason = lost.rows, lost.reason
            deaths.append(rows)
            if rows[0] == IDLE:
                if deaths.count(rows) > _MOST_IDLE_DEATHS:
                    raise ChildProcessError(f"workers keep dying; the last one {reason}")
                waiting.append(part)
                continue
            # A signal may have come from outside, so then it takes two deaths to blame θ.
            if deaths.count(rows) > 1 or not reason.endswith(_SENT_FROM_OUTSIDE):
                chunk.fatal[rows] = reason
                _refuse_fatal_batch(setup.pickled.name, chunk, reason)
            cut = max(chunk.grid.floor(rows[0]), part.start)
            parts = part.part(cut, part.stop), part.part(part.start, cut)
            waiting += [each for each in parts if len(each.theta)]
        return _joined(done)

    def stop(self) -> None:
        """End the process, and any programs that the simulator has started."""
        process, self._process, self._setup = self._process, None, None
        if process is None:
            return
        with suppress(OSError, AttributeError):
            os.killpg(process.pid, signal.SIGKILL)
        if process.is_alive():
            with suppress(OSError):
                os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        process.join()
        self._requests.close()
        self._parent_pipe.close()
        with suppress(OSError):
            os.unlink(self._status_path)

    def _start(self, environment: dict[str, str]) -> None:
        handle, self._status_path = tempfile.mkstemp(prefix="posterity-")
        os.close(handle)
        Path(self._status_path).write_bytes(np.array([IDLE, 0, 0], np.int64).tobytes())
        self._status = open_status(self._status_path)
        context = get_context("loky")
        self._requests, requests = context.Pipe()
        parent_pipe, self._parent_pipe = context.Pipe(duplex=False)
        arguments = (requests, parent_pipe, self._status_path)
        process = context.Process(target=serve, args=arguments, daemon=True, env=environment)
        with _lock:
            # Dask's workers are daemons, which may have no children lest those outlive them.
            # Ours end with their parent.
            this = multiprocessing.current_process()
            was_daemon, this.daemon = this.daemon, False
            try:
                process.start()
            finally:
                this.daemon = was_daemon
        self._process = process
        requests.close()
        parent_pipe.close()

    def _ask(self, request: Any, timeout: float | None) -> Any:
        try:
            self._status[0] = IDLE
            self._requests.send(request)
            self._await_reply(timeout)
            reply = self._requests.recv()
        except (EOFError, ConnectionError):
            self._process.join(1)
            lost = _Lost(self._rows(), _death(self._process.exitcode))
            self.stop()
            raise lost from None
        except BaseException:
            self.stop()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _await_reply(self, timeout: float | None) -> None:
        interval = _POLL_SECONDS if timeout is None else min(_POLL_SECONDS, timeout / 10)
        seen, since = [IDLE], time.monotonic()
        while not self._requests.poll(interval):
            if self._cancelled:
                raise InterruptedError
            if not self._process.is_alive():  # Its children can keep the pipe open.
                raise EOFError
            if (now := self._status.tolist()) != seen:
                seen, since = now, time.monotonic()
            elif timeout is not None and seen[0] != IDLE and time.monotonic() - since > timeout:
                raise _Lost((seen[0], seen[1]), timed_out(timeout))

    def _rows(self) -> tuple[int, int]:
        return (IDLE, 0) if self._status[0] == IDLE else (self._status[0], self._status[1])


@atexit.register
def stop_idle_workers() -> None:
    while _idle:
        Worker.borrow().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _death(code: int | None) -> str:
    with suppress(ValueError):
        return f"ended its process ({signal.Signals(-(code or 0)).name})"
    return f"ended its process (exit status {code})"


def _refuse_fatal_batch(name: str, chunk: Chunk, reason: str) -> None:
    """Halving a batch in which every row is fatal would restart the worker thousands of times."""
    rows = range(chunk.start, chunk.start + _MOST_FATAL_IN_A_ROW)
    if chunk.grid.size > 1 and all((row, row + 1) in chunk.fatal for row in rows):
        raise InputError(f"{name} {reason} for each of {len(rows)} θ in a row")


def _joined(parts: list[Outcome]) -> Outcome:
    if len(parts) == 1:
        return parts[0]
    return Outcome(
        parts[0].start,
        np.concatenate([part.values for part in parts]),
        {row: reason for part in parts for row, reason in part.reasons.items()},
        next((part.traceback for part in parts if part.traceback), ""),
        inputs={use: stamp for part in reversed(parts) for use, stamp in part.inputs.items()},
        axes=next((part.axes for part in parts if part.axes), ()),
    )
