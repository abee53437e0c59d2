"""What `auto` does without a likelihood: fit, check, and simulate more while that may help."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from posterity import checks
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.sequential.likelihood_learner import LikelihoodLearner
from posterity.methods.sequential.posterior_learner import PosteriorLearner
from posterity.methods.sequential.search import TemperedBatch
from posterity.methods.sequential.selection import selected_fit
from posterity.methods.snle import Snle
from posterity.methods.snpe import Snpe
from posterity.methods.structure import DataReading
from posterity.results import Fit, Verdict
from posterity.simulation import Runner


def likelihood_free_fit(
    context: Context, first: int, own: Estimator | None = None, of_likelihood: bool = False
) -> Fit:
    """Fit with `first` simulations, and double them while the verdict asks and the limit allows."""
    runner, problem = context.runner, context.problem
    learner: LikelihoodLearner | PosteriorLearner
    reading = DataReading.of(context, own, 0 if of_likelihood else first)
    context, own = reading.context, reading.estimator
    learner = (
        LikelihoodLearner(context, own) if of_likelihood else Snpe(own).learner(context, first)
    )
    conclude: Callable[[TemperedBatch], Fit] = learner.fit
    if isinstance(learner, PosteriorLearner) and own is None and not context.cross_validates:
        conclude = partial(selected_fit, context, learner)
    statuses, simulations = list[str](), first
    checking = checks.default_check_simulations(problem, first)
    checking *= not (context.cross_validates and isinstance(learner, PosteriorLearner))
    for attempt in range(runner.remaining.bit_length()):
        fit = reading.restored(conclude(learner.focus(simulations)))
        if runner.remaining < checking + first or learner.search.rounds.is_late:
            break
        with _allowed(runner, checking):
            verdict = checks.judge(
                fit,
                runner,
                context.rng("verdict", attempt),
                interim=True,
                cross_validates=context.cross_validates,
            )
        statuses.append(verdict.status)
        if not _more_may_help(verdict):
            break
        simulations = runner.spent if runner.remaining > 2 * runner.spent else runner.remaining
    details = {"method": (Snle if of_likelihood else Snpe).name} | fit.details
    details |= learner.details | {"interim_verdicts": statuses}
    return dataclasses.replace(fit, details=details)


def _more_may_help(verdict: Verdict) -> bool:
    """Not if only the checks lacked simulations, nor if no simulation resembles the data.

    Nor if the data plainly have another structure than the one that the user chose.
    """
    faults = [each for each in verdict.findings if each.is_fault]
    is_atypical = any(each.subject == "both" and each.status == "failed" for each in faults)
    is_misread = any(each.values.get("structure") and each.status == "failed" for each in faults)
    return any(each.basis != "none" for each in faults) and not (is_atypical or is_misread)


@contextmanager
def _allowed(runner: Runner, simulations: int) -> Iterator[None]:
    """The checks spend all that they are given, so give them only so much."""
    limit, runner.limit = runner.limit, runner.spent + simulations
    try:
        yield
    finally:
        runner.limit = limit
