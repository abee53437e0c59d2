"""Derivatives of PEtab problems, against closed forms and differences of tight solves."""

import numpy as np
import pytest
from petab_files import DECAY, DEMO, sbml, write_problem
from suite_folder import SUITES

import posterity as po
from posterity.simulation import Runner

CHAIN = sbml({"x": 1, "z": 0}, {"k": 1, "m": 1}, [("x", "z", "k * x"), ("z", None, "m * z")])
PARAMETERS = """parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate
                k|log10|0.1|3|1|1
                m|log10|0.1|3|1|1
                s|lin|0.5|2|1|1
                sd|log10|0.05|0.5|1|1"""
MEASUREMENTS = """
        observableId|simulationConditionId|time|measurement|measurementType|censoringBounds
        y|c|0.5|0.3
        y|c|1|0.4
        y|c|2|0.3|interval-censored|0.2;0.4
        y|c|3|0.1|right-censored|0.1
        y|c|6|0.05|left-censored|0.05"""


def differences(function, theta):
    steps = 1e-5 * theta[:, None] * np.eye(theta.shape[1])
    change = function(theta[:, None] + steps) - function(theta[:, None] - steps)
    return np.moveaxis(change, 1, -1) / (2e-5 * theta).reshape(
        len(theta), *[1] * (change.ndim - 2), -1
    )


def test_decay_has_its_closed_form(tmp_path):
    problem = po.load(write_problem(tmp_path))
    k, times = np.array([[0.3], [2.0]]), np.array([1.0, 2.0])
    y = np.exp(-k * times)
    np.testing.assert_allclose(problem.sensitivities(k)[..., 0], -times * y, rtol=1e-4)
    expected = ((problem.observed - y) / 0.01 * -times * y).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(problem.gradient(k), expected, rtol=1e-4)
    assert problem.gradient([0.3]).shape == (1,) and problem.sensitivities([0.3]).shape == (2, 1)


@pytest.mark.parametrize("transformation", ["lin", "log", "log10"])
@pytest.mark.parametrize("distribution", ["normal", "laplace"])
def test_every_noise_model_with_censoring(tmp_path, distribution, transformation):
    observables = f"""
        observableId|observableFormula|noiseFormula|noiseDistribution|observableTransformation
        y|s * z|sd * (1 + z)|{distribution}|{transformation}"""
    tables = {"parameters": PARAMETERS, "observables": observables, "measurements": MEASUREMENTS}
    path = write_problem(tmp_path, model=CHAIN, **tables)
    problem, tight = po.load(path), po.load(path, rtol=1e-12, atol=1e-15)
    theta = problem.prior.sample(5, seed=0)
    expected = differences(tight.log_likelihood, theta)
    np.testing.assert_allclose(problem.gradient(theta), expected, rtol=1e-3, atol=1e-4)

    found = Runner(tight).derivatives(theta, information=True)
    np.testing.assert_allclose(found.gradient, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found.log_likelihood, tight.log_likelihood(theta), rtol=1e-7)
    misfit = tight.misfit_job().function
    jacobian = differences(lambda t: misfit(t.reshape(-1, 4)).reshape(5, 4, -1)[..., 1:], theta)
    np.testing.assert_allclose(found.information, jacobian.mT @ jacobian, rtol=1e-3, atol=1e-3)


def test_missing_values_and_failures(tmp_path):
    problem = po.load(DEMO)
    x = np.where(np.arange(len(problem.observed)) % 3, problem.observed, np.nan)
    theta, tight = problem.prior.sample(4, seed=1), po.load(DEMO, rtol=1e-12).observing(x)
    found = problem.observing(x).gradient(theta)
    np.testing.assert_allclose(found, differences(tight.log_likelihood, theta), rtol=1e-3)

    growing = po.load(
        write_problem(tmp_path, model=sbml({}, {"x": 1, "k": 1}, rates={"x": "k * x^2"}))
    )
    for slopes in (growing.gradient([[0.1], [5.0]]), growing.sensitivities([[0.1], [5.0]])):
        assert np.isfinite(slopes[0]).all() and np.isnan(slopes[1]).all()
    with pytest.raises(po.UnsupportedError, match="stochastic"):
        po.load(write_problem(tmp_path), dynamics="stochastic").sensitivities([1.0])


def test_several_models_share_parameters(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        {"a": DECAY, "b": CHAIN},
        parameters="parameterId|lowerBound|upperBound|estimate\nk|0.1|2|true\nm|0.1|2|true",
        observables="observableId|observableFormula|noiseFormula\ny|x|0.1\nw|z|0.2",
        measurements="modelId|observableId|time|measurement\nb|w|1|0.6\na|y|2|0.4\nb|w|3|0.1",
    )
    problem, tight = po.load(path), po.load(path, rtol=1e-12)
    theta = problem.prior.sample(3, seed=0)
    np.testing.assert_allclose(
        problem.gradient(theta), differences(tight.log_likelihood, theta), 1e-3
    )
    expected = differences(tight.predict, theta)
    np.testing.assert_allclose(problem.sensitivities(theta), expected, rtol=1e-3, atol=1e-7)


def test_a_model_that_fails_counts_even_if_its_values_are_missing(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        {"a": DECAY, "b": sbml({"z": 1}, {"m": 1}, [(None, "z", "m * z^2")])},
        parameters="parameterId|lowerBound|upperBound|estimate\nk|0.1|2|true\nm|0.1|2|true",
        observables="observableId|observableFormula|noiseFormula\ny|x|0.1\nw|z|0.2",
        measurements="modelId|observableId|time|measurement\nb|w|1|0.6\na|y|2|0.4",
    )
    problem, theta = po.load(path).observing([np.nan, 0.4]), np.array([[1, 0.5], [1, 1.5]])
    found = Runner(problem).derivatives(theta, information=True).log_likelihood
    assert np.isfinite(found).tolist() == [True, False]
    assert found == pytest.approx(problem.log_likelihood(theta), rel=1e-3)


@pytest.mark.suite
@pytest.mark.parametrize("name", ["Bachmann", "Brannmark", "Fujita", "Isensee", "Liu", "Smith"])
def test_published_problems(suites, name):
    path = next(SUITES.glob(f"petab-benchmark/{name}*/*.yaml"))
    problem, tight = po.load(path), po.load(path, rtol=1e-11, atol=1e-15)
    theta = problem.nominal * np.random.default_rng(0).uniform(0.9, 1.1, (1, problem.prior.dim))
    expected = differences(tight.log_likelihood, theta) * theta
    assert np.linalg.norm(problem.gradient(theta) * theta - expected) < 1e-3 * np.linalg.norm(
        expected
    )


def test_a_looser_gradient_is_close_and_counts_as_less():
    problem = po.load(DEMO)
    theta, runner = problem.prior.sample(8, seed=1), Runner(problem, workers=1)
    tight, spent = runner.derivatives(theta).gradient, runner.evaluations
    loose = runner.derivatives(theta, looser=100).gradient
    assert not np.array_equal(loose, tight) and loose == pytest.approx(tight, rel=0.02)
    assert runner.evaluations - spent < spent
