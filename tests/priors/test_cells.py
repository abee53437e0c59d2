import numpy as np
from scipy import stats

from posterity.priors.dequantisation import log_mass_and_median


def test_cells_near_and_far_have_the_masses_and_medians_of_a_truncated_normal():
    ends = np.array([-np.inf, -60, -38, -37, -6, -0.3, 0.5, 9, 37.5, 45, np.inf])
    lower, upper = (ends[places] for places in np.triu_indices(len(ends), 1))
    log_mass, median = log_mass_and_median(lower, upper)
    cut = stats.truncnorm(lower, upper)
    np.testing.assert_allclose(median, cut.median(), rtol=1e-9, atol=1e-12)
    theirs = stats.norm.logpdf(median) - cut.logpdf(median)
    np.testing.assert_allclose(log_mass, theirs, rtol=1e-9, atol=1e-12)


def test_an_empty_cell_has_no_mass():
    log_mass, median = log_mass_and_median(np.array([0.7]), np.array([0.7]))
    assert (log_mass[0], median[0]) == (-np.inf, 0.7)
