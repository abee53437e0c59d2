"""q(θ | x) in the network's units, and the compiled functions that evaluate it in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, final

import jax
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.network import Network

BLOCK = 512
"""Points in one compiled call: enough to hide the call's cost, and few enough for the cache."""


class ScaledDensity(ABC):
    """q(θ | x) for m datasets from `Inputs.encode`, and (m, n, d) points from `Targets.encode`."""

    @abstractmethod
    def log_prob(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        """(m, n) log densities."""

    @abstractmethod
    def sample(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        """n points for each dataset."""

    @abstractmethod
    def to_normal(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        """The Rosenblatt transform: Φ⁻¹ of each coordinate's CDF, given the earlier ones."""

    @abstractmethod
    def from_normal(self, x: np.ndarray, scores: np.ndarray) -> Floats:
        """The inverse of `to_normal`."""


@final
class NetworkDensity(ScaledDensity):
    """The density that a network itself gives."""

    def __init__(self, network: Network) -> None:
        self.network, self._packed = network, Packed.of(network)

    def ask(self, query: Callable[..., Any], x: np.ndarray, values: np.ndarray) -> Floats:
        """The answers of a `query`, for m datasets and (m, n, ·) values."""
        return over_grid(partial(query, self._packed), x, values, BLOCK)

    def log_prob(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        return self.ask(log_prob, x, theta)

    def sample(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        density = self.network.density
        shape = len(x), max(n, density.least_draws), density.noise_size(self.network.dim)
        return self.ask(sample, x, rng.standard_normal(shape, dtype=np.float32))[:, :n]

    def to_normal(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        return self.ask(to_normal, x, theta)

    def from_normal(self, x: np.ndarray, scores: np.ndarray) -> Floats:
        return self.ask(from_normal, x, scores)


def query(answer: Callable[[Network, Array, Array], Array]) -> Callable[..., Array]:
    """Compile `answer(network, x, values)`, written for one dataset and n rows of values."""

    def batched(packed: Packed, x: Array, values: Array) -> Array:
        return jax.vmap(lambda one, own: answer(packed.unpack(), one, own))(x, values)

    return compiled(batched)


@query
def log_prob(network: Network, x: Array, theta: Array) -> Array:
    return jax.vmap(lambda row: network.log_prob(row, x))(theta)


@query
def sample(network: Network, x: Array, noise: Array) -> Array:
    return network.outside(network.law(x).sample(noise), x)


@query
def to_normal(network: Network, x: Array, theta: Array) -> Array:
    law: Any = network.law(x)
    return jax.vmap(lambda z: law.density.to_normal(law.p, z))(network.inside(theta, x))


@query
def from_normal(network: Network, x: Array, scores: Array) -> Array:
    law: Any = network.law(x)
    return network.outside(jax.vmap(lambda row: law.density.draw(law.p, row))(scores), x)


@query
def features(network: Network, x: Array, _: Array) -> Array:
    return network.features(x)[None]
