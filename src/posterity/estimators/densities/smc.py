"""Tempered SMC (Del Moral et al. 2006) with differential-evolution moves (ter Braak 2006).

The particles follow N(z)^(1−β) q(z)^β from β = 0 to 1. Unlike `samplers/smc.py` it has a fixed
number of steps and compiles, so that one call serves a batch of datasets.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.layers import normal_log_pdf

_MOVES = 40
_LAST_RISE = 24
"""The move at which β reaches 1 at the latest, so that the rest undo the last resampling."""
_SHARES = np.geomspace(1, 1e-4, 24, dtype=np.float32)
"""The steps in β that are tried, as shares of what is left."""


def tempered_smc(log_prob: Callable[[Array], Array], start: Array, key: Array) -> Array:
    """Carry standard normal particles to the density whose batched log is `log_prob`.

    Each particle carries its `ratio`, ln q − ln N.
    """
    count, dim = start.shape

    def base(z: Array) -> Array:
        return normal_log_pdf(z).sum(axis=1)

    def move(
        state: tuple[Array, ...], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Array, ...], None]:
        (z, ratio, beta, size), (index, key) = state, inputs
        uniform = jax.random.uniform(key, (dim + 4, count), z.dtype)
        rise = jnp.where(index % 2 == 0, _rise(ratio, 1 - beta), 0)
        rise = jnp.where(index == _LAST_RISE, 1 - beta, rise)
        levels = (jnp.arange(count) + jnp.clip(uniform[3, 0], 0.01, 0.99)) / count
        kept = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(rise * ratio)), levels).clip(0, count - 1)
        z, ratio, beta = z[kept], ratio[kept], beta + rise
        # Every fifth move takes a whole difference of two particles, which jumps between modes.
        first, second = z[(uniform[:2] * count).astype(int)]
        lengths = jnp.where(index % 5 == 3, 1, size * 2 * uniform[3, ::-1])[:, None]
        jitter = 0.02 * size * z.std(axis=0) * (uniform[4:].T - 0.5)
        proposed = z + lengths * (first - second) + jitter
        new = log_prob(proposed) - base(proposed)
        accept = jnp.log(uniform[2]) < beta * (new - ratio) + base(proposed) - base(z)
        size *= jnp.where(index % 5 == 3, 1, jnp.exp(2 * (accept.mean(dtype=z.dtype) - 0.35)))
        z = jnp.where(accept[:, None], proposed, z)
        ratio = jnp.where(accept, new, ratio)
        return (z, ratio, beta, size), None

    zero = jnp.zeros((), start.dtype)
    state: tuple[Array, ...] = (start, log_prob(start) - base(start), zero, zero + dim**-0.5)
    z = jax.lax.scan(move, state, (jnp.arange(_MOVES), jax.random.split(key, _MOVES)))[0][0]
    # Resampling leaves relatives side by side, and a caller may keep only the first few.
    return z[np.random.default_rng(0).permutation(count)]


def _rise(ratio: Array, room: Array) -> Array:
    """The largest step in temperature that keeps half of the particles effective."""
    weights = jax.nn.softmax(room * _SHARES[:, None] * ratio, axis=1)
    fine = (weights**2).sum(axis=1) * len(ratio) < 2
    return room * jnp.where(fine, _SHARES, _SHARES[-1]).max()
