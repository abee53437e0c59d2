"""What all the neural methods must get right. Problems share shapes, so that little is compiled."""

import time

import numpy as np
import pytest
from fitting import fit, statuses
from known_problems import Triangle, add_noise, gaussian
from scipy import stats
from two_moons import SQUARE, two_moons

import posterity as po
from posterity.errors import InputError
from posterity.methods import Context, Snle, Snpe, method_class
from posterity.methods.sequential.rounds import Rounds
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.simulation import Runner
from posterity.simulation.datasets import Datasets

METHODS = ["npe", "snpe", "snpe-b", "nle", "snle", "nre"]
UNIT = po.Prior({"mu": po.priors.Normal(0, 1)})


def on_demand(*quick):
    """The methods, of which all but these run with the slow tests only."""
    return [m if m in quick else pytest.param(m, marks=pytest.mark.slow) for m in METHODS]


def draws(problem, method, simulations=3000, n=4000):
    """Draws of the fit alone, without the cost of its checks."""
    method = method_class(method)() if isinstance(method, str) else method
    runner = Runner(problem, limit=simulations, workers=1)
    return method.run(Context(runner)).distribution.sample(n)


def assert_moments(theta, mean, sd):
    """Within the errors that the verdict itself allows."""
    assert np.all(np.abs(theta.mean(axis=0) - mean) < 0.25 * np.asarray(sd))
    np.testing.assert_allclose(theta.std(axis=0), sd, rtol=0.16)


@pytest.mark.parametrize("method", ["npe", "snpe"])
def test_the_gaussian_posterior_and_its_density(method):
    posterior = po.infer(gaussian(1.0), method, simulations=4000, workers=1)
    assert_moments(posterior.sample(4000), 0.5, 0.5**0.5)
    grid = np.linspace(-5, 6, 1101)
    assert np.exp(posterior.log_prob(grid[:, None])).sum() * 0.01 == pytest.approx(1, abs=0.02)
    assert posterior.verdict.status == "passed"
    assert posterior.run["counts"]["simulations"] == 4000


@pytest.mark.slow
def test_sixteen_equal_modes_are_weighted_equally():
    def simulator(theta, rng):
        return np.abs(theta) + 0.02 * rng.standard_normal(theta.shape)

    prior = po.Prior({name: po.priors.Uniform(-1, 1) for name in "abcd"})
    fitted = fit(po.Problem(prior, simulator, [0.5] * 4, batched=True), "snpe", 10_000)
    theta = fitted.distribution.sample(16_000)
    ratios = np.bincount((theta > 0) @ 2 ** np.arange(4), minlength=16) / 1000
    np.testing.assert_allclose(ratios, 1, atol=0.3)
    assert "mode-weights" in statuses(fitted)


@pytest.mark.slow
def test_both_moons():
    theta = draws(po.Problem(SQUARE, two_moons, [0.0, 0.0], batched=True), "snpe-b", 4000)
    assert np.mean(theta.sum(axis=1) > 0) == pytest.approx(0.5, abs=0.1)
    along, across = np.abs(theta.sum(axis=1)) / 2**0.5, (theta[:, 1] - theta[:, 0]) / 2**0.5
    assert np.mean(np.abs(np.hypot(along - 0.25, across) - 0.1) < 0.03) > 0.8


@pytest.mark.parametrize("method", on_demand("snpe", "snle"))
def test_constant_columns_and_missing_values_change_nothing(method):
    def simulator(theta, rng):
        return np.hstack([add_noise(theta, rng), 0 * theta + 0.087, theta])

    problem = po.Problem(UNIT, simulator, [1.0, 0.087, np.nan], batched=True)
    assert_moments(draws(problem, method), 0.5, 0.5**0.5)


@pytest.mark.parametrize("method", on_demand("nle"))
def test_a_gap_that_the_simulator_makes_is_data(method):
    def simulator(theta, rng):
        x = rng.standard_normal((len(theta), 2))
        x[rng.random(len(theta)) < theta[:, 0], 1] = np.nan
        return x

    prior = po.Prior({"p": po.priors.Uniform(0, 1)})
    theta = draws(po.Problem(prior, simulator, [0.1, np.nan], batched=True), method, 6000)
    assert_moments(theta, 2 / 3, 18**-0.5)


@pytest.mark.slow
@pytest.mark.parametrize("method", on_demand("npe", "nle"))
def test_replicates_count_failures_once_each(method):
    def simulator(theta, rng):
        return np.where(
            rng.random(theta.shape) < stats.norm.cdf(theta), np.nan, add_noise(theta, rng)
        )

    rows, grid = np.array([0.3, 1.2, np.nan, -0.4]), np.linspace(-5, 5, 1001)
    seen = rows[~np.isnan(rows), None]
    weights = stats.norm.pdf(grid) * (stats.norm.pdf(seen, grid) * stats.norm.sf(grid)).prod(axis=0)
    mean = np.average(grid, weights=weights)
    problem = po.Problem(UNIT, simulator, rows, batched=True, replicates=True)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    assert_moments(draws(problem, method, 20_000), mean, sd)


@pytest.mark.parametrize("method", on_demand())
def test_replicates_may_lack_different_values(method):
    def simulator(theta, rng):
        return theta + rng.standard_normal((len(theta), 2))

    rows = [[1.0, np.nan], [np.nan, 2.0], [0.5, 1.5]]
    problem = po.Problem(UNIT, simulator, rows, batched=True, replicates=True)
    assert_moments(draws(problem, method, 12_000), 1.0, 5**-0.5)


@pytest.mark.slow
@pytest.mark.parametrize("method", on_demand("snpe"))
def test_a_joint_prior_whose_edge_cuts_the_posterior(method):
    def simulator(theta, rng):
        return theta + 0.2 * rng.standard_normal(theta.shape)

    prior, observed = po.Prior(Triangle(), names=["a", "b"]), np.array([0.6, -0.4])
    exact = simulator(np.tile(observed, (20_000, 1)), np.random.default_rng(0))
    exact = exact[np.isfinite(prior.log_prob(exact))]
    theta = draws(po.Problem(prior, simulator, observed, batched=True), method, 4000)
    assert np.isfinite(prior.log_prob(theta)).all()
    assert_moments(theta, exact.mean(axis=0), exact.std(axis=0))


@pytest.mark.parametrize(
    "method", [*on_demand("snpe"), pytest.param("auto", marks=pytest.mark.slow)]
)
def test_an_observation_far_from_every_simulation_fails(method):
    def simulator(theta, rng):
        return theta + 0.1 * rng.standard_normal(theta.shape)

    problem = po.Problem(SQUARE, simulator, [50.0, 50.0], batched=True)
    posterior = po.infer(problem, method, simulations=1500, workers=1)
    assert posterior.verdict.status == "failed"
    assert any("observation" in reason for reason in posterior.verdict.reasons)
    assert np.isfinite(posterior.sample(100)).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", [Snpe, Snle])
def test_rounds_reach_a_posterior_that_is_a_millionth_of_the_prior(method):
    def simulator(theta, rng):
        return np.log(theta) + 1e-5 * rng.standard_normal(theta.shape)

    prior = po.Prior({"k": po.priors.LogUniform(1e-5, 1e5)})
    theta = draws(po.Problem(prior, simulator, [3.0], batched=True), method(), 5000)
    assert_moments(np.log(theta), 3.0, 1e-5)


def test_rounds_follow_data_in_the_tail_of_the_prior_predictive():
    assert_moments(draws(gaussian(4.0), "snpe", 6000), 2.0, 0.5**0.5)


def test_a_python_simulator_may_spend_simulations_to_save_training():
    fitted = fit(gaussian(1.0), "snpe", 30_000, nearest=0.25, refine=True)
    assert_moments(fitted.distribution.sample(4000), 0.5, 0.5**0.5)
    assert [fitted.details[key] for key in ("nearest", "light", "refine")] == [0.25, False, True]
    assert fitted.near(np.array([[1.1], [3.0]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nearest": 0}, "nearest must be a number from"),
        ({"light": True, "estimator": po.Estimator()}, "give one"),
        ({"refine": True, "rounds": 3}, "leave out rounds"),
    ],
)
def test_options_of_snpe_that_cannot_hold_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Snpe(**options)


def test_rounds_end_at_their_share_of_the_time_and_say_so(monkeypatch):
    sizes, context = [], Context(Runner(gaussian(), workers=1, deadline=10.0), deadline=20.0)
    monkeypatch.setattr(time, "monotonic", lambda: 2.0 * len(sizes))

    def learn(batch):
        sizes.append(len(batch.pairs))
        return batch.proposal

    rounds = Rounds(context, Datasets(context.runner), np.random.default_rng(0))
    rounds.run(TemperedProposal(context.problem.prior), learn, 50, 30, time_share=0.5)
    assert sizes == [50] * 3
    assert context.cut_short and not context.out_of_time


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.1, 0.5])
@pytest.mark.parametrize("method", ["snpe", pytest.param("auto", marks=pytest.mark.slow)])
def test_rounds_walk_to_data_five_sds_from_the_prior_predictive(method, noise):
    def simulator(theta, rng):
        return theta + noise * rng.standard_normal(theta.shape)

    spread = np.hypot(1, noise)
    problem = po.Problem(UNIT, simulator, [5 * spread], batched=True)
    assert_moments(draws(problem, method, 30_000), 5 / spread, noise / spread)


@pytest.mark.parametrize("method", ["snpe", pytest.param("auto", marks=pytest.mark.slow)])
def test_data_that_even_the_posterior_hardly_simulates_come_near_and_are_right_if_passed(method):
    """At θ = 3.5, one simulation in 4,300 reaches x = 7, so these cannot fix the noise's tail."""
    posterior = po.infer(gaussian(7.0), method, simulations=6000, workers=1)
    theta = posterior.sample(4000)
    assert theta.mean() == pytest.approx(3.5, abs=0.5**0.5)
    if posterior.verdict.status == "passed":
        assert_moments(theta, 3.5, 0.5**0.5)
    else:
        assert "conflict with the prior" in str(posterior.verdict.reasons)


def test_data_in_an_unseen_tail_of_skewed_noise_do_not_pass():
    """The noise is Gumbel, whose thin lower tail no simulation at the posterior reaches."""

    def simulator(theta, rng):
        return theta - rng.gumbel(0, 2, theta.shape)

    problem = po.Problem(UNIT, simulator, [7.5], batched=True)
    assert "is an extrapolation" in str(po.infer(problem, "npe", workers=1).verdict.reasons)


@pytest.mark.parametrize("method", METHODS)
def test_a_budget_too_small_to_fit_is_refused(method):
    with pytest.raises(InputError, match="simulations must be at least 20"):
        po.infer(gaussian(), method, simulations=10, workers=1)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_a_deadline_that_has_passed_stops_the_simulating(method):
    runner = Runner(gaussian(), limit=100_000, workers=1, deadline=0.0)
    fitted = method_class(method)().run(Context(runner, deadline=0.0))
    assert runner.spent <= 10_000
    assert np.isfinite(fitted.distribution.sample(10)).all()


def test_options_that_could_not_be_honoured_are_refused():
    spread = po.priors.LogNormal(0, 0.3)
    prior = po.Prior({"mu": po.priors.Varying(po.priors.Normal(0, 1), sd=spread)})
    grouped = {"batched": True, "replicates": True, "groups": [1, 1, 2]}
    problem = po.Problem(prior, lambda mu, rng: rng.normal(mu), [0.1, 0.2, 0.3], **grouped)
    with pytest.raises(po.InputError, match="rounds: with groups"):
        po.infer(problem, po.methods.Snle(rounds=2), workers=1)
    with pytest.raises(po.InputError, match="learning_rate must be a number"):
        po.estimators.Training(learning_rate="0.01")
