"""What the user sees of a long request: a bar on a terminal, and an estimate of the total time."""

import logging
import sys
import time
from typing import Any

_BAR_AFTER = 0.5
_ESTIMATE_AFTER = 3.0
_LONG_SECONDS = 60.0

log = logging.getLogger("posterity")


class Bar:
    """Appears only on a terminal, and only once a request has taken a while."""

    def __init__(self, label: str, total: int) -> None:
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

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


def announce_total(label: str, rows: int, row_seconds: float, busy: float, lanes: int) -> bool:
    """Say how long the rest will take, if that is long. False while it is too early to tell."""
    if busy < _ESTIMATE_AFTER:
        return False
    seconds = rows * row_seconds / lanes
    if seconds > _LONG_SECONDS:
        message = "The remaining %s %s will take about %s, at %.3g s each on %d worker%s."
        log.warning(
            message, f"{rows:,}", label, _span(seconds), row_seconds, lanes, "s"[: lanes - 1]
        )
    return True


def _span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
