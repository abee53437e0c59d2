"""Keeps a run's simulations in Parquet files, so that nothing is simulated twice.

A run resumes by starting again: its requests repeat, as they follow from the seed, and the store
answers those that it knows. A request is known by a hash of its θ and its random stream, so a
simulation can only ever be reused for the proposal that asked for it. `reuse.py` decides whether
what an earlier run stored is still current.
"""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.simulation.jobs.chunks import Chunk, Outcome, spans
from posterity.simulation.locking import locked
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.store.directories import FILES, LIKELIHOODS, Directory, StoredValues
from posterity.simulation.store.parquet import StoredChunk, short_hash
from posterity.simulation.store.provenance import Provenance, difference, parts_of
from posterity.simulation.store.reuse import Calls, Reuse, StoredRows

_UNSAVED_SECONDS, _MOST_UNSAVED_SECONDS = 0.1, 5.0
"""The work that a kill may lose: 1% of all so far, within these bounds."""
_UNSAVED_BYTES = 2**24
"""More is written at once, to bound the memory."""
_ALWAYS_KEPT_BYTES, _WORTHWHILE_BYTES_A_SECOND = 2**28, 2e7
"""Past this size, simulations that come faster than this rate are repeated rather than kept."""

log = logging.getLogger("posterity")


class Store:
    """The simulations of one problem in a folder, which it locks until it is closed.

    A folder with another problem's simulations is refused, unless `overwrite`: then both sets
    stay, apart from each other.
    """

    def __init__(self, folder: str | Path, problem: ProblemSpec, overwrite: bool = False) -> None:
        self.problem = problem
        self.root = Path(folder)
        self.overwrite = overwrite
        self._kept_bytes, self._kept_seconds = 0, 0.0
        self._unsaved_bytes, self._unsaved_seconds = 0, 0.0
        self.folder = self.root / "simulations" / short_hash(problem.fingerprint())
        with ExitStack() as stack:
            stack.enter_context(locked(self.root))
            if not overwrite:
                self._refuse_other_problems()
            self._open()
            self.provenance.problem = parts_of(problem)
            self._lock = stack.pop_all()

    def _open(self) -> None:
        self._reuses: dict[bool, Reuse] = {}
        self._beside: dict[str, Store] = {}
        # No value may be on disk before the record of what it was made from.
        self._values = {
            kind: StoredValues(self.folder, kind, self.problem.prior.names, self._save_provenance)
            for kind in (True, False)
        }
        self.provenance = Provenance.read(self.folder)
        self._saved = copy.deepcopy(self.provenance)

    def beside(self, name: str) -> "Store":
        """That of the folder of this name, whose problem must differ only in its prior."""
        if name != self.folder.name and name not in self._beside:
            other = self._beside[name] = copy.copy(self)
            other.folder = self.folder.with_name(name)
            other._open()
        return self._beside.get(name, self)

    def has_simulations(self) -> bool:
        """Whether it holds any that may be reused."""
        self.reuse(is_simulator=True)
        return bool(self._values[True].on_disk())

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        with self._lock:
            try:
                self.flush()
            except OSError:
                if kind is None:  # Otherwise it would hide the error that ended the run.
                    raise

    @property
    def doubts(self) -> list[str]:
        """Why stored values that this run has used may be outdated."""
        reuses = (r for store in (self, *self._beside.values()) for r in store._reuses.values())
        return [*dict.fromkeys(doubt for reuse in reuses for doubt in reuse.doubts)]

    def entry(self, directory: str, name: str) -> "Entry":
        """Where the request of this name is kept."""
        is_simulator = directory != LIKELIHOODS
        return Entry(self, is_simulator, self._values[is_simulator].directory(directory), name)

    def reuse(self, is_simulator: bool) -> Reuse:
        if is_simulator not in self._reuses:
            values = self._values[is_simulator]
            self._reuses[is_simulator] = Reuse(
                values, self.problem, self.provenance, self.overwrite
            )
        return self._reuses[is_simulator]

    def finish(self) -> None:
        """The results are written, so whatever runs here next is not resuming."""
        for each in (self, *self._beside.values()):
            for record in each.provenance.records.values():
                record.finished = True
        self.flush()

    def _save_provenance(self) -> None:
        if self.provenance != self._saved:
            self.provenance.write(self.folder)
            self._saved = copy.deepcopy(self.provenance)

    def flush(self) -> None:
        """Write all that has finished."""
        for values in self._values.values():
            values.flush()
        for other in self._beside.values():
            other.flush()
        if self._reuses and self.folder.is_dir():
            self._save_provenance()
        self._unsaved_bytes, self._unsaved_seconds = 0, 0.0

    def keep(self, directory: Directory, chunk: StoredChunk) -> None:
        """Add rows to a directory. They are written in batches, so quick requests share a file."""
        is_cheap = chunk.bytes > _WORTHWHILE_BYTES_A_SECOND * chunk.outcome.seconds
        if is_cheap and self._kept_bytes > _ALWAYS_KEPT_BYTES:
            return
        directory.unsaved.setdefault(chunk.request, []).append(chunk)
        self._kept_bytes += chunk.bytes
        self._kept_seconds += chunk.outcome.seconds
        self._unsaved_bytes += chunk.bytes
        self._unsaved_seconds += chunk.outcome.seconds
        # Writing holds up the workers, so a long run does it less often.
        interval = min(max(_UNSAVED_SECONDS, self._kept_seconds / 100), _MOST_UNSAVED_SECONDS)
        if self._unsaved_seconds > interval or self._unsaved_bytes > _UNSAVED_BYTES:
            self.flush()

    def _refuse_other_problems(self) -> None:
        if self.folder.is_dir():
            return
        others = [each for each in self.folder.parent.glob("*") if any(each.glob(f"*/{FILES}"))]
        others.sort(key=lambda each: each.stat().st_mtime)
        parts = Provenance.read(others[-1]).problem if others else None
        if parts == {} and self.problem.compiled:
            # PEtab fingerprints have changed since 0.1.0, so this may well be the same problem.
            log.warning("What Posterity 0.1.0 stored in %s stays, but is not reused.", self.root)
        elif parts is not None:
            cause = difference(parts, self.problem)
            raise InputError(
                f"{self.root} holds simulations of another problem: {cause}. Choose another "
                "folder, or pass --overwrite (overwrite=True) to simulate afresh; the old "
                "simulations stay apart"
            )


@dataclass(frozen=True)
class Entry:
    """One request's place in the store."""

    store: Store
    is_simulator: bool
    directory: Directory
    name: str

    def read(
        self,
        request: Chunk,
        values: Floats,
        compute: Callable[[Calls], list[Outcome]],
        timeout: float | None,
    ) -> Iterator[Outcome]:
        """The stored rows that may be reused, as views of `values`.

        `compute` runs calls of the request again, to see whether they still give what is stored.
        """
        reuse, first = self.store.reuse(self.is_simulator), request.start
        whole, found = Outcome(first, values), np.zeros(len(values), dtype=bool)
        for part in self.directory.read(self.name, request, timeout):
            rows = slice(part.start - first, part.stop - first)
            values[rows], found[rows] = part.values, True
            whole.reasons |= part.reasons
        if not found.any():
            return
        if self.directory.has_earlier_files:
            stored = StoredRows(request, whole, found, compute)
            if not reuse.confirms(stored):
                return
            for start, stop in set(map(stored.call_of, reuse.to_try_again(stored))):
                found[start - first : stop - first] = False
        for start, stop in spans(found, first):
            part = Outcome(start, values[start - first : stop - first])
            failed = (np.flatnonzero(failed_rows(part.values)) + start).tolist()
            part.reasons = {row: whole.reasons[row] for row in failed if row in whole.reasons}
            yield part

    def record_inputs(self, outcome: Outcome) -> None:
        """Note the files that new rows used. It must come before they are added."""
        self.store.reuse(self.is_simulator).record_inputs(outcome)

    def add(self, theta: Floats, outcome: Outcome) -> None:
        kept = theta if self.is_simulator else None
        self.store.keep(self.directory, StoredChunk(self.name, kept, outcome))
