"""The ABC methods against closed forms, and `bsl` wherever the same must hold for it."""

import time
from importlib.resources import files

import numpy as np
import pytest
from fitting import assert_moments, fit, statuses
from known_problems import add_noise, failing, gaussian, weighted_moments
from scipy import stats

import posterity as po
from posterity.methods import Context, method_class
from posterity.methods.abc.adjustment import adjusted
from posterity.simulation import Runner

ABC = ["abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc"]
ALL = [*ABC, "bsl"]
HALF = np.sqrt(0.5)


def budget(name, simulations=20_000):
    return 3 * simulations if name == "bsl" else simulations


def batched(prior, simulator, observed, **options):
    return po.Problem(po.Prior(prior), simulator, observed, batched=True, **options)


def square(dim=2):
    return {f"t{index}": po.priors.Uniform(-1, 1) for index in range(dim)}


@pytest.mark.parametrize("name", ALL)
def test_the_gaussian_posterior_is_found_and_passes(name):
    fitted = fit(gaussian(), name, budget(name))
    assert_moments(fitted, 0.5, HALF)
    assert set(statuses(fitted).values()) == {"passed"}


@pytest.mark.parametrize("name", ABC)
def test_a_gaussian_kernel_gives_its_closed_form(name):
    h, observed = 0.8, 2.0
    options = {"kernel": "gaussian", "tolerance": h, "adjustment": "none"}
    fitted = fit(gaussian(observed), name, 20_000, **options)
    mean, variance = observed / (2 + h**2), (1 + h**2) / (2 + h**2)
    assert_moments(fitted, mean, np.sqrt(variance), shift=0.06, width=0.04)
    assert fitted.details["tolerance"] == pytest.approx(h)


@pytest.mark.parametrize("adjustment", ["linear", "heteroscedastic"])
@pytest.mark.parametrize("tolerance", [1.0, 100.0])
def test_adjustment_is_exact_at_any_tolerance(adjustment, tolerance):
    options = {"tolerance": tolerance, "kernel": "uniform", "adjustment": adjustment}
    fitted = fit(gaussian(2.0), "abc-rejection", 20_000, **options)
    assert_moments(fitted, 1.0, HALF, shift=0.06, width=0.04)


def test_only_the_heteroscedastic_adjustment_corrects_the_spread():
    # θ | x is normal with standard deviation exp(x/2), and x is standard normal.
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 1))
    u = x + np.exp(x / 2) * rng.standard_normal((5000, 1))
    plain, scaled = (
        adjusted(u, x + 1, x[:, :0], np.ones(5000), heteroscedastic=h) for h in (False, True)
    )
    assert plain.std() == pytest.approx(np.exp(0.25), rel=0.05)
    assert (scaled.mean(), scaled.std()) == pytest.approx((-1, np.exp(-0.5)), abs=0.06)


@pytest.mark.parametrize("name", ["abc-mcmc", "abc-pmc", "abc-smc"])
def test_moves_and_weights_keep_the_prior_in_play(name):
    """Without the prior's ratio, or PMC's denominator, this posterior would lie far off."""
    problem = batched(
        {"mu": po.priors.Normal(0, 1)}, lambda t, rng: t + 2 * rng.standard_normal(t.shape), [6.0]
    )
    # The reference is ABC's own target, so that the adjustment's noise plays no part.
    grid = np.linspace(-5, 7, 1201)
    accepted = stats.norm.cdf(9, grid, 2) - stats.norm.cdf(3, grid, 2)
    exact = weighted_moments(grid, stats.norm.logpdf(grid) + np.log(accepted))
    fitted = fit(problem, name, 20_000, tolerance=3.0, kernel="uniform", adjustment="none")
    assert_moments(fitted, *exact, shift=0.1, width=0.08)


@pytest.mark.parametrize("name", ["abc-mcmc", "abc-pmc", "abc-smc"])
def test_a_posterior_in_a_millionth_of_the_prior_is_found(name):
    problem = batched(square(), lambda t, rng: t + 1e-3 * rng.standard_normal(t.shape), [0.3, -0.5])
    assert_moments(fit(problem, name, 60_000), [0.3, -0.5], 1e-3)


def test_short_chains_are_not_narrowed_by_a_proposal_fitted_to_their_starts():
    problem = batched(square(), lambda t, rng: t + 1e-3 * rng.standard_normal(t.shape), [0.3, -0.5])
    fits = (fit(problem, "abc-mcmc", 60_000, seed) for seed in range(6))
    widths = [each.distribution.sample(20_000).std(axis=0) for each in fits]
    assert np.mean(widths) == pytest.approx(1e-3, rel=0.03)


@pytest.mark.parametrize("name", ABC)
def test_mirrored_modes_stay_apart_and_sharp(name):
    problem = batched(square(1), lambda t, rng: abs(t) + 0.01 * rng.standard_normal(t.shape), [0.5])
    # The few chains of abc-mcmc weigh the modes to about 0.045 at 10,000, and 0.025 at 40,000.
    theta = fit(problem, name, 40_000 if name == "abc-mcmc" else 10_000).distribution.sample(10_000)
    assert np.mean(theta > 0) == pytest.approx(0.5, abs=0.1)
    assert np.abs(theta).std() == pytest.approx(0.01, rel=0.15)


def test_columns_in_any_units_count_alike():
    def simulator(theta, rng):
        return (theta + 0.1 * rng.standard_normal(theta.shape)) * [1e6, 1e-6] + [0, 1000]

    fitted = fit(batched(square(), simulator, [0, 1000]), "abc-smc", 20_000, adjustment="none")
    assert_moments(fitted, 0, 0.1)


@pytest.mark.parametrize("name", ABC)
def test_counts_over_many_decades(name):
    problem = batched({"t": po.priors.Uniform(-2, 18)}, lambda t, rng: rng.poisson(np.exp(t)), [3])
    grid = np.linspace(-2, 6, 2000)
    mean, sd = weighted_moments(grid, stats.poisson.logpmf(3, np.exp(grid)))
    assert_moments(fit(problem, name, 40_000), mean, sd)


@pytest.mark.parametrize("name", ALL)
def test_constant_and_missing_columns_change_nothing(name):
    def simulator(theta, rng):
        return np.hstack([add_noise(theta, rng), np.full_like(theta, 0.087), 5 * theta])

    problem = batched({"mu": po.priors.Normal(0, 1)}, simulator, [1, np.float32(0.087), np.nan])
    fitted = fit(problem, name, budget(name))
    assert_moments(fitted, 0.5, HALF)
    assert set(statuses(fitted).values()) == {"passed"}


@pytest.mark.parametrize("name", ALL)
def test_a_value_that_simulations_lack_counts_against_them(name):
    """The second value is there with probability θ, so seeing it gives Beta(2, 1)."""

    def simulator(theta, rng):
        x = rng.standard_normal((len(theta), 2))
        x[rng.random(len(theta)) > theta[:, 0], 1] = np.nan
        return x

    problem = batched({"p": po.priors.Uniform(0, 1)}, simulator, [0, 0])
    assert_moments(fit(problem, name, budget(name)), 2 / 3, np.sqrt(1 / 18))


@pytest.mark.parametrize("name", ALL)
def test_failures_count_against_their_parameters(name):
    assert_moments(fit(failing(), name, budget(name)), 1 / 3, np.sqrt(1 / 18))


@pytest.mark.parametrize("name", ["abc-rejection", "abc-smc", "bsl"])
def test_replicates_with_a_missing_row(name):
    observed = np.append(np.random.default_rng(3).normal(1, 1, 9), np.nan)
    fitted = fit(gaussian(observed, replicates=True), name, 9 * budget(name, 10_000))
    assert_moments(fitted, np.nansum(observed) / 10, np.sqrt(0.1), shift=0.2)
    assert statuses(fitted)["summaries"] == "note"
    assert fitted.simulated.shape[1:] == (10, 1), "typicality needs whole datasets"


def test_regression_finds_one_signal_among_distractors_and_a_hidden_sign():
    def simulator(theta, rng):
        signal = np.column_stack([theta[:, 0], np.abs(theta[:, 1])])
        return np.hstack([signal, np.zeros((len(theta), 20))]) + rng.normal(
            0, 0.05, (len(theta), 22)
        )

    problem = batched(square(), simulator, [0.2, 0.5, *[0.0] * 20])
    theta = fit(problem, "abc-smc", 30_000).distribution.sample(4000)
    np.testing.assert_allclose(np.abs(theta).mean(axis=0), [0.2, 0.5], atol=0.0125)
    np.testing.assert_allclose(np.abs(theta).std(axis=0), 0.05, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("replicates", [False, True])
def test_a_network_learns_the_mean_of_eight_values(replicates):
    def simulator(theta, rng):
        return theta + rng.standard_normal((len(theta), 1 if replicates else 8))

    observed = np.random.default_rng(0).normal(1, 1, 8)
    problem = batched({"mu": po.priors.Normal(0, 1)}, simulator, observed, replicates=replicates)
    fitted = fit(problem, "abc-smc", 10_000 * (8 if replicates else 1), summaries="network")
    assert_moments(fitted, observed.sum() / 9, 1 / 3, shift=0.25)


def test_summaries_that_learn_nothing_do_not_pass():
    problem = batched(square(1), lambda t, rng: rng.standard_normal((len(t), 10)), np.zeros(10))
    assert statuses(fit(problem, "abc-rejection", 20_000))["summaries"] == "doubtful"


@pytest.mark.parametrize("name", ALL)
def test_an_observation_out_of_reach_fails(name):
    problem = batched(square(), lambda t, rng: t + 0.1 * rng.standard_normal(t.shape), [50, 50])
    fitted = fit(problem, name, 5000)
    assert "failed" in statuses(fitted).values()
    assert any("observation" in finding.message for finding in fitted.findings)
    theta = fitted.distribution.sample(4000)
    assert np.abs(theta).max() <= 1
    assert len(np.unique(theta, axis=0)) == 4000


@pytest.mark.parametrize("dim", [1, 3])
def test_a_tolerance_that_widens_the_posterior_does_not_pass(dim):
    problem = batched(square(dim), lambda t, rng: t + rng.normal(0, 0.1, t.shape), np.zeros(dim))
    options = {"tolerance": 0.112 * np.sqrt(dim + 2), "kernel": "uniform", "adjustment": "none"}
    fitted = fit(problem, "abc-rejection", 20_000, **options)
    assert_moments(fitted, 0, 0.15)
    assert statuses(fitted)["tolerance"] != "passed"


def test_a_plateau_beside_the_observation_does_not_pass():
    """All θ < 0 give nearly zero, which no distance can tell from the observed one."""
    problem = batched(square(1), lambda t, rng: np.exp(600 * t + rng.normal(size=t.shape)), [1.0])
    assert statuses(fit(problem, "abc-rejection", 5000))["tolerance"] != "passed"


@pytest.mark.parametrize("name", ABC)
def test_too_few_simulations_to_tell_are_doubtful(name):
    assert "doubtful" in statuses(fit(gaussian(), name, 300)).values()


def test_a_tolerance_that_was_not_reached_is_said():
    fitted = fit(gaussian(), "abc-rejection", 1000, tolerance=1e-6)
    assert "not the one asked for" in fitted.findings[-1].message


@pytest.mark.parametrize("name", ALL)
def test_the_deadline_ends_the_run_with_what_there_is(name):
    """The clock runs out when the simulator has been called three times."""
    calls = []

    def simulator(theta, rng):
        calls.append(len(theta))
        if len(calls) == 3:
            object.__setattr__(context, "deadline", time.monotonic() - 1)
        return add_noise(theta, rng)

    runner = Runner(batched(square(1), simulator, [0.0]), limit=200_000, workers=1)
    context = Context(runner)
    fitted = method_class(name)().run(context)
    assert runner.spent < 20_000
    assert np.isfinite(fitted.distribution.sample(10)).all()


@pytest.mark.parametrize("name", ALL)
def test_hopeless_runs_are_refused_by_name(name):
    with pytest.raises(po.InputError, match=r"simulations must be at least [\d,]+ for "):
        fit(gaussian(), name, 50)
    with pytest.raises(po.InputError, match=r"succeeded|fail"):
        fit(batched(square(1), lambda t, rng: np.full_like(t, np.nan), [0.0]), name, 2000)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("abc-smc", {"adjustment": "quadratic"}, "adjustment must be one of"),
        ("abc-smc", {"survival": 1}, "survival must be a number from"),
        ("abc-pmc", {"particles": 2}, "particles must be a whole number"),
        ("abc-mcmc", {"tolerance": float("nan")}, "tolerance must be a number"),
        ("abc-smc", {"tolerance": 1, "summaries": "regression"}, "no units"),
        ("abc-rejection", {"tolerance": 1, "particles": 100}, "give one"),
        ("bsl", {"unbiased": True, "shrinkage": 0.5}, "cannot be unbiased"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(po.InputError, match=message):
        method_class(name)(**options)


def test_numpy_scalars_are_numbers():
    given = po.methods.AbcSmc(tolerance=np.int64(1), survival=np.float32(0.5))
    assert repr(given) == repr(po.methods.AbcSmc(tolerance=1, survival=0.5))


@pytest.mark.parametrize(
    ("name", "simulations"),
    [("bsl", 60_000), pytest.param("abc-smc", 200_000, marks=pytest.mark.slow)],
)
def test_a_petab_problem_agrees_with_its_exact_posterior(name, simulations):
    problem = po.load(files("posterity.cli") / "demo_problem" / "problem.yaml")
    exact = problem.prior.to_scale(fit(problem, "exact", 100_000).distribution.sample(4000))
    theta = problem.prior.to_scale(fit(problem, name, simulations).distribution.sample(4000))
    np.testing.assert_allclose((theta.mean(0) - exact.mean(0)) / exact.std(0), 0, atol=0.5)
    np.testing.assert_allclose(theta.std(0) / exact.std(0), 1, atol=0.5)
