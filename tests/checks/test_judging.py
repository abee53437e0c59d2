from dataclasses import dataclass

import numpy as np
import pytest
from closed_forms import GaussianPosterior, finding, gaussian_problem, judged, statuses
from scipy import stats

import posterity as po
from posterity import archive
from posterity.results import Conditioned, Finding, Pool
from posterity.simulation import Layout, Runner

AGREED = (Finding("agreement", "passed", "Runs agree."),)
EXACT = GaussianPosterior()


def pool(problem, posterior=EXACT):
    return Pool(posterior.sample(problem.x_observed[None], 4000)[0])


def test_the_exact_posterior_passes_every_check():
    verdict = judged(gaussian_problem(likelihood=True), EXACT)
    checks = (
        "calibration",
        "data-use",
        "importance",
        "typicality",
        "local-calibration",
        "predictive",
    )
    assert statuses(verdict) == dict.fromkeys(checks, "passed") | {"untested": "note"}
    assert "taken on trust" in finding(verdict, "untested").message
    assert finding(verdict, "importance").values["efficiency"] == pytest.approx(1)


@pytest.mark.parametrize("budget", [0, 1, 47, 150, 199])
def test_a_budget_too_small_to_tell_is_doubtful(budget):
    assert judged(gaussian_problem(likelihood=True), EXACT, budget=budget).status == "doubtful"


@pytest.mark.parametrize("likelihood", [False, True])
@pytest.mark.parametrize("simulations", [100, 1000, 1500, 10**6])
def test_the_default_budget_is_modest_and_enough(simulations, likelihood):
    problem = gaussian_problem(likelihood=likelihood)
    budget = po.checks.default_check_simulations(problem, simulations)
    assert budget <= max(simulations / 2, 280)
    assert judged(problem, EXACT, budget=budget).status == "passed"


def test_predictive_checks_alone_pass_nothing():
    problem = gaussian_problem()
    assert judged(problem, distribution=pool(problem)).status == "doubtful"
    assert judged(problem, distribution=pool(problem), findings=AGREED).status == "passed"


def test_only_an_exact_fit_passes_without_simulations_and_says_so():
    problem = gaussian_problem()
    options = {"distribution": pool(problem), "findings": AGREED, "budget": 0}
    assert judged(problem, **options).status == "doubtful"
    verdict = judged(problem, exact=True, **options)
    assert verdict.status == "passed"
    assert "reproduces the data" in finding(verdict, "untested").message


@dataclass(frozen=True)
class WrongNearby(GaussianPosterior):
    """Wrong only within `radius` of the dataset (0.5, −1)."""

    radius: float = 0.05

    def moments(self, x):
        near = np.linalg.norm(np.asarray(x) - [0.5, -1], axis=1, keepdims=True) < self.radius
        return np.where(near, super().moments(x), EXACT.moments(x))


@pytest.mark.parametrize(
    "error, words",
    [({"shift": 0.6}, "too high"), ({"width": 1.6}, "too wide"), ({"width": 0.6}, "too narrow")],
)
def test_the_likelihood_shows_an_error_at_the_observation_alone(error, words):
    verdict = judged(gaussian_problem(likelihood=True), WrongNearby(**error))
    assert statuses(verdict)["calibration"] == "passed"
    assert words in finding(verdict, "importance").message


def test_near_cases_show_an_error_that_the_average_hides():
    verdict = judged(gaussian_problem(), WrongNearby(shift=1.2, radius=0.75))
    assert statuses(verdict)["calibration"] == "passed"
    assert "too high" in finding(verdict, "local-calibration").message


def test_without_a_likelihood_a_posterior_far_too_wide_fits_the_data_poorly():
    problem = gaussian_problem(np.linspace(-1, 1, 10), noise=0.05)
    wide = pool(problem, GaussianPosterior(width=4, noise=0.05))
    verdict = judged(problem, distribution=wide, findings=AGREED)
    assert finding(verdict, "predictive").values["inside_95"] == 1
    assert statuses(verdict)["predictive"] == "failed"


def test_a_sequential_fit_is_tested_on_its_own_region():
    narrow = po.Prior({name: po.priors.Normal(0, 0.5**0.5) for name in "ab"})

    def under_region(x, n, rng):
        return x / 3 + rng.normal(0, 3**-0.5, (n, 2))

    problem, conditional = gaussian_problem(), po.checks.arguments.FromFunction(under_region)
    assert judged(problem, conditional, pool(problem), region=narrow).status == "passed"
    assert judged(problem, conditional, pool(problem)).status != "passed"


def box_problem(observed):
    prior = po.Prior({name: po.priors.Uniform(-1, 1) for name in "ab"})
    return po.Problem(
        prior,
        lambda theta, rng: theta + 0.1 * rng.standard_normal(theta.shape),
        observed,
        batched=True,
    )


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("observed", [(50, 50), (0, 1.8)])
def test_an_observation_that_the_simulator_cannot_produce_fails(observed, exact):
    law = stats.truncnorm(
        (-1 - np.array(observed)) / 0.1, (1 - np.array(observed)) / 0.1, observed, 0.1
    )
    draws = Pool(law.rvs((1000, 2), random_state=0))
    verdict = judged(box_problem(observed), distribution=draws, findings=AGREED, exact=exact)
    assert verdict.status == "failed"
    assert "value 2" in verdict.reasons[0]


def test_typicality_sees_data_off_the_simulated_curve():
    def circle(theta, rng):
        return np.hstack([np.cos(theta), np.sin(theta)]) + rng.normal(0, 0.02, (len(theta), 2))

    problem = po.Problem(po.Prior({"a": po.priors.Uniform(0, 6.28)}), circle, [0, 1], batched=True)
    validation = po.checks.validate(None, Runner(problem, limit=1000, workers=1))
    on, off = validation.judge([[0.6, 0.8], [0, 0]], [AGREED] * 2)
    assert (on.status, off.status) == ("passed", "failed")


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.standard_normal((n, 3)),
        lambda rng, n: rng.standard_cauchy((n, 20)),
        lambda rng, n: np.exp(5 * rng.standard_normal((n, 1))),
        lambda rng, n: rng.poisson([0.002, 0.1, 5], (n, 3)) * 1.0,
        lambda rng, n: np.column_stack([rng.random(n), np.full(n, 0.087)]),
        lambda rng, n: np.where(rng.random((n, 6)) < 0.2, np.nan, rng.standard_normal((n, 6))),
    ],
)
def test_typical_data_are_rarely_refused(draw):
    rng = np.random.default_rng(0)
    found = po.checks.misspecification.Typicality.of(draw(rng, 1000)).findings(draw(rng, 2000))
    assert np.mean([each.status in ("doubtful", "failed") for each in found]) < 0.004


def decay_problem(bump):
    times = np.linspace(0, 4, 40)

    def simulate(theta, rng):
        return np.exp(-theta * times) + rng.normal(0, 0.02, (len(theta), len(times)))

    observed = simulate(np.ones((1, 1)), np.random.default_rng(0))[0]
    observed[20:] += bump * np.sin(4 * times[20:])
    prior = po.Prior({"k": po.priors.Uniform(0.1, 3)})
    problem = po.Problem(prior, simulate, observed, batched=True)
    problem.layout = Layout(("early",) * 20 + ("late",) * 20, ("c",) * 40, tuple(times))
    return problem


@pytest.mark.parametrize(
    "bump, exact, status",
    [(0, False, "passed"), (0.07, True, "note"), (0.07, False, "doubtful"), (0.3, True, "failed")],
)
def test_misfit_is_weighed_by_its_size_and_named_by_observable(bump, exact, status):
    draws = Pool(np.random.default_rng(0).normal(1, 0.012, (1000, 1)))
    verdict = judged(decay_problem(bump), distribution=draws, findings=AGREED, exact=exact)
    assert statuses(verdict)["predictive"] == status
    assert bump == 0 or "in late" in finding(verdict, "predictive").message
    assert ("predictive-pattern" in statuses(verdict)) == (bump == 0.07)


def test_a_missing_value_is_left_out_and_said_so():
    verdict = judged(gaussian_problem([0.3, np.nan], likelihood=True), EXACT)
    assert verdict.status == "passed"
    assert "1 of the 2 observed values" in finding(verdict, "missing-values").message
    assert finding(verdict, "parameters").values == {"kind": "uninformed", "names": ("b",)}


def test_failed_simulations_are_counted_and_break_nothing():
    def simulate(theta, rng):
        return np.where(rng.random(theta.shape) < theta, np.nan, rng.standard_normal(theta.shape))

    problem = po.Problem(po.Prior({"p": po.priors.Uniform(0, 1)}), simulate, [0.2], batched=True)
    right = po.check(lambda x, n, rng: rng.beta(1, 2, n), problem, workers=1)
    assert right.status == "passed"
    assert 550 < finding(right, "failed-simulations").values["failed"] < 720
    assert po.check(lambda x, n, rng: rng.random(n), problem, workers=1).status != "passed"


def test_a_constant_column_changes_nothing_unless_it_differs():
    def simulate(theta, rng):
        return np.hstack([theta + rng.standard_normal(theta.shape), np.full(theta.shape, 0.087)])

    def verdict(constant):
        prior = po.Prior({"a": po.priors.Normal(0, 1)})
        problem = po.Problem(prior, simulate, [1, constant], batched=True)
        return po.check(lambda x, n, rng: rng.normal(x[0] / 2, 0.5**0.5, n), problem, workers=1)

    assert verdict(np.float32(0.087)).status == "passed"
    assert verdict(0.2).status == "failed"


def test_replicates_are_tested_as_whole_datasets():
    rows = 0.4 + np.random.default_rng(0).standard_normal((8, 2))
    problem = gaussian_problem(rows, replicates=True)
    assert judged(problem, EXACT).status == "passed"
    one_row = po.checks.arguments.FromFunction(lambda x, n, rng: EXACT.sample(x[:1], n, rng)[0])
    assert statuses(judged(problem, one_row))["data-use"] != "passed"


def test_a_replicate_that_is_missing_altogether_costs_no_simulation():
    rows = np.random.default_rng(0).standard_normal((3, 2))
    whole, padded = (
        gaussian_problem(each, replicates=True) for each in (rows, [[np.nan] * 2, *rows])
    )
    budget = po.checks.default_check_simulations(whole)
    assert po.checks.default_check_simulations(padded) == budget
    calibration = finding(judged(padded, EXACT), "calibration")
    assert (calibration.status, calibration.values["cases"]) == ("passed", 1000)


def test_notes_name_bounds_conflicts_and_uninformed_parameters():
    flat, normal = po.priors.LogUniform(1e-3, 1e3), po.priors.Normal(0, 1)
    names = {"free": flat, "low": flat, "edge": flat, "fine": normal, "odd": normal}
    prior, rng = po.Prior(names), np.random.default_rng(0)
    theta = prior.sample(2000)
    theta[:, 1] = 10 ** (-3 + rng.exponential(0.4, 2000))
    theta[:, 2] = 10 ** rng.normal(2.98, 0.002, 2000)
    theta[:, 3:] = rng.normal([1, 3.5], 0.2, (2000, 2))
    notes = po.checks.prior_influence.parameter_notes(theta, prior, rng)
    assert {
        note.values["kind"]: note.values["names"] for note in notes if note.check == "parameters"
    } == {
        "uninformed": ("free",),
        "at lower bound": ("low",),
        "conflicts with prior": ("odd",),
    }


def test_a_validation_judges_new_datasets_after_being_saved(tmp_path):
    runner = Runner(gaussian_problem(), limit=1000, workers=1)
    archive.save(tmp_path / "v", "estimator", po.checks.validate(EXACT, runner, gaps=True))
    validation = archive.load(tmp_path / "v", "estimator")
    verdicts = validation.judge([[0, 1], [np.nan, 1], [0, 60]], [()] * 3, EXACT)
    assert [each.status for each in verdicts] == ["passed", "passed", "failed"]
    assert "missing-values" in statuses(verdicts[1])


class WrongForOneGap(GaussianPosterior):
    """Right, unless the first value or the last replicates are missing while nothing else is."""

    def moments(self, x):
        mean, sd = super().moments(x)
        lacking = np.isnan(x).reshape(len(x), -1)
        pattern = np.arange(8) == 0 if np.ndim(x) == 2 else np.arange(8) >= 2
        return mean + 1.5 * sd * (lacking == pattern).all(axis=1, keepdims=True), sd


@pytest.mark.parametrize(
    ("observed", "served", "missed"),
    [
        (np.zeros(8), [0, np.nan, *[0] * 6], [np.nan, *[0] * 7]),
        (np.zeros((8, 1)), [[-1], [0], [1]], [[-0.5], [0.5]]),
    ],
)
def test_a_new_dataset_is_judged_by_cases_with_its_own_gaps(observed, served, missed):
    problem, wrong = gaussian_problem(observed, replicates=observed.ndim > 1), WrongForOneGap()
    validation = po.checks.validate(wrong, Runner(problem, limit=8000, workers=1), gaps=True)
    assert validation.judge([served], [()], wrong)[0].status == "passed"
    (verdict,) = validation.judge([missed], [()], wrong)
    assert statuses(verdict)["local-calibration"] == "failed"


def test_the_exact_posterior_passes_whatever_the_gaps():
    runner = Runner(gaussian_problem(np.zeros(8)), limit=1000, workers=1)
    rng = np.random.default_rng(0)
    x = np.where(rng.random((100, 8)) < 0.3, np.nan, rng.normal(0, 2**0.5, (100, 8)))
    verdicts = po.checks.validate(EXACT, runner, gaps=True).judge(x, [()] * 100, EXACT)
    assert sum(each.status == "passed" for each in verdicts) >= 98


def test_a_posterior_is_not_checked_against_other_data():
    draws = Pool(EXACT.sample([[0.5, -1.0]], 4000)[0])
    posterior = po.Posterior(
        draws, ("a", "b"), observed=np.array([0.5, -1.0]), verdict=po.Verdict(AGREED)
    )
    assert po.check(posterior, gaussian_problem(), workers=1).status == "passed"
    with pytest.raises(po.InputError, match="other observed data"):
        po.check(posterior, gaussian_problem([1.5, -1.0]), workers=1)


def test_sorted_replicates_fit_as_well_as_shuffled_ones():
    observed = np.sort(np.random.default_rng(0).normal(0, 1, (3000, 1)), axis=0)
    draws = Pool(EXACT.sample(observed[None], 4000)[0])
    problem = gaussian_problem(observed, replicates=True)
    verdict = judged(problem, distribution=draws, findings=AGREED)
    assert verdict.status == "passed"
    assert finding(verdict, "predictive").values["residual_ratio"] < 1.1


@pytest.mark.parametrize(("exact", "status"), [(False, "doubtful"), (True, "note")])
def test_replicates_that_lie_to_one_side_are_a_misfit(exact, status):
    observed = np.random.default_rng(0).normal(0, 1, (300, 1))
    draws = Pool(EXACT.sample(observed[None] + 1, 4000)[0])
    problem = gaussian_problem(observed, replicates=True)
    verdict = judged(problem, distribution=draws, findings=AGREED, exact=exact)
    assert statuses(verdict)["predictive-pattern"] == status


def test_a_validation_without_evidence_passes_nothing():
    validation = po.checks.validate(None, Runner(gaussian_problem(), limit=300, workers=1))
    assert validation.judge([[0, 0]], [()])[0].status == "doubtful"
    assert validation.judge([[0, 0]], [AGREED])[0].status == "passed"


def test_an_unchecked_posterior_can_be_checked_later():
    problem = gaussian_problem()
    for conditional, status in ((EXACT, "passed"), (GaussianPosterior(shift=1), "failed")):
        posterior = po.Posterior(Conditioned(conditional, problem.x_observed), ("a", "b"))
        assert po.check(posterior, problem, workers=1).status == status


def test_a_fit_to_nearby_datasets_is_tested_on_those_alone():
    def near(x):
        return x[:, 0] > 0

    def half_right(x, n, rng):
        return EXACT.sample(x[None], n, rng)[0] + 2 * (x[0] <= 0)

    problem, conditional = gaussian_problem(), po.checks.arguments.FromFunction(half_right)
    assert judged(problem, conditional, near=near).status == "passed"
    assert judged(problem, conditional).status == "failed"


def test_a_gap_that_the_simulator_makes_is_data():
    """The second value is missing exactly when θ is negative."""

    def simulate(theta, rng):
        return np.hstack([rng.standard_normal(theta.shape), np.where(theta < 0, np.nan, 1)])

    def posterior(x, n, rng):
        return np.abs(rng.standard_normal(n)) * (-1 if np.isnan(x[1]) else 1)

    problem = po.Problem(
        po.Prior({"a": po.priors.Normal(0, 1)}), simulate, [0, np.nan], batched=True
    )
    assert po.check(posterior, problem, workers=1).status == "passed"
    assert po.check(lambda x, n, rng: rng.standard_normal(n), problem, workers=1).status != "passed"


@dataclass(frozen=True)
class RightNearby(GaussianPosterior):
    """Right only at the dataset (0.5, −1)."""

    def moments(self, x):
        here = (np.asarray(x) == [0.5, -1]).all(axis=1, keepdims=True)
        return np.where(here, EXACT.moments(x), super().moments(x))


def test_the_likelihood_overrules_a_mild_error_on_other_datasets_only():
    problem = gaussian_problem(likelihood=True)
    verdict = judged(problem, RightNearby(shift=0.35))
    assert (verdict.status, statuses(verdict)["calibration"]) == ("passed", "note")
    for wrong in (GaussianPosterior(shift=0.35), GaussianPosterior(width=0.72), RightNearby(1.0)):
        assert judged(problem, wrong).status != "passed"
    namesake = Finding("calibration", "doubtful", "A method's own doubt.")
    assert judged(problem, EXACT, findings=(namesake,)).status == "doubtful"


def test_a_dropped_minor_mode_is_not_overruled_by_the_weights():
    """The simulator shows |θ|, and an eighth of the prior lies around −5."""

    class Lumpy:
        def sample(self, n, seed):
            return (5 + seed.standard_normal((n, 1))) * seed.choice(
                [1, -1], (n, 1), p=[7 / 8, 1 / 8]
            )

        def log_prob(self, theta):
            return stats.norm.logpdf(np.abs(theta[:, 0]), 5) + np.log(
                np.where(theta[:, 0] > 0, 7, 1) / 8
            )

    class Positive(GaussianPosterior):
        def moments(self, x):
            mean, sd = super().moments(np.asarray(x) - 5)
            return mean + 5, sd

    problem = po.Problem(
        po.Prior(Lumpy(), names=["a"]),
        lambda theta, rng: rng.normal(np.abs(theta), 1),
        [5.5],
        batched=True,
        log_likelihood=lambda theta: stats.norm.logpdf(5.5, np.abs(theta[:, 0])),
    )
    verdict = judged(problem, Positive())
    assert statuses(verdict)["importance"] == "passed"
    assert verdict.status != "passed"


def test_the_likelihood_shows_a_dropped_correlation():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    problem = po.Problem(
        po.Prior({name: po.priors.Uniform(-9, 9) for name in "ab"}),
        lambda theta, rng: theta + rng.multivariate_normal([0, 0], covariance, len(theta)),
        [0, 0],
        batched=True,
        log_likelihood=stats.multivariate_normal([0, 0], covariance).logpdf,
    )
    verdict = judged(problem, distribution=gaussian_problem().prior)
    assert "correlation of a and b is too low" in finding(verdict, "importance").message


def test_heavy_tailed_noise_is_rarely_taken_for_a_conflict():
    def simulate(theta, rng):
        return theta + rng.standard_cauchy((len(theta), 40))

    rng, prior = np.random.default_rng(0), po.Prior({"a": po.priors.Normal(0, 0.01)})
    failures = 0
    for observed in simulate(prior.sample(200), rng):
        problem = po.Problem(prior, simulate, observed, batched=True)
        x = simulate(np.repeat(prior.sample(100, rng), 4, axis=0), rng)
        failures += po.checks.predictive.predictive_findings(x, problem, True)[0].status == "failed"
    assert failures <= 2


@pytest.mark.parametrize("factor, status", [(1, "passed"), (1e-4, "failed")])
def test_a_value_far_too_small_for_multiplicative_noise_is_a_conflict(factor, status):
    def simulate(theta, rng):
        return np.exp(theta + rng.standard_normal((len(theta), 3)))

    prior = po.Prior({"a": po.priors.Normal(0, 0.01)})
    problem = po.Problem(prior, simulate, factor * np.array([0.5, 1, 2]), batched=True)
    assert judged(problem, distribution=prior, findings=AGREED, exact=True).status == status


def test_a_few_good_draws_do_not_excuse_a_posterior_whose_others_misfit():
    problem = gaussian_problem(np.linspace(-1, 1, 10), noise=0.05)
    theta = pool(problem, GaussianPosterior(width=6, noise=0.05)).theta
    theta[::8] = pool(problem, GaussianPosterior(noise=0.05)).theta[::8]
    found = finding(judged(problem, distribution=Pool(theta), findings=AGREED), "predictive")
    assert found.values["p_value"] > 0.02
    assert found.status != "passed"
