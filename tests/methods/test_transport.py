import numpy as np
import pytest
from known_problems import gaussian
from scipy import stats
from trained_models import model_of, reloaded

import posterity as po
from posterity.estimators.densities import Autoregressive
from posterity.methods import Transport


@pytest.fixture(scope="module")
def model():
    return model_of(Transport(), gaussian(), 10_000)


def test_the_map_is_the_closed_form(model):
    x = np.repeat([-1.0, 0.0, 1.5], 5)[:, None]
    theta = x / 2 + np.tile(np.linspace(-1, 1, 5), 3)[:, None]
    np.testing.assert_allclose(model.to_normal(theta, x), np.sqrt(2) * (theta - x / 2), atol=0.1)


def test_the_composite_map_is_the_ensemble_kalman_update(model):
    rng = np.random.default_rng(1)
    theta = rng.standard_normal((500, 1))
    x = theta + rng.standard_normal(theta.shape)
    errors = model.update(theta, x, [1.0]) - (theta + (1 - x) / 2)
    assert np.sqrt(np.mean(errors**2)) < 0.05


@pytest.mark.parametrize("n", [4000, 20_000])
def test_draws_follow_the_posterior_with_more_or_fewer_than_there_are_pairs(model, n):
    draws = model.sample([1.0], n)[:, 0]
    assert stats.kstest(draws, stats.norm(0.5, 0.5**0.5).cdf).statistic < 0.035
    assert len(np.unique(draws)) > 0.99 * n


def test_the_composite_map_cancels_an_error_of_the_map_and_knows_its_density():
    """A linear map cannot hold two modes, but the latent values do."""

    def simulator(theta, rng):
        return theta + rng.choice([-1, 1], theta.shape) + 0.2 * rng.standard_normal(theta.shape)

    problem = po.Problem(po.Prior({"mu": po.priors.Normal(0, 30)}), simulator, [0.0], batched=True)
    linear = po.Estimator(Autoregressive(1), "linear")
    plain, composite = (model_of(Transport(linear, each), problem, 3000) for each in (False, True))
    assert np.mean(np.abs(plain.sample([0.0], 2000)) < 0.4) > 0.25
    draws, grid = composite.sample([0.0], 2000)[:, 0], np.linspace(-4, 4, 801)
    assert np.mean(np.abs(draws) < 0.4) < 0.02
    masses = np.cumsum(np.exp(composite.log_prob(grid, [0.0]))) * 0.01
    assert masses[-1] == pytest.approx(1, abs=0.01)
    assert stats.kstest(np.interp(draws, grid, masses), "uniform").statistic < 0.04


def test_a_saved_model_keeps_its_latent_values(model, tmp_path):
    again = reloaded(model, tmp_path)
    np.testing.assert_array_equal(again.sample([1.0], 50), model.sample([1.0], 50))


def test_a_density_that_is_no_map_is_refused():
    with pytest.raises(po.InputError, match="no triangular map"):
        Transport(po.Estimator("generator"))
