"""Layers as plain matrices. They are drawn with NumPy, so building a network compiles nothing."""

from collections.abc import Sequence
from typing import Any, TypeAlias, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable

Weights: TypeAlias = Any
"""Any tree of arrays."""

MANY_PAIRS = 60_000
"""From so many pairs, default layers are twice as wide: there are data to fit them."""


@final
@storable("estimator.fixed")
class Fixed(eqx.Module):
    """Arrays that training leaves as they are."""

    value: Any


def is_fixed(node: Any) -> bool:
    return isinstance(node, Fixed)


def matrix(rng: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> np.ndarray:
    """The weights of `affine`, with the bias as their last row."""
    weights = rng.standard_normal((inputs + 1, outputs)) * gain / np.sqrt(inputs + 1)
    return weights.astype(np.float32)


def affine(weights: Array, x: Array) -> Array:
    """A dense layer on the last axis of x."""
    return jnp.concatenate([x, jnp.ones((*x.shape[:-1], 1), x.dtype)], axis=-1) @ weights


def blocks(rng: np.random.Generator, width: int, depth: int) -> list[np.ndarray]:
    """The weights of `residual`. They need no bias: the layer before them supplies one."""
    return [matrix(rng, width - 1, 2 * width, gain=0.7) for _ in range(depth)]


def residual(layers: Sequence[Array], h: Array) -> Array:
    """Gated residual layers. Each is quadratic near zero, and grows only linearly far from it."""
    for weights in layers:
        value, gate = jnp.split(h @ weights, 2, axis=-1)
        h = h + value * jnp.tanh(gate)
    return h


def perceptron(rng: np.random.Generator, inputs: int, width: int, depth: int) -> list[np.ndarray]:
    """The weights of `deep`."""
    first = matrix(rng, inputs, width)
    first[-1] = 0.7 * rng.standard_normal(width)
    return [first, *blocks(rng, width, depth)]


def deep(layers: Sequence[Array], x: Array) -> Array:
    """A dense layer, then residual ones."""
    return residual(layers[1:], affine(layers[0], x))


def bounded(x: Array, limit: float = 10.0) -> Array:
    """x near zero, but never beyond ±limit: for logarithms of scales."""
    return limit * jnp.tanh(x / limit)


def saturated(z: Array) -> Array:
    """z within a few standard deviations, but never beyond ±8: for the inputs of a network."""
    return z * jax.lax.rsqrt(1 + (z / 8) ** 2)


def normal_log_pdf(z: Array) -> Array:
    return -0.5 * z * z - 0.5 * float(np.log(2 * np.pi))
