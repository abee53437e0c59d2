"""What a run spent, and which of its simulations failed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from posterity.errors import InputError
from posterity.inference.supplied import Supplied
from posterity.methods import Context
from posterity.results import CUT_SHORT, Finding
from posterity.simulation import Runner, Store
from posterity.simulation.failures import RETURNED_NAN, TIMED_OUT, Failure
from posterity.simulation.label_order import LabelOrder

_MOST_REASONS = 20
_LISTED_FAILURES = 100


def accounts(fit: Sequence[Runner], checks: Runner) -> dict[str, Any]:
    """The "counts" and "failures" of run.json. Simulations that were reused count as spent."""
    logs = [log for each in (*fit, checks) for log in (each.failures, each.likelihood_failures)]
    counts = {
        "simulations": sum(each.spent for each in fit),
        "failed_simulations": sum(each.failed for each in fit),
        "reused_simulations": sum(each.failures.reused for each in fit),
        "likelihoods": sum(each.evaluations for each in fit),
        "check_simulations": checks.spent,
        "failed_check_simulations": checks.failed,
        "check_likelihoods": checks.evaluations,
    }
    reasons = sum((log.reasons for log in logs), Counter())
    first = failures_of(*fit, checks)[:_LISTED_FAILURES]
    failures = {
        "reasons": dict(reasons.most_common(_MOST_REASONS)),
        "first": [{"theta": each.theta.tolist(), "reason": each.reason} for each in first],
        "traceback": next((log.traceback for log in logs if log.traceback), None),
    }
    return {"counts": counts, "failures": failures}


def failures_of(*runners: Runner) -> list[Failure]:
    logs = [log for each in runners for log in (each.failures, each.likelihood_failures)]
    return [failure for log in logs for failure in log.records]


def label_order(supplied: Supplied | None, *runners: Runner) -> LabelOrder:
    """The labels of all the run's simulations. A file and a simulator that disagree are refused."""
    order = LabelOrder()
    for runner in runners:
        order.add(runner.failures.order.axes, "the simulator returns its labels in changing order")
    if supplied is not None:
        cause = "simulations_from has the simulator's labels in another order"
        order.add(supplied.order.axes, cause)
    return order


@contextmanager
def blaming_time(*contexts: Context) -> Iterator[None]:
    """A method that is left with too few simulations cannot know that time was the cause."""
    try:
        yield
    except InputError as error:
        runner = next((each.runner for each in contexts if each.runner.cut_short), None)
        if runner is None:
            raise
        failed = f" ({runner.failed:,} failed)" if runner.failed else ""
        raise InputError(
            f"time ran out after {runner.spent:,} runs of the simulator{failed}, too few for a "
            "fit; raise max_time (--max-time)"
        ) from error


def run_findings(context: Context, supplied: Supplied | None, *refits: Context) -> list[Finding]:
    """What the user should know of how the fit's simulations went."""
    runner = context.runner
    findings = [CUT_SHORT] if any(each.cut_short for each in (context, *refits)) else []
    if supplied is not None and runner.unused == len(supplied):
        raise InputError("simulations_from: this method, on this problem, has no use for them")
    if runner.unused:
        message = f"{runner.unused:,} of the simulations in the file were not used."
        findings.append(Finding("supplied", "note", message))
    return findings + _failure_findings(runner)


def store_findings(store: Store | None) -> list[Finding]:
    advice = (
        "If nothing that it uses has changed, the posterior stands; --overwrite simulates afresh. "
        "For a resumed run to pass, draw all noise from rng, or give Problem(version=...)."
    )
    return [Finding("stored", "doubtful", each, advice) for each in (store.doubts if store else ())]


def _failure_findings(runner: Runner) -> list[Finding]:
    """A posterior is given that the simulator works, which the user should know if it did not."""
    findings = []
    for kind, log in (
        ("simulations", runner.failures),
        ("likelihoods", runner.likelihood_failures),
    ):
        if log.failed and (kind == "simulations" or log.reasons[RETURNED_NAN] < log.failed):
            reasons = "; ".join(f"{n:,} {reason}" for reason, n in log.reasons.most_common(3))
            reasons += log.diagnosis(runner.problem)
            message = f"{log.failed:,} of the fit's {log.calls:,} {kind} failed: {reasons}."
            advice = "The posterior gives no weight to a θ that always fails."
            if any(reason.startswith(TIMED_OUT) for reason in log.reasons):
                advice += " Raise the timeout if such a θ is slow rather than impossible."
            values = {"failed": log.failed, kind: log.calls}
            findings.append(Finding(f"failed-{kind}", "note", message, advice, values))
    return findings
