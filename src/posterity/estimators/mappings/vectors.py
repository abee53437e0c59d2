"""Mappings for data that are one fixed list of numbers."""

from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.layers import MANY_PAIRS, Weights, deep, perceptron
from posterity.estimators.mappings.base import Mapping


class _Vector(Mapping):
    def linear_features(self, x: Any) -> Any:
        return x


class Dense(_Vector):
    """A mapping that ends in a gated residual network, whose width by default follows the data."""

    width: int | None = None
    depth: int = 3

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=0)

    def _layers(self, rng: np.random.Generator, inputs: int, pairs: int) -> Weights:
        return perceptron(
            rng, inputs, self.width or (64 if pairs < MANY_PAIRS else 128), self.depth
        )


@final
class MLP(Dense, name="mlp"):
    """A gated residual network. The default mapping. Its width follows the data unless given."""

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return self._layers(rng, shape[0], pairs)

    def apply(self, weights: Weights, x: Array) -> Array:
        return deep(weights, x)


@final
class SumsOfSquares(Dense, name="sums-of-squares"):
    """An `MLP` that also sees each value's smoothed size, and a few learned sums of squares.

    A noise scale rests on a sum of squared residuals, which a plain network learns last and least
    exactly.
    """

    _SUMS: ClassVar[int] = 8
    _MOST_RESIDUALS: ClassVar[int] = 128

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        (values,) = shape
        rank = min(values, self._MOST_RESIDUALS)
        return {
            "mlp": self._layers(rng, 2 * values + self._SUMS, pairs),
            "projection": np.zeros((values, rank), np.float32),
            "offset": np.zeros(rank, np.float32),
            "groups": rng.normal(0, 0.1, (self._SUMS, rank)).astype(np.float32),
        }

    def apply(self, weights: Weights, x: Array) -> Array:
        offset = weights["offset"]
        residuals = x[: len(offset)] + x @ weights["projection"] + offset
        sums = jax.nn.softmax(5 * weights["groups"]) @ (residuals * residuals)
        sizes = jnp.sqrt(4 + x * x) * 2 - 4.5
        return deep(weights["mlp"], jnp.concatenate([x, sizes, 2 * jnp.log(sums + 0.01)]))


@final
class Linear(_Vector, name="linear"):
    """The density's parameters are linear in the standardised x, as in a generalised linear model.

    `ratio`, `generator` and `flow-matching` pass any features through a network of their own.
    """

    warps: ClassVar[bool] = False
    interacts: ClassVar[bool] = False

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return None

    def apply(self, weights: Weights, x: Array) -> Array:
        return x


@final
class Additive(_Vector, name="additive"):
    """Each of the density's parameters is a sum of smooth functions of single columns.

    That is a generalised additive model for location, scale and shape (Rigby and Stasinopoulos
    2005). Each function is a line plus `knots` bell curves. Columns do not interact.
    """

    knots: int = 12
    interacts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._check_counts(knots=2)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return None

    def apply(self, weights: Weights, x: Array) -> Array:
        centres, spacing = np.linspace(-3, 3, self.knots, retstep=True, dtype=np.float32)
        bells = jnp.exp(-0.5 * ((x[:, None] - centres) / float(spacing)) ** 2)
        return jnp.concatenate([x, 4 * bells.ravel()])
