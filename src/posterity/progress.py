"""Lines that say how far a long call has come, for logs, notebooks and batch jobs.

They go to the logger `posterity` if it shows `INFO`. If nobody has set up logging, they go to
standard error, and less often.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_LOGGED_SECONDS, _PRINTED_SECONDS = 10.0, 30.0
"""Before the first line, and between lines."""

log = logging.getLogger("posterity")


@dataclass
class _Clock:
    began: float
    reported: float


_clock: ContextVar[_Clock | None] = ContextVar("progress clock", default=None)


@contextmanager
def timed() -> Iterator[None]:
    """A call that may be long. Those within it keep its clock."""
    now = time.monotonic()
    token = _clock.set(_clock.get() or _Clock(now, now))
    try:
        yield
    finally:
        _clock.reset(token)


def is_due() -> bool:
    """Whether the call has gone on for a while since its start, and since its last line."""
    wait = _LOGGED_SECONDS if log.isEnabledFor(logging.INFO) else _PRINTED_SECONDS
    return (clock := _clock.get()) is not None and time.monotonic() >= clock.reported + wait


def report(message: str) -> None:
    """Show this, if a line is due."""
    if (clock := _clock.get()) is None or not is_due():
        return
    now = time.monotonic()
    minutes, seconds = divmod(round(now - clock.began), 60)
    clock.reported, line = now, f"[{minutes // 60}:{minutes % 60:02}:{seconds:02}] {message}"
    if log.isEnabledFor(logging.INFO):
        log.info("%s", line)
    elif log.level == logging.NOTSET and not logging.root.handlers:
        print(line, file=sys.stderr, flush=True)
