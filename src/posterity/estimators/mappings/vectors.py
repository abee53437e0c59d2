"""Mappings for data that are one fixed list of numbers."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.layers import Weights, deep, perceptron
from posterity.estimators.mappings.base import Mapping


class _Vector(Mapping):
    def linear_features(self, x: Any) -> Any:
        return x


class MLP(_Vector, name="mlp"):
    """A gated residual network. The default mapping. Its width follows the data unless given."""

    width: int | None = None
    depth: int = 3

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=0)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return perceptron(rng, shape[0], self.width or (64 if pairs < 60_000 else 128), self.depth)

    def apply(self, weights: Weights, x: Array) -> Array:
        return deep(weights, x)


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
