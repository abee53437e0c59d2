"""The stacked likelihood of `auto`, and the network that `train` distils from it."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.estimators.scaling import Scaling
from posterity.methods import Context, distillation
from posterity.methods.stacked_likelihood import StackedLikelihood, stacking_weights
from posterity.methods.training_curves import training_curves
from posterity.simulation import Runner

TIMES = np.linspace(0, 3, 40)


def stacked(problem, count):
    rng = np.random.default_rng(0)
    theta = problem.prior.sample(count, rng)
    x, held = problem.simulate(theta, seed=1), np.arange(count) % 10 == 0
    context = Context(Runner(problem, workers=1))
    return StackedLikelihood.fit(theta, x, np.zeros(x.shape[1:], bool), held, context)


def chances(theta):
    return special.expit(theta[:, :1] - theta[:, 1:] * TIMES[:20])


def levels(theta):
    return -theta[:, 1:] * TIMES[::2] + theta[:, :1]


def mixed(theta, rng):
    """Twenty choices coded as 3 or 5, and twenty values with 20% of log-normal noise."""
    choices = 3 + 2 * (rng.random((len(theta), 20)) < chances(theta))
    return np.hstack([choices, rng.lognormal(levels(theta), 0.2)])


def test_stacking_finds_the_shares_of_a_mixture():
    rng = np.random.default_rng(0)
    x = rng.normal(np.where(rng.random(4000) < 0.3, -2, 2))
    logs = np.array([stats.norm(centre).logpdf(x) for centre in (-2, 2, 9)])
    assert stacking_weights(logs) == pytest.approx([0.3, 0.7, 0], abs=0.03)


def test_natural_scales_are_logarithms_zero_and_one_or_straight():
    rng = np.random.default_rng(0)
    values = np.column_stack(
        [rng.lognormal(0, 5, 500), rng.choice([3.0, 5.0], 500), rng.standard_cauchy(500)]
    )
    scaled = Scaling.natural(values).forward(values)
    assert np.corrcoef(scaled[:, 0], np.log(values[:, 0]))[0, 1] == pytest.approx(1, abs=1e-9)
    assert np.array_equal(scaled[:, 1], values[:, 1] == 5)
    assert np.corrcoef(scaled[:, 2], values[:, 2])[0, 1] == pytest.approx(1, abs=1e-9)


def test_few_simulations_of_a_logistic_regression_give_nearly_its_likelihood():
    design = np.random.default_rng(0).normal(0, 1.5, (6, 40))
    prior = po.Prior({"w": po.priors.Uniform(-2, 2, shape=6)})

    def choices(theta, rng):
        return 1.0 * (rng.random((len(theta), 40)) < special.expit(theta @ design))

    problem = po.Problem(prior, choices, np.ones(40), batched=True)
    emulator, theta = stacked(problem, 800), prior.sample(2000, seed=5)
    x = problem.simulate(theta, seed=6)
    true = stats.bernoulli(special.expit(theta @ design)).logpmf(x).sum(axis=1)
    # Maximum likelihood loses half a nat for each of its 280 weights, over the 720 simulations.
    assert 0 < np.mean(true - emulator.log_likelihood(theta, x)) < 2 * 280 / 2 / 720


def test_independent_choices_and_positive_values_get_their_true_likelihood():
    prior = po.Prior({"start": po.priors.Normal(0, 1), "rate": po.priors.LogUniform(0.1, 2)})
    problem = po.Problem(prior, mixed, np.ones(40), batched=True)
    emulator, theta = stacked(problem, 3000), prior.sample(2000, seed=5)
    x = problem.simulate(theta, seed=6)
    true = stats.bernoulli(chances(theta)).logpmf(x[:, :20] == 5).sum(axis=1)
    true += stats.lognorm(0.2, scale=np.exp(levels(theta))).logpdf(x[:, 20:]).sum(axis=1)
    # The emulator gives a mass for each choice, so the two differ by their KL divergence alone.
    assert 0 < np.mean(true - emulator.log_likelihood(theta, x)) < 0.4

    at = np.tile([0.5, 0.6], (4000, 1))
    drawn = emulator.simulate(at, np.random.default_rng(0))
    assert set(drawn[:, :20].ravel()) == {3, 5}
    assert (drawn[:, :20] == 5).mean(axis=0) == pytest.approx(chances(at)[0], abs=0.08)
    assert np.log(drawn[:, 20:]).std(axis=0) == pytest.approx(0.2, rel=0.15)
    assert list(training_curves(emulator, "likelihood")) == ["likelihood"]


def test_values_that_share_their_noise_are_not_taken_as_independent():
    def shared(theta, rng):
        return theta + rng.normal(size=(len(theta), 1)) + rng.normal(0, 0.1, (len(theta), 4))

    prior = po.Prior({"mu": po.priors.Uniform(-3, 3)})
    emulator = stacked(po.Problem(prior, shared, np.zeros(4), batched=True), 1500)
    grid = np.linspace(-3, 3, 201)[:, None]
    weights = special.softmax(emulator.log_likelihood(grid, np.zeros(4)))
    assert np.sqrt(weights @ grid[:, 0] ** 2) == pytest.approx(0.99, rel=0.15)


def spread(theta, rng):
    """Six values around a mean, whose sd is a square, and three that are only noise.

    It fails the more often, the larger the mean.
    """
    x = rng.normal(theta[:, :1], theta[:, 1:] ** 2 + 0.05, (len(theta), 6))
    x = np.hstack([x, rng.standard_cauchy((len(theta), 3))])
    return np.where(rng.random((len(theta), 1)) < (theta[:, :1] + 2) / 8, np.nan, x)


@pytest.fixture(scope="module")
def problem():
    prior = po.Prior({"mean": po.priors.Uniform(-2, 2), "root": po.priors.Uniform(-1.5, 1.5)})
    return po.Problem(prior, spread, np.zeros(9), batched=True)


def true_log_density(theta, x):
    """Of the posterior of `spread`, for paired rows, by quadrature."""

    def log_likelihood(mean, root):
        each = stats.norm.logpdf(x[:, None, :6], mean[..., None], root[..., None] ** 2 + 0.05)
        return np.nansum(each, axis=2) + np.log1p(-(mean + 2) / 8)

    grid = np.meshgrid(np.linspace(-1.99, 1.99, 200), np.linspace(0.0125, 1.4875, 60))
    log_evidence = special.logsumexp(log_likelihood(*(each.ravel() for each in grid)), axis=1)
    return log_likelihood(theta[:, :1], theta[:, 1:])[:, 0] - log_evidence - np.log(0.02 * 0.05)


def emulated(trained):
    return any(finding.check == "emulator" for finding in trained.findings)


@pytest.mark.slow
def test_by_default_train_learns_from_an_emulator_and_comes_nearer_the_truth(problem, tmp_path):
    options = {"simulations": 3000, "workers": 1}
    direct, trained = po.train(problem, "npe", **options), po.train(problem, **options)
    assert emulated(trained) and not emulated(direct)
    assert trained.run["counts"]["simulations"] == direct.run["counts"]["simulations"]
    trained.save(tmp_path / "file")
    trained = po.load_estimator(tmp_path / "file")

    theta = problem.prior.sample(600, seed=7)
    x = problem.simulate(theta, seed=8)
    theta, x = theta[~np.isnan(x[:, 0])], x[~np.isnan(x[:, 0])]
    gaps = np.where(np.isin(np.arange(9), [1, 2, 7]), np.nan, x)
    for data in (x, gaps):
        true = true_log_density(theta, data)
        lost = [np.mean(true - each.log_prob(theta, data)) for each in (trained, direct)]
        assert 0 < lost[0] < 0.7 * lost[1]


@pytest.mark.slow
def test_a_network_of_wrong_draws_is_not_kept(problem, monkeypatch):
    simulate = StackedLikelihood.simulate
    monkeypatch.setattr(StackedLikelihood, "simulate", lambda *given: simulate(*given) + 0.4)
    always = dataclasses.replace(distillation.SETTINGS, least_gain=-np.inf, steps_each=0.5)
    monkeypatch.setattr(distillation, "SETTINGS", always)
    options = {"simulations": 2000, "missing": False, "workers": 1}
    direct, trained = po.train(problem, "npe", **options), po.train(problem, **options)
    assert not emulated(trained)
    # The emulator's likelihood is still sound, and shows how much the network that is left loses.
    assert trained.validation.search.unlearned.max() > direct.validation.search.unlearned.max()
    assert trained.posterior(np.ones(9)).verdict.status != "passed"
    assert np.array_equal(trained.sample(np.ones(9), 10), direct.sample(np.ones(9), 10))
