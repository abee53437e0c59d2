"""The transformer of a prior-data fitted network: a dataset in, Riemann distributions out."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.estimators.batches import Rows
from posterity.estimators.densities.riemann import Bins
from posterity.estimators.layers import Fixed, Weights, affine, bounded, deep, matrix, perceptron
from posterity.estimators.mappings.transformer import attend, attention_block

GROUPS = 20
"""Runs of bins that share one free logit."""
_PEAKS = 2
"""The bell curves that the network places. Both numbers are part of the stored format."""


@storable("method.pfn.network")
class InContext(eqx.Module):
    """Tokens attend to the context and to themselves. There is no positional encoding.

    A free logit for each of a thousand bins learns slowly where a narrow peak belongs. So the
    masses are a few bell curves that the network places, times a free factor for each run of bins.
    """

    weights: dict[str, Weights]
    bins: Fixed
    """The borders in units of the target, then the bins' middles and widths in those of tokens."""
    heads: int = eqx.field(static=True)

    @classmethod
    def build(
        cls, rng: np.random.Generator, features: int, bins: Any, width: int, depth: int, heads: int
    ) -> "InContext":
        out = matrix(rng, width, 3 * _PEAKS + GROUPS, gain=0)
        out[-1, 2 * _PEAKS : 3 * _PEAKS] = np.linspace(-0.3, 0.3, _PEAKS)
        weights = {
            "embedding": perceptron(rng, features + 2, width, 1),
            "blocks": [attention_block(rng, width) for _ in range(depth)],
            "out": out,
        }
        return cls(weights, Fixed(bins), heads)

    @property
    def borders(self) -> Array:
        return self.bins.value[0]

    def log_masses(self, points: Array, known: Array) -> Array:
        """The bins' log masses at each point. `points` end in the output, read only if `known`."""
        flag = known[:, None].astype(points.dtype)
        seen = jnp.concatenate([points[:, :-1], points[:, -1:] * flag, flag], axis=1)
        tokens = deep(self.weights["embedding"], seen)
        visible = known | np.eye(len(known), dtype=bool)
        for block in self.weights["blocks"]:
            tokens = attend(block, tokens, visible, self.heads)
        return jax.vmap(self._head)(affine(self.weights["out"], tokens))

    def _head(self, raw: Array) -> Array:
        _, middles, widths = self.bins.value
        shares, places, scales, free = jnp.split(raw, _PEAKS * np.arange(1, 4))
        sharpness = jnp.exp(-bounded(scales, 8.0))
        heights = jax.nn.softmax(shares) * sharpness
        # Student's t with 15 degrees of freedom, which needs no exponential.
        bells = sum(
            heights[k] * (1 / (1 + ((middles - places[k]) * sharpness[k]) ** 2 / 15)) ** 8
            for k in range(_PEAKS)
        )
        factors = jnp.exp(bounded(free, 6.0))[:, None]
        masses = (((bells + 1e-7) * widths).reshape(GROUPS, -1) * factors).ravel()
        return jnp.log(masses) - jnp.log(masses.sum())


def query_loss(network: InContext, batch: Rows, key: Array) -> Array:
    """For each dataset, the mean log loss of the points beyond its "split"."""

    def one(points: Array, targets: Array, split: Array) -> Array:
        known = jnp.arange(len(points)) < split
        log_probs = jax.vmap(lambda masses, at: Bins(masses, network.borders).log_prob(at))(
            network.log_masses(points, known), targets
        )
        return -jnp.mean(log_probs, where=~known)

    return jax.vmap(one)(batch["points"], batch["targets"], batch["split"])
