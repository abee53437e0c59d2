"""Whether to trust a posterior, and why."""

from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Literal, TypeAlias

from posterity.archive import TRANSIENT, storable
from posterity.text import printable

Status: TypeAlias = Literal["passed", "doubtful", "failed"]
Subject: TypeAlias = Literal["time", "both", "computation", "either", "model"]

_BEST_FIRST: tuple[Status, ...] = ("passed", "doubtful", "failed")
_HEADLINES: dict[Subject, str] = {
    "time": "The computation ran out of time.",
    "both": "The data are unlike the model's simulations, so the computation cannot be trusted.",
    "computation": "The computation did not pass its checks.",
    "either": "The fit to the data is poor, and either the computation or the model is at fault.",
    "model": "The model does not fit the data; the computation passed its checks.",
}
"""By the cause of a verdict. Each cause can bring about the faults of those below it."""
_TIME_ADVICE = "Raise the time limit, max_time (--max-time), or leave it out."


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
    subject: Subject = "computation"
    """What it bears on: "computation", "model", "either" of them, "both", or the "time" limit."""
    basis: Literal["run", "cases", "none"] = "run"
    """What it rests on: this "run", the posterior's ranks on simulated test "cases", or "none" if
    it says that a check lacked the simulations to tell."""

    @property
    def is_fault(self) -> bool:
        """Whether it keeps a verdict from passing."""
        return self.status in ("doubtful", "failed")

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


CUT_SHORT = Finding(
    "time",
    "note",
    "The time limit cut this run short, so the same seed may not repeat it.",
    subject="time",
)


@storable("verdict")
@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The worst of the findings. Without any evidence it is "doubtful".

    It leaves out notes on the model and the data that rest on a computation that is in doubt. If
    time ran out, it advises nothing but more time.
    """

    findings: tuple[Finding, ...] = ()
    checked: str | None = field(default=None, metadata=TRANSIENT)
    """The `checks.stamp` of the problem that the checks simulated."""

    def __post_init__(self) -> None:
        findings = self.findings
        cut_short = next((each for each in findings if each.subject == "time"), None)
        doubted = {each.subject for each in findings if each.is_fault}
        # A note on the model assumes that the posterior is right, so it goes if that is in doubt.
        unsupported: tuple[Subject, ...] = ("model",) if doubted - {"model"} else ()
        if cut_short or "computation" in doubted:
            unsupported = ("model", "either")
        kept = [f for f in findings if f.status != "note" or f.subject not in unsupported]
        if cut_short:  # Its advice comes first, and replaces all other.
            kept = [replace(f, advice="") if f.is_fault else f for f in kept if f.subject != "time"]
            if doubted:
                cut_short = replace(cut_short, status=self.status, advice=_TIME_ADVICE)
            kept.insert(0, cut_short)
        object.__setattr__(self, "findings", tuple(kept))

    @property
    def status(self) -> Status:
        """One of "passed", "doubtful" and "failed"."""
        found = {finding.status for finding in self.findings}
        return next((status for status in _BEST_FIRST[::-1] if status in found), "doubtful")

    @property
    def cause(self) -> Subject | None:
        """What kept it from passing: "computation", "model", "either", "both" or "time"."""
        if self.status == "passed":
            return None
        found = {each.subject for each in self.findings if each.is_fault or each.subject == "time"}
        return next((subject for subject in _HEADLINES if subject in found), "computation")

    @property
    def is_computation_sound(self) -> bool:
        """Whether the computation finished and passed, so that its draws describe the data."""
        is_late = any(each.subject == "time" for each in self.findings)
        return self.cause in (None, "model") and not is_late

    @property
    def headline(self) -> str:
        """One sentence that says whether the status is about the computation or the model."""
        if all(each.status == "note" for each in self.findings):
            return "The computation has not been checked."
        if self.cause is not None:
            return _HEADLINES[self.cause]
        of_model = {each.status for each in self.findings if each.subject in ("model", "either")}
        if "note" in of_model:
            return "The computation passed its checks; see the notes on the model and the data."
        if of_model:
            return "The computation passed its checks, and so did the model's fit to the data."
        return "The computation passed its checks."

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
        lines = (f"- {printable(line)}" for line in self.reasons + self.notes)
        return "\n".join([f"{self.status}: {self.headline}", *lines])

    def __repr__(self) -> str:
        return f"<Verdict: {self.status}. {self.headline}>"

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{escape(line)}</li>" for line in self.reasons + self.notes)
        return f"<p>Verdict: <b>{self.status}</b>. {escape(self.headline)}</p><ul>{lines}</ul>"
