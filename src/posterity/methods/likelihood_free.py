"""What `auto` does without a likelihood: focus, let two estimators compete, heed the verdict."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy import special

from posterity import checks
from posterity.arrays import Floats
from posterity.estimators import Fitted
from posterity.methods import pairs, snle
from posterity.methods.base import Context
from posterity.methods.likelihoods import Likelihood, learned_and_tested
from posterity.methods.rounds import Batch
from posterity.methods.snpe import PosteriorLearner, posterior_fit
from posterity.methods.surrogates import held_out_count, surrogate_fit
from posterity.results import Fit, Verdict
from posterity.simulation import Runner

_MOST_EMULATED_VALUES = 1_500_000
_MOST_CASES, _CONTRASTS = 300, 511
_SHARES = {"snpe": 0.0, "snpe+snle": 0.5, "snle": 1.0}
"""The learned likelihood's share in the logarithm of each contestant."""


def likelihood_free_fit(context: Context, first: int) -> Fit:
    """Fit with `first` simulations, and double them while the verdict asks and the limit allows."""
    runner, problem = context.runner, context.problem
    learner: snle.LikelihoodLearner | PosteriorLearner
    if problem.replicates:
        learner, conclude = snle.LikelihoodLearner(context, None), partial(_by_likelihood, context)
    else:
        learner = PosteriorLearner(context, None, first)
        conclude = partial(_by_contest, context, learner)
    statuses, simulations = [], first
    checking = checks.default_check_simulations(problem, first)
    while True:
        fit = conclude(learner.focus(simulations))
        if runner.remaining < checking + first or learner.rounds.is_late:
            break
        with _allowed(runner, checking):
            verdict = checks.judge(fit, runner, context.rng("verdict", len(statuses)))
        statuses.append(verdict.status)
        if not _more_may_help(verdict):
            break
        simulations = runner.spent if runner.remaining > 2 * runner.spent else runner.remaining
    details = fit.details | learner.rounds.details | {"interim_verdicts": statuses}
    return dataclasses.replace(fit, details=details)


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


def _by_likelihood(context: Context, batch: Batch) -> Fit:
    model = learned_and_tested(context, None, batch.theta, batch.x, context.problem.x_observed)
    return _named(snle.likelihood_fit(context, model, batch), "snle")


def _by_contest(context: Context, learner: PosteriorLearner, batch: Batch) -> Fit:
    """The posterior estimator, the likelihood estimator or their geometric mean, whichever wins."""
    observed, cut = context.problem.x_observed, len(batch.x) - held_out_count(batch.x)
    x = pairs.as_observed(batch.x, observed)
    alike = (np.isnan(x) == np.isnan(observed)).reshape(len(x), -1).all(axis=1)
    cases = cut + np.flatnonzero(alike[cut:])[:_MOST_CASES]
    if batch.near or x.size > _MOST_EMULATED_VALUES or len(cases) < 100 or context.out_of_time:
        return _named(posterior_fit(context, learner.final(batch.theta, batch.x), batch), "snpe")
    fitted = learner.final(batch.theta[:cut], batch.x[:cut])
    model = learned_and_tested(context, None, batch.theta, batch.x, observed)
    scores = _contest(fitted, model, batch, x, cases)
    winner = max(scores, key=scores.__getitem__)
    if winner == "snpe":
        fit = posterior_fit(context, fitted, batch)
    elif winner == "snle":
        fit = snle.likelihood_fit(context, model, batch)
    else:

        def log_likelihood(theta: Floats) -> Floats:
            return _log_likelihoods(fitted, model, batch, theta, observed).mean(axis=0)

        fit = surrogate_fit(batch.region, log_likelihood, context.seed, deadline=context.deadline)
        fit = dataclasses.replace(
            fit, conditional=fitted, region=batch.region, simulated=pairs.for_checks(batch.x)
        )
    return _named(dataclasses.replace(fit, details={"held_out_scores": scores}), winner)


def _log_likelihoods(
    fitted: Fitted, model: Likelihood, batch: Batch, theta: Floats, x: Floats
) -> Floats:
    """What each estimator takes the log likelihood to be, up to a constant."""
    implied = fitted.log_ratio(theta, x[None]) - batch.region.log_taper(theta)
    return np.stack([implied, model.log_likelihood(theta, x)])


def _contest(
    fitted: Fitted, model: Likelihood, batch: Batch, x: Floats, cases: np.ndarray
) -> dict[str, float]:
    """The mean log chance that each gives the true θ of a held-out dataset, among many others."""
    totals, shares = np.zeros(len(_SHARES)), np.array([*_SHARES.values()])
    for index, case in enumerate(cases):
        others = (index * _CONTRASTS + np.arange(_CONTRASTS)) % cases[0]
        logs = _log_likelihoods(fitted, model, batch, batch.theta[[case, *others]], x[case])
        mixed = np.column_stack([1 - shares, shares]) @ np.nan_to_num(logs, nan=-1e30, neginf=-1e30)
        # One case that an estimator gets badly wrong must not decide alone.
        totals += np.maximum(special.log_softmax(mixed, axis=1)[:, 0], -15)
    return dict(zip(_SHARES, (totals / len(cases)).tolist(), strict=True))


def _named(fit: Fit, method: str) -> Fit:
    return dataclasses.replace(fit, details={"method": method, **fit.details})
