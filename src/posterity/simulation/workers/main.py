"""The inside of a worker process."""

import mmap
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from posterity.errors import InputError
from posterity.simulation.inspection.file_use import watched
from posterity.simulation.inspection.object_graph import digest
from posterity.simulation.jobs.chunks import Chunk, Outcome, agree
from posterity.simulation.jobs.job import Job
from posterity.simulation.workers.pickling import PickledJob

IDLE = -1
"""What the shared status holds while none of the user's code is running."""
_IDLE_SECONDS = 300
_SOLVER_NOISE = 1e-3
"""The relative difference that a solver with a warm start may leave between two equal calls."""


def open_status(path: str) -> Any:
    """Shared memory that outlasts a killed worker: the rows in progress, and a repeat count."""
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


def serve(requests: Connection, parent_pipe: Connection, status_path: str) -> None:
    """Answer requests until the parent is gone, or has had none for long."""
    status = open_status(status_path)
    with suppress(OSError):
        os.unlink(status_path)
    if hasattr(os, "setpgrp"):
        # In a group of its own, the worker can be ended with the programs that it has started.
        os.setpgrp()
    multiprocessing.current_process().daemon = False  # A simulator may have its own pool.
    threading.Thread(target=_end_with_parent, args=(parent_pipe,), daemon=True).start()
    loaded: Any = None
    with suppress(EOFError, ConnectionError):
        while requests.poll(_IDLE_SECONDS):
            request = requests.recv()
            try:
                reply: Any = None
                if isinstance(request, Chunk):
                    reply = loaded.run(request, status)
                else:
                    loaded = _LoadedJob(*request)
            except Exception as error:
                reply = error
            status[0] = IDLE
            sys.stdout.flush()
            requests.send(reply)


class _LoadedJob:
    """The job that this worker holds."""

    def __init__(
        self, pickled: PickledJob, folder: str, path: list[str], environment: dict[str, str]
    ) -> None:
        os.chdir(folder)
        sys.path[:] = path
        os.environ.clear()
        os.environ.update(environment)
        self._pickled, self._job = pickled, pickled.open()
        self._first_state = self._state() if self._job.is_simulator else None

    def run(self, chunk: Chunk, status: Any) -> Outcome:
        outcome = watched(self._job.run, chunk, status)
        first_state, self._first_state = self._first_state, None
        if first_state is not None and not self._job.compiled:
            status[0] = IDLE
            if self._state() != first_state:
                self._refuse_hidden_generator(chunk, outcome, status)
        return outcome

    def _state(self) -> str:
        return digest(self._job.function)

    def _refuse_hidden_generator(self, chunk: Chunk, outcome: Outcome, status: Any) -> None:
        """Noise from a counter or a key that we cannot seed would be the same in every worker."""
        call = chunk.part(chunk.start, min(chunk.grid.after(chunk.start), chunk.stop))

        def repeats(job: Job) -> bool:
            status[2] += 1
            values = job.run(call, status).values
            return agree(values, outcome.values[: len(values)], _SOLVER_NOISE)

        if not repeats(self._job) and repeats(self._pickled.open()):
            raise InputError(
                "the simulator keeps a random state of its own from call to call, so each worker "
                "would repeat the same noise. Draw from its rng argument, or seed the state from "
                "it in each call, or use one worker and no timeout"
            )


def _end_with_parent(parent_pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        parent_pipe.recv()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
