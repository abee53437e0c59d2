import jax.numpy as jnp
import numpy as np
import pytest
from known_problems import gaussian
from scipy import special, stats
from trained_models import model_of, reloaded

import posterity as po
from posterity.estimators.densities import Quantile
from posterity.methods import Nqe
from posterity.methods.nqe.broadening import broadened, least_broadening, stretched
from posterity.methods.nqe.method import _roughness


@pytest.fixture(scope="module")
def model():
    return model_of(Nqe(), gaussian(), 10_000)


@pytest.fixture(scope="module")
def fresh():
    rng = np.random.default_rng(1)
    theta = rng.standard_normal((2000, 1))
    return theta, theta + rng.standard_normal(theta.shape)


@pytest.mark.parametrize("x", [-1.5, 0.0, 1.0])
def test_quantiles_match_the_closed_form(model, x):
    levels = np.arange(1, 16) / 16
    exact = x / 2 + special.ndtri(levels) / np.sqrt(2)
    np.testing.assert_allclose(model.quantile(levels, [x])[:, 0], exact, atol=0.1)


def test_credible_levels_are_uniform_on_fresh_pairs(model, fresh):
    assert stats.kstest(model.credible_level(*fresh), "uniform").statistic < 0.05


def test_a_fit_that_is_too_narrow_is_broadened_to_nominal_coverage(model, fresh):
    theta, x = fresh
    doubled = x / 2 + 2 * (theta - x / 2)
    rows = {"theta": model.targets.encode(doubled), "x": model.inputs.encode(x)}
    factor = least_broadening(model.fitted, rows)
    assert factor == pytest.approx(2, rel=0.1)
    wider = broadened(model.fitted, factor)
    assert np.mean(model.credible_level(doubled, x) <= 0.9) < 0.65
    assert np.mean(wider.credible_level(doubled, x) <= 0.9) > 0.89
    assert wider.sample([1.0], 4000).std() == pytest.approx(factor / np.sqrt(2), rel=0.08)


def test_each_mode_is_broadened_about_its_own_median():
    raw = jnp.zeros(30).at[14].set(5.0)
    before = np.asarray(Quantile().knots(raw))
    after = np.asarray(stretched(before, 1.5))
    for mode in (slice(15), slice(15, 31)):
        assert np.median(after[mode]) == pytest.approx(np.median(before[mode]), abs=1e-4)
        assert np.ptp(after[mode]) == pytest.approx(1.5 * np.ptp(before[mode]), rel=1e-4)


def test_smoothing_charges_only_for_a_bin_that_stands_out():
    even = np.arange(8.0)
    spiked = np.cumsum([0, 1, 1, 1, 0.1, 1, 1, 1])
    charges = _roughness(jnp.array([even, spiked]))
    np.testing.assert_allclose(charges, [0, np.log(10 / 1.1) ** 2], rtol=1e-4)


def test_a_saved_model_keeps_its_broadening(model, tmp_path):
    wider = broadened(model.fitted, 1.5)
    again = reloaded(wider, tmp_path)
    assert again.broadening == 1.5
    np.testing.assert_array_equal(again.sample([1.0], 50), wider.sample([1.0], 50))


@pytest.mark.parametrize(
    "options",
    [
        {"estimator": po.Estimator("mixture")},
        {"smoothing": 0.5, "estimator": po.Estimator("quantile", score="log")},
        {"smoothing": -1},
        {"broaden": "no"},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(po.InputError, match=next(iter(options))):
        Nqe(**options)
