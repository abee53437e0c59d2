"""A neural surrogate of a costly log density, for Hamiltonian trajectories to follow.

Only a trajectory's end is judged by the true density, so the surrogate's errors lower the
acceptance rate and bias nothing (Rasmussen 2003). Its form is that of least squares,

    ln π(x) ≈ o₀(x) − Σₖ oₖ(x)² / 2,

since the network's smooth outputs o then make thin, curved ridges. It is fitted to gradients as
well as values (Czarnecki et al. 2017), so each solve gives it d + 1 numbers.

Beyond its examples it falls steeply, and would shut the chains out of a part that they have not yet
seen. Two snapshots of its training disagree there (Huang et al. 2017), and that marks the places
where a trajectory takes the true gradient. Any force that depends only on position is valid.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats

Array: TypeAlias = Any
"""NumPy's, or JAX's in training."""
Weights: TypeAlias = list[Array]
Trainer: TypeAlias = Callable[
    [Weights, dict[str, Floats], Floats, Iterable[float], np.random.Generator],
    tuple[Weights, Weights],
]
"""From weights, the rows and the axes that `loss` reads, and a share of the way for each run of
steps: the last weights, and earlier ones."""

_KNOTS = np.linspace(-2, 2, 6, dtype=np.float32)[:, None]
"""Of a learned map of each standardised coordinate, which does what a `Warp` does."""
_BEND, _HEAD = 0.3, 3.0
"""Factors on that map's weights and on o₀, so that one learning rate suits all weights."""
_MOST_UNITS, _DEEP_UNITS = 288, 48
_VALUE_WEIGHT = 0.1
"""Against the gradients'. With more, the network learns the values by heart."""


@dataclass(frozen=True)
class SurrogateTraining:
    """What a sampler needs in order to learn one, and to know whether that pays."""

    train: Trainer
    likelihood_microseconds: float
    """Nominal, since a clock would make a run depend on more than its seed."""


@dataclass(frozen=True, eq=False)
class NeuralSurrogate:
    """In the coordinates of the prior's box."""

    weights: Weights
    earlier: Weights
    centre: Floats
    spread: Floats
    level: float
    cost: float
    """Of one row, in likelihoods."""
    most_doubt: float = np.inf
    """Beyond it, the true gradient takes over."""

    @np.errstate(invalid="ignore", over="ignore")
    def with_gradient(self, x: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The log density and its gradient, and which rows it cannot be trusted with."""
        z = self._standardised(x)
        outputs, gradient = _network(self.weights, z, np)
        value, unknown = _value(outputs, np).astype(np.float64), np.zeros(len(x), bool)
        if self.most_doubt < np.inf:
            unknown = self._doubt(z, outputs) > self.most_doubt
        return value + self.level, gradient() / self.spread, unknown

    @np.errstate(invalid="ignore", over="ignore")
    def doubt(self, x: Floats) -> Floats:
        """The distance between the two snapshots' outputs."""
        z = self._standardised(x)
        return self._doubt(z, _network(self.weights, z, np)[0])

    def _doubt(self, z: Array, outputs: Array) -> Floats:
        return np.linalg.norm(outputs - _network(self.earlier, z, np)[0], axis=1)

    def _standardised(self, x: Floats) -> Array:
        return ((x - self.centre) / self.spread).astype(np.float32)


def untrained(dim: int, rng: np.random.Generator) -> Weights:
    """For about a standard normal. A matrix's bias is its last row."""
    width = min(3 * dim + 32, _MOST_UNITS)
    shapes = (dim + 1, width), (width + 1, _DEEP_UNITS), (width + 1, dim + 1)
    first, second, from_first = (rng.standard_normal(each) / each[0] ** 0.5 for each in shapes)
    first[-1] = 0.5 * rng.standard_normal(width)
    from_first[-1, 0] = dim / _HEAD
    skips = np.zeros((_DEEP_UNITS, dim + 1)), 0.7 * np.eye(dim, dim + 1, 1)
    weights = np.zeros((len(_KNOTS), dim)), first, second, from_first / 8, *skips
    return [each.astype(np.float32) for each in weights]


def loss(weights: Weights, batch: dict[str, Array], xp: ModuleType) -> Array:
    """Of each row. It grows only linearly, since a funnel's neck has errors beyond all others."""
    outputs, gradient = _network(weights, batch["z"], xp)
    of_gradient = xp.square((gradient() - batch["gradient"]) @ batch["axes"]).sum(axis=1)
    of_value = xp.square(batch["trust"] * (_value(outputs, xp) - batch["value"]))
    return xp.sqrt(1 + batch["trust"] * of_gradient + _VALUE_WEIGHT * of_value)


def _network(weights: Weights, z: Array, xp: ModuleType) -> tuple[Array, Callable[[], Array]]:
    """The outputs, and the value's gradient. That is written out, so sampling needs only NumPy."""
    bends, first, second, from_first, from_second, from_inputs = weights
    offsets = z[:, None] - _KNOTS
    distances = xp.sqrt(offsets * offsets + 0.25)
    inputs = z + _BEND * (bends * (distances - 1)).sum(axis=1)
    wide, wide_slopes = _squareplus(inputs @ first[:-1] + first[-1], xp)
    deep, deep_slopes = _squareplus(wide @ second[:-1] + second[-1], xp)
    outputs = wide @ from_first[:-1] + from_first[-1] + deep @ from_second + inputs @ from_inputs

    def gradient() -> Array:
        by_outputs = xp.where(np.arange(outputs.shape[1]) == 0, _HEAD, -outputs)
        by_wide = by_outputs @ from_first[:-1].T
        by_wide += (by_outputs @ from_second.T * deep_slopes) @ second[:-1].T
        by_inputs = (by_wide * wide_slopes) @ first[:-1].T + by_outputs @ from_inputs.T
        return by_inputs * (1 + _BEND * (bends * offsets / distances).sum(axis=1))

    return outputs, gradient


def _value(outputs: Array, xp: ModuleType) -> Array:
    return _HEAD * outputs[:, 0] - xp.square(outputs[:, 1:]).sum(axis=1) / 2


def _squareplus(h: Array, xp: ModuleType) -> tuple[Array, Array]:
    """A smooth rectifier (Barron 2021), and its slope."""
    root = xp.sqrt(h * h + 1)
    rise = (h + root) / 2
    return rise - 0.5, rise / root
