"""The store's directories of numbered Parquet files, and which rows of a request they hold."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from posterity.simulation.failures import TIMED_OUT, timed_out
from posterity.simulation.jobs.chunks import Chunk, Outcome, spans
from posterity.simulation.store import parquet
from posterity.simulation.store.parquet import StoredChunk

LIKELIHOODS = "likelihoods"
"""The directory of the likelihoods. All others hold simulations."""
FILES = "[0-9]*.parquet"

log = logging.getLogger("posterity")


@dataclass
class StoredValues:
    """The directories of one function: the simulator's, or the likelihood's."""

    folder: Path
    is_simulator: bool
    parameters: Sequence[str]
    before_writing: Callable[[], None]
    _opened: dict[str, "Directory"] = field(default_factory=dict)

    def directory(self, name: str) -> "Directory":
        if name not in self._opened:
            self._opened[name] = Directory(self.folder / name, self.parameters, self.before_writing)
        return self._opened[name]

    def on_disk(self) -> list[Path]:
        """The directories that have any files."""
        filled = (each for each in self.folder.glob("*") if any(each.glob(FILES)))
        return [each for each in filled if (each.name != LIKELIHOODS) == self.is_simulator]

    def discard(self) -> None:
        """Move them all to outdated/, where no run looks."""
        outdated = self.folder.parent / "outdated"
        numbers = [int(each.name) for each in outdated.glob("*") if each.name.isdecimal()]
        target = outdated / str(max(numbers, default=0) + 1)
        for folder in self.on_disk():
            target.mkdir(parents=True, exist_ok=True)
            folder.rename(target / folder.name)
        for directory in self._opened.values():
            directory.open()

    def flush(self) -> None:
        for directory in self._opened.values():
            directory.flush()


class Directory:
    """Numbered files of one kind of request, such as a seed's simulations from the prior."""

    def __init__(
        self, folder: Path, parameters: Sequence[str], before_writing: Callable[[], None]
    ) -> None:
        self.folder, self._parameters, self._before_writing = folder, parameters, before_writing
        self.open()

    def open(self) -> None:
        """Start from what is in the folder."""
        self.unsaved: dict[str, list[StoredChunk]] = {}
        self._locations: dict[str, list[_Location]] = defaultdict(list)
        self._open: tuple[Path | None, parquet.FileContents | None] = None, None
        files = sorted(each for each in self.folder.glob("*.parquet") if each.stem.isdecimal())
        self.has_earlier_files = bool(files)
        self._count = int(files[-1].stem) if files else 0
        for file in files:
            try:
                self._index(file, parquet.read_spans(file))
            except parquet.DamagedError as error:
                _discard_damaged(file, error)

    def read(self, name: str, request: Chunk, timeout: float | None) -> Iterator[Outcome]:
        """What is stored of a request, each row once."""
        if name in self.unsaved:
            self.flush()
        wanted = np.ones(len(request.theta), dtype=bool)
        for location in reversed(self._locations.get(name, ())):
            start, stop = _shared_calls(location, request)
            if start >= stop or (columns := self._columns(location.file)) is None:
                continue
            offset = location.offset + start - location.start
            if not columns.are_at(offset, request.part(start, stop).theta):
                continue
            stored = columns.outcome(offset, start, stop)
            usable = wanted[start - request.start : stop - request.start].copy()
            for row, reason in stored.reasons.items():
                if reason.startswith(TIMED_OUT) and reason != timed_out(timeout):
                    call = max(request.grid.floor(row), start), request.grid.after(row)
                    usable[call[0] - start : call[1] - start] = False
            wanted[start - request.start : stop - request.start] &= ~usable
            yield from (stored.part(*span) for span in spans(usable, start))

    def flush(self) -> None:
        if not self.unsaved:
            return
        file = self.folder / f"{self._count + 1:08d}.parquet"
        chunks = [each for request in self.unsaved.values() for each in request]
        try:
            self._before_writing()
            listed = parquet.write(file, chunks, self._parameters)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write {file} ({error}); the same command resumes once there is room",
            ) from error
        self._count, self.unsaved = self._count + 1, {}
        self._index(file, listed)

    def _index(self, file: Path, listed: list[tuple[str, int, int]]) -> None:
        offset = 0
        for name, start, stop in listed:
            self._locations[name].append(_Location(file, offset, start, stop))
            offset += stop - start

    def _columns(self, file: Path) -> parquet.FileContents | None:
        if self._open[0] != file:
            try:
                self._open = file, parquet.read_columns(file)
            except parquet.DamagedError as error:
                self._open = file, None
                _discard_damaged(file, error)
        return self._open[1]


@dataclass(frozen=True)
class _Location:
    """Rows `start` to `stop` of a request lie in a file, from its row `offset`."""

    file: Path
    offset: int
    start: int
    stop: int


def _shared_calls(location: _Location, request: Chunk) -> tuple[int, int]:
    """A batch that was cut at another row drew other noise, so only whole calls are shared."""
    start, stop = max(location.start, request.start), min(location.stop, request.stop)
    return (
        start if location.start == request.start else request.grid.ceil(start),
        stop if location.stop == request.stop else request.grid.floor(stop),
    )


def _discard_damaged(file: Path, error: Exception) -> None:
    log.warning("%s is damaged (%s), so its simulations are run again.", file, error)
    with suppress(OSError):
        file.replace(file.with_name(f".damaged-{file.name}"))
