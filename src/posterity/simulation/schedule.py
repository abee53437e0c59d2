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


@dataclass
class Pace:
    """How fast a job runs. It shapes the chunks, and never the results."""

    row_values: int
    """How many numbers one row holds."""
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

    def chunk_rows(self, left: int, share: int, lanes: int) -> int:
        """Chunks shrink towards the end, so that workers finish together."""
        most = min(_GROWTH * self.largest, _MOST_VALUES // self.row_values)
        if self._rows:
            # A long run takes longer chunks, and so writes fewer files.
            seconds = min(max(_CHUNK_SECONDS, self.busy / lanes / 100), _LONGEST_CHUNK)
            most = min(most, int(seconds / self.row_seconds))
        least = int(_SHORTEST_CHUNK / self.row_seconds)
        even = left if lanes == 1 else min(share, max(least, left // (2 * lanes)))
        return max(1, min(most, even))


@dataclass
class Schedule:
    """The rows of a request that are still to run. Workers on any thread take chunks from it."""

    request: Chunk
    gaps: deque[tuple[int, int]]
    pace: Pace
    receive: Callable[[Outcome], None]
    deadline: float | None = None
    lanes: int = 1
    """How many workers are taking chunks."""
    over: threading.Event = field(default_factory=threading.Event)
    """Set once no more chunks will be handed out."""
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
            rows = self.pace.chunk_rows(self._left, -(-self.rows // self.lanes), self.lanes)
            stop = min(self.request.grid.ceil(start + rows), end)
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
