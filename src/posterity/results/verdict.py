"""Whether to trust a posterior, and why."""

from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal, TypeAlias

from posterity.archive import storable

Status: TypeAlias = Literal["passed", "doubtful", "failed"]
_BEST_FIRST: tuple[Status, ...] = ("passed", "doubtful", "failed")


@storable("finding")
@dataclass(frozen=True, eq=False)
class Finding:
    """What one check found. A "note" informs, and has no say in the verdict."""

    check: str
    status: Status | Literal["note"]
    message: str
    advice: str = ""
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    """The numbers and arrays behind the message, for plots and programs."""

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


@storable("verdict")
@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The worst of the findings. Without any evidence it is "doubtful"."""

    findings: tuple[Finding, ...] = ()

    @property
    def status(self) -> Status:
        """One of "passed", "doubtful" and "failed"."""
        found = {finding.status for finding in self.findings}
        return next((status for status in _BEST_FIRST[::-1] if status in found), "doubtful")

    @property
    def reasons(self) -> list[str]:
        """In plain words, worst first: what went wrong and what to try, or else what passed."""
        shown = ("passed",) if self.status == "passed" else ("failed", "doubtful")
        reasons = [str(each) for status in shown for each in self.findings if each.status == status]
        return reasons or ["This posterior has not been checked; posterity.check does that."]

    @property
    def notes(self) -> list[str]:
        """What is worth knowing, whatever the status."""
        return [str(finding) for finding in self.findings if finding.status == "note"]

    def __str__(self) -> str:
        return "\n".join([self.status, *(f"- {line}" for line in self.reasons + self.notes)])

    def __repr__(self) -> str:
        return f"<Verdict: {self.status}>"

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{escape(line)}</li>" for line in self.reasons + self.notes)
        return f"<p>Verdict: <b>{self.status}</b></p><ul>{lines}</ul>"
