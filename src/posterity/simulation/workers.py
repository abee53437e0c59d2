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
from posterity.simulation.chunks import Chunk, Outcome
from posterity.simulation.contents import module_file
from posterity.simulation.failures import timed_out
from posterity.simulation.shipping import Shipment, ShippingError, is_in_package, users_modules
from posterity.simulation.worker_main import IDLE, open_marker, serve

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
_GLANCE_SECONDS = 0.2

_idle: list["Worker"] = []
_lock = threading.Lock()


@dataclass(frozen=True)
class Assignment:
    """A shipment, and the surroundings in this process that it should also find in a worker."""

    shipment: Shipment
    folder: str
    path: list[str]
    environment: dict[str, str]
    imported: tuple[Any, ...]
    """What a running worker cannot catch up with: JAX's precision, and edits to a package."""

    @classmethod
    def here(cls, shipment: Shipment) -> "Assignment":
        environment = {**_DEFAULT_ENVIRONMENT, **os.environ}
        environment["JAX_ENABLE_X64"] = (
            "1" if shipment.jax_x64 else os.getenv("JAX_ENABLE_X64", "0")
        )
        edits = [0.0]
        for name, module in users_modules().items():
            if is_in_package(name):
                with suppress(OSError):
                    edits.append(os.path.getmtime(str(module_file(module))))
        imported = (environment["JAX_ENABLE_X64"], max(edits))
        return cls(shipment, os.getcwd(), list(sys.path), environment, imported)


class _Lost(Exception):
    """The process ended, or was ended, during the call for these rows."""

    def __init__(self, rows: tuple[int, int], reason: str) -> None:
        self.rows, self.reason = rows, reason


class Worker:
    """One process at a time: it starts when needed, and again after it is lost."""

    def __init__(self) -> None:
        self._process: Any = None
        self._assignment: Assignment | None = None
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

    def prepare(self, assignment: Assignment) -> None:
        """Start the process and load the job, if that has yet to be done."""
        if self._assignment is assignment or self._assignment == assignment:
            return
        if self._assignment is not None and self._assignment.imported != assignment.imported:
            self.stop()
        for _ in range(_MOST_IDLE_DEATHS):
            if self._process is None:
                self._start(assignment.environment)
            request = (assignment.shipment, assignment.folder, assignment.path)
            try:
                self._assignment = None
                self._ask((*request, assignment.environment), timeout=None)
                self._assignment = assignment
                return
            except _Lost as lost:
                reason = lost.reason
        raise ShippingError(f"loading {assignment.shipment.name} in a worker {reason}")

    def run(self, assignment: Assignment, chunk: Chunk, timeout: float | None) -> Outcome:
        """The outcome of a chunk, in which calls that hang or crash are failures."""
        chunk = replace(chunk, fatal={})
        waiting, done, suspects = [chunk], [], list[tuple[int, int]]()
        while waiting:
            self.prepare(assignment)
            part = waiting.pop()
            try:
                done.append(self._ask(part, timeout))
                continue
            except _Lost as lost:
                rows, reason = lost.rows, lost.reason
            suspects.append(rows)
            if rows[0] == IDLE:
                if suspects.count(rows) > _MOST_IDLE_DEATHS:
                    raise ChildProcessError(f"workers keep dying; the last one {reason}")
                waiting.append(part)
                continue
            # Someone else may have killed the worker. Only a second death convicts θ.
            if suspects.count(rows) > 1 or not reason.endswith(_SENT_FROM_OUTSIDE):
                chunk.fatal[rows] = reason
                _refuse_hopeless_batch(assignment.shipment.name, chunk, reason)
            cut = max(chunk.grid.floor(rows[0]), part.start)
            parts = part.part(cut, part.stop), part.part(part.start, cut)
            waiting += [each for each in parts if len(each.theta)]
        return _joined(done)

    def stop(self) -> None:
        """End the process, and any programs that the simulator has started."""
        process, self._process, self._assignment = self._process, None, None
        if process is None:
            return
        with suppress(OSError, AttributeError):
            os.killpg(process.pid, signal.SIGKILL)
        if process.is_alive():
            with suppress(OSError):
                os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        process.join()
        self._requests.close()
        self._lifeline.close()
        with suppress(OSError):
            os.unlink(self._marker_path)

    def _start(self, environment: dict[str, str]) -> None:
        handle, self._marker_path = tempfile.mkstemp(prefix="posterity-")
        os.close(handle)
        Path(self._marker_path).write_bytes(np.array([IDLE, 0, 0], np.int64).tobytes())
        self._marker = open_marker(self._marker_path)
        context = get_context("loky")
        self._requests, requests = context.Pipe()
        lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (requests, lifeline, self._marker_path)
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
        lifeline.close()

    def _ask(self, request: Any, timeout: float | None) -> Any:
        try:
            self._marker[0] = IDLE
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
        glance = _GLANCE_SECONDS if timeout is None else min(_GLANCE_SECONDS, timeout / 10)
        seen, since = [IDLE], time.monotonic()
        while not self._requests.poll(glance):
            if self._cancelled:
                raise InterruptedError
            if not self._process.is_alive():  # Its children can keep the pipe open.
                raise EOFError
            if (now := self._marker.tolist()) != seen:
                seen, since = now, time.monotonic()
            elif timeout is not None and seen[0] != IDLE and time.monotonic() - since > timeout:
                raise _Lost((seen[0], seen[1]), timed_out(timeout))

    def _rows(self) -> tuple[int, int]:
        return (IDLE, 0) if self._marker[0] == IDLE else (self._marker[0], self._marker[1])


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


def _refuse_hopeless_batch(name: str, chunk: Chunk, reason: str) -> None:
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
