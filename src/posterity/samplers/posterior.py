"""The posterior of any batched likelihood, with its evidence and the checks on both."""

from collections.abc import Callable

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.results import CUT_SHORT, Fit, Pool
from posterity.samplers.answer import POOL, Answer
from posterity.samplers.spreading import spread_from_peaks
from posterity.samplers.target import Source, Target
from posterity.samplers.tempering import temper_from_prior

FEWEST_EVALUATIONS = 500


def sample_posterior(
    prior: Prior,
    log_likelihood: Callable[[Floats], Floats],
    *,
    rng: np.random.Generator,
    evaluations: int = 20_000_000,
    deadline: float | None = None,
    misfit: Callable[[Floats], Floats] | None = None,
) -> Fit:
    """Draws, the evidence and their diagnostics, from at most `evaluations` likelihoods.

    `log_likelihood` takes (n, d) linear θ and gives n values, −∞ for a failure. With a `misfit`,
    as `Problem.misfit_job` describes it, the search climbs. Otherwise it tempers.
    """
    if evaluations < FEWEST_EVALUATIONS:
        raise InputError(f"simulations must be at least {FEWEST_EVALUATIONS} for this method")
    target = Target(prior, log_likelihood, evaluations, deadline, misfit)
    return _fit(spread_from_peaks(target, rng) or temper_from_prior(target, rng), target, rng)


def _fit(answer: Answer, target: Target, rng: np.random.Generator) -> Fit:
    prior = target.prior

    def more(n: int, rng: np.random.Generator) -> Floats:
        if answer.more is None:
            return _stand_in_draws(prior, answer.stand_in, n, rng)
        return prior.from_real(answer.more(n, rng))

    def density(theta: Floats) -> Floats:
        values = prior.log_prob(theta)
        inside = values > -np.inf
        if inside.any():
            values[inside] += target.log_likelihood(theta[inside]) - (answer.log_evidence or 0)
        return values

    theta = prior.from_real(answer.u) if len(answer.u) else more(POOL, rng)
    pool = Pool(theta, more, None if answer.log_evidence is None else density)
    details = {"likelihood_evaluations": target.spent, **answer.details}
    findings = (*answer.findings, CUT_SHORT) if target.cut_short else answer.findings
    return Fit(pool, answer.log_evidence, answer.error, findings, details=details)


def _stand_in_draws(prior: Prior, source: Source, n: int, rng: np.random.Generator) -> Floats:
    """For a run that did not pass, and that cannot afford better ones."""
    theta = np.empty((0, prior.dim))
    for _ in range(1000):
        u = source.sample(n, rng)
        batch = prior.from_real(u[np.isfinite(u).all(axis=1)])
        theta = np.concatenate([theta, batch[prior.log_prob(batch) > -np.inf]])
        if len(theta) >= n:
            break
    return theta[:n]
