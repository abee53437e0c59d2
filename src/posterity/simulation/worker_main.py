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

from posterity.simulation.chunks import Chunk
from posterity.simulation.jobs import Job

IDLE = -1
"""What the marker holds while none of the user's code is running."""
_IDLE_SECONDS = 300


def open_marker(path: str) -> Any:
    """Two shared numbers: the rows of the call in progress. They outlast a killed worker."""
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


def serve(requests: Connection, lifeline: Connection, marker_path: str) -> None:
    """Answer requests until the parent is gone, or has had none for long."""
    marker = open_marker(marker_path)
    with suppress(OSError):
        os.unlink(marker_path)
    if hasattr(os, "setsid"):
        # In a group of its own, the worker can be ended with the programs that it has started.
        os.setsid()
    multiprocessing.current_process().daemon = False  # A simulator may have its own pool.
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    job: Any = None
    with suppress(EOFError, ConnectionError):
        while requests.poll(_IDLE_SECONDS):
            request = requests.recv()
            try:
                reply: Any = None
                if isinstance(request, Chunk):
                    reply = job.run(request, marker)
                else:
                    job = _install(*request)
            except Exception as error:
                reply = error
            marker[0] = IDLE
            sys.stdout.flush()
            requests.send(reply)


def _install(shipment: Any, folder: str, path: list[str], environment: dict[str, str]) -> Job:
    os.chdir(folder)
    sys.path[:] = path
    os.environ.clear()
    os.environ.update(environment)
    return shipment.open()


def _end_with_parent(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
