"""What `infer` and `train` do alike around a fit: its runners, its findings and its statistics."""

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from posterity.checks.budget import BUDGET
from posterity.errors import InputError
from posterity.inference.setup import Options
from posterity.methods import Context, Method
from posterity.priors import Prior
from posterity.results import CUT_SHORT, Finding
from posterity.simulation import Problem, Runner, Store
from posterity.simulation.failures import RETURNED_NAN, TIMED_OUT, Failure, FailureLog
from posterity.simulation.label_order import LabelOrder

_MOST_REASONS, _LISTED_FAILURES = 20, 100
"""They keep run.json small. The table of failures has them all."""

_LOCAL_SHARE = 0.2
"""Of the fit's simulations: how many the test of `checks/local_errors.py` may add by default."""

_logger = logging.getLogger("posterity")


class InferenceRun:
    """One fit and its checks. Its clock starts when it is made."""

    def __init__(self, problem: Problem, method: Method, options: Options) -> None:
        self._started = self._fitted = time.perf_counter()
        self._method, self._options = method, options
        self.contexts = [options.context(problem, method)]
        """The fit's, and then that of each repeat at tighter tolerances."""
        self._local_runners = list[Runner]()
        self._cut_short = False

    @contextmanager
    def fitting(self) -> Iterator[Context]:
        """The block in which the method runs."""
        context = self.contexts[0]
        budget = f"{context.runner.limit:,}"
        _logger.info("Fitting by %s, with a budget of %s.", self._method.name, budget)
        with reporting_timeout(context):
            yield context
        if context.history is not None:
            context.history.save()
        self._fitted = time.perf_counter()
        self._cut_short = any(each.cut_short for each in self.contexts)

    @cached_property
    def check_runner(self) -> Runner:
        return self._options.check_runner(self.contexts[-1].problem, self.contexts[0].runner)

    @property
    def spare_simulations(self) -> int:
        """For `local_runner`: a share of the fit's, or what the others leave of a stated budget."""
        if self.contexts[0].problem.simulator is None:
            return 0
        if self._options.check_simulations is None:
            return int(_LOCAL_SHARE * self.contexts[0].runner.spent)
        return self.check_runner.remaining - BUDGET.cases - BUDGET.predictive

    def local_runner(self, count: int) -> Runner:
        """For so many simulations at a posterior, in a stream that leaves the test cases alone."""
        if self._options.check_simulations is not None:
            self.check_runner.limit = (self.check_runner.limit or 0) - count
        options = dataclasses.replace(self._options, check_simulations=count)
        self._local_runners.append(options.check_runner(self.check_runner.problem, stream="local"))
        return self._local_runners[-1]

    def findings(self) -> list[Finding]:
        """What the user should know of how the fit's simulations went."""
        runner, precomputed = self.contexts[0].runner, self._options.precomputed
        findings = [CUT_SHORT] if self._cut_short else []
        if precomputed is not None and runner.unused == len(precomputed):
            raise InputError("simulations_from: this method, on this problem, has no use for them")
        if precomputed is not None and runner.unused:
            message = f"{runner.unused:,} of the simulations in the file were not used."
            findings.append(Finding("supplied", "note", message))
        return findings + _failure_findings(runner) + _store_findings(self._options.store)

    def label_order(self) -> LabelOrder:
        """The labels of all the simulations. A file and a simulator that disagree are refused."""
        order = LabelOrder()
        for runner in self._runners:
            cause = "the simulator returns its labels in changing order"
            order.add(runner.failures.order.axes, cause)
        if self._options.precomputed is not None:
            cause = "simulations_from has the simulator's labels in another order"
            order.add(self._options.precomputed.order.axes, cause)
        return order

    def failures(self) -> list[Failure]:
        prior = self.contexts[0].problem.prior
        return [_in_population(each, prior) for log in self._logs for each in log.records]

    def statistics(self, findings: Sequence[Finding]) -> dict[str, Any]:
        """For run.json, once the checks are done. Simulations that were reused count as spent."""
        fit, checks = self._runners[: len(self.contexts)], self._runners[len(self.contexts) :]
        reasons = sum((each.reasons for each in self._logs), Counter())
        first = self.failures()[:_LISTED_FAILURES]
        return {
            "seed": self._options.seed,
            "counts": {
                "simulations": sum(each.spent for each in fit),
                "failed_simulations": sum(each.failed for each in fit),
                "reused_simulations": sum(each.failures.reused for each in fit),
                "likelihoods": sum(each.evaluations for each in fit),
                "check_simulations": sum(each.spent for each in checks),
                "failed_check_simulations": sum(each.failed for each in checks),
                "check_likelihoods": sum(each.evaluations for each in checks),
            },
            "failures": {
                "reasons": dict(reasons.most_common(_MOST_REASONS)),
                "first": [{"theta": each.theta.tolist(), "reason": each.reason} for each in first],
                "traceback": next((each.traceback for each in self._logs if each.traceback), None),
            },
            "timings": {
                "fit": self._fitted - self._started,
                "checks": time.perf_counter() - self._fitted,
            },
            "cut_short": CUT_SHORT in findings,
        }

    @property
    def _runners(self) -> list[Runner]:
        return [*(each.runner for each in self.contexts), self.check_runner, *self._local_runners]

    @property
    def _logs(self) -> list[FailureLog]:
        return [log for each in self._runners for log in (each.failures, each.likelihood_failures)]


@contextmanager
def reporting_timeout(*contexts: Context) -> Iterator[None]:
    """Name time as the cause of too few simulations, which the method cannot know."""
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


def _in_population(failure: Failure, prior: Prior) -> Failure:
    """If it is of a single row, its group's values stand in the place of the typical ones."""
    if prior.hierarchy is None or len(failure.theta) == prior.dim:
        return failure
    theta = np.full(prior.dim, np.nan)
    theta[prior.hierarchy.pooled_columns] = failure.theta
    return Failure(theta, failure.reason)


def _store_findings(store: Store | None) -> list[Finding]:
    advice = (
        "If nothing that it uses has changed, the posterior stands; --overwrite simulates afresh. "
        "For a resumed run to pass, draw all noise from rng, or give Problem(version=...)."
    )
    return [Finding("stored", "doubtful", each, advice) for each in (store.doubts if store else ())]


def _failure_findings(runner: Runner) -> list[Finding]:
    """The posterior is conditional on success, so the user is told of any failures."""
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
