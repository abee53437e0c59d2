import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats

from posterity.distance import Ball, Distance, log_kernel, squared_distances


def test_the_distance_is_euclidean_in_units_of_the_deviations_from_the_observation():
    x = np.random.default_rng(0).normal([1, 5, 0], [2, 300, 1], (4000, 3))
    distance = Distance.fit(x, np.array([1, 5, np.nan]), 2 * stats.norm.cdf(1) - 1)
    found = distance(np.array([[7, 1205, 9], [np.nan, 5, 0], [np.nan] * 3]))
    np.testing.assert_allclose(found, [5, 2, np.inf], rtol=0.05)


@given(st.floats(0.1, 0.9), st.integers(-100, 100))
def test_a_ball_keeps_its_share_whatever_the_units_gaps_and_failures(share, exponent):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_cauchy(500) * 10.0**exponent, np.zeros(500), rng.random(500)])
    x[:20] = np.nan
    distance = Distance.fit(x, np.array([0, 0, np.nan]), 0.25, robust=True)
    kept = Ball.holding(share, x, distance)(x)
    assert kept.mean() == pytest.approx(share, abs=0.01)
    assert np.abs(x[kept, 0]).max() <= np.abs(x[20:][~kept[20:], 0]).min()


def test_distances_between_rows_skip_missing_values():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 4))
    np.testing.assert_allclose(squared_distances(a, b), spatial.distance.cdist(a, b) ** 2)
    half = spatial.distance.cdist(a[:, :2], b[:, :2]) ** 2
    a[:, 2], b[:, 3] = np.nan, np.nan
    np.testing.assert_allclose(squared_distances(a, b), 2 * half)


@pytest.mark.parametrize(
    ("kernel", "variance"), [("uniform", 1 / 3), ("epanechnikov", 1 / 5), ("gaussian", 1)]
)
def test_each_kernel_has_its_known_variance(kernel, variance):
    grid = np.linspace(-8, 8, 16_000)
    weights = np.exp(log_kernel(kernel, np.abs(grid)))
    assert np.average(grid**2, weights=weights) == pytest.approx(variance, rel=1e-2)
