"""Awkward problems that each of these methods must get right."""

import time

import numpy as np
import pytest
from known_problems import Triangle
from scipy import stats

import posterity as po
from posterity.methods import Context, method_class
from posterity.simulation import Runner

pytestmark = pytest.mark.slow
every_method = pytest.mark.parametrize(
    "method", ["flexcode", "nqe", "transport", "carl", "amnre", "jana", "pfn"]
)


def fit_of(problem, method, simulations):
    return method_class(method)().run(Context(Runner(problem, limit=simulations, workers=1)))


def assert_matches(draws, theta, log_weights):
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(theta, axis=0, weights=weights)
    sd = np.sqrt(np.average((theta - mean) ** 2, axis=0, weights=weights))
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.25 * sd)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.16)


@every_method
def test_a_joint_prior_with_failures_a_constant_and_a_missing_value(method):
    def simulator(theta, rng):
        x = theta[:, [0, 1, 1]] + rng.normal(0, [0.5, 0.7, 0.1], (len(theta), 3))
        x = np.column_stack([x, np.full(len(x), 0.087)])
        return np.where(rng.random((len(x), 1)) < (theta[:, 1:] + 1) / 2.5, np.nan, x)

    prior = po.Prior(Triangle(), names=["first", "second"])
    problem = po.Problem(prior, simulator, [0.6, 0.2, np.nan, 0.087], batched=True)
    fit, theta = fit_of(problem, method, 8000), prior.sample(200_000)
    draws = fit.distribution.sample(4000)
    assert np.isfinite(prior.log_prob(draws)).all()
    log_likelihood = stats.norm.logpdf([0.6, 0.2], theta, [0.5, 0.7]).sum(axis=1)
    log_likelihood += np.log(1 - (theta[:, 1] + 1) / 2.5)
    assert_matches(draws, theta, log_likelihood)
    if method == "jana":
        assert fit.log_evidence == pytest.approx(np.log(np.exp(log_likelihood).mean()), abs=0.15)


@pytest.mark.parametrize("method", ["flexcode", "amnre", "jana"])
def test_replicates_with_failures_and_a_gap(method):
    """The others read replicates as `npe` or `nre` does."""

    def simulator(theta, rng):
        x = theta + rng.standard_normal((len(theta), 2))
        return np.where(rng.random(theta.shape) < 0.4 * (theta > 0.5), np.nan, x)

    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    observed = np.array([[0.3, 1.2], [np.nan, -0.2], [1.0, 0.6]])
    problem = po.Problem(prior, simulator, observed, batched=True, replicates=True)
    draws, theta = fit_of(problem, method, 18_000).distribution.sample(4000), prior.sample(200_000)
    log_likelihood = np.nansum(stats.norm.logpdf(observed.ravel(), theta), axis=1)
    assert_matches(draws, theta, log_likelihood + 3 * np.log(1 - 0.4 * (theta[:, 0] > 0.5)))


@every_method
def test_a_deadline_that_has_passed_still_gives_draws_inside_the_prior(method):
    prior = po.Prior({"a": po.priors.Uniform(-1, 1)})
    problem = po.Problem(prior, lambda t, rng: rng.normal(t, 0.1), [50.0], batched=True)
    context = Context(Runner(problem, limit=1000, workers=1), deadline=time.monotonic())
    assert np.all(np.abs(method_class(method)().run(context).distribution.sample(100)) <= 1)
