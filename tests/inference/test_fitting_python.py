"""`fit` on a Python likelihood: its objective, its limits and its checkpoints."""

import json
import time

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.cli import main

X = np.linspace(0, 1, 12)
Y = 1 + 2 * X + 0.3 * np.cos(17 * X)
DESIGN = np.column_stack([np.ones(12), X])
FLAT = po.Prior({"a": po.priors.Uniform(-9, 9), "b": po.priors.LogUniform(0.01, 100)})


def log_likelihood(theta):
    return -np.square(Y - theta @ DESIGN.T).sum(axis=-1) / 2


def gradient(theta):
    return (Y - theta @ DESIGN.T) @ DESIGN


def line(prior=FLAT, function=log_likelihood, **more):
    return po.Problem(prior, observed=Y, log_likelihood=function, **{"batched": True} | more)


def fit(problem, **settings):
    return po.fit(problem, workers=1, **settings)


@pytest.mark.parametrize("more", [{}, {"gradient": gradient}, {"batched": False}])
def test_flat_priors_give_least_squares(more):
    optima = fit(line(**more))
    assert optima.theta[0] == pytest.approx(np.linalg.lstsq(DESIGN, Y)[0], abs=1e-3)
    assert (optima.stopped, optima.warnings, optima.neg_log_prior[0]) == ("repeated", (), 0)


@pytest.mark.parametrize("is_joint", [False, True])
def test_normal_priors_give_ridge_regression(is_joint):
    joint, each = stats.multivariate_normal([0, 0], 0.25), po.priors.Normal(0, 0.5)
    prior = po.Prior(joint, names=["a", "b"]) if is_joint else po.Prior({"a": each, "b": each})
    optima, expected = (
        fit(line(prior), starts=3),
        np.linalg.solve(DESIGN.T @ DESIGN + 4 * np.eye(2), DESIGN.T @ Y),
    )
    assert optima.theta[0] == pytest.approx(expected, abs=1e-3)
    assert optima.neg_log_prior[0] == pytest.approx(-joint.logpdf(expected), abs=1e-2)
    assert (optima.stopped, len(optima.theta)) == ("starts", 3)


def test_fixed_parameters():
    assert fit(line(), fixed={"b": 0}, starts=3).best == pytest.approx({"a": Y.mean(), "b": 0})
    for fixed, message in [
        ({"c": 1}, "'c' is not an estimated parameter"),
        ({"a": np.nan}, "one finite number"),
        ({"a": 1, "b": 1}, "no parameter to fit"),
        (["a"], "must be a dict"),
    ]:
        with pytest.raises(po.InputError, match=message):
            fit(line(), fixed=fixed)


@pytest.mark.parametrize("call", [po.fit, po.profile])
def test_text_is_not_taken_for_true(call):
    with pytest.raises(po.InputError, match="priors must be True or False"):
        call(line(), priors="no")


def test_faults_in_the_users_functions_are_named():
    wrong = fit(line(gradient=lambda theta: gradient(theta) * [1, 3]), starts=3)
    assert "most of all for b" in wrong.warnings[0]
    assert "ZeroDivisionError" in fit(line(gradient=lambda theta: 1 / 0), starts=3).warnings[0]
    with pytest.raises(po.InputError, match="ZeroDivisionError"):
        fit(line(function=lambda theta: 1 / 0))
    with pytest.raises(po.InputError, match="needs a log_likelihood"):
        fit(po.Problem(FLAT, lambda theta, rng: Y, Y))


def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path):
    calls, path = [], tmp_path / "search"

    def fragile(theta):
        calls.append(len(theta))
        if len(calls) == 60:
            raise KeyboardInterrupt
        return log_likelihood(theta)

    with pytest.raises(KeyboardInterrupt):
        fit(line(function=fragile), starts=60, checkpoint=path)
    resumed, whole = fit(line(function=fragile), starts=60, checkpoint=path), fit(line(), starts=60)
    assert np.array_equal(resumed.theta, whole.theta)
    assert sum(calls[60:]) < whole.evaluations - 0.8 * sum(calls[:60])


def test_a_higher_time_limit_carries_on(tmp_path):
    def slow(theta):
        time.sleep(0.02)
        return log_likelihood(theta)

    first = fit(line(function=slow), max_time=0.1, checkpoint=tmp_path / "search")
    assert first.stopped == "max_time"
    second = fit(line(), max_time=100, checkpoint=tmp_path / "search")
    assert second.stopped == "repeated"
    assert np.array_equal(second.theta, fit(line()).theta)


def test_a_checkpoint_of_something_else_is_not_used_or_lost(tmp_path):
    path = tmp_path / "search"
    fit(line(), starts=4, checkpoint=path)
    saved, other = path.read_bytes(), line(function=lambda theta: 2 * log_likelihood(theta))
    for problem, settings, message in [
        (other, {}, "another model"),
        (line(), {"seed": 1}, "another seed"),
        (line(), {"fixed": {"a": 1}}, "other fixed values"),
        (line(), {"starts": 2}, "more than 2 starts"),
    ]:
        with pytest.raises(po.InputError, match=message):
            fit(problem, checkpoint=path, **settings)
    assert path.read_bytes() == saved
    replaced = fit(other, starts=4, checkpoint=path, overwrite=True)
    assert np.array_equal(replaced.theta, fit(other, starts=4).theta)
    path.write_text("my notes")
    with pytest.raises(po.InputError, match="not a saved fit checkpoint"):
        fit(line(), checkpoint=path, overwrite=True)
    assert path.read_text() == "my notes"


MODEL = """
import posterity as po
prior = po.Prior({"mu": po.priors.Uniform(-9, 9), "shift": po.priors.Uniform(-9, 9)})
def log_likelihood(theta):
    return -((theta.sum() - 1) ** 2 + (theta.sum() - 3) ** 2) / 2
problem = po.Problem(prior, SIMULATOR, [1.0, 3.0], log_likelihood=log_likelihood)
"""


@pytest.mark.parametrize("simulator", [None, "lambda theta, rng: rng.normal(theta.sum(), size=2)"])
def test_the_command_takes_a_python_problem(tmp_path, capsys, simulator):
    (tmp_path / "model.py").write_text(MODEL.replace("SIMULATOR", str(simulator)))
    out, flags = tmp_path / "out", ["--starts=2", "--workers=1", "--fix", "shift=0.5", "--json"]
    assert main(["fit", str(tmp_path / "model.py"), f"--out={out}", *flags]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["parameters"] == pytest.approx({"mu": 1.5, "shift": 0.5}, abs=1e-4)
    assert "shift\t0.5" in (out / "fitted_parameters.tsv").read_text()
    assert (out / "fit.png").exists() == bool(simulator)
