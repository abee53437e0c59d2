"""Problems whose posterior is known, and posteriors that are wrong in a known way."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import posterity as po
from posterity.arrays import generator
from posterity.results import Conditioned, Fit
from posterity.simulation import Runner


def gaussian_problem(observed=(0.5, -1.0), noise=1.0, likelihood=False, **options):
    """θ ~ N(0, I) and x = θ + noise."""
    observed = np.asarray(observed, dtype=float)
    prior = po.Prior({name: po.priors.Normal(0, 1) for name in "abcdefghij"[: observed.shape[-1]]})

    def simulate(theta, rng):
        return theta + noise * rng.standard_normal(theta.shape)

    def log_likelihood(theta):
        return np.nansum(stats.norm.logpdf(observed, theta, noise), axis=1)

    options |= {"log_likelihood": log_likelihood} if likelihood else {}
    return po.Problem(prior, simulate, observed, batched=True, **options)


@dataclass(frozen=True)
class GaussianPosterior:
    """The posterior of `gaussian_problem`, moved by `shift` standard deviations and widened."""

    shift: float = 0.0
    width: float = 1.0
    noise: float = 1.0

    def moments(self, x):
        x = np.asarray(x)
        rows = x if x.ndim == 3 else x[:, None]
        variance = 1 / (1 + (~np.isnan(rows)).sum(axis=1) / self.noise**2)
        sd = np.sqrt(variance)
        return variance * np.nansum(rows, axis=1) / self.noise**2 + self.shift * sd, self.width * sd

    def sample(self, x, n, seed=0):
        mean, sd = self.moments(x)
        noise = generator(seed).standard_normal((len(mean), n, mean.shape[1]))
        return mean[:, None] + sd[:, None] * noise

    def log_prob(self, theta, x):
        return stats.norm.logpdf(theta, *self.moments(x)).sum(axis=1)


def gaussian_pairs(n, seed=0, dim=2):
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal((n, dim))
    return theta, theta + rng.standard_normal((n, dim))


def judged(problem, conditional=None, distribution=None, budget=None, **fields):
    """The verdict that `infer` would give such a fit."""
    distribution = distribution or Conditioned(conditional, problem.x_observed)
    limit = po.checks.default_check_simulations(problem) if budget is None else budget
    runner = Runner(problem, limit=limit, workers=1)
    verdict = po.checks.judge(Fit(distribution, conditional=conditional, **fields), runner)
    assert runner.spent + runner.evaluations <= limit
    return verdict


def statuses(verdict):
    return {finding.check: finding.status for finding in verdict.findings}


def finding(verdict, check):
    return next(each for each in verdict.findings if each.check == check)
