"""MA(2), whose exact posterior a grid gives, under its triangular prior."""

import functools

import numpy as np
import pytest
from fitting import assert_moments, fit
from known_problems import autocovariances, ma2, ma2_bands, ma2_moments, simulate_ma2

METHODS = ["abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc", "bsl"]


@functools.cache
def exact():
    return ma2_moments(ma2().observed)


def test_the_grid_uses_the_simulators_covariance():
    y = simulate_ma2(np.tile([0.6, 0.2], (5000, 1)), np.random.default_rng(0))
    found = [np.mean(y[:, lag:] * y[:, : 100 - lag]) for lag in range(4)]
    assert ma2_bands(0.6, 0.2) == pytest.approx([1.4, 0.72, 0.2])
    assert found == pytest.approx([1.4, 0.72, 0.2, 0], abs=0.01)


@pytest.mark.parametrize("name", METHODS)
def test_learned_summaries_find_the_exact_means(name):
    problem = ma2()
    fitted = fit(problem, name, 100_000)
    assert_moments(fitted, *exact(), shift=0.25, width=0.35)
    assert np.isfinite(problem.prior.log_prob(fitted.distribution.sample(4000))).all()


def test_two_autocovariances_are_not_sufficient():
    theta = fit(ma2(summary=autocovariances), "abc-smc", 20_000).distribution.sample(4000)
    assert theta.std(axis=0)[1] > 1.4 * exact()[1][1]
