"""Data as they really come: odd units, heavy tails, constants, missing values and failures."""

import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior, quick
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import posterity as po
from posterity.estimators import Emulator
from posterity.estimators.scaling import Scaling
from posterity.priors import Uniform


def flexible(**options):
    return quick("autoregressive", steps=1000, **options)


def assert_is_normal(draws, mean, variance):
    assert draws.mean() == pytest.approx(mean, abs=0.1)
    assert draws.var() == pytest.approx(variance, rel=0.15)


def test_scaling_keeps_the_region_that_matters():
    prior, rng = po.Prior({"a": Uniform(-2, 18)}), np.random.default_rng(0)
    theta = prior.sample(10_000, rng)
    draws = flexible().fit(theta, rng.poisson(np.exp(theta)), prior).sample([3], 4000)
    grid = np.linspace(-2, 18, 20_000)
    cdf = np.cumsum(stats.poisson.pmf(3, np.exp(grid)))
    assert stats.kstest(np.interp(draws[:, 0], grid, cdf / cdf[-1]), "uniform").statistic < 0.08


def test_units_constants_and_wild_values_change_nothing():
    theta, x = model_g(6000)
    x[:6, 0] = [1e300, -1e12, np.inf, 1e5, -np.inf, 1e8]
    with np.errstate(over="ignore"):
        odd = np.c_[1e-12 * x + 1e-3, np.full(6000, 0.087)]
    fitted = quick().fit(1e-9 * theta + 5, odd)
    assert_is_normal((fitted.sample([1e-12 + 1e-3, 0.087], 4000) - 5) * 1e9, 0.5, 0.5)


def test_a_rare_flag_is_not_lost():
    theta, x = model_g(10_000)
    flag = np.arange(10_000)[:, None] < 40
    fitted = quick().fit(theta + 3 * flag, np.c_[x, flag])
    assert fitted.sample([[0, 0], [0, 1]], 2000).mean(axis=(1, 2)) == pytest.approx([0, 3], abs=0.4)


def test_a_posterior_thousands_of_times_narrower_than_the_prior():
    rng = np.random.default_rng(0)
    theta, design = rng.standard_normal((4000, 2)), rng.standard_normal((2, 50))
    fitted = quick().fit(
        theta, theta @ design + 1e-3 * rng.standard_normal((4000, 50)), normal_prior(2)
    )
    draws = fitted.sample([0.3, -1] @ design, 4000)
    sds = 1e-3 * np.sqrt(np.diag(np.linalg.inv(design @ design.T)))
    np.testing.assert_allclose(draws.std(axis=0), sds, rtol=0.1)
    np.testing.assert_allclose((draws.mean(axis=0) - [0.3, -1]) / sds, 0, atol=0.2)


def test_failures_inform_the_posterior():
    prior, rng = po.Prior({"a": Uniform(0, 1)}), np.random.default_rng(0)
    theta = prior.sample(8000, rng)
    x = np.where(rng.random(theta.shape) < theta, np.nan, rng.standard_normal(theta.shape))
    fitted = flexible().fit(theta, x, prior)
    assert fitted.sample([0.0], 4000).mean() == pytest.approx(1 / 3, abs=0.02)
    assert np.exp(fitted.log_ratio([[0.25], [0.75]], [0.0])) == pytest.approx([1.5, 0.5], rel=0.12)
    assert fitted.accepts([[0.0], [np.nan]]).tolist() == [True, False]
    assert len(fitted.scores(theta, x)) == np.isfinite(x).sum()


def two_readings():
    theta, x = model_g(6000)
    return theta, np.c_[x, theta + np.random.default_rng(1).standard_normal(theta.shape)]


def test_missing_values_are_masked():
    theta, x = two_readings()
    x[::3, 1] = np.nan
    fitted = quick().fit(theta, x, normal_prior(1))
    assert_is_normal(fitted.sample([1.5, np.nan], 4000), 0.75, 1 / 2)
    assert_is_normal(fitted.sample([1.5, 0.0], 4000), 0.5, 1 / 3)
    with pytest.raises(po.InputError, match="never missing in training"):
        fitted.sample([np.nan, 1.0], 10)


def test_any_value_may_be_missing_if_asked_for():
    fitted = quick(missing=True).fit(*two_readings(), normal_prior(1))
    assert_is_normal(fitted.sample([np.nan, 1.5], 4000), 0.75, 1 / 2)
    assert_is_normal(fitted.sample([0.0, 1.5], 4000), 0.5, 1 / 3)


def test_an_emulator_gives_counts_a_mass_function(tmp_path):
    prior, rng = po.Prior({"rate": Uniform(1, 6)}), np.random.default_rng(0)
    theta = prior.sample(10_000, rng)
    x = np.c_[np.full(10_000, 0.087), rng.poisson(theta), rng.standard_normal(10_000)]
    x[::50] = np.nan
    observed = [0.087, 2, np.nan]
    Emulator.fit(flexible(), theta, x, prior, observed=observed).save(tmp_path / "emulator")
    emulator = po.load_estimator(tmp_path / "emulator")
    rates = np.array([[2.0], [3.0], [5.0]])
    expected = stats.poisson.logpmf(2, rates[:, 0])
    np.testing.assert_allclose(emulator.log_likelihood(rates, observed), expected, atol=0.15)
    np.testing.assert_allclose(
        emulator.log_likelihood(rates, [observed] * 2), 2 * expected, atol=0.3
    )
    constant, counts, unseen = emulator.simulate(np.full((4000, 1), 3.0)).T
    assert np.array_equal(counts, counts.round())
    assert (counts.mean(), counts.var()) == pytest.approx((3, 3), rel=0.1)
    assert (constant == 0.087).all()
    assert np.isnan(unseen).all()
    assert emulator.complete(x).mean() == 0.98


@given(
    arrays.arrays(float, (30, 2), elements=st.floats(-1e6, 1e6, width=32)), st.floats(1e-20, 1e20)
)
def test_scaling_inverts_and_has_the_right_jacobian(values, unit):
    values = values * unit
    scaling = Scaling.fit(values)
    scaled = scaling.forward(values)
    assert np.isfinite(scaled).all()
    np.testing.assert_allclose(scaling.inverse(scaled), values, atol=1e-9 * np.abs(values).max())
    low, middle, high = scaling.inverse(np.array([[0.299] * 2, [0.3] * 2, [0.301] * 2]))
    if np.all(high - low > 1e-9 * np.abs(middle)):
        slopes = np.log(0.002 / (high - low)).sum()
        assert scaling.log_jacobian(middle) == pytest.approx(slopes, abs=0.01)


@pytest.mark.parametrize("family", [stats.norm(), stats.uniform(), stats.bernoulli(0.3)])
def test_tame_columns_stay_linear(family):
    assert not Scaling.fit(family.rvs((2000, 5), random_state=0).astype(float)).warped.any()


@pytest.mark.parametrize("family", [stats.cauchy(), stats.lognorm(4), stats.pareto(0.3)])
def test_heavy_tails_are_tamed(family):
    values = family.rvs((5000, 1), random_state=0)
    scaled = Scaling.fit(values).forward(values)
    assert np.abs(scaled).max() < 9
    assert stats.iqr(scaled) > 0.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda theta, x: (theta[:-1], x), "99 rows"),
        (lambda theta, x: (np.c_[theta, theta], x), r"\(pairs, 1\)"),
        (lambda theta, x: (theta, x * np.nan), "only 0 pairs"),
        (lambda theta, x: (np.r_[theta[:-1], [[np.nan]]], x), "row 99 of theta"),
        (lambda theta, x: (np.r_[theta[:-1], [[50]]], x), "outside the prior"),
        (lambda theta, x: (0 * theta, x), "a is the same in every pair"),
        (lambda theta, x: (theta, ["text"] * 100), "array of real numbers"),
    ],
)
def test_bad_pairs_are_named(change, message):
    with pytest.raises(po.InputError, match=message):
        po.Estimator(mapping=SMALL).fit(*change(*model_g(100)), po.Prior({"a": Uniform(-9, 9)}))


def test_a_flat_dataset_too_long_to_regress_on_is_refused(monkeypatch):
    monkeypatch.setattr("posterity.estimators.whitening._MOST_FEATURES", 200)
    rng = np.random.default_rng(0)
    with pytest.raises(po.InputError, match=r"201 values .* takes 200;"):
        po.Estimator().fit(rng.standard_normal((30, 1)), rng.standard_normal((30, 201)))
