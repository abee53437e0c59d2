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
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError
from posterity.simulation.inspection.dependencies import dependencies_of
from posterity.simulation.jobs.chunks import Chunk, Outcome, agree
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.store.directories import StoredValues
from posterity.simulation.store.provenance import Provenance, Record, Tracker
from posterity.version import VERSION

Calls: TypeAlias = list[tuple[int, int]]
Comparison: TypeAlias = Literal["same", "different", "random", "unknown"]

_SAMPLE, _LARGE_SAMPLE = 32, 100
"""Rows to repeat. They show a change to a tenth of the rows with a chance of 96% and 99.99%."""

log = logging.getLogger("posterity")


class Reuse:
    """The decision for the simulator with its summary, or for the likelihood."""

    def __init__(
        self, values: StoredValues, problem: ProblemSpec, provenance: Provenance, overwrite: bool
    ) -> None:
        self.doubts: list[str] = []
        """Why values that were reused may be outdated."""
        self._values, self._records, self._overwrite = values, provenance.records, overwrite
        self._root, self._is_versioned = values.folder.parents[1], problem.version is not None
        is_simulator = values.is_simulator
        self._kind = "simulations" if is_simulator else "likelihoods"
        self._name = "the simulator" if is_simulator else "log_likelihood"
        self._sample, self._changed_setting = 0, ""
        self._repeats: bool | None = None if is_simulator and not problem.compiled else True
        self._tracker: Tracker | None = None
        self._is_resuming = False
        if problem.compiled:
            self._begin_compiled()
        else:
            self._dependencies = dependencies_of(problem, is_simulator)
            if self._dependencies.may_read:
                from posterity.simulation.workers.process import stop_idle_workers

                stop_idle_workers()  # They may hold what they read for an earlier run.
            self._begin()

    def record_inputs(self, outcome: Outcome) -> None:
        """Record what a new outcome used, before it is stored."""
        if self._tracker is not None:
            self._tracker.add(outcome, self._name)

    def confirms(self, stored: "StoredRows") -> bool:
        """Repeat some of the stored calls, once in a run. If they differ, all are discarded."""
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
            return found == "same" or self._accepts_unconfirmed()
        cause = self._changed_setting or "a file, a library or a program that it uses has changed"
        self._discard_or_stop(f"{self._name} no longer gives the values stored: {cause}")
        return False

    def to_try_again(self, stored: "StoredRows") -> list[int]:
        """The stored rows that raised, crashed or ran out of time, as the cause may be mended.

        Where unseeded noise decides which fail, retrying would bias the share of failures.
        """
        rows = _aborted(stored.outcome)
        if not rows:
            return []
        if self._repeats is None and stored.calls(1):
            self._repeats = stored.repeat(stored.calls(1)) == "same"
        some = rows[:_SAMPLE]
        if self._repeats is False and stored.returning(some) != stored.returning(some):
            return []
        # A batch is run again whole, so its rows are first tried alone.
        return rows if stored.request.grid.size == 1 else stored.returning(rows)

    def _begin_compiled(self) -> None:
        """The fingerprint covers all of such a problem but our own solver."""
        now = Record(state=f"Posterity {VERSION}")
        if self._records.get(self._kind, now).state != now.state:
            self._discard("another release of Posterity made them")
        self._records[self._kind] = now

    def _begin(self) -> None:
        if not self._values.on_disk():
            return self._start_afresh()
        unrecorded = Record.unrecorded(self._dependencies)
        record = self._records.setdefault(self._kind, unrecorded)
        self._tracker = tracker = Tracker(record, self._dependencies, self._is_versioned)
        self._is_resuming = not record.finished and (record.overwrite or not self._overwrite)
        if path := tracker.changed_file():
            stale = f"{path} has changed, so it may be that {self._name} no longer gives"
            return self._discard_or_stop(f"{stale} the values stored")
        self._changed_setting, unseen = tracker.changed_setting(), tracker.unseen()
        if unseen and not self._is_resuming:
            self._discard_or_stop(
                f"{self._name} {unseen}, so nothing shows that they are current. "
                "With Problem(version=...), you can vouch for them yourself"
            )
            return
        record.finished, record.overwrite = False, self._overwrite
        if not self._is_versioned:
            self._sample = _LARGE_SAMPLE if self._changed_setting else _SAMPLE if unseen else 1

    def _start_afresh(self) -> None:
        record = self._records[self._kind] = Record.new(self._dependencies, self._overwrite)
        self._tracker = Tracker(record, self._dependencies, self._is_versioned)
        self._sample, self._changed_setting = 0, ""

    def _discard_or_stop(self, why: str) -> None:
        """Discard the values, or stop an unfinished run, whose user may yet undo the change."""
        if self._values.is_simulator and self._is_resuming and not self._overwrite:
            raise InputError(
                f"{self._root}: {why}. Undo the change to resume, or pass --overwrite "
                "(overwrite=True) to simulate afresh"
            )
        self._discard(why)
        self._start_afresh()

    def _discard(self, why: str) -> None:
        if self._values.on_disk():
            log.warning("The %s in %s are not reused: %s.", self._kind, self._root, why)
        self._values.discard()

    def _accepts_unconfirmed(self) -> bool:
        """For a function that now fails, or differs from itself by noise that we cannot seed."""
        if self._changed_setting:
            self._discard_or_stop(
                f"{self._changed_setting}, and {self._name} does not repeat its values"
            )
            return False
        assert self._tracker is not None
        if unseen := self._tracker.unseen():
            doubt = (
                f"Nothing shows that the {self._kind} from before the interruption are current: "
                f"{self._name} {unseen}, and does not repeat its values."
            )
            log.warning("%s", doubt)
            self.doubts.append(doubt)
        return True


@dataclass(frozen=True)
class StoredRows:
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
        usable[[row - start for row in _aborted(self.outcome)]] = False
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

    def returning(self, rows: list[int]) -> list[int]:
        """Those of the rows for which the function now returns."""
        outcomes = self.compute([(row, row + 1) for row in rows])
        return [each.start for each in outcomes if not _aborted(each)]


def _aborted(outcome: Outcome) -> list[int]:
    """The rows that raised, crashed or timed out, perhaps through no fault of θ."""
    return sorted(row for row, why in outcome.reasons.items() if not why.startswith("returned"))


def _compare(parts: list[Outcome], whole: Outcome) -> Comparison:
    """An exception or a timeout is no evidence either way."""
    left_out = {row for outcome in (whole, *parts) for row in _aborted(outcome)}
    rows = np.concatenate([np.arange(part.start, part.stop) for part in parts])
    compared = ~np.isin(rows, list(left_out))
    new = np.concatenate([part.values for part in parts])[compared]
    old = whole.values[rows[compared] - whole.start]
    if not len(new):
        return "unknown"
    with np.errstate(invalid="ignore"):
        is_same = np.array_equal(np.isfinite(new), np.isfinite(old)) and all(map(agree, new, old))
    return "same" if is_same else "different"
