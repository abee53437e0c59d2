"""The files and programs that a user's function uses while it runs, from Python's audit events.

Compiled libraries and other programs open files unseen; `dependencies.py` tells when they may.
"""

import functools
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from posterity.simulation.inspection.object_graph import is_in_library
from posterity.simulation.jobs.chunks import Outcome

READ, WROTE, NAMED = "read", "wrote", "named"
"""The uses of a file. The last is that of a program, and of a file among its arguments."""
RAN, TOO_MANY = "runs another program", "uses very many files"
"""These come without a path."""
MOST_INPUTS = 1000

Stamp: TypeAlias = tuple[int, int] | None
"""The size of a file and the nanosecond of its last change. None if there is no such file."""

_SOURCE_READERS = ("importlib._bootstrap_external", "zipimport", "tokenize")
_DEVICES = ("/dev/null", "/dev/urandom", "/dev/std", "/proc/", "/sys/")
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork")


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def file_checksum(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def words(command: str) -> list[str]:
    """The parts of a command line or a script that may name a file."""
    return [command, *re.findall(r"""[^\s=<>;,|&()"']+""", command)]


def watched(run: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """`run(*arguments)`, with what this thread used meanwhile as the outcome's `inputs`."""
    _add_hook()
    watch = _Watch()
    with suppress(FileNotFoundError):  # A simulator may leave us in a folder that it has deleted.
        watch.folder = os.getcwd()
    token = _watch.set(watch)
    try:
        outcome = run(*arguments)
    finally:
        _watch.reset(token)
    outcome.inputs = watch.inputs
    return outcome


@dataclass
class _Watch:
    folder: str = os.sep
    inputs: dict[tuple[str, str], Stamp] = field(default_factory=dict)
    _made: set[str] = field(default_factory=set)

    def opened(self, file: Any, flags: int) -> None:
        path = self._located(file)
        if path in self._made:
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        elif not flags & os.O_WRONLY:
            self._add(READ, path)
        if flags & (os.O_WRONLY | os.O_RDWR) and os.path.isfile(path):
            self._add(WROTE, path)

    def started(self, event: str, details: tuple[Any, ...]) -> None:
        folder = ""
        match event, details:
            case "subprocess.Popen", (_, command, cwd, _):
                folder = os.fsdecode(cwd or "")
            case ("os.system", (command,)) | ("os.posix_spawn", (_, command, _)):
                pass
            case _:
                command = [""]
        parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
        named = [word for part in parts for word in words(os.fsdecode(part))]
        self.inputs[RAN, ""] = None
        for word in {shutil.which(named[0]) or named[0], *named}:
            path = self._located(os.path.join(folder, word))
            if path not in self._made and os.path.isfile(path):
                self._add(NAMED, path)

    def _located(self, file: Any) -> str:
        """A relative path stays so, as the user may move a folder with all that is in it."""
        path = os.fsdecode(file)
        return path if os.path.isabs(path) else os.path.relpath(path, self.folder)

    def _add(self, use: str, path: str) -> None:
        if (use, path) in self.inputs or path.startswith(_DEVICES) or os.path.isdir(path):
            return
        if len(self.inputs) >= MOST_INPUTS:
            self.inputs[TOO_MANY, ""] = None
        elif not is_in_library(path):
            self.inputs[use, path] = stamp(path)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, details: tuple[Any, ...]) -> None:
    if (event != "open" and event not in _PROGRAM_EVENTS) or (watch := _watch.get()) is None:
        return
    # An argument that is amiss is for the user's own call to refuse.
    with suppress(OSError, TypeError, ValueError, IndexError):
        if event != "open":
            watch.started(event, details)
        elif sys._getframe(1).f_globals.get("__name__") not in _SOURCE_READERS:
            watch.opened(details[0], details[2])
