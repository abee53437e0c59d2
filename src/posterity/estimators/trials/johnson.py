"""A mixture of Johnson's (1949) S_U distributions, for one continuous value or one count.

With y = ±(x − ξ)/w, the warp u = √(1 + λ²) · [asinh(y/λ) − asinh(1/λ)] is y − 1 for a large λ, and
ln y for a small one. So a normal in u is anything from a normal to a log-normal that starts at ξ,
and the edge of a distribution of response times is a parameter, not a shape to be pieced together.
Two warps face opposite ways, and each has a few normals.

`heads` holds the parameters in its first axis. Stored networks depend on their order.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from posterity.arrays import Floats
from posterity.estimators.layers import normal_log_pdf

SIDES, NORMALS = (1.0, -1.0), 3
_PER_SIDE = 3 + 3 * NORMALS
HEADS = len(SIDES) * _PER_SIDE
EDGES = [side * _PER_SIDE for side in range(len(SIDES))]
"""The heads that are ξ, to which a shift of x is added."""
_LEAST_MASS = 1e-30


class _Side(NamedTuple):
    sign: float
    edge: Any
    width: Any
    softness: Any
    logits: Any
    means: Any
    log_sds: Any


def initial_heads(skew: float) -> Floats:
    """About a standard normal, with most weight on the side that suits the data's skew."""
    means, heads = np.linspace(-0.3, 0.3, NORMALS), []
    for sign in SIDES:
        logit = 0.0 if sign * skew >= 0 else -2.0
        heads += [-2 * sign, np.log(2), 0, *[logit] * NORMALS, *means, *[np.log(0.5)] * NORMALS]
    return np.array(heads)


def log_density(heads: Array, x: Array) -> Array:
    sides, exponents, slopes = _sides(heads, jnp), [], []
    for side in sides:
        u, slope = _warped(side, x)
        for logit, mean, log_sd in zip(side.logits, side.means, side.log_sds, strict=True):
            exponents.append(normal_log_pdf((u - mean) * jnp.exp(-log_sd)) + (logit - log_sd))
            slopes.append(slope)
    top = exponents[0]
    for each in exponents[1:]:
        top = jnp.maximum(top, each)
    top = jax.lax.stop_gradient(top)
    total = sum(slope * jnp.exp(each - top) for slope, each in zip(slopes, exponents, strict=True))
    return jnp.log(total) + top - _log_total(sides)


def log_mass(heads: Array, x: Array, step: Array) -> Array:
    """Of the cell of width `step` around x."""
    sides, total = _sides(heads, jnp), jnp.asarray(_LEAST_MASS)
    log_total = _log_total(sides)
    for side in sides:
        low, high = (_warped(side, x + side.sign * half * step)[0] for half in (-0.5, 0.5))
        for logit, mean, log_sd in zip(side.logits, side.means, side.log_sds, strict=True):
            # Mirrored into one tail, where the difference keeps its digits.
            scale = jnp.exp(-log_sd) / 2**0.5
            centre, half = jnp.abs((low + high) / 2 - mean) * scale, (high - low) / 2 * scale
            mass = (jax.lax.erfc(centre - half) - jax.lax.erfc(centre + half)) / 2
            total = total + jnp.exp(logit - log_total) * jnp.maximum(mass, 0)
    return jnp.log(total)


def draw(heads: Floats, rng: np.random.Generator) -> Floats:
    """One value for each column of `heads`."""
    sides, at = _sides(heads, np), np.arange(heads.shape[1])
    logits = np.concatenate([side.logits for side in sides])
    levels = np.cumsum(special.softmax(logits, axis=0), axis=0)[:-1]
    which, normal = np.divmod((rng.random(len(at)) > levels).sum(axis=0), NORMALS)
    noise, values = rng.standard_normal(len(at)), []
    for side in sides:
        u = side.means[normal, at] + np.exp(side.log_sds[normal, at]) * noise
        angle = u / np.hypot(1, side.softness) + np.arcsinh(1 / side.softness)
        y = side.softness * np.sinh(np.clip(angle, -60, 60))
        values.append(side.edge + side.sign * side.width * y)
    return np.array(values)[which, at]


def _sides(heads: Any, xp: Any) -> list[_Side]:
    def bounded(values: Any, limit: float = 10.0) -> Any:
        return limit * xp.tanh(values / limit)

    sides = []
    for sign, first in zip(SIDES, EDGES, strict=True):
        logits, means, log_sds = (
            heads[start : start + NORMALS] for start in range(first + 3, first + _PER_SIDE, NORMALS)
        )
        width, softness = xp.exp(bounded(heads[first + 1])), xp.exp(bounded(2 * heads[first + 2]))
        parts = bounded(logits, 20.0), means, bounded(log_sds)
        sides.append(_Side(sign, heads[first], width, softness, *parts))
    return sides


def _log_total(sides: list[_Side]) -> Array:
    return jnp.log(sum(jnp.exp(side.logits).sum(axis=0) for side in sides))


def _warped(side: _Side, x: Array) -> tuple[Array, Array]:
    """u, and |du/dx|."""
    softness, rate = side.softness, 1 / side.width
    y, stretch = side.sign * (x - side.edge) * rate, jnp.sqrt(1 + softness**2)
    root = jnp.sqrt(y * y + softness**2)
    # y + root, in a form that does not cancel where y is negative.
    far = jnp.abs(y) + root
    grown = jnp.where(y > 0, far, softness**2 / far)
    return stretch * jnp.log(grown / (1 + stretch)), stretch * rate / root
