"""The two moons of Greenberg et al. (2019), whose posterior is two thin crescents."""

import numpy as np

import posterity as po

SQUARE = po.Prior({"a": po.priors.Uniform(-1, 1), "b": po.priors.Uniform(-1, 1)})


def two_moons(theta, rng):
    angle, radius = rng.uniform(-1, 1, len(theta)) * np.pi / 2, rng.normal(0.1, 0.01, len(theta))
    first = radius * np.cos(angle) + 0.25 - np.abs(theta.sum(axis=1)) / 2**0.5
    return np.column_stack([first, radius * np.sin(angle) + (theta[:, 1] - theta[:, 0]) / 2**0.5])
