"""The network of z and the features that `generator`, `ratio` and `flow-matching` are built on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Density, Sizes
from posterity.estimators.layers import Weights, affine, bounded, matrix, perceptron, residual


class ConditionalField(NamedTuple):
    """A function of a vector, at one dataset, with a location and a scale for z. It starts at 0."""

    weights: Weights
    context: Array
    location: Array
    log_scale: Array

    def __call__(self, v: Array) -> Array:
        first, *others = self.weights["hidden"]
        return affine(self.weights["out"], residual(others, self.context + affine(first, v)))


class FieldDensity(Density):
    """A density whose parameters p are a `ConditionalField`."""

    width: int = 64
    depth: int = 2

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1)

    def _ends(self, dim: int) -> tuple[int, int]:
        """The sizes of the field's input and output."""
        return dim, dim

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        inputs, outputs = self._ends(sizes.dim)
        context = matrix(rng, sizes.features, self.width + 2 * sizes.dim, gain=0.5)
        context[:, self.width :] = 0
        hidden = perceptron(rng, inputs, self.width, self.depth)
        out = matrix(rng, self.width, outputs, gain=0)
        return {"context": context, "hidden": hidden, "out": out, **self._more_weights(sizes)}

    def _more_weights(self, sizes: Sizes) -> dict[str, Weights]:
        return {}

    def condition(self, weights: Weights, features: Array, dim: int) -> ConditionalField:
        ends = [self.width, self.width + dim]
        context, location, log_scale = jnp.split(affine(weights["context"], features), ends)
        return ConditionalField(weights, context, location, bounded(log_scale))
