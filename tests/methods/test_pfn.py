import numpy as np
import pandas as pd
import pytest
from known_problems import gaussian
from scipy import stats
from trained_models import model_of

import posterity as po
from posterity.methods.pfn import GaussianProcessTasks, NeuralNetworkTasks, Pfn, train_predictor

SMALL = {"context": 8, "bins": 100, "width": 16, "depth": 2, "heads": 2}


def levels(points, rng):
    """A constant 100 + N(0, 10²), seen with noise of sd 5."""
    return rng.random((points, 2)), 100 + 10 * rng.normal() + 5 * rng.normal(size=points)


@pytest.fixture(scope="module")
def predictor():
    return train_predictor(levels, datasets=10_000, **SMALL)


@pytest.fixture(scope="module")
def context():
    return np.random.default_rng(0).random((4, 2)), np.array([108.0, 113, 104, 111])


def test_columns_of_new_inputs_are_matched_to_the_context_by_name(predictor, context):
    inputs, at = pd.DataFrame(context[0], columns=["u", "v"]), np.array([[0.1, 0.9]])
    swapped = predictor.predict(inputs, context[1], pd.DataFrame({"v": [0.9], "u": [0.1]}))
    assert swapped.mean == predictor.predict(*context, at).mean
    assert swapped.mean != predictor.predict(*context, at[:, ::-1]).mean


@pytest.mark.parametrize("size", [0, 1, 4])
def test_it_learns_the_posterior_predictive_of_a_users_prior(predictor, context, size):
    inputs, outputs = (each[:size] for each in context)
    variance = 1 / (1 / 100 + size / 25)
    mean, sd = 100 + variance * (outputs - 100).sum() / 25, np.sqrt(variance + 25)
    prediction = predictor.predict(inputs, outputs, [[0.5, 0.5]])
    assert prediction.mean == pytest.approx(mean, abs=0.2 * sd)
    assert prediction.sd == pytest.approx(sd, rel=0.12)


def test_context_order_and_other_queries_change_nothing(predictor, context):
    (inputs, outputs), at = context, np.random.default_rng(1).random((70, 2))
    together = predictor.predict(inputs, outputs, at).log_masses
    reordered = predictor.predict(inputs[::-1], outputs[::-1], at).log_masses
    np.testing.assert_allclose(reordered, together, atol=1e-4)
    for index in (3, 69):
        alone = predictor.predict(inputs, outputs, at[index]).log_masses
        np.testing.assert_allclose(alone[0], together[index], atol=1e-4)


def test_density_cdf_draws_and_moments_agree_in_the_tails_too(predictor):
    prediction = predictor.predict([[0.5, 0.5]] * 3, [135.0, 130, 132], [[0.5, 0.5]])
    grid = np.linspace(40, 200, 3201)
    masses = np.exp(prediction.log_prob(grid[:, None]))[:, 0] * 0.05
    last_border = predictor.units.centre + predictor.units.spread * predictor.network.borders[-2]
    assert masses[grid > last_border].sum() > 0.2
    assert masses.sum() == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(prediction.cdf(grid[:, None])[:, 0], masses.cumsum(), atol=0.01)
    assert prediction.mean == pytest.approx(grid @ masses / masses.sum(), abs=0.05)
    assert stats.kstest(prediction.cdf(prediction.sample(4000))[:, 0], "uniform").statistic < 0.03
    assert prediction.cdf(prediction.quantile(0.999)) == pytest.approx(0.999, abs=1e-4)


def test_a_context_point_with_a_gap_is_left_out(predictor, context):
    inputs, outputs = context
    gappy = predictor.predict(inputs, [*outputs[:3], np.nan], inputs)
    np.testing.assert_array_equal(
        gappy.mean, predictor.predict(inputs[:3], outputs[:3], inputs).mean
    )


def test_a_saved_predictor_predicts_the_same(predictor, context, tmp_path):
    predictor.save(tmp_path / "predictor")
    again, at = po.load_estimator(tmp_path / "predictor"), context[0]
    np.testing.assert_array_equal(
        again.predict(*context, at).mean, predictor.predict(*context, at).mean
    )


def test_bad_contexts_are_refused(predictor):
    with pytest.raises(po.InputError, match="training covered 8"):
        predictor.predict(np.zeros((9, 2)), np.zeros(9), [[0, 0]])
    with pytest.raises(po.InputError, match="inputs has shape"):
        predictor.predict(np.zeros((3, 5)), np.zeros(3), [[0, 0]])


@pytest.mark.parametrize(
    "tasks",
    [
        "gp",
        lambda points, rng: np.zeros(points),
        lambda points, rng: (np.zeros(3), np.zeros(3)),
        lambda points, rng: (np.zeros(points), np.full(points, np.nan)),
        lambda points, rng: (rng.random(points), np.ones(points)),
    ],
)
def test_bad_tasks_are_refused(tasks):
    with pytest.raises(po.InputError, match="tasks"):
        train_predictor(tasks, datasets=100, **SMALL)


def test_gaussian_process_tasks_have_the_rbf_covariance():
    tasks, rng = GaussianProcessTasks(features=2), np.random.default_rng(0)
    inputs, outputs = map(np.array, zip(*(tasks(2, rng) for _ in range(3000)), strict=True))
    correlation = np.exp(-np.square(inputs[:, 0] - inputs[:, 1]).sum(axis=1) / (2 * 0.6**2))
    gaps = (outputs[:, 0] - outputs[:, 1]) / np.sqrt(2 * (1 + 1e-4 - correlation))
    for standardised in (outputs[:, 0], gaps):
        assert stats.kstest(standardised, "norm").statistic < 0.03


def test_neural_network_tasks_are_smooth_functions_plus_their_noise():
    inputs, outputs = NeuralNetworkTasks(noise_variance=0.04)(5000, np.random.default_rng(0))
    steps = np.diff(outputs[np.argsort(inputs[:, 0])])
    assert steps.var() / 2 == pytest.approx(0.04, rel=0.1)
    assert outputs.var() > 0.08


@pytest.mark.slow
def test_a_parameter_posterior_from_a_set_of_any_size_and_order():
    observed = np.array([0.3, 1.2, -0.4, 0.9, 1.5])
    model = model_of(Pfn(), gaussian(observed, replicates=True), 30_000)
    for count in (2, 5):
        draws = model.sample(observed[:count, None], 4000)
        assert draws.mean() == pytest.approx(observed[:count].sum() / (count + 1), abs=0.06)
        assert draws.std() == pytest.approx((count + 1) ** -0.5, rel=0.1)
    forwards, backwards = (model.log_prob([0.4], x[:, None]) for x in (observed, observed[::-1]))
    assert forwards == pytest.approx(backwards, abs=1e-4)
