"""What every named method owes its user, through `po.infer`.

The problems have the same shapes, so that the neural methods compile once.
"""

import dataclasses
import functools

import numpy as np
import pytest
from known_problems import add_noise, failing
from scipy import stats

import posterity as po
from posterity.methods import CLASS_NAMES, method_class

every_method = pytest.mark.parametrize("name", CLASS_NAMES)
WITHOUT_NETWORKS = ("exact", "bsl", "abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc")


def budget(name):
    return 50_000 if name in WITHOUT_NETWORKS else 3000


def infer(problem, name, seed=0):
    return po.infer(problem, name, simulations=budget(name), seed=seed, workers=1)


def gaussian(name, simulator=add_noise):
    """θ ~ N(0, 1) and x ~ N(θ, 1) at x = 1. Only `exact` is given the likelihood."""
    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    likelihood = (lambda theta: stats.norm.logpdf(1, theta[:, 0])) if name == "exact" else None
    return po.Problem(prior, simulator, [1.0], batched=True, log_likelihood=likelihood)


@functools.cache
def gaussian_posterior(name):
    """The posterior, and how many simulations the simulator itself counted."""
    calls = []

    def counting(theta, rng):
        calls.append(len(theta))
        return add_noise(theta, rng)

    return infer(gaussian(name, counting), name), sum(calls)


@every_method
def test_the_gaussian_posterior_is_found(name):
    posterior = gaussian_posterior(name)[0]
    theta = posterior.sample(4000)
    assert theta.shape == (4000, 1)
    assert theta.mean() == pytest.approx(0.5, abs=0.2 * np.sqrt(0.5))
    assert theta.std() == pytest.approx(np.sqrt(0.5), rel=0.15)
    # Networks draw in single precision, where a few of 4,000 coincide by chance.
    assert len(np.unique(theta)) > 3980
    assert posterior.verdict.status != "failed", posterior.verdict


@every_method
def test_the_budget_is_kept(name):
    posterior, simulated = gaussian_posterior(name)
    counts = posterior.run["counts"]
    assert 0 < counts["simulations"] + counts["likelihoods"] <= budget(name)
    assert simulated <= counts["simulations"] + counts["check_simulations"]


@every_method
def test_the_same_seed_gives_the_same_posterior(name):
    first, again = gaussian_posterior(name)[0], infer(gaussian(name), name)
    np.testing.assert_array_equal(again.sample(100), first.sample(100))
    assert str(again.verdict) == str(first.verdict)
    assert not np.isin(first.sample(100, seed=1), first.sample(100)).all()


@every_method
def test_a_saved_posterior_gives_the_same_draws(name, tmp_path):
    posterior = gaussian_posterior(name)[0]
    posterior.save(tmp_path / "posterior")
    loaded = po.load_posterior(tmp_path / "posterior")
    np.testing.assert_array_equal(loaded.sample(4000, seed=3), posterior.sample(4000, seed=3))


@every_method
def test_failed_simulations_count_against_their_parameters(name):
    problem = failing()
    if name == "exact":
        problem = po.Problem(
            problem.prior,
            problem.simulator,
            problem.observed,
            batched=True,
            log_likelihood=lambda theta: np.log1p(-theta[:, 0]) + stats.norm.logpdf(0.1),
        )
    posterior = infer(problem, name)
    theta = posterior.sample(4000)
    assert np.all((theta >= 0) & (theta <= 1))
    assert theta.mean() == pytest.approx(1 / 3, abs=0.2 * np.sqrt(1 / 18))
    assert posterior.verdict.status != "failed", posterior.verdict


def options_of(name):
    return [field.name for field in dataclasses.fields(method_class(name))]


@every_method
def test_misspelt_options_and_nonsense_values_raise(name):
    with pytest.raises(TypeError, match="estimater"):
        method_class(name)(estimater=None)
    accepted = []
    for option in options_of(name):
        try:
            method_class(name)(**{option: "nonsense"})
            accepted.append(option)
        except po.InputError:
            pass
    assert not accepted


OTHER_VALUES = {
    "summaries": "regression",
    "adjustment": "none",
    "kernel": "uniform",
    "tolerance": 1.0,
    "particles": 60,
    "chains": 42,
    "survival": 0.3,
    "jumps": 0.1,
    "spread": 1.0,
    "unbiased": False,
    "shrinkage": 0.5,
    "per_step": 11,
    "rounds": 2,
    "prior_share": 0.5,
    "bandwidth": None,
    "weight_sd": None,
    "avoid_failures": False,
    "recurrent": True,
    "calibration": "isotonic",
    "fresh": 0.4,
    "mmd": 0.0,
    "online": True,
    "basis": "fourier",
    "regressor": "neighbours",
    "terms": 3,
    "smoothing": 0.5,
    "log_weight": 0.5,
    "composite": False,
    "estimator": po.Estimator(density="gaussian", mapping="linear"),
    "emulator": po.Estimator(density="gaussian", mapping="linear"),
    ("jana", "summaries"): 1,
    ("nqe", "estimator"): po.Estimator(density="quantile", mapping="linear"),
    ("transport", "estimator"): po.Estimator(density="transport", mapping="linear"),
    ("nre", "estimator"): po.Estimator(density="ratio", mapping="linear"),
    ("amnre", "estimator"): po.Estimator(density="ratio", mapping="linear"),
    ("carl", "estimator"): po.Estimator(density="ratio", mapping="linear"),
}
SWITCHES = ("tensor", "broaden")
"""Options whose default may come to the same as either value, so the values are compared."""


@functools.cache
def draws_with(name, option=None, value=None):
    """On a problem with what each option needs: two parameters, a series and failures."""

    def simulator(theta, rng):
        x = np.tile(theta, 2) + 0.3 * rng.standard_normal((len(theta), 4))
        return np.where(rng.random((len(theta), 1)) < theta[:, :1], np.nan, x)

    prior = po.Prior({key: po.priors.Uniform(-1, 1) for key in "ab"})
    problem = po.Problem(prior, simulator, [0.1, -0.2, 0.3, 0.0], batched=True)
    method = method_class(name)(**({option: value} if option else {}))
    simulations = 6000 if name == "bsl" else 1500
    return po.infer(
        problem, method, simulations=simulations, check_simulations=0, workers=1
    ).sample(50)


def every_option():
    for name in CLASS_NAMES:
        for option in options_of(name):
            is_quick = name in WITHOUT_NETWORKS and (option != "estimator" or name == "abc-smc")
            yield pytest.param(name, option, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "option"), list(every_option()))
def test_every_option_takes_effect(name, option):
    if option in SWITCHES:
        one, other = (draws_with(name, option, value) for value in (True, False))
    else:
        value = OTHER_VALUES.get((name, option), OTHER_VALUES[option])
        one, other = draws_with(name), draws_with(name, option, value)
    assert not np.array_equal(one, other)


@every_method
def test_every_option_is_listed_for_that_test(name):
    assert set(options_of(name)) <= {*OTHER_VALUES, *SWITCHES}
