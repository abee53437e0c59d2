import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from trained_models import model_of, reloaded

import posterity as po
from posterity.methods import FlexCode
from posterity.methods.flexcode.density import SeriesChain
from posterity.methods.flexcode.regressors import NAMED
from posterity.methods.flexcode.series import UnitSeries, quadratic_loss, without_bumps


def folded(dim=1):
    """x = |θ₁| + noise, which gives two modes. Any other parameter is seen with noise."""

    def simulator(theta, rng):
        return (
            np.abs(theta) * np.eye(dim)[0]
            + theta * (1 - np.eye(dim)[0])
            + 0.1 * rng.normal(size=theta.shape)
        )

    prior = po.Prior({f"p{index}": po.priors.Uniform(-1, 1) for index in range(dim)})
    return po.Problem(prior, simulator, np.full(dim, 0.6), batched=True)


def assert_has_both_modes(draws):
    assert np.mean(draws[:, 0] > 0) == pytest.approx(0.5, abs=0.12)
    assert np.mean(np.abs(np.abs(draws[:, 0]) - 0.6) < 0.25) > 0.8


def test_one_plus_cosine_has_one_coefficient_and_its_known_loss():
    rng = np.random.default_rng(0)
    z = rng.random(400_000)
    z = z[2 * rng.random(len(z)) < 1 + np.cos(np.pi * z)][:, None]
    series = UnitSeries("cosine", (5,), (5,))
    exact = np.array([2**-0.5, 0, 0, 0, 0])
    np.testing.assert_allclose(series.targets(z).mean(axis=0), exact, atol=0.01)
    grids = np.broadcast_to(series.densities(exact[None]), (20_000, series.cells))
    assert quadratic_loss(grids, z[:20_000]) == pytest.approx(-1.5, abs=0.02)


def test_the_cut_off_drops_terms_that_are_noise_on_held_out_points():
    rng = np.random.default_rng(0)
    z = rng.random(8000)
    z = z[2 * rng.random(len(z)) < 1 + np.cos(np.pi * z)][:, None]
    coefficients = np.column_stack([np.full(len(z), 2**-0.5), rng.normal(0, 0.3, (len(z), 9))])
    tuned = UnitSeries("cosine", (10,), (10,)).tuned(coefficients, z)
    assert (tuned.kept, tuned.sharpness) == ((1,), 1)


@pytest.mark.parametrize("basis", ["cosine", "fourier", "wavelet"])
def test_tensor_products_are_orthonormal(basis):
    middles = (np.arange(64) + 0.5) / 64
    points = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2)
    values = UnitSeries(basis, (4, 3), (4, 3)).targets(points)
    np.testing.assert_allclose(values.T @ values / len(points), np.eye(19), atol=1e-9)
    np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-9)


@given(
    arrays(float, (3, 8), elements=st.floats(-5, 5)),
    st.sampled_from([(8,), (2, 2)]),
    st.floats(0, 1),
    st.floats(0.5, 2),
)
def test_any_coefficients_give_a_density(coefficients, terms, bump, sharpness):
    grids = UnitSeries("fourier", terms, terms, bump, sharpness).densities(coefficients)
    assert grids.min() > 0
    np.testing.assert_allclose(grids.reshape(3, -1).mean(axis=1), 1, rtol=1e-4)


def test_the_chains_factor_is_the_series_in_the_normal_cdf():
    series = UnitSeries("cosine", (12,), (9,), bump=0.1, sharpness=1.5)
    raw, middles = np.random.default_rng(0).normal(0, 0.6, (20, 12)), (np.arange(64) + 0.5) / 64
    heights, z = series.densities(raw), stats.norm.ppf(middles)
    assert not np.allclose(heights, dataclasses.replace(series, bump=0).densities(raw), atol=0.1)

    def answers(raw, z):
        factor = SeriesChain("cosine", 12, 64).factor(raw, (np.arange(12) < 9, 0.1, 1.5))
        return factor.log_prob(z), factor.to_normal(z), factor.from_normal(factor.to_normal(z))

    log_prob, score, back = jax.jit(jax.vmap(jax.vmap(answers, (None, 0)), (0, None)))(raw, z)
    np.testing.assert_allclose(np.exp(log_prob) / stats.norm.pdf(z), heights, atol=1e-3, rtol=1e-3)
    levels = (heights.cumsum(axis=1) - heights / 2) / 64
    np.testing.assert_allclose(stats.norm.cdf(score), levels, atol=1e-4)
    np.testing.assert_allclose(stats.norm.cdf(back), np.tile(middles, (20, 1)), atol=1e-3)


def test_bumps_go_by_their_mass_and_rows_stay_apart():
    grids = np.array([[4.0, 0, 0.5, 0.5, 0], [0, 0, 2.5, 2.5, 0]])
    np.testing.assert_array_equal(without_bumps(grids, 0.25)[0], [4, 0, 0, 0, 0])
    np.testing.assert_array_equal(without_bumps(grids, 0.15), grids)
    np.testing.assert_array_equal(without_bumps(grids, 0.9)[0], [4, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("regressor", "basis"),
    [
        ("network", "cosine"),
        ("forest", "wavelet"),
        ("neighbours", "fourier"),
        ("additive", "cosine"),
    ],
)
def test_draws_find_both_modes_and_follow_a_normalised_density(regressor, basis, tmp_path):
    model = model_of(FlexCode(basis, regressor, terms=31), folded(), 3000)
    draws, grid = model.sample([0.6], 4000), np.linspace(-1, 1, 4001)[1:-1]
    assert_has_both_modes(draws)
    masses = np.cumsum(np.exp(model.log_prob(grid, [0.6]))) * (grid[1] - grid[0])
    assert masses[-1] == pytest.approx(1, abs=0.01)
    assert stats.kstest(np.interp(draws[:, 0], grid, masses), "uniform").statistic < 0.03
    np.testing.assert_allclose(model.cdf(grid, [0.6])[:, 0], masses, atol=0.01)
    np.testing.assert_array_equal(reloaded(model, tmp_path).sample([0.6], 4000), draws)


@pytest.mark.parametrize("regressor", sorted(NAMED))
def test_each_named_regressor_learns_a_spread_that_depends_on_the_data(regressor):
    def simulator(theta, rng):
        return np.abs(theta) + 0.1 * rng.standard_normal(theta.shape)

    problem = po.Problem(folded().prior, simulator, [0.5], batched=True)
    near, far = model_of(FlexCode(regressor=regressor, terms=4), problem, 1500).sample(
        [[0.1], [0.9]], 2000
    )
    assert near.std() < 0.4 < 0.65 < far.std()


@pytest.mark.parametrize(("dim", "tensor"), [(2, True), (2, None), (3, None)])
def test_several_parameters(dim, tensor):
    model = model_of(FlexCode(regressor="neighbours", terms=11, tensor=tensor), folded(dim), 6000)
    observed = np.full(dim, 0.6)
    draws = model.sample(observed, 4000)
    assert len(model.links) == 1 if tensor else len(model.links) in (1, dim)
    assert np.mean(np.abs(np.abs(draws[:, 0]) - 0.6) < 0.3) > 0.8
    np.testing.assert_allclose(draws[:, 1:].mean(axis=0), 0.6, atol=0.06)
    np.testing.assert_allclose(
        model.quantile(model.cdf(draws, observed), observed), draws, atol=1e-4
    )
    even = np.random.default_rng(0).uniform([-1, *[0.1] * (dim - 1)], 1, (20_000, dim))
    volume = 2 * 0.9 ** (dim - 1)
    assert volume * np.exp(model.log_prob(even, observed)).mean() == pytest.approx(1, abs=0.06)


def test_a_pipeline_is_saved_as_its_settings(tmp_path):
    method = FlexCode(regressor=make_pipeline(PolynomialFeatures(6), Ridge(0.1)), terms=15)
    model = model_of(method, folded(), 3000)
    again = reloaded(model, tmp_path)
    assert_has_both_modes(model.sample([0.6], 2000))
    np.testing.assert_array_equal(again.sample([0.6], 50), model.sample([0.6], 50))


class Mean(RegressorMixin, BaseEstimator):
    def fit(self, features, targets):
        self.mean_ = targets.mean()
        return self

    def predict(self, features):
        return np.full(len(features), self.mean_)


def test_a_regressor_of_ones_own_is_asked_for_on_loading(tmp_path):
    model = model_of(FlexCode(regressor=Mean(), terms=5), folded(), 500)
    with pytest.raises(po.InputError, match="Mean"):
        reloaded(model, tmp_path)
    again = reloaded(model, tmp_path, [Mean()])
    np.testing.assert_array_equal(again.sample([0.6], 50), model.sample([0.6], 50))


@pytest.mark.parametrize(
    "options",
    [
        {"basis": "legendre"},
        {"regressor": "tree"},
        {"regressor": LogisticRegression()},
        {"terms": 0},
        {"terms": 100, "tensor": True},
        {"tensor": "yes"},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(po.InputError, match=next(iter(options))):
        FlexCode(**options)


def test_a_tensor_product_needs_two_parameters():
    with pytest.raises(po.InputError, match="two parameters"):
        po.infer(folded(3), FlexCode(tensor=True), workers=1)
