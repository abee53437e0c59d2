import numpy as np
import pytest
from scipy import stats

from posterity.robust import average_ranks, column_quantiles, location_and_scale


@pytest.mark.parametrize("count", [2, 7, 100])
def test_it_agrees_with_scipy_and_leaves_out_what_is_not_finite(count):
    x = np.random.default_rng(0).standard_cauchy((count, 3))
    exact = np.median(x, axis=0), stats.median_abs_deviation(x, scale="normal")
    spoiled = np.vstack([[np.nan, np.inf, -np.inf], x])
    np.testing.assert_allclose(location_and_scale(spoiled), exact)
    np.testing.assert_allclose(location_and_scale(x[:, 0]), np.array(exact)[:, 0])


def test_only_a_column_that_never_leaves_its_centre_has_no_scale():
    x = np.array([[0, 5, np.nan], [0, 5, np.nan], [0, 5, np.nan], [2, 5, np.nan]])
    unit = stats.norm.ppf(0.75)
    np.testing.assert_allclose(location_and_scale(x), [[0, 5, 0], [2 / unit, 0, 0]])
    about = location_and_scale(x, centre=np.array([3, 4, 1.0]))[1]
    np.testing.assert_allclose(about, [3 / unit, 1 / unit, 0])


def test_column_quantiles_agree_with_numpy():
    rng, levels = np.random.default_rng(0), np.array([0, 0.13, 0.77, 1])
    x = np.where(rng.random((40, 5)) < 0.3, np.nan, rng.random((40, 5)))
    exact = np.nanquantile(x, levels, axis=0, method="nearest")
    np.testing.assert_array_equal(column_quantiles(x, levels), exact)


def test_ranks_agree_with_scipy_on_ties():
    x = np.random.default_rng(0).integers(0, 6, (40, 3)).astype(float)
    np.testing.assert_array_equal(average_ranks(x), stats.rankdata(x, axis=0))
