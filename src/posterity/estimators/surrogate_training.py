"""Gradient descent for the sampler's surrogate of a costly log density."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.estimators.batches import RUN, Rows, epochs
from posterity.estimators.descent import Descent
from posterity.samplers.surrogate import Weights, loss

_RATE, _BATCH = 0.01, 256
_SNAPSHOT = 0.6
"""The share of the way at which the earlier weights are taken. Later ones differ too little."""


def train_surrogate(
    weights: Weights,
    rows: dict[str, Floats],
    axes: Floats,
    progress: Iterable[float],
    rng: np.random.Generator,
) -> tuple[Weights, Weights]:
    """A `Trainer`. The rate falls to zero over the second half."""
    descent, earlier, no_key = Descent(weights, _loss, None), weights, np.zeros(2, np.uint32)
    shared = {"axes": np.repeat(axes[None].astype(np.float32), RUN, axis=0)}
    for done, (batches, steps) in zip(progress, epochs(rows, _BATCH, rng), strict=False):
        descent.run(batches | shared, steps, _RATE * min(1, 2 * (1 - done)), 0, no_key)
        weights = [np.asarray(each) for each in descent.averages]
        if done < _SNAPSHOT:
            earlier = weights
    return weights, earlier


def _loss(weights: Weights, batch: Rows, _key: Array) -> Array:
    return loss(weights, batch, jnp)
