"""Profile intervals against closed forms, and against roots of profiles that are known exactly."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import posterity as po
from posterity.priors import LogNormal, LogUniform, Normal, Uniform

RISE = stats.chi2(1).ppf(0.95) / 2
TIMES = np.linspace(0.5, 4, 8)
NOISE = np.random.default_rng(0).normal(0, 0.1, 8)


def problem_of(priors, log_likelihood):
    return po.Problem(po.Prior(priors), None, [0.0], log_likelihood=log_likelihood, batched=True)


def least_squares(priors, model, truth):
    y = model(np.array([truth], float)) + NOISE
    return problem_of(priors, lambda theta: -50 * np.square(model(theta) - y).sum(axis=1))


def profiled(problem, *arguments, **options):
    start = po.fit(problem, starts=16, priors=options.get("priors", False), workers=1)
    return po.profile(problem, *arguments, **{"start": start, "workers": 1} | options)


def assert_ends(row, low, high):
    """Within 0.2% of each end's distance from the estimate."""
    assert [row.low, row.high] - row.estimate == pytest.approx([low, high] - row.estimate, 2e-3)


@pytest.mark.parametrize("level", [0.68, 0.95, 0.999])
def test_a_linear_model_has_normal_intervals_whatever_its_priors(level):
    design = np.vander(TIMES, 3) * [1e-3, 1, 50]
    y = design @ [300, -1, 0.02] + NOISE
    priors = {"a": Normal(0, 10), "b": Uniform(-20, 20), "c": Normal(1, 0.1)}
    problem = problem_of(priors, lambda theta: -50 * np.square(theta @ design.T - y).sum(axis=1))
    found = profiled(problem, None, level)
    estimate = np.linalg.lstsq(design, y)[0]
    half = stats.norm.ppf((1 + level) / 2) * 0.1 * np.diag(np.linalg.inv(design.T @ design)) ** 0.5
    assert list(found.intervals.columns) == ["estimate", "low", "high"]
    expected = np.column_stack([estimate, estimate - half, estimate + half])
    assert (np.abs(found.intervals.to_numpy() - expected) < 2e-3 * half[:, None]).all()
    assert set(found.identifiability.values()) == {"determined"}


def test_a_normal_mean_and_scale():
    x, n = 3 + 10 * NOISE[:5], 5
    problem = problem_of(
        {"mu": Normal(0, 5), "sigma": LogNormal(0, 2)},
        lambda theta: stats.norm.logpdf(x, theta[:, :1], theta[:, 1:]).sum(axis=1),
    )
    table, half = po.profile(problem, workers=1).intervals, x.std() * np.expm1(2 * RISE / n) ** 0.5
    assert_ends(table.loc["mu"], x.mean() - half, x.mean() + half)

    def excess(ratio):
        return n * (np.log(ratio) + (ratio**-2 - 1) / 2) - RISE

    ends = (x.std() * optimize.brentq(excess, *side) for side in [(0.1, 1), (1, 10)])
    assert_ends(table.loc["sigma"], *ends)


def test_the_priors_count_only_if_asked():
    problem = problem_of({"a": Normal(0, 1)}, lambda theta: -np.square(theta[:, 0] - 2) / 2)
    assert_ends(profiled(problem).intervals.loc["a"], 2 - 1.95996, 2 + 1.95996)
    assert_ends(profiled(problem, priors=True).intervals.loc["a"], 1 - 1.38590, 1 + 1.38590)


@pytest.mark.parametrize("prior", [LogUniform(1e-3, 1e3), LogNormal(0, 2)])
def test_what_the_data_do_not_fix_is_open_and_named(prior):
    def model(theta):
        a, b, fast, _, offset = theta.T[:, :, None]
        return a * b * TIMES + offset + np.exp(-fast * TIMES) * np.cos(5 * TIMES)

    priors = dict.fromkeys(["a", "b", "fast", "unused"], prior) | {"offset": Uniform(-5, 5)}
    found = profiled(least_squares(priors, model, [1, 0.5, 100, 1, 0.3]))
    assert found.identifiability == {
        "a": "only a*b is determined",
        "b": "only a*b is determined",
        "fast": "bounded on one side only, from below",
        "unused": "not informed",
        "offset": "determined",
    }
    table = found.intervals
    assert table.low["unused"] == table.low["a"] == -np.inf
    assert table.high["unused"] == table.high["fast"] == np.inf
    assert (table.high["a"] == np.inf) == isinstance(prior, LogNormal)


def test_a_sum_is_named_even_if_one_term_is_profiled():
    priors = {"a": Normal(0, 1), "b": Normal(0, 1)}
    problem = least_squares(priors, lambda theta: theta @ [[1], [-2]] * TIMES, [1, 0])
    found = profiled(problem, "b")
    assert found.identifiability == {"b": "only a - 2*b is determined"}
    assert found.intervals.loc["b", ["low", "high"]].tolist() == [-np.inf, np.inf]


def two_wells(depth):
    def log_likelihood(theta):
        a, b = theta.T
        return np.logaddexp(-2 * (a + 1) ** 2, depth - 2 * (a - 1) ** 2) - 8 * (b - a) ** 2

    return problem_of({"a": Uniform(-9, 9), "b": Uniform(-9, 9)}, log_likelihood)


def test_a_better_optimum_starts_the_profiles_again():
    found = po.profile(two_wells(1.5), start={"b": -1, "a": -1}, workers=1)
    assert found.restarts == 1 and found.best["a"] == pytest.approx(1, abs=1e-3)
    assert found.intervals.high["a"] == pytest.approx(1 + (RISE / 2) ** 0.5, 1e-3)


def test_an_interval_covers_a_second_optimum_beyond_a_gap():
    problem = problem_of(
        {"a": Uniform(-9, 9)},
        lambda theta: np.logaddexp(-2 * (theta + 3) ** 2 - 1, -2 * (theta - 3) ** 2)[:, 0],
    )
    ends = -3 - ((RISE - 1) / 2) ** 0.5, 3 + (RISE / 2) ** 0.5
    assert_ends(profiled(problem).intervals.loc["a"], *ends)


def test_an_impossible_value_ends_an_interval():
    problem = problem_of(
        {"top": Uniform(0.1, 20)},
        lambda theta: np.where(theta >= 2, -6 * np.log(theta), -np.inf)[:, 0],
    )
    row = profiled(problem).intervals.loc["top"]
    assert [row.low, row.high] == pytest.approx([2, 2 * np.exp(RISE / 6)], 1e-3)


def test_an_end_that_time_did_not_allow_is_nan():
    found = po.profile(two_wells(0), start=[1, 1], max_time=1e-9, workers=1)
    assert not found.is_complete and found.intervals.low.isna().all()
    assert "Time ran out" in found.warnings[-1]
    po.report.plot_profiles(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": ["c"]}, "'c' is not an estimated parameter"),
        ({"parameters": []}, "parameters is empty"),
        ({"level": 95}, "level must be between 0 and 1"),
        ({"start": {"a": 1}}, "start.* 'b'"),
        ({"start": [1, 10]}, "start: b has no value within its bounds"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(po.InputError, match=message):
        po.profile(two_wells(0), **options)


def test_it_needs_a_likelihood_of_continuous_parameters():
    with pytest.raises(po.InputError, match="profile needs a log_likelihood"):
        po.profile(po.Problem(po.Prior({"a": Normal(0, 1)}), lambda theta, rng: theta, [0]))
    with pytest.raises(po.InputError, match="n is discrete"):
        po.profile(problem_of({"n": po.priors.Integer(0, 3)}, lambda theta: theta[:, 0]))


def test_the_command_profiles_a_petab_problem_from_a_fit(tmp_path, capsys):
    from importlib.resources import files

    from posterity.cli import main

    path = str(files("posterity.cli") / "demo_problem" / "problem.yaml")
    problem, out = po.load(path), tmp_path / "profiles"
    po.fit(problem, starts=16, workers=1).write_searches(tmp_path / "searches.tsv")
    words = ["profile", path, "--start", str(tmp_path), "--out", str(out), "--workers", "1"]
    assert main([*words, "--json"]) == 0
    record, table = json.loads(capsys.readouterr().out), pd.read_table(out / "intervals.tsv")
    assert table.parameter.tolist() == list(record["intervals"]) == list(problem.prior.names)
    for row in table[:2].itertuples():
        held = po.fit(problem, fixed={row.parameter: row.high}, priors=False, starts=16, workers=1)
        assert held.objective[0] - record["objective"] == pytest.approx(RISE, abs=0.01)
    assert (out / "profiles.png").stat().st_size > 10_000
    assert main(words) == 2 and "--overwrite" in capsys.readouterr().err
