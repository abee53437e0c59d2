"""Cuts a request into chunks, by how long its rows have taken so far."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from posterity.simulation.chunks import Chunk, Outcome

_SHORTEST_CHUNK = 0.02
_CHUNK_SECONDS = 0.25
_LONGEST_CHUNK = 10.0
_GROWTH = 4
_MOST_VALUES = 2**20
_FIRST_COMPILED_ROWS = 2048
_FEWEST_COMPILED_ROWS = 256
"""Compiled code solves rows side by side, and idles at the end of each chunk for its slowest."""
_FEWEST_COSTLY_ROWS = 8


@dataclass
class Pace:
    """How fast a job runs. It shapes the chunks, and never the results."""

    row_values: int
    """How many numbers one row holds."""
    compiled: bool = False
    cost: float = 1.0
    """Of one row, in likelihoods. Costly rows are worth sharing out in smaller chunks."""
    largest: int = 0
    """The most rows that one chunk has had."""
    busy: float = 0.0
    _rows: float = 0.0
    _seconds: float = 0.0

    @property
    def row_seconds(self) -> float:
        return max(self._seconds / self._rows, 1e-9) if self._rows else math.inf

    def add(self, outcome: Outcome) -> None:
        self.largest = max(self.largest, len(outcome.values))
        self.busy += outcome.seconds
        self._rows = 0.8 * self._rows + len(outcome.values)
        self._seconds = 0.8 * self._seconds + outcome.seconds

    def chunk_rows(self, left: int, lanes: int) -> int:
        """For the next round. It takes half of what is left, or all if that would be too little."""
        fewest = self._compiled_rows(_FEWEST_COMPILED_ROWS) if self.compiled else 1
        # A long run takes longer chunks, and so writes fewer files.
        seconds = min(max(_CHUNK_SECONDS, self.busy / lanes / 100), _LONGEST_CHUNK)
        most = max(min(_GROWTH * self.largest, seconds / self.row_seconds), fewest)
        least = max(_SHORTEST_CHUNK / self.row_seconds, fewest)
        if self.compiled and not self._rows:
            most = least = self._compiled_rows(_FIRST_COMPILED_ROWS)
        share = left / lanes
        rounds = math.ceil(share / min(most, max(_MOST_VALUES // self.row_values, 1)))
        return math.ceil(share / max(rounds, 2 if lanes > 1 and share > 2 * least else 1))

    def _compiled_rows(self, likelihoods: int) -> float:
        return max(likelihoods / self.cost, _FEWEST_COSTLY_ROWS)


@dataclass
class Schedule:
    """The rows of a request that are still to run. Workers on any thread take chunks from it.

    Chunks come in rounds of one for each worker, all of one size, so that they finish together.
    """

    request: Chunk
    gaps: deque[tuple[int, int]]
    pace: Pace
    receive: Callable[[Outcome], None]
    deadline: float | None = None
    lanes: int = 1
    """How many workers are taking chunks."""
    over: threading.Event = field(default_factory=threading.Event)
    """Set once no more chunks will be handed out."""
    _round: list[int] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.rows = self._left = sum(stop - start for start, stop in self.gaps)

    @property
    def seconds(self) -> float:
        """The time that one worker would need for all of it."""
        return self.rows * self.pace.row_seconds

    def take(self) -> Chunk | None:
        """The next chunk in order, so that a deadline leaves no holes."""
        with self._lock:
            is_late = self.deadline is not None and time.monotonic() > self.deadline
            if is_late and self.gaps and self.gaps[0][0] > self.request.start:
                self.over.set()
            if self.over.is_set():
                return None
            start, end = self.gaps.popleft()
            if not self._round:
                self._round = [self.pace.chunk_rows(self._left, self.lanes)] * self.lanes
            stop = min(self.request.grid.ceil(start + self._round.pop()), end)
            if stop < end:
                self.gaps.appendleft((stop, end))
            self._left -= stop - start
            if not self.gaps:
                self.over.set()
            return self.request.part(start, stop)

    def finish(self, outcome: Outcome) -> None:
        with self._lock:
            self.pace.add(outcome)
            self.receive(outcome)
