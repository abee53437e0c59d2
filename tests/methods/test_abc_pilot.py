"""Data that ABC and `bsl` must look at simulations to compare: those with gaps, and long ones."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from fitting import assert_moments, fit
from known_problems import weighted_moments
from scipy import stats

import posterity as po
from posterity.methods.abc import pilot, simulator

CHANCE = po.Prior({"p": po.priors.Uniform(0, 1)})
UNIT = po.Prior({"mu": po.priors.Normal(0, 1)})


def sometimes_lacking(theta, rng):
    """Noise, of which the second value is missing with probability θ."""
    x = rng.standard_normal((len(theta), 2))
    x[rng.random(len(theta)) < theta[:, 0], 1] = np.nan
    return x


@pytest.mark.parametrize("name", ["abc-rejection", "abc-smc", "bsl"])
def test_a_gap_that_the_simulator_makes_is_data(name):
    problem = po.Problem(CHANCE, sometimes_lacking, [0.1, np.nan], batched=True)
    assert_moments(fit(problem, name, 40_000), 2 / 3, stats.beta(2, 1).std())


@pytest.mark.parametrize("gaps", [0, 4])
def test_the_number_of_gaps_among_replicates_is_data(gaps):
    rows = np.random.default_rng(0).standard_normal((6, 2))
    rows[:gaps, 1] = np.nan
    problem = po.Problem(CHANCE, sometimes_lacking, rows, batched=True, replicates=True)
    exact = stats.beta(1 + gaps, 7 - gaps)
    assert_moments(fit(problem, "abc-rejection", 120_000), exact.mean(), exact.std())


def test_a_gap_tells_models_apart():
    def model(low, high):
        prior = po.Prior({"p": po.priors.Uniform(low, high)})
        return po.Problem(prior, sometimes_lacking, [0.1, np.nan], batched=True)

    result = po.compare_models([model(0, 0.4), model(0.6, 1)], "abc", simulations=20_000, workers=1)
    np.testing.assert_allclose(result.probabilities, [0.2, 0.8], atol=0.05)


def long_problem(values, noise):
    def simulator(theta, rng):
        return theta + noise * rng.standard_normal((len(theta), values))

    observed = simulator(np.array([[0.8]]), np.random.default_rng(0))[0]
    return po.Problem(UNIT, simulator, observed, batched=True)


@pytest.mark.parametrize("name", ["abc-rejection", pytest.param("bsl", marks=pytest.mark.slow)])
def test_long_datasets_are_not_kept(name, monkeypatch):
    values, simulations, problem = 5000, 4000, long_problem(5000, 20)
    # As few datasets at a time as those of 200,000 values would get.
    small = replace(simulator.SETTINGS, batch_values=20 * values, example_values=100 * values)
    monkeypatch.setattr(simulator, "SETTINGS", small)
    monkeypatch.setattr(pilot, "SETTINGS", replace(pilot.SETTINGS, most_held=150 * values))
    tracemalloc.start()
    try:
        fitted = fit(problem, name, simulations)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * values * simulations / 2
    grid = np.linspace(-3, 3, 601)
    log_likelihood = stats.norm.logpdf(problem.observed.mean(), grid, 20 / values**0.5)
    mean, sd = weighted_moments(grid, stats.norm.logpdf(grid) + log_likelihood)
    assert_moments(fitted, mean, sd, shift=0.5, width=0.25)
    assert any(f.is_fault and "too long to search" in f.message for f in fitted.findings)


@pytest.mark.slow
def test_long_datasets_are_searched_where_the_latest_fit_in_memory():
    """Only some particles' datasets are known, so the loss is measured and not corrected."""

    def pairs(theta, rng):
        first, second = rng.standard_normal((2, len(theta), 400))
        return np.stack([first, theta * first + np.sqrt(1 - theta**2) * second], axis=2)

    observed = pairs(np.array([[0.6]]), np.random.default_rng(0))[0]
    problem = po.Problem(
        po.Prior({"rho": po.priors.Uniform(0, 0.9)}), pairs, observed, batched=True
    )
    posterior = po.infer(problem, "abc-smc", workers=1)
    grid = np.linspace(0, 0.9, 901)
    terms = stats.norm.logpdf(observed[:, 1:], grid * observed[:, :1], np.sqrt(1 - grid**2))
    assert posterior.sample(4000).std() > 1.25 * weighted_moments(grid, terms.sum(axis=0))[1]
    assert any("summaries lose information" in reason for reason in posterior.verdict.reasons)


@pytest.mark.parametrize("options", [{"summaries": "given"}, {"tolerance": 1.0}])
def test_long_datasets_that_must_stay_whole_are_refused_at_once(options):
    with pytest.raises(po.InputError, match=r"100,000 values whole.*more than 20,000,000"):
        fit(long_problem(100_000, 1), "abc-smc", 10_000, **options)
