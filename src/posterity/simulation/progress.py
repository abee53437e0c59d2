"""What the user sees of a long request: a bar or lines, and an estimate of the total time."""

import logging
import sys
import time
from typing import Any

from posterity.progress import report

_BAR_AFTER = 0.5
_LONG_REQUEST = 20.0
"""Between shorter requests for likelihoods, their sampler or optimiser has more to tell."""
_SLOW_ROW_SECONDS = 0.001
_LONG_SECONDS = 60.0

log = logging.getLogger("posterity")


class Bar:
    """Appears once a request has taken a while. Without a terminal, lines stand in for it."""

    def __init__(self, label: str, total: int, before: int = 0) -> None:
        """`before` counts the rows of earlier requests."""
        self._before = before
        self._label, self._total, self.left = label, total, total
        self._due = time.monotonic() + _BAR_AFTER
        self._display: Any = None

    def advance(self, rows: int) -> None:
        self.left -= rows
        if self._display is None and time.monotonic() > self._due and sys.stderr.isatty():
            from rich import console, progress

            self._display = progress.Progress(
                *progress.Progress.get_default_columns(),
                progress.MofNCompleteColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                speed_estimate_period=3600,
            )
            self._task = self._display.add_task(self._label, total=self._total)
            self._display.start()
        if self._display is not None:
            self._display.update(self._task, completed=self._total - self.left)
        elif self._label == "simulations" or time.monotonic() > self._due + _LONG_REQUEST:
            done = self._before + self._total - self.left
            report(f"{done:,} {self._label} are done, and {self.left:,} are under way.")

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


def announce_total(label: str, rows: int, row_seconds: float, n_workers: int) -> None:
    """Say how long the rest of the budget takes, if the user's function is slow."""
    seconds = rows * row_seconds / n_workers
    if seconds > _LONG_SECONDS and row_seconds > _SLOW_ROW_SECONDS:
        workers = "one worker" if n_workers == 1 else f"{n_workers} workers"
        log.warning(
            f"The {label} take {row_seconds:.3g} s each. On {workers}, the {rows:,} left in the "
            f"budget will take about {_span(seconds)}."
        )


def _span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
