import numpy as np
from scipy import stats

import posterity as po
from posterity.priors import Integer
from posterity.report import plot_marginals
from posterity.report.mass_bins import mass_bins

PRIOR = po.Prior({"k": Integer(1, 4), "n": stats.poisson(5000), "a": po.priors.Normal(0, 1)})


def test_bins_hold_equal_numbers_of_values_within_the_support():
    assert mass_bins(PRIOR, "k", 1, 2, beyond=1).tolist() == [0.5, 1.5, 2.5, 3.5]
    wide = mass_bins(PRIOR, "n", 4800.3, 5200)
    assert (wide[0], set(np.diff(wide)), wide[-1] > 5200) == (4799.5, {7}, True)
    assert mass_bins(PRIOR, "a", -1, 1) is None


def test_a_marginal_shows_each_value_with_its_mass():
    masses = po.Prior({"k": po.priors.Categorical([0, 0.1, 0.7, 0.2])})
    posterior = po.Posterior(masses, ("k",), po.Prior({"k": Integer(1, 4)}))
    x, y = plot_marginals(posterior).axes[0].patches[0].get_xy().T
    assert np.unique(x).tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    np.testing.assert_allclose(y[1:9:2], [0.1, 0.7, 0.2, 0], atol=0.025)
