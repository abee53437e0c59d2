"""Running a method without the checks that `infer` adds."""

import numpy as np

from posterity.methods import Context, method_class
from posterity.simulation import Runner


def fit(problem, name, simulations, seed=0, **options):
    runner = Runner(problem, seed=seed, limit=simulations, workers=1)
    return method_class(name)(**options).run(Context(runner, seed))


def statuses(fitted):
    """The status of each check."""
    return {finding.check: finding.status for finding in fitted.findings}


def assert_moments(fitted, mean, sd, shift=0.15, width=0.12):
    """Means are within `shift` standard deviations, and those within the share `width`."""
    theta = fitted.distribution.sample(20_000, seed=1)
    np.testing.assert_allclose((theta.mean(axis=0) - mean) / sd, 0, atol=shift)
    np.testing.assert_allclose(theta.std(axis=0) / sd, 1, atol=width)
