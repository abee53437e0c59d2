"""Keeps a run's simulations in Parquet files, so that nothing is simulated twice.

A run resumes by starting again: its requests repeat, as they follow from the seed, and the store
answers those that it knows. A request is known by a hash of its θ and its random stream, so a
simulation can only ever be reused for the proposal that asked for it. `reuse.py` decides whether
what an earlier run stored is still current.
"""

import copy
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posterity.errors import InputError
from posterity.simulation import parquet
from posterity.simulation.chunks import Chunk, Outcome, spans
from posterity.simulation.failures import TIMED_OUT, timed_out
from posterity.simulation.locking import locked
from posterity.simulation.parquet import Segment
from posterity.simulation.problem import Problem
from posterity.simulation.provenance import Provenance, difference, parts_of
from posterity.simulation.reuse import Reuse

LIKELIHOODS = "likelihoods"
_UNSAVED_SECONDS, _MOST_UNSAVED_SECONDS = 0.1, 5.0
_FILES = "[0-9]*.parquet"
_UNSAVED_BYTES = 2**24
_ALWAYS_KEPT_BYTES = 2**28
_WORTHWHILE_BYTES_A_SECOND = 2e7

log = logging.getLogger("posterity")


class Store:
    """The simulations of one problem in a folder, which it locks until it is closed.

    A folder with another problem's simulations is refused, unless `overwrite`: then both sets
    stay, apart from each other.
    """

    def __init__(self, folder: str | Path, problem: Problem, overwrite: bool = False) -> None:
        self.problem = problem
        self.root = Path(folder)
        self.overwrite = overwrite
        self.doubts: list[str] = []
        """Why stored values that this run has used may be outdated."""
        self._reuses: dict[bool, Reuse] = {}
        self._shelves: dict[str, Shelf] = {}
        self._kept_bytes, self._kept_seconds = 0, 0.0
        self._unsaved_bytes, self._unsaved_seconds = 0, 0.0
        self.folder = self.root / "simulations" / parquet.short_hash(problem.fingerprint())
        with ExitStack() as stack:
            stack.enter_context(locked(self.root))
            if not overwrite:
                self._refuse_other_problems()
            self.provenance = Provenance.read(self.folder)
            self._saved = copy.deepcopy(self.provenance)
            self.provenance.problem = parts_of(problem)
            self._lock = stack.pop_all()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        with self._lock:
            try:
                self.flush()
            except OSError:
                if kind is None:  # Otherwise it would hide the error that ended the run.
                    raise

    def shelf(self, name: str) -> "Shelf":
        if name not in self._shelves:
            self._shelves[name] = Shelf(self, self.folder / name)
        return self._shelves[name]

    def reuse(self, is_simulator: bool) -> Reuse:
        if is_simulator not in self._reuses:
            self._reuses[is_simulator] = Reuse(self, is_simulator)
        return self._reuses[is_simulator]

    def holds(self, is_simulator: bool) -> bool:
        """Whether any simulations are on disk, or else any likelihoods."""
        return bool(self._folders(is_simulator))

    def set_aside(self, is_simulator: bool) -> None:
        """Move the simulations or the likelihoods to where no run looks for them."""
        outdated = self.folder.parent / "outdated"
        numbers = [int(each.name) for each in outdated.glob("*") if each.name.isdecimal()]
        target = outdated / str(max(numbers, default=0) + 1)
        for folder in self._folders(is_simulator):
            target.mkdir(parents=True, exist_ok=True)
            folder.rename(target / folder.name)
        for name, shelf in self._shelves.items():
            if (name != LIKELIHOODS) == is_simulator:
                shelf.open()

    def finish(self) -> None:
        """The results are written, so whatever runs here next is not resuming."""
        for record in self.provenance.records.values():
            record.finished = True
        self.flush()

    def save_provenance(self) -> None:
        if self.provenance != self._saved:
            self.provenance.write(self.folder)
            self._saved = copy.deepcopy(self.provenance)

    def flush(self) -> None:
        """Write all that has finished."""
        for shelf in self._shelves.values():
            shelf.flush()
        if self._reuses and self.folder.is_dir():
            self.save_provenance()
        self._unsaved_bytes, self._unsaved_seconds = 0, 0.0

    def keep(self, shelf: "Shelf", segment: Segment) -> None:
        """Quick requests share a file. Past 256 MiB, what is as quick to simulate is left out."""
        is_cheap = segment.bytes > _WORTHWHILE_BYTES_A_SECOND * segment.outcome.seconds
        if is_cheap and self._kept_bytes > _ALWAYS_KEPT_BYTES:
            return
        shelf.unsaved.setdefault(segment.request, []).append(segment)
        self._kept_bytes += segment.bytes
        self._kept_seconds += segment.outcome.seconds
        self._unsaved_bytes += segment.bytes
        self._unsaved_seconds += segment.outcome.seconds
        # Writing holds up the workers, so a long run does it less often.
        patience = min(max(_UNSAVED_SECONDS, self._kept_seconds / 100), _MOST_UNSAVED_SECONDS)
        if self._unsaved_seconds > patience or self._unsaved_bytes > _UNSAVED_BYTES:
            self.flush()

    def _folders(self, is_simulator: bool) -> list[Path]:
        folders = [each for each in self.folder.glob("*") if any(each.glob(_FILES))]
        return [each for each in folders if (each.name != LIKELIHOODS) == is_simulator]

    def _refuse_other_problems(self) -> None:
        if self.folder.is_dir():
            return
        others = [each for each in self.folder.parent.glob("*") if any(each.glob(f"*/{_FILES}"))]
        others.sort(key=lambda each: each.stat().st_mtime)
        parts = Provenance.read(others[-1]).problem if others else None
        if parts == {} and self.problem.compiled:
            # No PEtab problem has the fingerprint that it had then, so it may well be this one.
            log.warning("What Posterity 0.1.0 stored in %s stays, but is not reused.", self.root)
        elif parts is not None:
            cause = difference(parts, self.problem)
            raise InputError(
                f"{self.root} holds simulations of another problem: {cause}. Choose another "
                "folder, or pass --overwrite (overwrite=True) to simulate afresh; the old "
                "simulations stay apart"
            )


class Shelf:
    """One folder of numbered files, such as a seed's draws from the prior."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self.folder = store, folder
        self.open()

    def open(self) -> None:
        """Start from what is in the folder."""
        self.unsaved: dict[str, list[Segment]] = {}
        self._places: dict[str, list[_Place]] = defaultdict(list)
        self._open: tuple[Path | None, parquet.Columns | None] = None, None
        files = sorted(each for each in self.folder.glob("*.parquet") if each.stem.isdecimal())
        self.was_filled_earlier = bool(files)
        self._count = int(files[-1].stem) if files else 0
        for file in files:
            try:
                self._index(file, parquet.read_spans(file))
            except parquet.DamagedError as error:
                _set_aside_damaged(file, error)

    def read(self, name: str, request: Chunk, timeout: float | None) -> Iterator[Outcome]:
        """What is stored of a request, each row once."""
        if name in self.unsaved:
            self.flush()
        wanted = np.ones(len(request.theta), dtype=bool)
        for place in reversed(self._places.get(name, ())):
            start, stop = _shared_calls(place, request)
            if start >= stop or (columns := self._columns(place.file)) is None:
                continue
            offset = place.offset + start - place.start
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
        segments = [each for request in self.unsaved.values() for each in request]
        try:
            self.store.save_provenance()  # No value may be on disk before what it was made from.
            listed = parquet.write(file, segments, self.store.problem.prior.names)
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
            self._places[name].append(_Place(file, offset, start, stop))
            offset += stop - start

    def _columns(self, file: Path) -> parquet.Columns | None:
        if self._open[0] != file:
            try:
                self._open = file, parquet.read_columns(file)
            except parquet.DamagedError as error:
                self._open = file, None
                _set_aside_damaged(file, error)
        return self._open[1]


@dataclass(frozen=True)
class _Place:
    """Rows `start` to `stop` of a request lie in a file, from its row `offset`."""

    file: Path
    offset: int
    start: int
    stop: int


def _shared_calls(place: _Place, request: Chunk) -> tuple[int, int]:
    """A batch that was cut at another row drew other noise, so only whole calls are shared."""
    start, stop = max(place.start, request.start), min(place.stop, request.stop)
    return (
        start if place.start == request.start else request.grid.ceil(start),
        stop if place.stop == request.stop else request.grid.floor(stop),
    )


def _set_aside_damaged(file: Path, error: Exception) -> None:
    log.warning("%s is damaged (%s), so its simulations are run again.", file, error)
    with suppress(OSError):
        file.replace(file.with_name(f".damaged-{file.name}"))
