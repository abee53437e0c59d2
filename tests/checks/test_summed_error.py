"""Errors that are planted in a known likelihood, and the checks of trials that must find them."""

import numpy as np
import pytest
from scipy import stats
from trial_problems import LINE, line, line_density, line_draws, line_problem

import posterity as po
from posterity import checks
from posterity.checks.density_test import density_findings
from posterity.results import Fit, Pool
from posterity.simulation import Runner

PROBLEM = line_problem()
DRAWS = line_draws(PROBLEM)


def runner_of(problem):
    return Runner(problem, workers=1, isolate=False, limit=10**6)


def planted(shift=0.0, power=1.0, used=None):
    """The likelihood of sets, with the slope off by `shift`, and of their first trials alone."""

    def of_sets(sets):
        x, c = sets[:, :used, 0], sets[:, :used, 1]
        xx, xc, cc = ((a * b).sum(axis=1) for a, b in [(x, x), (x, c), (c, c)])

        def evaluate(theta):
            slope, sd = theta[..., 0] + shift, theta[..., 1]
            squares = xx - 2 * slope * xc + slope**2 * cc
            return -power * (0.5 * squares / sd**2 + x.shape[1] * np.log(sd))

        return evaluate

    return of_sets


def measured(likelihood, draws=DRAWS, sets=600):
    rng = np.random.default_rng(0)
    cases = checks.cases_at_posterior(runner_of(PROBLEM), draws, likelihood, sets, rng)
    return cases, checks.SummedError.of([cases], 60, 2)


def spread(factor):
    return DRAWS.mean(axis=0) + factor * (DRAWS - DRAWS.mean(axis=0))


def test_the_true_likelihood_passes_if_there_are_enough_sets():
    assert measured(planted())[1].finding(LINE.names).status == "passed"
    assert measured(planted(), sets=100)[1].finding(LINE.names).status == "doubtful"


def test_a_shift_is_measured_in_the_posteriors_sds_and_can_be_taken_out():
    cases, error = measured(planted(shift=0.7 * DRAWS[:, 0].std()))
    assert error.shifts[0] == pytest.approx([0.7, 0], abs=0.2)
    assert "moves slope" in str(finding := error.finding(LINE.names)) and finding.is_fault
    assert LINE.to_real(DRAWS)[:, 0].std() * error.correction(cases)[0] == pytest.approx(
        0.7, abs=0.2
    )


@pytest.mark.parametrize("width", [0.7, 1.6])
def test_a_wrong_width_is_found(width):
    _, error = measured(planted(power=width**-2), spread(width))
    assert error.widths == pytest.approx([width] * 2, rel=0.2)
    assert error.finding(LINE.names).status == "doubtful"


def test_a_likelihood_that_is_calibrated_but_ignores_trials_is_found():
    _, error = measured(planted(used=20), spread(3**0.5))
    assert np.abs(error.excess).max() < 0.4 and error.widths.max() > 1.4
    assert error.finding(LINE.names).status == "doubtful"


@pytest.mark.parametrize(("shift", "status"), [(0, "passed"), (0.06, "doubtful")])
def test_over_the_prior_the_error_grows_with_the_trials(shift, status):
    rng = np.random.default_rng(0)
    error = checks.measured_over_prior(runner_of(PROBLEM), planted(shift), 1056, 1, rng)
    assert error.prior_finding(LINE.names).status == status
    few, many = (error.prior_finding(LINE.names, n).values["shifts"] for n in (60, 6000))
    assert many == pytest.approx(10 * few)
    assert error.prior_finding(LINE.names, 6000).status == "doubtful"


@pytest.mark.parametrize(
    ("density", "draws", "expected"),
    [
        (line_density, DRAWS, "agrees"),
        (lambda *each: 4 * line_density(*each), spread(0.5), "times as wide"),
        (lambda theta, x, c: line_density(theta * [1, 0.85], x, c), DRAWS, "disagrees"),
        (
            lambda t, x, c: np.where(x[:, 0] > 4.5, -np.inf, line_density(t, x, c)),
            DRAWS,
            "no chance",
        ),
    ],
)
def test_a_log_density_is_tested_against_the_simulator(density, draws, expected):
    runner = runner_of(line_problem(log_density=density))
    (finding,) = density_findings(runner, draws, np.random.default_rng(0))
    assert expected in finding.message
    assert finding.status == ("passed" if expected == "agrees" else "failed")


def test_the_verdict_fails_a_wrong_density_and_says_when_a_likelihood_is_taken_on_trust():
    def verdict(**likelihood):
        rows = np.linspace(-1, 1, 5)
        problem = po.Problem(LINE, lambda t, rng: rng.normal(*t, 5), rows, **likelihood)
        return checks.judge(Fit(Pool(DRAWS), exact=True), runner_of(problem))

    assert "taken on trust" in str(verdict(log_likelihood=lambda theta: 0.0))
    wrong = verdict(
        log_density=lambda t, x: -4 * np.sum(0.5 * ((x - t[0]) / t[1]) ** 2 + np.log(t[1]))
    )
    assert wrong.status == "failed" and "log_density disagrees" in wrong.reasons[0]


def test_several_modes_of_a_summed_likelihood_are_doubted():
    mirrored = np.vstack([DRAWS, DRAWS * [-1, 1]])
    assert [each.status for each in checks.mode_doubts(mirrored, LINE, 60)] == ["doubtful"]
    assert checks.mode_doubts(DRAWS, LINE, 60) == checks.mode_doubts(mirrored, LINE, 1) == []


def fit_to(x, covariates):
    rng = np.random.default_rng(1)
    sets = np.array([np.column_stack([line(t, rng, covariates), covariates]) for t in DRAWS[:60]])
    return checks.trial_fit_finding(
        sets, np.column_stack([x, covariates]), ["y", "dose"], 1, "either"
    )


def test_trials_are_judged_given_their_covariates():
    covariates = np.sort(np.resize([-1.0, 1.0], (300, 1)), axis=0)
    noise = stats.norm.rvs(0, DRAWS[:, 1].mean(), 300, random_state=0)
    x = DRAWS[:, 0].mean() * covariates[:, 0] + noise
    assert fit_to(x, covariates).status == fit_to(x[:150], covariates[:150]).status == "passed"
    # The same values, whose distribution is right until the covariate is heeded.
    finding = fit_to(x[::-1], covariates)
    assert finding.is_fault and "where dose is" in finding.message


def test_draws_at_which_the_data_are_impossible_do_not_put_the_density_in_doubt():
    def log_density(theta, x):
        return np.where(np.abs(x[..., 0] - theta[:, 0]) < 1, -np.log(2), -np.inf)

    prior = po.Prior({"a": po.priors.Normal(0, 1)})
    problem = po.Problem(
        prior,
        lambda theta, rng: rng.uniform(theta - 1, theta + 1),
        [0.5],
        batched=True,
        log_density=log_density,
    )
    draws = prior.sample(1000, seed=0)
    assert np.isneginf(problem.log_likelihood(draws[:8], workers=1)).any()
    runner = Runner(problem, limit=4000, workers=1)
    (found,) = density_findings(runner, draws, np.random.default_rng(0))
    assert not found.is_fault
