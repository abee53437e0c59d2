"""Cuts a request into chunks, by how long its rows have taken so far."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from posterity.simulation.jobs.chunks import Chunk, Outcome


@dataclass(frozen=True)
class _ChunkSizes:
    """They decide the speed alone: no result depends on them."""

    shortest_seconds: float = 0.02
    """Below this, sending a chunk to a worker takes a noticeable share of its time."""
    usual_seconds: float = 0.25
    """Short enough for a smooth progress bar, and to stop soon after a deadline."""
    longest_seconds: float = 10.0
    """A long run takes longer chunks and so writes fewer files, but a kill loses this much."""
    growth: int = 4
    """A factor on the largest chunk so far, as the pace of a few rows is a poor guide."""
    most_values: int = 2**20
    """8 MiB of results."""
    first_compiled_rows: int = 2048
    fewest_compiled_rows: int = 256
    """Compiled code solves rows side by side, and idles at the end of a chunk for its slowest."""
    fewest_costly_rows: int = 8
    """The same, for rows that cost many likelihoods each."""


_SIZES = _ChunkSizes()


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

    def chunk_rows(self, left: int, n_workers: int) -> int:
        """For the next round. It takes half of what is left, or all if that would be too little."""
        fewest = self._compiled_rows(_SIZES.fewest_compiled_rows) if self.compiled else 1
        seconds = min(
            max(_SIZES.usual_seconds, self.busy / n_workers / 100), _SIZES.longest_seconds
        )
        most = max(min(_SIZES.growth * self.largest, seconds / self.row_seconds), fewest)
        least = max(_SIZES.shortest_seconds / self.row_seconds, fewest)
        if self.compiled and not self._rows:
            most = least = self._compiled_rows(_SIZES.first_compiled_rows)
        share = left / n_workers
        rounds = math.ceil(share / min(most, max(_SIZES.most_values // self.row_values, 1)))
        return math.ceil(share / max(rounds, 2 if n_workers > 1 and share > 2 * least else 1))

    def _compiled_rows(self, likelihoods: int) -> float:
        return max(likelihoods / self.cost, _SIZES.fewest_costly_rows)


@dataclass
class WorkQueue:
    """The rows of a request that are still to run. Workers on any thread take chunks from it.

    Chunks come in rounds of one for each worker, all of one size, so that they finish together.
    """

    request: Chunk
    pending: deque[tuple[int, int]]
    pace: Pace
    receive: Callable[[Outcome], None]
    deadline: float | None = None
    n_workers: int = 1
    """How many workers are taking chunks."""
    closed: threading.Event = field(default_factory=threading.Event)
    """Set once no more chunks will be handed out."""
    _round: list[int] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.rows = self._left = sum(stop - start for start, stop in self.pending)

    @property
    def seconds(self) -> float:
        """The time that one worker would need for all of it."""
        return self.rows * self.pace.row_seconds

    def take(self) -> Chunk | None:
        """The next chunk in order, so that a deadline leaves no holes."""
        with self._lock:
            is_late = self.deadline is not None and time.monotonic() > self.deadline
            if is_late and self.pending and self.pending[0][0] > self.request.start:
                self.closed.set()
            if self.closed.is_set():
                return None
            start, end = self.pending.popleft()
            if not self._round:
                self._round = [self.pace.chunk_rows(self._left, self.n_workers)] * self.n_workers
            stop = min(self.request.grid.ceil(start + self._round.pop()), end)
            if stop < end:
                self.pending.appendleft((stop, end))
            self._left -= stop - start
            if not self.pending:
                self.closed.set()
            return self.request.part(start, stop)

    def finish(self, outcome: Outcome) -> None:
        with self._lock:
            self.pace.add(outcome)
            self.receive(outcome)
