"""The units of work: rows of θ go to a worker as a chunk, and come back as an outcome."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.labels import Axes
from posterity.simulation.jobs.streams import Key


@dataclass(frozen=True)
class Grid:
    """How rows divide into batches, one for each call. Chunks end only on their edges.

    A `ramp` starts with ten smaller calls, so that small round budgets end on an edge too.
    """

    size: int = 1
    ramp: bool = False

    def floor(self, row: int) -> int:
        """The last edge at or before a row."""
        return row - row % self._step(row)

    def after(self, row: int) -> int:
        """The first edge after a row."""
        return self.floor(row) + self._step(row)

    def ceil(self, row: int) -> int:
        """The first edge at or after a row."""
        return self.after(row - 1) if row else 0

    def _step(self, row: int) -> int:
        is_small = self.ramp and row < self.size and self.size % 10 == 0
        return self.size // 10 if is_small else self.size


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one request, of which the first has the number `start`."""

    key: Key
    grid: Grid
    start: int
    theta: Floats
    fatal: dict[tuple[int, int], str] = field(default_factory=dict)
    """The calls (start, stop) that are known to hang or end their process, and which they do."""
    covariates: Floats | None = None
    """A row for each row of θ, if the simulator takes them."""

    @property
    def stop(self) -> int:
        return self.start + len(self.theta)

    def part(self, start: int, stop: int) -> "Chunk":
        rows = slice(start - self.start, stop - self.start)
        covariates = None if self.covariates is None else self.covariates[rows]
        return Chunk(self.key, self.grid, start, self.theta[rows], self.fatal, covariates)


@dataclass
class Outcome:
    """The values for a chunk. Rows that failed are NaN throughout."""

    start: int
    values: Floats
    reasons: dict[int, str] = field(default_factory=dict)
    """By row number, the failures that did not simply return NaN."""
    traceback: str = ""
    """Of the first exception."""
    seconds: float = 0.0
    inputs: dict[tuple[str, str], tuple[int, int] | None] = field(default_factory=dict)
    """What the calls used outside Python, as `file_use.watched` lists it."""
    axes: Axes = ()
    """The labels that the calls returned, where the observation has none."""

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def part(self, start: int, stop: int) -> "Outcome":
        reasons = {row: reason for row, reason in self.reasons.items() if start <= row < stop}
        return Outcome(start, self.values[start - self.start : stop - self.start], reasons)


def spans(rows: NDArray[np.bool_], first: int) -> list[tuple[int, int]]:
    """The (start, stop) of each run of true rows, of which the first has the number `first`."""
    if rows.all():
        return [(first, first + len(rows))]
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)) + first
    return [(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def agree(first: Floats, second: Floats, rtol: float = 1e-7) -> bool:
    """Whether two runs gave the same values, up to rounding, where neither failed."""
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return not (np.abs(first - second) > rtol * (np.abs(first) + 1e-3 * scale)).any()


def timed(run: Callable[[Chunk], Outcome], chunk: Chunk) -> Outcome:
    started = time.perf_counter()
    outcome = run(chunk)
    outcome.seconds = time.perf_counter() - started
    return outcome
