"""No simulation is run twice, and the checks can do without any of their own."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.checks.cross_validation import CrossFitted
from posterity.estimators import Estimator, Training
from posterity.methods import Amortised, Snpe
from posterity.methods.pooled_proposal import pooled, under_prior
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.priors import LogUniform, Normal, Uniform
from posterity.priors.comparison import log_ratio_bound

LINEAR = Estimator("gaussian", "linear", training=Training(max_steps=20))
WIDE, NOISE = Normal(0, 1), 0.2


def noisy(theta, rng):
    return rng.normal(theta, NOISE)


def problem_of(prior=WIDE, simulator=noisy, observed=(0.5,), **options):
    return po.Problem(po.Prior({"mu": prior}), simulator, observed, batched=True, **options)


@dataclasses.dataclass(frozen=True)
class Line:
    """A normal around a line in the mean of the data."""

    slope: float
    offset: float
    sd: float

    def _mean(self, x):
        return self.offset + self.slope * np.nanmean(np.reshape(x, (len(x), -1)), axis=1)

    def sample(self, x, n, seed=0):
        noise = np.random.default_rng(seed).standard_normal((len(x), n, 1))
        return self._mean(x)[:, None, None] + self.sd * noise

    def log_prob(self, theta, x):
        return stats.norm.logpdf(np.asarray(theta)[..., 0], self._mean(x), self.sd)


SEEN = []


@dataclasses.dataclass(frozen=True)
class Regression(Amortised):
    """The exact form of the posterior. It may be too narrow, or have an `error` at seed 0 alone."""

    narrowing: float = 1.0
    error: tuple = (0, 1)
    name = "regression"

    def fit(self, pairs, context):
        SEEN.append(pairs)
        theta, mean = pairs.theta[:, 0], pairs.x.reshape(len(pairs), -1).mean(axis=1)
        slope, offset = np.polyfit(mean, theta, 1)
        sd = self.narrowing * np.std(theta - slope * mean - offset)
        shift, factor = self.error if context.seed == 0 else (0, 1)
        return Line(slope, offset + shift * sd, factor * sd)


def run(problem, method, simulations, **options):
    options = {"out": "run", "overwrite": True, "check_simulations": 1, "workers": 1} | options
    return po.infer(problem, method, simulations=simulations, **options)


def reused(posterior):
    return posterior.run["counts"]["reused_simulations"]


def stored_theta():
    import pandas as pd

    files = Path("run").glob("simulations/*/fit*/[0-9]*.parquet")
    return np.concatenate([np.stack(pd.read_parquet(each).theta)[:, 0] for each in files])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_larger_budget_reuses_every_round_and_then_repeats():
    run(problem_of(), Snpe(LINEAR), 1000)
    more = run(problem_of(), Snpe(LINEAR), 2000)
    assert (reused(more), more.run["counts"]["simulations"]) == (1000, 2000)
    assert len(stored_theta()) == len(np.unique(stored_theta())) == 2000
    again = run(problem_of(), Snpe(LINEAR), 2000)
    assert reused(again) == 2000 and np.array_equal(again.sample(100), more.sample(100))
    # Rounds around other data are of no use, but those of the prior are.
    assert reused(run(problem_of(observed=[-1.0]), Snpe(LINEAR), 1010)) == 150


@pytest.mark.slow
def test_a_narrower_prior_reuses_the_rounds_that_lie_within_it():
    run(problem_of(), Snpe(LINEAR), 1000)
    inside = int((stored_theta() > 0.4).sum())
    cut = run(problem_of(Normal(0, 1, bounds=(0.4, np.inf))), Snpe(), 1000)
    assert reused(cut) == inside and len(stored_theta()) == 2000 - inside
    mean, sd = 0.5 / (1 + NOISE**2), (1 + NOISE**-2) ** -0.5
    exact = stats.truncnorm((0.4 - mean) / sd, np.inf, mean, sd)
    assert stats.kstest(cut.sample(4000)[:, 0], exact.cdf).statistic < 0.1
    assert np.array_equal(po.load_posterior("run").sample(9), cut.sample(9))


@pytest.mark.parametrize(
    ("wide", "narrow", "share"),
    [(Uniform(-2, 2), Uniform(0, 1), 1 / 4), (Normal(0, 2), Normal(0, 1), 1 / 2)],
)
def test_draws_of_a_wider_prior_become_draws_of_this_one(wide, narrow, share):
    run(problem_of(wide), Regression(), 4000)
    assert reused(run(problem_of(narrow), Regression(), 3000)) == pytest.approx(4000 * share, 0.08)
    pairs = SEEN[-1]
    assert stats.kstest(po.Prior({"mu": narrow}).to_real(pairs.theta)[:, 0], "norm").pvalue > 0.01
    assert len(np.unique(np.round(pairs.x - pairs.theta, 12))) == 3000
    assert reused(run(problem_of(narrow), Regression(), 3500)) == 3000


def test_nothing_is_taken_from_another_simulator_or_a_prior_that_does_not_cover():
    run(problem_of(Uniform(-1, 1)), Regression(), 300)
    assert (
        reused(run(problem_of(Uniform(0, 1), lambda t, rng: noisy(t, rng) + 1), Regression(), 300))
        == 0
    )
    assert reused(run(problem_of(Uniform(0, 1.01)), Regression(), 300)) == 0


@pytest.mark.parametrize(
    ("wide", "narrow", "covers"),
    [
        (Uniform(0, 10), LogUniform(0.1, 10), True),
        (Normal(0, 2), Normal(1, 0.5), True),
        (Normal(0, 1), Normal(0, 1.2), False),
        (Normal(0, 1), Normal(0.5, 1), False),
        (Uniform(0, 1), Uniform(-1e-5, 1), False),
    ],
)
def test_a_prior_is_wider_if_the_ratio_has_a_bound(wide, narrow, covers):
    assert (log_ratio_bound(po.Prior({"a": wide}), po.Prior({"a": narrow})) is not None) == covers


def test_a_cut_batch_and_sets_of_replicates_are_reused_too():
    run(problem_of(), Regression(), 1550)
    assert reused(run(problem_of(), Regression(), 3000)) == 1550
    repeated = problem_of(observed=[0.4, 0.5, 0.6], replicates=True)
    run(repeated, Regression(), 900)
    assert reused(run(repeated, Regression(), 1500)) == 900
    assert len(np.unique(SEEN[-1].theta)) == 500


def test_a_pool_with_rounds_of_a_wider_prior_has_its_stated_density():
    wide, narrow = po.Prior({"a": WIDE}), po.Prior({"a": Uniform(0, 1)})
    earlier = TemperedProposal.around(
        wide, np.random.default_rng(0).normal(0.2, 0.1, (999, 1)), 0.3, 0
    )
    pool = pooled([under_prior(earlier, narrow), TemperedProposal(narrow)], [3, 1])
    grid = np.linspace(0.0005, 0.9995, 1000)
    cdf = np.exp(pool.log_prob(grid[:, None])).cumsum() / 1000
    assert np.abs(cdf - (pool.sample(20_000) <= grid).mean(axis=0)).max() < 0.015


def from_a_file(method, count=300, call=po.infer):
    theta = problem_of().prior.sample(count, seed=1)
    pairs = theta, noisy(theta, np.random.default_rng(2))
    return call(problem_of(simulator=None), method, simulations_from=pairs)


def statuses(verdict):
    return {each.check: each.status for each in verdict.findings}


@pytest.mark.parametrize("call", [po.infer, po.train])
def test_a_small_file_is_all_trained_on_and_checked_by_cross_validation(call):
    SEEN.clear()
    result = from_a_file(Regression(), call=call)
    assert result.verdict.status == statuses(result.verdict)["cross-validation"] == "passed"
    assert [len(each) for each in SEEN] == [300, *[240] * 5]
    assert from_a_file(Regression(narrowing=0.5), call=call).verdict.status == "failed"


@pytest.mark.parametrize("error", [(1, 1), (0, 0.8), (0, 1.5)])
def test_an_answer_unlike_the_folds_fits_does_not_pass(error):
    found = statuses(from_a_file(Regression(error=error)).verdict)
    assert (found["calibration"], found["cross-validation"]) == ("passed", "doubtful")


def test_no_case_is_answered_by_a_fit_that_saw_it():
    cases, fits = np.arange(8.0).reshape(4, 2), [Line(0, value, 0) for value in (10, 11, 99)]
    crossed = CrossFitted(fits[2], fits[:2], cases, np.array([1, 0, 0, 1]))
    asked = np.array([[6, 7], [np.nan, 3], [0, 1], [0, 3]])
    assert crossed.sample(asked, 1).ravel().tolist() == [11, 10, 11, 99]


def test_rounds_pass_without_simulations_for_the_checks_and_show_their_training():
    posterior = po.infer(
        problem_of(), Snpe(LINEAR), simulations=1000, check_simulations=0, workers=1
    )
    assert posterior.run["counts"]["check_simulations"] == 0
    assert posterior.verdict.status == statuses(posterior.verdict)["cross-validation"] == "passed"
    curve = posterior.run["details"]["training"]["posterior network"]
    assert curve["steps"] == list(posterior.scope.conditional.history.steps)
    (axis,) = po.report.plot_training(posterior).axes
    assert axis.lines[0].get_ydata().tolist() == curve["losses"]
