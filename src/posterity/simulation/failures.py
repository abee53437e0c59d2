"""The record of failed calls, and when there are too many to go on."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats, failed_rows, parameter_values
from posterity.simulation.jobs.chunks import Outcome
from posterity.simulation.label_order import LabelOrder
from posterity.simulation.spec import ProblemSpec

RETURNED_NAN = "returned NaN"
TIMED_OUT = "ran past the timeout"
MOST_RECORDS = 10_000

_DIAGNOSED = 20
"""How many failed θ the problem is asked to explain."""
_MISREAD_THETA = ("raised IndexError: only integers", "raised AttributeError: 'numpy.ndarray'")


@dataclass(frozen=True)
class _StopRule:
    """When a function fails so often at the start of a run that it must be broken."""

    calls: int = 200
    share: float = 0.98
    """Of those calls, raised or crashed. A run that works this rarely could not be afforded."""
    slow_calls: int = 20
    slow_seconds: float = 10.0
    """If none has worked in this time, fewer calls are enough, to spare the user the wait."""
    nans: int = 1000
    """A sound simulator may return NaN on most of a wide prior, so that takes more calls."""


_STOP = _StopRule()


def timed_out(timeout: float | None) -> str:
    return f"{TIMED_OUT} of {timeout or 0:g} s"


@dataclass(frozen=True, eq=False)
class Failure:
    """A θ at which the user's function failed, and how."""

    theta: Floats
    reason: str


@dataclass
class FailureLog:
    """All failures by reason, and the first 10,000 with their θ."""

    calls: int = 0
    failed: int = 0
    reused: int = 0
    """How many of the calls were answered from the store or from a file."""
    reasons: Counter[str] = field(default_factory=Counter)
    records: list[Failure] = field(default_factory=list)
    traceback: str = ""
    """Of the first exception."""
    seconds: float = 0.0
    has_worked: bool = False
    """Whether enough calls have worked that the run will not be stopped."""
    order: LabelOrder = field(default_factory=LabelOrder)
    """Each worker knows only the labels of its own calls; this holds those of all."""

    def add(self, theta: Floats, outcome: Outcome) -> None:
        rows = np.flatnonzero(failed_rows(outcome.values))
        self.calls += len(theta)
        self.failed += len(rows)
        self.seconds += outcome.seconds
        self.has_worked |= self.calls - self.failed > (1 - _STOP.share) * _STOP.calls
        if not len(rows):
            return
        self.traceback = self.traceback or outcome.traceback
        self.reasons.update(outcome.reasons.values())
        if len(rows) > len(outcome.reasons):
            self.reasons[RETURNED_NAN] += len(rows) - len(outcome.reasons)
        for row in rows[: MOST_RECORDS - len(self.records)].tolist():
            reason = outcome.reasons.get(outcome.start + row, RETURNED_NAN)
            self.records.append(Failure(theta[row].copy(), reason))

    def should_stop(self, is_last: bool = False) -> bool:
        """Whether to stop the run. `is_last` says that its budget is spent."""
        if self.has_worked:
            return False
        none_worked = self.failed == self.calls
        crashed = self.failed - self.reasons[RETURNED_NAN]
        is_slow = crashed >= _STOP.slow_calls and self.seconds > _STOP.slow_seconds
        return crashed >= _STOP.share * _STOP.calls or (
            none_worked and (is_slow or is_last or self.calls >= _STOP.nans)
        )

    def describe(self, name: str, problem: ProblemSpec) -> str:
        """One example, and the user's own traceback if there is one."""
        reason = self.reasons.most_common(1)[0][0]
        example = next((each for each in self.records if each.reason == reason), self.records[0])
        values = parameter_values(problem.prior.names, example.theta)
        is_misread = self.failed == self.calls and reason.startswith(_MISREAD_THETA)
        hint = "θ is a plain array, with the parameters in the prior's order.\n" * is_misread
        return (
            f"{name} failed for {self.failed:,} of {self.calls:,} θ; at {values} it "
            f"{example.reason}{self.diagnosis(problem)}\n{hint}{self.traceback}"
        ).strip()

    def diagnosis(self, problem: ProblemSpec) -> str:
        """The end of a sentence: what the problem itself can say of the first failures."""
        theta = np.array([each.theta for each in self.records[:_DIAGNOSED]])
        causes = problem.failures(theta).most_common(3)
        listed = "; ".join(f"{count}: {cause}" for cause, count in causes)
        return f" (of the first {len(theta)}, {listed})" if causes else ""
