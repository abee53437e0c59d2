import numpy as np

import posterity as po
from posterity.methods.learning.pairs import Groups
from posterity.simulation import Runner


def test_groups_fill_the_rows_that_were_observed_and_fail_with_any_replicate():
    def simulator(theta, rng):
        return np.where(rng.random(theta.shape) < 0.2, np.nan, theta)

    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, simulator, [np.nan, 1, 2, 3], batched=True, replicates=True)
    runner = Runner(problem, workers=1)
    groups = Groups.from_prior(runner, 3000, True, np.random.default_rng(0))
    sizes, (theta, x) = groups.was_run.sum(axis=1), groups.singles
    assert 2997 < runner.spent == len(x) <= 3000
    assert set(sizes) == {1, 2, 3} and not groups.was_run[:, 0].any()
    assert np.all((x == theta) | np.isnan(x))
    present = (~np.isnan(groups.datasets)).sum(axis=(1, 2))
    assert np.all((present == sizes) | (present == 0))
    assert abs(np.mean(present[sizes == 3] > 0) - 0.8**3) < 0.07
