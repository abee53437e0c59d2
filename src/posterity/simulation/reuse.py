"""Whether the values that earlier runs stored for one function may stand for new ones.

| What is known of the function | The run resumes | The run had finished, or is overwritten |
|---|---|---|
| A file that it used has changed | refused | run again |
| All that it depends on is as it was | reused | reused |
| It may depend on what we cannot see | reused, if a sample repeats | run again |

Where noise that we cannot seed keeps the sample from repeating, the run resumes but cannot pass.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError
from posterity.simulation.chunks import Chunk, Outcome, agree
from posterity.simulation.provenance import Record, Tracker
from posterity.simulation.reach import reach_of
from posterity.version import VERSION

if TYPE_CHECKING:
    from posterity.simulation.store import Store

Calls: TypeAlias = list[tuple[int, int]]
Comparison: TypeAlias = Literal["same", "different", "random", "unknown"]

_SAMPLE, _LARGE_SAMPLE = 32, 100

log = logging.getLogger("posterity")


class Reuse:
    """The decision for the simulator with its summary, or for the likelihood."""

    def __init__(self, store: "Store", is_simulator: bool) -> None:
        problem = store.problem
        self._store, self._is_simulator = store, is_simulator
        self._kind = "simulations" if is_simulator else "likelihoods"
        self._name = "the simulator" if is_simulator else "log_likelihood"
        self._sample, self._suspect = 0, ""
        self._repeats: bool | None = None if is_simulator and not problem.compiled else True
        self._tracker: Tracker | None = None
        self._is_resuming = False
        if problem.compiled:
            self._begin_compiled()
        else:
            self._reach = reach_of(problem, is_simulator)
            if self._reach.may_read:
                from posterity.simulation.workers import stop_idle_workers

                stop_idle_workers()  # They may hold what they read for an earlier run.
            self._begin()

    def note(self, outcome: Outcome) -> None:
        """Record what a new outcome used, before it is stored."""
        if self._tracker is not None:
            self._tracker.add(outcome, self._name)

    def confirms(self, stored: "Stored") -> bool:
        """Repeat some of the stored calls, once in a run. If they differ, all are given up."""
        if not self._sample or not stored.calls(1):
            return True
        size, self._sample = self._sample, 0
        found = stored.repeat(stored.calls(1))
        # Where the data are counts, one call may equal another by chance.
        if found in ("different", "unknown") or (found == "same" and size > 1):
            wider = stored.repeat(stored.calls(max(size, _SAMPLE)))
            found = "random" if (found, wider) == ("different", "same") else wider
        self._repeats = found in ("same", "different")
        if found != "different":
            return found == "same" or self._without_evidence()
        cause = self._suspect or "a file, a library or a program that it uses has changed"
        self._give_up(f"{self._name} no longer gives the values stored: {cause}")
        return False

    def to_try_again(self, stored: "Stored") -> list[int]:
        """The stored rows that raised, crashed or ran out of time, as the cause may be mended.

        Where unseeded noise decides which fail, a second chance would bias the survivors.
        """
        rows = _accidents(stored.outcome)
        if not rows:
            return []
        if self._repeats is None and stored.calls(1):
            self._repeats = stored.repeat(stored.calls(1)) == "same"
        some = rows[:_SAMPLE]
        if self._repeats is False and stored.mended(some) != stored.mended(some):
            return []
        # A batch is run again whole, so its rows are first tried alone.
        return rows if stored.request.grid.size == 1 else stored.mended(rows)

    def _begin_compiled(self) -> None:
        """The fingerprint covers all of such a problem but our own solver."""
        store, now = self._store, Record(state=f"Posterity {VERSION}")
        if store.provenance.records.get(self._kind, now).state != now.state:
            self._set_aside("another release of Posterity made them")
        store.provenance.records[self._kind] = now

    def _begin(self) -> None:
        store, is_versioned = self._store, self._store.problem.version is not None
        if not store.holds(self._is_simulator):
            return self._start_afresh()
        unrecorded = Record.unrecorded(self._reach)
        record = store.provenance.records.setdefault(self._kind, unrecorded)
        self._tracker = tracker = Tracker(record, self._reach, is_versioned)
        self._is_resuming = not record.finished and (record.overwrite or not store.overwrite)
        if path := tracker.changed_file():
            stale = f"{path} has changed, so it may be that {self._name} no longer gives"
            return self._give_up(f"{stale} the values stored")
        self._suspect, unseen = tracker.changed_setting(), tracker.unseen()
        if unseen and not self._is_resuming:
            self._give_up(
                f"{self._name} {unseen}, so nothing shows that they are current. "
                "With Problem(version=...), you can vouch for them yourself"
            )
            return
        record.finished, record.overwrite = False, store.overwrite
        if not is_versioned:
            self._sample = _LARGE_SAMPLE if self._suspect else _SAMPLE if unseen else 1

    def _start_afresh(self) -> None:
        store = self._store
        record = store.provenance.records[self._kind] = Record.new(self._reach, store.overwrite)
        self._tracker = Tracker(record, self._reach, store.problem.version is not None)
        self._sample, self._suspect = 0, ""

    def _give_up(self, why: str) -> None:
        """Costly simulations are given up only when asked, as the user may yet undo the change."""
        store = self._store
        if self._is_simulator and self._is_resuming and not store.overwrite:
            raise InputError(
                f"{store.root}: {why}. Undo the change to resume, or pass --overwrite "
                "(overwrite=True) to simulate afresh"
            )
        self._set_aside(why)
        self._start_afresh()

    def _set_aside(self, why: str) -> None:
        if self._store.holds(self._is_simulator):
            log.warning("The %s in %s are not reused: %s.", self._kind, self._store.root, why)
        self._store.set_aside(self._is_simulator)

    def _without_evidence(self) -> bool:
        """For a function that now fails, or differs from itself by noise that we cannot seed."""
        if self._suspect:
            self._give_up(f"{self._suspect}, and {self._name} does not repeat its values")
            return False
        assert self._tracker is not None
        if unseen := self._tracker.unseen():
            doubt = (
                f"Nothing shows that the {self._kind} from before the interruption are current: "
                f"{self._name} {unseen}, and does not repeat its values."
            )
            log.warning("%s", doubt)
            self._store.doubts.append(doubt)
        return True


@dataclass(frozen=True)
class Stored:
    """What the store has of one request."""

    request: Chunk
    outcome: Outcome
    """For all rows of the request, of which only those `found` mean anything."""
    found: NDArray[np.bool_]
    compute: Callable[[Calls], list[Outcome]]
    """Runs calls of the request again, and gives their outcomes in order."""

    def call_of(self, row: int) -> tuple[int, int]:
        request, grid = self.request, self.request.grid
        return max(grid.floor(row), request.start), min(grid.after(row), request.stop)

    def calls(self, size: int) -> Calls:
        """Stored calls from end to end of the request, with about `size` rows in all."""
        start, usable = self.request.start, self.found.copy()
        usable[[row - start for row in _accidents(self.outcome)]] = False
        rows = np.flatnonzero(usable) + start
        count = min(-(-size // self.request.grid.size), len(rows))
        chosen = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        return sorted(set(map(self.call_of, chosen.tolist())))

    def repeat(self, calls: Calls) -> Comparison:
        """How these calls compare with the stored ones; "random" if they differ from themselves."""
        first = self.compute(calls)
        found = _compare(first, self.outcome)
        if found != "different":
            return found
        again = Outcome(self.request.start, np.empty_like(self.outcome.values))
        for each in self.compute(calls):
            again.values[each.start - again.start : each.stop - again.start] = each.values
            again.reasons |= each.reasons
        return "different" if _compare(first, again) == "same" else "random"

    def mended(self, rows: list[int]) -> list[int]:
        """Those of the rows that now give an answer."""
        outcomes = self.compute([(row, row + 1) for row in rows])
        return [each.start for each in outcomes if not _accidents(each)]


def _accidents(outcome: Outcome) -> list[int]:
    """The rows that failed without an answer from the function, perhaps through no fault of θ."""
    return sorted(row for row, why in outcome.reasons.items() if not why.startswith("returned"))


def _compare(parts: list[Outcome], whole: Outcome) -> Comparison:
    """An exception or a timeout is no evidence either way."""
    left_out = {row for outcome in (whole, *parts) for row in _accidents(outcome)}
    rows = np.concatenate([np.arange(part.start, part.stop) for part in parts])
    compared = ~np.isin(rows, list(left_out))
    new = np.concatenate([part.values for part in parts])[compared]
    old = whole.values[rows[compared] - whole.start]
    if not len(new):
        return "unknown"
    with np.errstate(invalid="ignore"):
        is_same = np.array_equal(np.isfinite(new), np.isfinite(old)) and all(map(agree, new, old))
    return "same" if is_same else "different"
