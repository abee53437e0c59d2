"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's gradient covariances.

The compiled step only rotates. The bases are renewed between runs of steps, with NumPy.
"""

from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any
"""JAX's inside the compiled step, and NumPy's outside it."""

_MOMENTUM = 0.9
_MEMORY = 0.99
_LARGEST_ROTATED = 300


class Slot(NamedTuple):
    """One weight array with its moments. Leading axes share the bases of the last two."""

    weights: Array
    average: Array
    first: Array
    second: Array
    covariances: dict[int, Array]
    bases: dict[int, Array]


def slot(weights: np.ndarray) -> Slot:
    sizes = {axis: weights.shape[axis] for axis in (-2, -1) if weights.ndim >= 2}
    eyes = {
        axis: np.eye(size, dtype=np.float32)
        for axis, size in sizes.items()
        if 1 < size <= _LARGEST_ROTATED
    }
    zeros = np.zeros_like(weights)
    return Slot(weights, weights, zeros, zeros, {a: 0 * eye for a, eye in eyes.items()}, eyes)


def _rotated(values: Array, bases: dict[int, Array]) -> Array:
    if -2 in bases:
        values = bases[-2].T @ values
    return values @ bases[-1] if -1 in bases else values


def _covariance(gradient: Array, axis: int) -> Array:
    rows = jnp.moveaxis(gradient, axis, -1).reshape(-1, gradient.shape[axis])
    return rows.T @ rows


def step(
    state: Slot, gradient: Array, count: Array, rate: Array, decay: Array, share: Array
) -> Slot:
    """Step number `count`, from 1. The running average takes `share` of the new weights."""
    turned = _rotated(gradient, state.bases)
    first = _MOMENTUM * state.first + (1 - _MOMENTUM) * turned
    second = _MEMORY * state.second + (1 - _MEMORY) * turned**2
    direction = first / (jnp.sqrt(second / (1 - _MEMORY**count)) + 1e-10)
    update = _rotated(direction, {axis: basis.T for axis, basis in state.bases.items()})
    weights = (1 - rate * decay) * state.weights - rate * update
    covariances = {
        axis: _MEMORY * old + _covariance(gradient, axis) for axis, old in state.covariances.items()
    }
    average = state.average + share * (weights - state.average)
    return Slot(weights, average, first, second, covariances, state.bases)


def renewed(state: Slot) -> Slot:
    """The state in the eigenbases of its covariances, with both moments carried over."""
    bases = {
        axis: np.linalg.eigh(np.asarray(covariance))[1]
        for axis, covariance in state.covariances.items()
    }
    turns = {axis: np.asarray(state.bases[axis]).T @ basis for axis, basis in bases.items()}
    first = _rotated(np.asarray(state.first), turns)
    second = _rotated(np.asarray(state.second), {axis: turn**2 for axis, turn in turns.items()})
    return state._replace(first=first, second=second, bases=bases)
