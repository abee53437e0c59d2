"""What `flexcode` regresses on: a fixed list of numbers for each dataset."""

from typing import Any, final

import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.estimators.layers import Weights, deep, perceptron
from posterity.estimators.mappings import Mapping
from posterity.estimators.mappings.rows import Pooled
from posterity.methods.flexcode.series import FLEXCODE


@final
@storable("method.flexcode.columns")
class ScaledColumns(Mapping):
    """The scaled data themselves. Unlike `Linear`, it lets scaling bend a skewed column."""

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return None

    def apply(self, weights: Weights, x: Array) -> Array:
        return x

    def linear_features(self, x: Any) -> Any:
        return x


@final
@storable("method.flexcode.moments")
class PooledMoments(Pooled):
    """The moments, extremes and correlations of replicates, optionally followed by a `network`."""

    network: bool = False

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        count = self.linear_features(np.ones((1, *shape))).shape[1]
        return perceptron(rng, count, FLEXCODE.width, FLEXCODE.depth) if self.network else None

    def apply(self, weights: Weights, x: Array) -> Array:
        moments = self.linear_features(x[None])[0]
        return deep(weights, moments) if self.network else moments

    def linear_features(self, x: Any) -> Any:
        xp, mean = x.__array_namespace__(), super().linear_features(x)
        present, count = x[..., -1:], x[..., -1:].sum(axis=1)
        centred = (x[..., :-1] - mean[:, None]) * present
        sd = xp.sqrt((centred**2).sum(axis=1) / count) + 1e-6
        scores = centred / sd[:, None]
        shapes = [xp.asinh((scores**power).sum(axis=1) / count) for power in (3, 4)]
        ends = mean + centred.min(axis=1), mean + centred.max(axis=1)
        first, second = np.triu_indices(min(mean.shape[1], 8), 1)
        correlations = (scores[..., first] * scores[..., second]).sum(axis=1) / count
        columns = [mean, xp.asinh(10 * sd), *shapes, *ends, correlations, xp.log(count)]
        return xp.concat(columns, axis=1)
