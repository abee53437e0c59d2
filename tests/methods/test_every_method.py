"""What every named method owes its user, through `po.infer`.

The problems have the same shapes, so that the neural methods compile once.
"""

import dataclasses
import functools

import numpy as np
import pytest
from known_problems import failing
from scipy import stats

import posterity as po
from posterity.estimators.descent import Descent
from posterity.estimators.schedule import Control
from posterity.methods import CLASS_NAMES, Amortised, method_class

every_method = pytest.mark.parametrize("name", CLASS_NAMES)
WITHOUT_NETWORKS = ("exact", "bsl", "abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc")


def budget(name):
    return 50_000 if name in WITHOUT_NETWORKS else 3000


def infer(problem, name, seed=0):
    return po.infer(problem, name, simulations=budget(name), seed=seed, workers=1)


GRID = np.linspace(-4, 4, 8001)


def fold(theta, rng):
    return np.abs(theta) + 0.2 * rng.standard_normal(theta.shape)


def fold_log_likelihood(theta):
    return stats.norm.logpdf(1.2, np.abs(theta[:, 0]), 0.2)


def two_modes(name, simulator=fold):
    """θ ~ N(0.5, 1) and x ~ N(|θ|, 0.2²) at x = 1.2. Only `exact` is given the likelihood.

    The modes weigh 24% and 76%. Neither θ given x nor x given θ is near a linear fit.
    """
    prior = po.Prior({"mu": po.priors.Normal(0.5, 1)})
    likelihood = fold_log_likelihood if name == "exact" else None
    return po.Problem(prior, simulator, [1.2], batched=True, log_likelihood=likelihood)


def errors_of_two_modes(theta):
    """Against quadrature: in the lesser mode's weight, the CDF, and the CDF within the modes."""
    mass = stats.norm.pdf(GRID, 0.5) * np.exp(fold_log_likelihood(GRID[:, None]))
    cdf = functools.partial(np.interp, xp=GRID, fp=mass.cumsum() / mass.sum())
    return np.array(
        [
            abs(np.mean(theta < 0) - cdf(0)),
            stats.kstest(theta, cdf).statistic,
            stats.kstest(np.abs(theta), lambda size: cdf(size) - cdf(-size)).statistic,
        ]
    )


TOLERANCES = np.array([0.07, 0.1, 0.1])
"""Those of the CDFs are the verdict's own."""


@functools.cache
def counted_posterior(name):
    """The posterior with two modes, and how many simulations the simulator itself counted."""
    calls = []

    def counting(theta, rng):
        calls.append(len(theta))
        return fold(theta, rng)

    return infer(two_modes(name, counting), name), sum(calls)


@pytest.mark.slow
@every_method
def test_two_unequal_modes_are_found(name):
    posterior = counted_posterior(name)[0]
    theta = posterior.sample(4000)
    assert theta.shape == (4000, 1)
    np.testing.assert_array_less(errors_of_two_modes(theta[:, 0]), TOLERANCES)
    # Networks draw in single precision, where a few of 4,000 coincide by chance.
    assert len(np.unique(theta)) > 3980
    assert posterior.verdict.status == "passed", posterior.verdict


@pytest.fixture
def untrained(monkeypatch):
    """Training moves no weight, so each network keeps its linear start."""

    def stand_still(descent, batches, steps, *settings):
        descent.step += steps

    monkeypatch.setattr(Descent, "run", stand_still)


@pytest.mark.parametrize("name", [name for name in CLASS_NAMES if name not in WITHOUT_NETWORKS])
def test_an_untrained_network_misses_those_modes_and_does_not_pass(name, untrained):
    posterior = infer(two_modes(name), name)
    assert np.all(errors_of_two_modes(posterior.sample(4000)[:, 0])[1:] > 1.5 * TOLERANCES[1:])
    assert posterior.verdict.status != "passed"


OF_NEW_SIMULATIONS = {"predictive", "predictive-pattern"}
"""The checks that simulate from one posterior, which a saved estimator cannot do."""


@pytest.mark.parametrize(
    "name", [name for name in CLASS_NAMES if issubclass(method_class(name), Amortised)]
)
def test_infer_and_train_give_the_same_kinds_of_findings(name, untrained, tmp_path):
    """For data beyond every simulation, and where errors add up, for too many replicates."""
    single = method_class(name).single
    observed = np.linspace(6, 7, 8) if single else [6.0]
    problem = po.Problem(two_modes(name).prior, fold, observed, batched=True, replicates=single)
    options = {"simulations": budget(name), "check_simulations": 400 + 400 * single, "workers": 1}
    po.train(problem, name, missing=False, **options).save(tmp_path / "trained")
    routes = po.infer(problem, name, **options), po.load_estimator(tmp_path / "trained")
    inferred, applied = (
        {each.check for each in posterior.verdict.findings}
        for posterior in (routes[0], routes[1].posterior(observed))
    )
    assert inferred - OF_NEW_SIMULATIONS == applied - OF_NEW_SIMULATIONS
    assert "conflict" in applied and ("summed-error" in applied) == single


@every_method
def test_the_budget_is_kept(name):
    posterior, simulated = counted_posterior(name)
    counts = posterior.run["counts"]
    assert 0 < counts["simulations"] + counts["likelihoods"] <= budget(name)
    assert simulated <= counts["simulations"] + counts["check_simulations"]


@every_method
def test_a_saved_posterior_gives_the_same_draws(name, tmp_path):
    posterior = counted_posterior(name)[0]
    posterior.save(tmp_path / "posterior")
    loaded = po.load_posterior(tmp_path / "posterior")
    np.testing.assert_array_equal(loaded.sample(4000, seed=3), posterior.sample(4000, seed=3))


def failing_posterior(name):
    problem = failing()
    if name == "exact":
        problem = po.Problem(
            problem.prior,
            problem.simulator,
            problem.observed,
            batched=True,
            log_likelihood=lambda theta: np.log1p(-theta[:, 0]) + stats.norm.logpdf(0.1),
        )
    return infer(problem, name)


@every_method
def test_the_same_seed_gives_the_same_posterior(name, brief_training):
    first, again = failing_posterior(name), failing_posterior(name)
    np.testing.assert_array_equal(again.sample(100), first.sample(100))
    assert str(again.verdict) == str(first.verdict)
    assert not np.isin(first.sample(100, seed=1), first.sample(100)).all()


@pytest.mark.slow
@every_method
def test_failed_simulations_count_against_their_parameters(name):
    posterior = failing_posterior(name)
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
    "nearest": 0.5,
    "light": True,
    "refine": True,
    "estimator": po.Estimator(density="gaussian", mapping="linear"),
    ("jana", "summaries"): 1,
}
ESTIMATORS = ("estimator", "emulator")
DENSITIES = {
    "nqe": "quantile",
    "transport": "transport",
    **dict.fromkeys(("nre", "amnre", "carl"), "ratio"),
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
        problem, method, simulations=simulations, check_simulations=1, workers=1
    ).sample(50)


def every_option():
    for name in CLASS_NAMES:
        for option in options_of(name):
            if option not in ESTIMATORS or name == "abc-smc":
                marks = () if name in WITHOUT_NETWORKS else pytest.mark.slow
                yield pytest.param(name, option, marks=marks)


@pytest.fixture
def brief_training(monkeypatch):
    """Enough to tell two fits apart."""
    start = Control.__init__

    def limited(control, *arguments):
        start(control, *arguments)
        control.limit = min(control.limit, 100)

    monkeypatch.setattr(Control, "__init__", limited)


@pytest.mark.parametrize(("name", "option"), list(every_option()))
def test_every_option_takes_effect(name, option, brief_training):
    if option in SWITCHES:
        one, other = (draws_with(name, option, value) for value in (True, False))
    else:
        value = OTHER_VALUES.get((name, option), OTHER_VALUES[option])
        one, other = draws_with(name), draws_with(name, option, value)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, each) for name in CLASS_NAMES for each in options_of(name) if each in ESTIMATORS],
)
def test_a_given_estimator_is_the_one_that_is_fitted(name, option, monkeypatch):
    """No method's own estimator goes without the linear start."""
    prepare = po.Estimator.prepare

    def stop_at_it(estimator, *arguments, **options):
        if not estimator.linear_start:
            raise NotImplementedError("reached")
        return prepare(estimator, *arguments, **options)

    monkeypatch.setattr(po.Estimator, "prepare", stop_at_it)
    with pytest.raises(NotImplementedError, match="reached"):
        draws_with(name, option, po.Estimator(DENSITIES.get(name, "gaussian"), linear_start=False))


@every_method
def test_every_option_is_listed_for_that_test(name):
    assert set(options_of(name)) <= {*OTHER_VALUES, *SWITCHES, *ESTIMATORS}
