"""A mixture of Johnson's (1949) S_U distributions, for one continuous value or one count.

With y = ±(x − ξ)/w, the warp u = √(1 + λ²) · [asinh(y/λ) − asinh(1/λ)] is y − 1 for a large λ, and
ln y for a small one. So a normal in u is anything from a normal to a log-normal that starts at ξ,
and the edge of a distribution of response times is a parameter, not a shape to be pieced together.
Two warps face opposite ways, and each has a few normals.

`heads` holds the parameters in its first axis. Stored networks depend on their order.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.estimators.layers import normal_log_pdf

SIDES, NORMALS = (1.0, -1.0), 3
_PER_SIDE = 3 + 3 * NORMALS
HEADS = len(SIDES) * _PER_SIDE
EDGES = [side * _PER_SIDE for side in range(len(SIDES))]
"""The heads that are ξ, to which a shift of x is added."""
_LEAST_MASS = 1e-30


class _Side(NamedTuple):
    edge: Any
    rate: Any
    """±1/w."""
    softness_squared: Any
    stretch: Any
    """λ², and √(1 + λ²)."""
    normals: list[Any]
    """For each, ln (weight / sd), the mean and 1 / sd."""


def initial_heads(skew: float) -> Floats:
    """About a standard normal, with most weight on the side that suits the data's skew."""
    means, heads = np.linspace(-0.3, 0.3, NORMALS), []
    for sign in SIDES:
        logit = 0.0 if sign * skew >= 0 else -2.0
        heads += [-2 * sign, np.log(2), 0, *[logit] * NORMALS, *means, *[np.log(0.5)] * NORMALS]
    return np.array(heads)


def shapes(heads: Any, xp: Any) -> Any:
    """The parameters that the functions below take, which many values may share."""

    def bounded(values: Any, limit: float = 10.0) -> Any:
        return limit * xp.tanh(values / limit)

    sides = heads.reshape(len(SIDES), _PER_SIDE, -1)
    signs = np.array(SIDES, heads.dtype)[:, None, None]
    rate, softness = signs * xp.exp(-bounded(sides[:, 1:2])), xp.exp(bounded(2 * sides[:, 2:3]))
    logits, means, log_sds = xp.split(sides[:, 3:], 3, axis=1)
    logits, log_sds = bounded(logits, 20.0), bounded(log_sds)
    log_weights = logits - xp.log(xp.exp(logits).sum(axis=(0, 1)))
    warp = sides[:, :1], rate, softness**2, xp.sqrt(1 + softness**2)
    return xp.concatenate([*warp, log_weights - log_sds, means, xp.exp(-log_sds)], axis=1)


def log_density(shapes: Array, x: Array) -> Array:
    exponents, slopes = [], []
    for side in _sides(shapes):
        u, slope = _warped(side, x)
        for height, mean, precision in side.normals:
            exponents.append(normal_log_pdf((u - mean) * precision) + height)
            slopes.append(slope)
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, exponents))
    # The floor keeps clear of denormal numbers, which are slow.
    terms = (jnp.exp(jnp.maximum(each - top, -60)) for each in exponents)
    return jnp.log(sum(slope * term for slope, term in zip(slopes, terms, strict=True))) + top


def log_mass(shapes: Array, x: Array, step: Array) -> Array:
    """Of the cell of width `step` around x."""
    total = jnp.asarray(_LEAST_MASS)
    for side in _sides(shapes):
        one, other = (_warped(side, x + half * step)[0] for half in (-0.5, 0.5))
        for height, mean, precision in side.normals:
            # Mirrored into one tail, where the difference keeps its digits.
            centre = jnp.abs((one + other) / 2 - mean) * precision / 2**0.5
            half = jnp.abs(one - other) / 2 * precision / 2**0.5
            mass = (jax.lax.erfc(centre - half) - jax.lax.erfc(centre + half)) / 2
            total = total + jnp.exp(height) / precision * jnp.maximum(mass, 0)
    return jnp.log(total)


def draw(shapes: Floats, rng: np.random.Generator) -> Floats:
    """One value for each set of parameters, in the last axis."""
    noise, weights, values = rng.standard_normal(shapes.shape[-1]), [], []
    for side in _sides(shapes):
        softness = np.sqrt(side.softness_squared)
        for height, mean, precision in side.normals:
            angle = (mean + noise / precision) / side.stretch + np.arcsinh(1 / softness)
            values.append(side.edge + softness * np.sinh(np.clip(angle, -60, 60)) / side.rate)
            weights.append(np.exp(height) / precision)
    chosen = (rng.random(shapes.shape[-1]) > np.cumsum(weights, axis=0)[:-1]).sum(axis=0)
    return np.choose(chosen, values)


def _sides(shapes: Any) -> list[_Side]:
    normals = [slice(4 + normal, None, NORMALS) for normal in range(NORMALS)]
    return [_Side(*side[:4], [side[each] for each in normals]) for side in shapes]  # type: ignore[call-arg]


def _warped(side: _Side, x: Array) -> tuple[Array, Array]:
    """u, and |du/dx|."""
    y = (x - side.edge) * side.rate
    root = jnp.sqrt(y * y + side.softness_squared)
    # y + root, in a form that does not cancel where y is negative.
    far = jnp.abs(y) + root
    grown = jnp.where(y > 0, far, side.softness_squared / far)
    u = side.stretch * jnp.log(grown / (1 + side.stretch))
    return u, side.stretch * jnp.abs(side.rate) / root
