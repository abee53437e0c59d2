"""Trials whose likelihood is known: a line with normal noise, and a choice with a time."""

import numpy as np
from scipy import special, stats

import posterity as po

LINE = po.Prior({"slope": po.priors.Uniform(-2, 2), "sd": po.priors.Uniform(0.5, 2)})


def line(theta, rng, covariates):
    return rng.normal(theta[..., 0] * covariates[..., 0], theta[..., 1])


def line_density(theta, x, covariates):
    slope, sd = theta.T
    return -0.5 * ((x.T[0] - slope * covariates.T[0]) / sd) ** 2 - np.log(sd * (2 * np.pi) ** 0.5)


def line_problem(trials=60, simulator=line, seed=0, levels=(-1.0, 0.5, 1.0, 2.0), **options):
    covariates = np.resize(levels, (trials, 1))
    x = line(np.array([0.7, 1.1]), np.random.default_rng(seed), covariates)
    options = {"batched": True, "replicates": True, "covariates": covariates, **options}
    return po.Problem(LINE, simulator, x, **options)


def line_draws(problem, n=4000):
    """Of the true posterior, from a grid."""
    rng = np.random.default_rng(0)
    theta = LINE.sample(150_000, seed=rng)
    x, c = problem.observed[:, 0], problem.covariates[:, 0]
    squares = x @ x - 2 * theta[:, 0] * (x @ c) + theta[:, 0] ** 2 * (c @ c)
    weights = special.softmax(-0.5 * squares / theta[:, 1] ** 2 - len(x) * np.log(theta[:, 1]))
    return theta[rng.choice(len(theta), n, p=weights)]


def choice(theta, rng, covariates):
    """A choice, and a time that starts at an edge and is cut off at a deadline of 2."""
    drift, edge = theta.T
    chosen = rng.random(len(theta)) < special.expit(drift * covariates[:, 0])
    return np.column_stack([np.minimum(edge + rng.gamma(3, 0.2 + 0.1 * chosen), 2), chosen])


def choice_density(theta, x, covariates):
    (drift, edge), (time, chosen) = theta.T, x.T
    waiting = stats.gamma(3, scale=0.2 + 0.1 * chosen)
    timed = np.where(time < 2, waiting.logpdf(time - edge), waiting.logsf(2 - edge))
    return timed + special.log_expit((2 * chosen - 1) * drift * covariates[:, 0])


CHOICE = po.Prior({"drift": po.priors.Uniform(0, 3), "edge": po.priors.Uniform(0.1, 0.6)})


def assert_right(draws, reference):
    sd = reference.std(axis=0)
    assert np.abs((draws.mean(axis=0) - reference.mean(axis=0)) / sd).max() < 0.5
    assert ((draws.std(axis=0) > 0.85 * sd) & (draws.std(axis=0) < 1.35 * sd)).all()
