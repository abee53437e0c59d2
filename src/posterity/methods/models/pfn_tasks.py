"""Priors over regression tasks, for prior-data fitted networks.

A prior over tasks is any callable `(points, rng)` that draws one dataset: inputs shaped
(points, features) and outputs shaped (points,).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from posterity.arrays import Floats, as_count
from posterity.errors import InputError

Tasks: TypeAlias = Callable[[int, np.random.Generator], tuple[Floats, Floats]]


def _require_positive(tasks: object, *names: str) -> None:
    for name in names:
        value = getattr(tasks, name)
        if not (isinstance(value, int | float) and 0 < value < np.inf):
            raise InputError(f"{name} must be a positive number, not {value!r}")


@dataclass(frozen=True)
class GaussianProcessTasks:
    """Noisy values of a Gaussian process with an RBF kernel, at uniform points of the unit cube."""

    features: int = 1
    length: float = 0.6
    variance: float = 1.0
    noise_variance: float = 1e-4

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", as_count(self.features, "features"))
        _require_positive(self, "length", "variance", "noise_variance")

    def covariance(self, inputs: Floats) -> Floats:
        """The covariance of the outputs at these inputs, noise included."""
        kernel = np.exp(-0.5 * cdist(inputs, inputs, "sqeuclidean") / self.length**2)
        return self.variance * kernel + self.noise_variance * np.eye(len(inputs))

    def __call__(self, points: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        inputs = rng.random((points, self.features))
        return inputs, np.linalg.cholesky(self.covariance(inputs)) @ rng.standard_normal(points)


@dataclass(frozen=True)
class NeuralNetworkTasks:
    """Noisy values of a tanh network with normal weights, at standard normal inputs.

    Each weight has the standard deviation `gain` over the root of its layer's number of inputs.
    """

    features: int = 1
    width: int = 16
    depth: int = 2
    gain: float = 1.5
    noise_variance: float = 0.01

    def __post_init__(self) -> None:
        for name in ("features", "width", "depth"):
            object.__setattr__(self, name, as_count(getattr(self, name), name))
        _require_positive(self, "gain", "noise_variance")

    def __call__(self, points: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        values = inputs = rng.standard_normal((points, self.features))
        for _ in range(self.depth):
            values = np.tanh(self._layer(values, self.width, rng))
        noise = np.sqrt(self.noise_variance) * rng.standard_normal(points)
        return inputs, self._layer(values, 1, rng)[:, 0] + noise

    def _layer(self, values: Floats, width: int, rng: np.random.Generator) -> Floats:
        values = np.column_stack([values, np.ones(len(values))])
        return values @ rng.normal(0, self.gain / values.shape[1] ** 0.5, (values.shape[1], width))
