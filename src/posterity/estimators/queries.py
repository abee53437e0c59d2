"""The compiled questions to a network. Each takes m datasets, and n vectors for each of them."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from posterity.estimators.compiled import Packed, compiled
from posterity.estimators.network import Network


def _query(answer: Callable[[Network, Array, Array], Array]) -> Callable[..., Array]:
    def batched(packed: Packed, x: Array, values: Array) -> Array:
        return jax.vmap(lambda one, own: answer(packed.unpack(), one, own))(x, values)

    return compiled(batched)


@_query
def log_prob(network: Network, x: Array, theta: Array) -> Array:
    return jax.vmap(lambda row: network.log_prob(row, x))(theta)


@_query
def sample(network: Network, x: Array, noise: Array) -> Array:
    return network.outside(network.law(x).sample(noise), x)


@_query
def to_normal(network: Network, x: Array, theta: Array) -> Array:
    law: Any = network.law(x)
    return jax.vmap(lambda z: law.density.to_normal(law.p, z))(network.inside(theta, x))


@_query
def from_normal(network: Network, x: Array, scores: Array) -> Array:
    law: Any = network.law(x)
    return network.outside(jax.vmap(lambda row: law.density.draw(law.p, row))(scores), x)


@_query
def features(network: Network, x: Array, _: Array) -> Array:
    return network.features(x)[None]
