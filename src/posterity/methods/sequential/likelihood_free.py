"""What `auto` does without a likelihood: focus, let two estimators compete, heed the verdict."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from posterity import checks
from posterity.estimators import Estimator
from posterity.methods.auto import learns_likelihood
from posterity.methods.base import Context
from posterity.methods.sequential.contest import best_fit
from posterity.methods.sequential.likelihood_learner import LikelihoodLearner
from posterity.methods.sequential.posterior_learner import PosteriorLearner, posterior_fit
from posterity.methods.sequential.rounds import Batch
from posterity.results import Fit, Verdict
from posterity.simulation import Runner


def likelihood_free_fit(context: Context, first: int, own: Estimator | None = None) -> Fit:
    """Fit with `first` simulations, and double them while the verdict asks and the limit allows."""
    runner, problem = context.runner, context.problem
    learner: LikelihoodLearner | PosteriorLearner
    if learns_likelihood(problem, own):
        learner = LikelihoodLearner(context, own)
        conclude = learner.fit
    else:
        learner = PosteriorLearner(context, own, first)
        conclude = partial(best_fit if own is None else _own_fit, context, learner)
    statuses, simulations = list[str](), first
    checking = checks.default_check_simulations(problem, first)
    while True:
        fit = conclude(learner.focus(simulations))
        if runner.remaining < checking + first or learner.rounds.is_late:
            break
        with _allowed(runner, checking):
            verdict = checks.judge(fit, runner, context.rng("verdict", len(statuses)), interim=True)
        statuses.append(verdict.status)
        if not _more_may_help(verdict):
            break
        simulations = runner.spent if runner.remaining > 2 * runner.spent else runner.remaining
    details = (
        {"method": "snle"} | fit.details | learner.rounds.details | {"interim_verdicts": statuses}
    )
    return dataclasses.replace(fit, details=details)


def _own_fit(context: Context, learner: PosteriorLearner, batch: Batch) -> Fit:
    """The user's estimator has no rival."""
    fit = posterior_fit(context, learner.final(batch.theta, batch.x), batch)
    return dataclasses.replace(fit, details={"method": "snpe"})


def _more_may_help(verdict: Verdict) -> bool:
    """Not if the checks were too weak, nor if no simulation resembles the data."""
    faults = {f.check: f.status for f in verdict.findings if f.status in ("doubtful", "failed")}
    return bool(set(faults) - {"power"}) and faults.get("typicality") != "failed"


@contextmanager
def _allowed(runner: Runner, simulations: int) -> Iterator[None]:
    """The checks spend all that they are given, so give them only so much."""
    limit, runner.limit = runner.limit, runner.spent + simulations
    try:
        yield
    finally:
        runner.limit = limit
