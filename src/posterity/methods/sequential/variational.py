"""A mean-field normal posterior over a network's weights, by stochastic variational inference.

Training minimises the loss at weights drawn from it, plus its KL divergence from the posterior of
the round before, for each pair. That carries earlier rounds along (Lueckmann et al. 2017).
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators import Network
from posterity.estimators.batches import Rows
from posterity.estimators.descent import Loss
from posterity.estimators.layers import is_fixed

_FIRST_LOG_SD = -5.0
"""So small that training starts as that of a plain network."""
_PACE = 5.0
"""Log deviations have far to go, so they are stored in larger units than the weights."""


class WeightPosterior(eqx.Module):
    """Independent normals, centred on the weights of `mean`."""

    mean: Network
    spreads: list[Any]

    @classmethod
    def around(cls, network: Network) -> "WeightPosterior":
        flat = [np.full(w.size, _FIRST_LOG_SD / _PACE, np.float32) for w in _weights(network)]
        return cls(network, flat)

    @property
    def means(self) -> Array:
        return jnp.concatenate([weights.ravel() for weights in _weights(self.mean)])

    @property
    def log_sds(self) -> Array:
        return _PACE * jnp.concatenate(self.spreads)

    def draw(self, key: Array) -> Network:
        trained, rest = eqx.partition(self.mean, eqx.is_inexact_array, is_leaf=is_fixed)
        leaves, structure = jax.tree.flatten(trained)
        noise = jnp.exp(self.log_sds) * jax.random.normal(key, self.log_sds.shape)
        parts = jnp.split(noise, np.cumsum([leaf.size for leaf in leaves])[:-1])
        noisy = [leaf + part.reshape(leaf.shape) for leaf, part in zip(leaves, parts, strict=True)]
        return eqx.combine(jax.tree.unflatten(structure, noisy), rest, is_leaf=is_fixed)


class SampledLoss(eqx.Module):
    """A network's loss at one draw of its weights for each batch."""

    loss: Loss

    def __call__(self, model: WeightPosterior, batch: Rows, key: Array) -> Array:
        first, second = jax.random.split(key)
        return self.loss(model.draw(first), batch, second)


class Divergence(eqx.Module):
    """KL(new ‖ earlier), divided by the `count` of pairs."""

    means: Array
    log_sds: Array
    count: Array

    @classmethod
    def from_zero(cls, model: WeightPosterior, sd: float, count: float) -> "Divergence":
        zeros = jnp.zeros_like(model.means)
        return cls(zeros, zeros + np.float32(np.log(sd)), jnp.float32(count))

    @classmethod
    def from_earlier(cls, model: WeightPosterior, count: float) -> "Divergence":
        return cls(model.means, model.log_sds, jnp.float32(count))

    def __call__(self, model: WeightPosterior) -> Array:
        log_ratio = model.log_sds - self.log_sds
        moved = (model.means - self.means) * jnp.exp(-self.log_sds)
        return jnp.sum((jnp.exp(2 * log_ratio) + moved**2 - 1) / 2 - log_ratio) / self.count


def _weights(network: Network) -> list[Any]:
    return jax.tree.leaves(eqx.filter(network, eqx.is_inexact_array, is_leaf=is_fixed))
