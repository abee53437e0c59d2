"""Errors that no regression over the whole prior sees, but a local one or an emulator does."""

import time

import numpy as np
import pytest
from closed_forms import finding
from scipy import special, stats

import posterity as po
from posterity.arrays import generator
from posterity.checks.emulated_error import Pools, emulated_error, log_ratios
from posterity.checks.features import LogScale
from posterity.checks.local_errors import findings_over_datasets, local_errors, pool_likelihood
from posterity.methods import Context
from posterity.methods.rival_emulator import with_rival_emulator
from posterity.results import Conditioned, Learning
from posterity.simulation import Runner

NOISE, VALUES = 0.01, 12
PRIOR = po.Prior({"a": po.priors.Normal(0, 1), "b": po.priors.Normal(0, 1)})


def readings(theta, rng):
    """Six precise readings of each parameter."""
    return np.tile(theta, VALUES // 2) + NOISE * rng.standard_normal((len(theta), VALUES))


class FromFirst:
    """The posterior given only so many readings, which is calibrated unless moved or widened."""

    def __init__(self, used=VALUES // 2, shift=0.0, width=1.0):
        self.used, self.shift, self.width = used, shift, width

    def moments(self, x):
        rows = np.reshape(x, (len(x), -1, 2))[:, : self.used]
        variance = 1 / (1 + np.isfinite(rows).sum(axis=1) / NOISE**2)
        mean = variance * np.nansum(rows, axis=1) / NOISE**2 + self.shift * variance**0.5
        return mean[:, None], self.width * variance[:, None] ** 0.5

    def sample(self, x, n, seed=0):
        return generator(seed).normal(*self.moments(x), (len(x), n, 2))

    def log_prob(self, theta, x):
        mean, sd = self.moments(x)
        return stats.norm.logpdf(theta, mean[:, 0], sd[:, 0]).sum(axis=1)


def errors_of(network, seed, simulator=readings, missing=()):
    rng = np.random.default_rng(seed)
    observed = readings(PRIOR.sample(1, rng), rng)[0]
    observed[list(missing)] = np.nan
    problem = po.Problem(PRIOR, simulator, observed, batched=True)
    answer, runner = (
        Conditioned(network, observed),
        Runner(problem, seed=seed, workers=1, stops_early=False),
    )
    likelihood = pool_likelihood(network, Learning(), problem)
    (own, _), (true, sd) = (each.moments(observed[None]) for each in (network, FromFirst()))
    return local_errors(answer, observed, likelihood, runner, 1024, rng), ((true - own) / sd)[0, 0]


def test_a_right_posterior_passes_at_every_dataset():
    tests = [errors_of(FromFirst(), seed)[0] for seed in range(30)]
    assert {each.status for each in tests} == {"passed"}
    assert not findings_over_datasets(tests[:5])


def test_the_error_of_a_calibrated_posterior_is_estimated_for_each_dataset():
    tests, true = zip(*(errors_of(FromFirst(used=2), seed) for seed in range(20)), strict=True)
    shifts, widths = np.array([[each.shifts, each.widths] for each in tests]).swapaxes(0, 1)
    assert np.sqrt(np.mean(np.square(shifts - true))) < 0.3 * np.std(true)
    assert widths.mean() == pytest.approx(3**0.5, rel=0.12)
    assert "passed" not in {each.status for each in tests}
    assert "5 of 5 test datasets" in findings_over_datasets(tests[:5])[0].message


@pytest.mark.parametrize("fault", [{"shift": 1.0}, {"shift": -1.0}, {"width": 0.6}])
def test_a_biased_or_narrow_posterior_does_not_pass(fault):
    assert all(errors_of(FromFirst(**fault), seed)[0].status != "passed" for seed in range(5))


def test_missing_values_and_failures_raise_no_alarm():
    def failing(theta, rng):
        return np.where(rng.random((len(theta), 1)) < 0.3, np.nan, readings(theta, rng))

    for seed in range(5):
        assert errors_of(FromFirst(), seed, failing, missing=(0, 2, 3))[0].status == "passed"


def test_a_simulator_that_always_fails_there_gives_no_estimate():
    assert errors_of(FromFirst(), 0, lambda theta, rng: np.nan * readings(theta, rng))[0] is None


def true_likelihood(theta, x):
    return stats.norm.logpdf(x, np.tile(theta, VALUES // 2), NOISE).sum(axis=1)


@pytest.mark.parametrize(
    "used, emulator, expected",
    [
        (3, true_likelihood, 0.5**0.5),
        (6, true_likelihood, 0),
        (6, lambda theta, x: 3 * true_likelihood(theta, x + NOISE), 0),
    ],
)
def test_an_emulator_measures_what_is_lost_and_a_poor_one_finds_no_fault(used, emulator, expected):
    rng = np.random.default_rng(0)
    x = readings(theta := PRIOR.sample(1000, rng), rng)
    pools = Pools.from_posterior(FromFirst(used), theta, x, PRIOR, rng)
    found = emulated_error(pools, emulator, x, LogScale.of(theta, 2))
    assert found == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_a_network_that_is_too_small_for_many_simulations_does_not_pass():
    """Only the product of two values says anything of ρ, and a linear mapping cannot form it."""

    def correlated(theta, rng):
        first, other = rng.standard_normal((2, len(theta)))
        rho = theta[:, 0]
        return theta[:, 1:] + np.column_stack([first, rho * first + np.sqrt(1 - rho**2) * other])

    prior = po.Prior({"rho": po.priors.Uniform(-0.99, 0.99), "level": po.priors.Normal(0, 0.2)})
    problem = po.Problem(prior, correlated, [1.8, -1.9], batched=True)
    estimator = po.Estimator("gaussian", "linear")
    posterior = po.infer(problem, "npe", estimator=estimator, simulations=12_000, workers=1)
    theta = prior.sample(100_000, seed=1)
    (rho, level), (x, y) = theta.T, problem.observed
    squares = (x - level) ** 2 - 2 * rho * (x - level) * (y - level) + (y - level) ** 2
    weights = special.softmax(-0.5 * (squares / (1 - rho**2) + np.log(1 - rho**2)))
    assert abs(posterior.sample(4000)[:, 0].mean() - weights @ rho) > 0.5
    assert finding(posterior.verdict, "information").is_fault


def test_a_stated_budget_for_the_checks_is_kept_and_the_default_grows():
    problem = po.Problem(PRIOR, readings, np.zeros(VALUES), batched=True)
    options = {"simulations": 3000, "estimator": "gaussian", "workers": 1}
    for stated, spent in ((None, 1400 + 576), (1500, 1500), (2000, 2000)):
        posterior = po.infer(problem, "npe", check_simulations=stated, **options)
        assert posterior.run["counts"]["check_simulations"] == spent


class GivenALostReading:
    """The posterior from one reading, given that a second was lost, as most are where a > 0."""

    grid = np.linspace(-5, 5, 4001)

    def log_prob(self, theta, x):
        a, reading = np.ravel(theta), np.ravel(x)[0]
        return stats.norm.logpdf(a) + stats.norm.logpdf(reading, a, 3) + np.log(self.loss(a))

    def sample(self, x, n, seed=0):
        masses = special.softmax(self.log_prob(self.grid, x))
        return generator(seed).choice(self.grid, (1, n, 1), p=masses)

    @staticmethod
    def loss(a):
        return np.minimum(np.exp(1.5 * (a - 3)), 1)


def test_a_value_whose_absence_is_informative_raises_no_alarm():
    def simulator(theta, rng):
        x = rng.normal(theta, 3, (len(theta), 2))
        x[rng.random(len(x)) < network.loss(theta[:, 0]), 1] = np.nan
        return x

    network, observed = GivenALostReading(), np.array([2.0, np.nan])
    problem = po.Problem(po.Prior({"a": po.priors.Normal(0, 1)}), simulator, observed, batched=True)
    answer, likelihood = (
        Conditioned(network, observed),
        pool_likelihood(network, Learning(), problem),
    )
    for seed in range(3):
        runner, rng = Runner(problem, seed=seed, workers=1), np.random.default_rng(seed)
        errors = local_errors(answer, observed, likelihood, runner, 1024, rng)
        assert errors.status == "passed"


def test_a_draw_that_rounds_onto_a_pole_of_the_prior_keeps_its_likelihood():
    class Tilted:
        def log_prob(self, theta, x):
            return prior.log_prob(theta) + theta[:, 0]

    prior = po.Prior({"share": stats.beta(0.05, 0.05), "count": po.priors.Integer(0, 2)})
    pools = prior.sample(400, seed=0).reshape(4, 100, 2)
    assert (pools[..., 0] == 1).any()
    assert log_ratios(Tilted(), pools, np.zeros((4, 1)), prior) == pytest.approx(pools[..., 0])


def test_the_emulator_is_fitted_even_after_the_fit_has_used_all_its_time():
    problem = po.Problem(PRIOR, readings, np.zeros(VALUES), batched=True)
    context = Context(Runner(problem, workers=1), deadline=time.monotonic() - 1)
    theta = PRIOR.sample(1000, seed=0)
    x = readings(theta, np.random.default_rng(0))[:, :1]
    emulator = with_rival_emulator(Learning((theta, x)), context).emulator(False)
    assert emulator(theta, x).mean() > stats.norm.logpdf(0, 0, 3 * NOISE)
