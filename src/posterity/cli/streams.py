"""Standard output and standard error, whatever their encoding and whoever else writes to them."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TextIO

from posterity.text import printable_lines

_for_json: list[TextIO] = []


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


@contextmanager
def prepared() -> Iterator[None]:
    """Escape the characters that the terminal's encoding lacks, and show the log."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("posterity"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    if sys.stderr.isatty():  # A log file gets only the few lines of `progress.py`.
        log.setLevel(logging.INFO)
    if not log.handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def json_alone(until_exit: bool) -> Iterator[None]:
    """Send all that is printed to standard error, but for `write_json`.

    C code, workers and other programs write to the descriptor, so that is moved too. They may hold
    their text back until the process ends, which is why the move can last `until_exit`.
    """
    sys.stdout.flush()
    with ExitStack() as stack:
        original = stack.enter_context(open(os.dup(1), "w", encoding="utf-8"))
        _for_json.append(original if sys.stdout is sys.__stdout__ else sys.stdout)
        stack.callback(_for_json.pop)
        os.dup2(2, 1)
        if not until_exit:
            stack.callback(os.dup2, original.fileno(), 1)
            stack.callback(sys.stdout.flush)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


def write_json(text: str) -> None:
    print(text, end="", file=_for_json[-1] if _for_json else sys.stdout)
