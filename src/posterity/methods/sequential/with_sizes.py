"""The light mapping that `snpe` uses when simulations are plenty."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.estimators.layers import Weights
from posterity.estimators.mappings import MLP

_SUMS, _MOST_RESIDUALS = 8, 128


@storable("mapping.mlp-with-sizes")
class WithSizes(MLP):
    """An MLP that also sees each value's smoothed size, and a few learned sums of squares.

    A noise scale rests on a sum of squared residuals, which a plain network learns last and least
    exactly.
    """

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        (values,) = shape
        rank = min(values, _MOST_RESIDUALS)
        return {
            "mlp": super().init(rng, (2 * values + _SUMS,), pairs),
            "projection": np.zeros((values, rank), np.float32),
            "offset": np.zeros(rank, np.float32),
            "groups": rng.normal(0, 0.1, (_SUMS, rank)).astype(np.float32),
        }

    def apply(self, weights: Weights, x: Array) -> Array:
        offset = weights["offset"]
        residuals = x[: len(offset)] + x @ weights["projection"] + offset
        sums = jax.nn.softmax(5 * weights["groups"]) @ (residuals * residuals)
        sizes = jnp.sqrt(4 + x * x) * 2 - 4.5
        return super().apply(weights["mlp"], jnp.concatenate([x, sizes, 2 * jnp.log(sums + 0.01)]))
