"""A verdict says whether it is about the computation, the model or the time limit."""

import json
import time
from dataclasses import dataclass

import numpy as np
import pytest
from closed_forms import GaussianPosterior, gaussian_problem, judged, statuses

import posterity as po
from posterity.cli import terminal
from posterity.methods import Method
from posterity.results import Finding, Fit, Learning, Pool

AGREED = Finding("agreement", "passed", "Runs agree.")
DISAGREED = Finding("agreement", "doubtful", "Runs disagree.", "Raise simulations.")
NOISE = 0.1


def level_problem(spread, likelihood=True):
    """Twelve measurements of `a`, which scatter `spread` times as widely as the model allows."""
    observed = 0.3 + spread * NOISE * np.linspace(-1.5, 1.5, 12)

    def log_likelihood(theta):
        return -0.5 * np.square((observed - theta[:, :1]) / NOISE).sum(axis=1)

    return po.Problem(
        po.Prior({name: po.priors.Normal(0, 1) for name in ("a", "idle")}),
        lambda theta, rng: theta[:, :1] + NOISE * rng.standard_normal((len(theta), 12)),
        observed,
        batched=True,
        log_likelihood=log_likelihood if likelihood else None,
    )


def level_draws():
    return Pool(np.random.default_rng(0).normal([0.3, 0], [NOISE / 12**0.5, 1], (1000, 2)))


def test_a_sound_run_of_a_wrong_model_blames_the_model_everywhere(tmp_path, capsys):
    problem = level_problem(6)
    posterior = po.infer(problem, out=tmp_path, workers=1)
    verdict, headline = posterior.verdict, posterior.verdict.headline
    assert (verdict.status, verdict.cause) == ("failed", "model")
    assert headline.startswith("The model does not fit") and "computation passed" in headline
    assert str(verdict).splitlines()[0] == f"failed: {headline}"
    terminal.print_verdict(verdict)
    assert capsys.readouterr().out.splitlines()[0] == f"Verdict: failed. {headline}"
    assert headline in posterior._repr_html_()
    record = json.loads((tmp_path / "run.json").read_text())["verdict"]
    assert (record["status"], record["cause"], record["headline"]) == ("failed", "model", headline)
    assert po.load_posterior(tmp_path).verdict.headline == headline
    assert "say little about idle" in str(verdict)


def test_a_run_that_did_not_converge_says_nothing_of_a_model_that_is_right():
    verdict = po.infer(level_problem(1), simulations=500, workers=1).verdict
    assert verdict.cause == "computation"
    assert "model" not in verdict.headline
    assert not {"parameters", "outliers"} & set(statuses(verdict))


@pytest.mark.parametrize(
    ("spread", "evidence", "exact", "status", "cause"),
    [
        (1, AGREED, True, "passed", None),
        (2.5, AGREED, True, "passed", None),
        (6, AGREED, True, "failed", "model"),
        (1, DISAGREED, True, "doubtful", "computation"),
        (2.5, DISAGREED, True, "doubtful", "computation"),
        (6, DISAGREED, True, "failed", "computation"),
        (2.5, AGREED, False, "doubtful", "either"),
    ],
)
def test_a_misfit_is_the_models_only_if_the_computation_is_cleared(
    spread, evidence, exact, status, cause
):
    problem, draws = level_problem(spread, likelihood=False), level_draws()
    unused = np.empty((0, 12))
    options = {"findings": (evidence,), "exact": exact, "simulated": unused}
    verdict = judged(problem, distribution=draws, **options)
    assert (verdict.status, verdict.cause) == (status, cause)
    said = " ".join(map(str, verdict.findings))
    assert ("say little" in said) == (cause in (None, "model"))
    if cause == "computation":
        assert not any(words in said for words in ("cannot produce", "imperfect", "consistent"))
    if status == "passed":
        assert ("imperfectly" in said) == (spread > 1)


def test_the_likelihood_clears_an_approximate_posterior():
    @dataclass
    class Normal:
        law = GaussianPosterior(noise=NOISE)

        def sample(self, n, seed=0):
            return self.law.sample(rows, n, seed)[0]

        def log_prob(self, theta):
            return self.law.log_prob(theta, rows)

    problem = level_problem(2.5)
    rows = np.column_stack([problem.observed, np.full(12, np.nan)])[None]
    verdict = judged(problem, distribution=Normal(), simulated=np.empty((0, 12)))
    assert (verdict.status, verdict.cause) == ("doubtful", "model")


def test_data_unlike_all_simulations_clear_neither():
    assert judged(gaussian_problem([0, 60]), GaussianPosterior()).cause == "both"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test says so."""
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def taking(seconds, clock, problem):
    """The problem, with each simulation or likelihood taking this long."""

    def slow(function):
        def call(theta, *rest):
            clock[0] += seconds * len(theta)
            return function(theta, *rest)

        return function and call

    return po.Problem(
        problem.prior,
        slow(problem.simulator),
        problem.observed,
        batched=True,
        batch_size=10,
        log_likelihood=slow(problem.likelihood),
    )


@pytest.mark.parametrize(("method", "seconds"), [("exact", 8000), ("bsl", 3000)])
def test_a_run_that_time_cut_short_asks_for_time_alone(method, seconds, clock):
    problem = taking(1, clock, level_problem(1))
    posterior = po.infer(problem, method, max_time=seconds, workers=1)
    verdict = posterior.verdict
    assert posterior.run["cut_short"]
    assert verdict.cause == "time" and "ran out of time" in verdict.headline
    (advice,) = filter(None, (each.advice for each in verdict.findings))
    assert "--max-time" in advice and advice in verdict.reasons[0]
    assert "parameters" not in statuses(verdict)
    again = po.check(posterior, level_problem(1), workers=1)
    assert again.cause == "time"


def test_a_run_within_its_time_is_not_cut_short(clock):
    posterior = po.infer(level_problem(1), max_time=10, workers=1)
    assert (posterior.run["cut_short"], posterior.verdict.status) == (False, "passed")


def test_time_that_runs_out_in_the_checks_does_not_cut_the_fit_short(clock):
    def log_likelihood(theta, x):
        clock[0] += 1
        return -0.5 * np.square((x - theta[:, :1]) / NOISE).sum(axis=1)

    class Prompt(Method):
        name = "prompt"

        def run(self, context):
            context.runner.from_prior(2000)
            learning = Learning(log_likelihood=log_likelihood)
            return Fit(level_draws(), findings=(AGREED,), learning=learning)

    problem, start = level_problem(1, likelihood=False), clock[0]
    posterior = po.infer(problem, Prompt(), max_time=10, workers=1)
    assert clock[0] > start + 10 and not posterior.run["cut_short"]


def test_a_run_that_passes_although_cut_short_draws_no_conclusion(clock, tmp_path):
    class Hurried(Method):
        name = "hurried"

        def run(self, context):
            clock[0] += 11
            return Fit(Pool(np.tile(level_draws().theta, (4, 1))), findings=(AGREED,))

    posterior = po.infer(level_problem(1, likelihood=False), Hurried(), max_time=10, workers=1)
    assert (posterior.run["cut_short"], posterior.verdict.status) == (True, "passed")
    assert "say little" not in str(posterior.verdict)
    assert not posterior.verdict.is_computation_sound


def test_too_little_time_for_any_fit_is_named(clock):
    with pytest.raises(po.InputError, match=r"time ran out .* raise max_time"):
        po.infer(taking(1, clock, level_problem(1)), "npe", max_time=5, workers=1)


def test_a_choice_of_models_says_that_time_cut_it_short(clock):
    models = [taking(1, clock, gaussian_problem(noise=noise)) for noise in (1, 2)]
    options = {"simulations": 30_000, "max_time": 20_000, "workers": 1}
    assert "time limit" in str(po.compare_models(models, "abc", **options).verdict)
