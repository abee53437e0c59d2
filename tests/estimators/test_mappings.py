"""Each mapping, on data that needs it."""

import equinox as eqx
import jax
import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior, quick, shaken

import posterity as po
from posterity.estimators import mappings


def means(fitted, x):
    return fitted.quantile([0.5], x)[..., 0]


def error(fitted, x, truth):
    return np.sqrt(np.mean((means(fitted, x) - truth) ** 2))


def test_only_the_mlp_finds_an_interaction():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 2))
    y = x.prod(axis=1) + 0.2 * rng.standard_normal(4000)
    assert error(quick().fit(y, x), x, x.prod(axis=1)) < 0.08
    assert error(quick(mapping="additive").fit(y, x), x, x.prod(axis=1)) > 0.8


def test_additive_finds_curves_and_adds_them():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4000, 2))
    truth = np.sin(2 * x[:, 0]) + x[:, 1] ** 2
    fitted = quick(mapping="additive").fit(truth + 0.3 * rng.standard_normal(4000), x)
    assert error(fitted, x, truth) < 0.06
    corners = means(fitted, [[-1, -1], [1, 1], [-1, 1], [1, -1]])
    assert corners @ [1, 1, -1, -1] == pytest.approx(0, abs=1e-4)


def test_linear_extrapolates_a_line_and_a_log_linear_spread():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(8000)
    y = 2 * x + np.exp(0.2 * x) * rng.standard_normal(8000)
    low, high = quick(mapping="linear").fit(y, x).from_normal([[-1], [1]], [5.0])[:, 0]
    assert (low + high) / 2 == pytest.approx(10, abs=0.3)
    assert (high - low) / 2 == pytest.approx(np.e, rel=0.15)


def replicates(count, rng):
    theta = rng.standard_normal(count)
    return theta, [value + rng.standard_normal(rng.integers(1, 17)) for value in theta]


def test_a_set_narrows_with_its_size():
    fitted = quick(mapping="set", steps=800).fit(
        *replicates(6000, np.random.default_rng(0)), normal_prior(1)
    )
    for size in (1, 4, 15):
        x = np.linspace(-1, 1, size) * (size > 1) + 0.5
        low, high = fitted.from_normal([[-1], [1]], x)[:, 0]
        assert (low + high) / 2 == pytest.approx(x.sum() / (size + 1), abs=0.1)
        assert (high - low) / 2 == pytest.approx((size + 1) ** -0.5, rel=0.15)
    with pytest.raises(po.InputError, match="number of rows"):
        fitted.sample(np.zeros(100), 5)


@pytest.mark.parametrize("mapping", [mappings.Set(), mappings.Transformer(ordered=False)])
def test_order_and_padding_mean_nothing_in_a_set(mapping):
    fitted = shaken(
        quick(mapping=mapping).prepare(*replicates(200, np.random.default_rng(0))).fitted, 0.1
    )
    same = [[0.1, 2, -1], [-1, np.nan, 0.1, 2, np.nan], [2, -1, 0.1]]
    values = fitted.log_prob([0.0], [*same, [2, -1, 0.5]])
    np.testing.assert_allclose(values[:3], values[0], rtol=1e-5)
    assert abs(values[3] - values[0]) > 1e-3


def irregular_series(count, rng):
    """A stationary process whose memory θ shows only in the order and timing of its values."""
    theta = rng.uniform(-2, 1.5, count)
    waits = rng.exponential(1, (count, 16))
    kept, values = np.exp(-np.exp(theta)[:, None] * waits), rng.standard_normal((count, 16))
    for step in range(1, 16):
        values[:, step] *= np.sqrt(1 - kept[:, step] ** 2)
        values[:, step] += kept[:, step] * values[:, step - 1]
    return theta, np.dstack([np.cumsum(waits, axis=1), values])


def exact_means(x):
    grid = np.linspace(-2, 1.5, 100)
    kept = np.exp(-np.exp(grid)[:, None, None] * np.diff(x[..., 0]))
    residuals, variances = x[:, 1:, 1] - kept * x[:, :-1, 1], 1 - kept**2
    likelihood = np.exp(-0.5 * (residuals**2 / variances + np.log(variances)).sum(axis=2))
    return grid @ likelihood / likelihood.sum(axis=0)


@pytest.mark.parametrize(
    "mapping",
    [
        mappings.Sequence(time=0),
        pytest.param(mappings.Sequence(time=0, window=1, recurrent=True), marks=pytest.mark.slow),
        pytest.param(mappings.Transformer(time=0), marks=pytest.mark.slow),
    ],
)
def test_an_irregular_series_gives_up_its_memory(mapping):
    rng = np.random.default_rng(0)
    steps = 800 if mapping == mappings.Sequence(time=0) else 2000
    fitted = quick(mapping=mapping, steps=steps).fit(*irregular_series(8000, rng))
    _, x = irregular_series(300, rng)
    assert error(fitted, x, exact_means(x)) < 0.25 * exact_means(x).std()
    np.testing.assert_allclose(means(fitted, x[:, ::-1]), means(fitted, x), atol=1e-5)


@pytest.mark.slow
def test_a_transformer_looks_up_one_row_by_another():
    rng = np.random.default_rng(0)
    keys = rng.uniform(size=(8000, 4, 1)).argsort(axis=1)
    x = np.dstack([keys, rng.standard_normal((8000, 4))])
    asked = rng.integers(4, size=8000)
    y = x[keys[..., 0] == asked[:, None]][:, 1] + 0.1 * rng.standard_normal(8000)
    rows = np.concatenate([x, np.c_[asked, np.full(8000, np.nan)][:, None]], axis=1)
    fitted = quick(mapping=mappings.Transformer(ordered=False, depth=1), steps=800).fit(y, rows)
    assert error(fitted, rows[:500], y[:500]) < 0.25


def test_an_equinox_module_is_trained_and_saved(tmp_path):
    module = eqx.nn.MLP(
        1, 4, 8, 1, activation=lambda h: h * jax.nn.sigmoid(h), key=jax.random.key(0)
    )
    fitted = quick(mapping=module).fit(*model_g(4000), normal_prior(1))
    assert means(fitted, [[-1.0], [2.0]]) == pytest.approx([-0.5, 1], abs=0.1)
    fitted.save(tmp_path / "own")
    loaded = po.load_estimator(tmp_path / "own", parts=[module])
    assert np.array_equal(loaded.sample([1], 5), fitted.sample([1], 5))


def test_a_summary_function_sees_the_raw_data(tmp_path):
    def average(dataset):
        return dataset.mean() - 100

    rng = np.random.default_rng(0)
    theta = rng.standard_normal((2000, 1))
    x = 100 + theta[:, None] + 2 * rng.standard_normal((2000, 2, 2))
    summary = mappings.Summary(SMALL.width, SMALL.depth, function=average)
    fitted = quick(mapping=summary).fit(theta, x, normal_prior(1))
    assert means(fitted, [[101, 103], [102, 102]]) == pytest.approx(1, abs=0.1)
    assert po.Estimator(mapping=average).mapping == mappings.Summary(function=average)
    fitted.save(tmp_path / "own")
    with pytest.raises(po.InputError, match="average"):
        po.load_estimator(tmp_path / "own")
    loaded = po.load_estimator(tmp_path / "own", parts=[average])
    assert np.array_equal(loaded.sample(x[0], 5), fitted.sample(x[0], 5))
