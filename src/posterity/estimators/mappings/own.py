"""A user's Equinox module, or summary function, in the place of a mapping."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar, final

import equinox as eqx
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats, as_floats
from posterity.estimators.layers import Weights, deep
from posterity.estimators.mappings.base import Mapping
from posterity.estimators.mappings.structured import Structured
from posterity.estimators.mappings.vectors import Dense


@final
@storable("mapping.module")
class Module(Mapping):
    """An Equinox module that takes one scaled dataset, in its own shape, and gives a vector.

    It is trained with the density. Missing values reach it as zeros.
    """

    module: Any = field(compare=False, repr=False)
    flat: ClassVar[bool] = False

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return self.module

    def apply(self, weights: Weights, x: Array) -> Array:
        return weights(x)


@final
@storable("mapping.summary")
class Summary(Dense):
    """A NumPy function that reduces one raw dataset to a few numbers, followed by an `MLP`."""

    function: Callable[[Floats], Any] = field(kw_only=True)

    def arrange(self, x: Floats) -> Floats:
        summaries = as_floats([self.function(dataset) for dataset in x], "the summaries")
        return summaries.reshape(len(x), -1)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return self._layers(rng, shape[0], pairs)

    def apply(self, weights: Weights, x: Array) -> Array:
        return deep(weights, x)


def as_mapping(mapping: Any) -> Mapping:
    """A mapping from its name, itself, an Equinox module, a summary function or a dict of names."""
    if isinstance(mapping, dict):
        return Structured(structure=mapping)
    if isinstance(mapping, eqx.Module):
        return Module(mapping)
    if callable(mapping) and not isinstance(mapping, type | Mapping):
        return Summary(function=mapping)
    return Mapping.resolve(mapping)
