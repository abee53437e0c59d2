"""Scores of a fitted network on held-out pairs, in coordinates that do not depend on the fit."""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.errors import UnsupportedError
from posterity.estimators.compiled import Packed, compiled, padded
from posterity.estimators.densities import Density
from posterity.estimators.law import LOG_DENSITY, SMOOTH, SQUARE, UNNORMALISED, VELOCITY, Law
from posterity.estimators.network import Network
from posterity.estimators.scaling import Scaling
from posterity.estimators.scores import Score

_BLOCK = 16
"""Pairs in one compiled call. Each takes hundreds of draws."""


@final
class _Unscaled(Law):
    """A network's law with whitening and scaling undone, known by its density and draws."""

    def __init__(self, network: Network, scaling: Scaling, x: Array) -> None:
        self.network, self.scaling, self.x = network, scaling, x
        self.dim, self.inner = network.dim, network.law(x)
        self.count = max(Law.count, 16 * self.dim)

    def _from_whitened(self, z: Array) -> Array:
        return self.scaling.inverse(self.network.outside(z, self.x))

    def _with_jacobian(self, log_prob: Callable[[Array], Array], real: Array) -> Array:
        change = self.scaling.log_jacobian(real) + self.network.whitening.log_jacobian()
        return log_prob(self.network.inside(self.scaling.forward(real), self.x)) + change

    def log_prob(self, z: Array) -> Array:
        return self._with_jacobian(self.inner.log_prob, z)

    def draws(self, key: Array, n: int) -> tuple[Array, Array]:
        noise = jax.random.normal(key, (n, self.network.density.noise_size(self.dim)))
        return self._from_whitened(self.inner.sample(noise)), jnp.full(n, 1 / n)

    def draws_for(self, asked: int) -> int:
        return max(asked, 64)

    def reference(self, key: Array, n: int) -> tuple[Array, Callable[[Array], Array]]:
        points, log_prob = self.inner.reference(key, n)
        return self._from_whitened(points), lambda real: self._with_jacobian(log_prob, real)


@compiled
def _losses(packed: Packed, real: Array, x: Array, bits: Array) -> Array:
    network, scaling, score = packed.unpack()

    def one(real: Array, x: Array, bits: Array) -> Array:
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return score.loss(_Unscaled(network, scaling, x), real, key)

    return jax.vmap(one)(real, x, bits)


def check_can_score(density: Density, score: Score) -> None:
    """Refuse a score that the fitted density cannot be judged by. Gradients are not needed."""
    unavailable = {VELOCITY} | ({SMOOTH} - density.offers)
    if not density.has_log_prob:
        unavailable |= {LOG_DENSITY, UNNORMALISED, SQUARE}
    if wanted := score.needs & unavailable:
        raise UnsupportedError(
            f"{score.name} cannot score held-out pairs of {density.name}: it needs {min(wanted)}"
        )


def losses(
    network: Network,
    scaling: Scaling,
    score: Score,
    real: Floats,
    x: np.ndarray,
    rng: np.random.Generator,
) -> Floats:
    """The score of each pair. `real` is θ before `scaling`, whose units may need float64."""
    arrays = (real, x.astype(np.float64), rng.integers(2**32, size=(len(x), 2), dtype=np.uint32))
    with jax.enable_x64(True):
        wide = jax.tree.map(
            lambda leaf: np.asarray(leaf, np.float64) if eqx.is_inexact_array(leaf) else leaf,
            network,
        )
        packed = Packed.of((wide, scaling, score))
        blocks = [
            _losses(packed, *(padded(array[i : i + _BLOCK], _BLOCK) for array in arrays))
            for i in range(0, len(x), _BLOCK)
        ]
        return np.concatenate(blocks)[: len(x)]
