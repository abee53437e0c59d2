"""Problems whose simulations can be told from their θ."""

import numpy as np

import posterity as po

PRIOR = po.Prior({"a": po.priors.Uniform(0, 1), "b": po.priors.Normal(0, 1)})


def noisy(theta, rng):
    return theta + rng.standard_normal(theta.shape)


def toy(simulator=noisy, observed=(0.5, 0.0), **options):
    return po.Problem(PRIOR, simulator, observed, **options)


class CompiledToy(po.Problem):
    compiled = True


class Counting:
    """A simulator that counts its rows, for runs with one worker."""

    def __init__(self):
        self.rows = 0

    def __call__(self, theta, rng):
        self.rows += len(np.atleast_2d(theta))
        return noisy(theta, rng)
