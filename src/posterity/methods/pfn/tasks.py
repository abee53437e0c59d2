"""Priors over regression tasks, for prior-data fitted networks.

A prior over tasks is any callable `(points, rng)` that draws one dataset: inputs shaped
(points, features) and outputs shaped (points,).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from posterity.arrays import Floats, as_count, as_floats
from posterity.errors import InputError
from posterity.methods.options import check_positive

Tasks: TypeAlias = Callable[[int, np.random.Generator], tuple[Floats, Floats]]


@dataclass(frozen=True)
class GaussianProcessTasks:
    """Noisy values of a Gaussian process with an RBF kernel, at uniform points of the unit cube."""

    features: int = 1
    length: float = 0.6
    variance: float = 1.0
    noise_variance: float = 1e-4

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", as_count(self.features, "features"))
        for name in ("length", "variance", "noise_variance"):
            check_positive(self, name)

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
        for name in ("gain", "noise_variance"):
            check_positive(self, name)

    def __call__(self, points: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        values = inputs = rng.standard_normal((points, self.features))
        for _ in range(self.depth):
            values = np.tanh(self._layer(values, self.width, rng))
        noise = np.sqrt(self.noise_variance) * rng.standard_normal(points)
        return inputs, self._layer(values, 1, rng)[:, 0] + noise

    def _layer(self, values: Floats, width: int, rng: np.random.Generator) -> Floats:
        values = np.column_stack([values, np.ones(len(values))])
        return values @ rng.normal(0, self.gain / values.shape[1] ** 0.5, (values.shape[1], width))


def draw_tasks(
    tasks: Tasks, count: int, points: int, rng: np.random.Generator, columns: int | None = None
) -> Floats:
    """Datasets shaped (count, points, features + 1), each in random order."""
    if not callable(tasks):
        raise InputError(f"tasks must be a function of (points, rng), not {tasks!r}")
    tables = []
    for _ in range(count):
        drawn = tasks(points, rng)
        if not (isinstance(drawn, tuple | list) and len(drawn) == 2):
            raise InputError("tasks must return two arrays: the inputs and the outputs")
        table = as_table(*drawn, "tasks")
        columns = columns or table.shape[1]
        if table.shape != (points, columns):
            raise InputError(
                f"tasks gave {len(table)} points of {table.shape[1] - 1} features, and must give "
                f"{points} of {columns - 1}"
            )
        if not np.isfinite(table).all():
            raise InputError("tasks gave a value that is not finite")
        tables.append(table[rng.permutation(points)])
    return np.array(tables)


def as_table(inputs: ArrayLike, outputs: ArrayLike, source: str) -> Floats:
    """One dataset, with the outputs as its last column."""
    inputs, outputs = as_floats(inputs, "inputs"), as_floats(outputs, "outputs")
    if inputs.ndim not in (1, 2) or outputs.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(
            f"{source}: inputs of shape {inputs.shape} and outputs of shape {outputs.shape} are "
            "not (points, features) and (points,)"
        )
    return np.column_stack([inputs, outputs])
