"""A multilayer perceptron from features to outputs, for regressions that are not densities."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import final

import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.layers import Weights, affine, deep, matrix, perceptron

_BLOCK = 1024
"""Rows in one compiled call."""


def untrained(
    rng: np.random.Generator, inputs: int, width: int, depth: int, bias: Floats
) -> Weights:
    """Weights for `train`, whose outputs start at `bias`."""
    out = matrix(rng, width, len(bias), gain=0)
    out[-1] = bias
    return perceptron(rng, inputs, width, depth), out


def outputs(weights: Weights, features: Array) -> Array:
    """For a loss to call."""
    return affine(weights[1], deep(weights[0], features))


@final
@storable("perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron:
    """Trained weights, with NumPy in and out."""

    weights: Weights

    def predict(self, features: Floats) -> Floats:
        """One row of outputs for each row of features."""
        nothing = np.empty((len(features), 1, 0), np.float32)
        ask = partial(_predicted, self._packed)
        return over_grid(ask, features.astype(np.float32), nothing, _BLOCK)[:, 0]

    def by_columns(self, features: Floats) -> Floats:
        """As `predict`, transposed, in single precision and in NumPy, which compiles nothing."""
        (first, *blocks), last = self.weights
        h = first[:-1].T @ features.astype(np.float32, copy=False) + first[-1, :, None]
        for block in blocks:
            value, gate = np.split(block.T @ h, 2)
            h += np.multiply(np.tanh(gate, out=gate), value, out=gate)
        return last[:-1].T @ h + last[-1, :, None]

    @cached_property
    def _packed(self) -> Packed:
        return Packed.of(self.weights)


@compiled
def _predicted(packed: Packed, features: Array, _: Array) -> Array:
    return outputs(packed.unpack(), features)[:, None]
