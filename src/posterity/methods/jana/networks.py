"""JANA's summary network, and the one loss of its posterior and likelihood networks."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Network, Scored, queries
from posterity.estimators.batches import Rows
from posterity.estimators.layers import Weights, affine, deep, matrix, perceptron
from posterity.estimators.mappings import Mapping


@dataclass(frozen=True)
class JanaSettings:
    """The summary network, its penalty, and online training."""

    features: int = 64
    """The width to which the summaries are widened again: that of the default mapping."""
    bandwidths: tuple[float, ...] = (0.25, 1.0, 4.0)
    """The kernels' variances for each dimension of the summaries, about a standard normal's own."""
    mmd_rows: int = 64
    """Of each batch. The estimate is unbiased for any number, and costs their square."""
    online_simulations: int = 1_000_000
    """The default budget. Training stops sooner once it gains no more."""
    online_block: int = 20_000
    """The datasets simulated at a time. The first block sets the scaling, so it must be large."""
    online_batch: int = 128
    """Larger batches would use up the simulations before a stall in training could show."""
    most_tests: int = 1000
    """Held-out pairs, as many as the checks' own test cases. They are also the MMD's reference."""
    permutations: int = 999
    """Of the test of misspecification, whose least p-value is then 0.001."""


SETTINGS = JanaSettings()


@storable("method.jana.mapping")
class SummaryNetwork(Mapping):
    """Another mapping, narrowed to `size` summaries h(x) and widened again for the density."""

    inner: Mapping
    size: int

    flat = property(lambda self: self.inner.flat)  # type: ignore[assignment]
    rows = property(lambda self: self.inner.rows)  # type: ignore[assignment]
    warps = property(lambda self: self.inner.warps)  # type: ignore[assignment]

    def arrange(self, x: Floats) -> Floats:
        return self.inner.arrange(x)

    def linear_features(self, x: Any) -> Any:
        return self.inner.linear_features(x)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        inner = self.inner.init(rng, shape, pairs)
        features = eqx.filter_eval_shape(self.inner.apply, inner, np.ones(shape, np.float32))
        narrow = matrix(rng, features.shape[0], self.size, gain=0.7)
        return inner, narrow, perceptron(rng, self.size, SETTINGS.features, 2)

    def summaries(self, weights: Weights, x: Array) -> Array:
        return affine(weights[1], self.inner.apply(weights[0], x))

    def apply(self, weights: Weights, x: Array) -> Array:
        return deep(weights[2], self.summaries(weights, x))


def _summaries(network: Network, x: Array) -> Array:
    mapping: Any = network.mapping
    return mapping.summaries(network.weights["mapping"], x)


@queries.query
def summaries_of(network: Network, x: Array, _: Array) -> Array:
    return _summaries(network, x)[None]


def kernel(first: Any, second: Any) -> Any:
    """The mean of Gaussian kernels between each row of one and each of the other. NumPy or JAX."""
    xp, size = first.__array_namespace__(), first.shape[-1]
    squared = (first**2).sum(-1)[:, None] + (second**2).sum(-1) - 2 * first @ second.T
    kernels = [xp.exp(-squared / (2 * size * each)) for each in SETTINGS.bandwidths]
    return sum(kernels) / len(kernels)


def mmd_to_normal(h: Any) -> Any:
    """An unbiased MMD² between the rows of h and N(0, I), whose own terms have closed forms."""
    xp, (count, size) = h.__array_namespace__(), h.shape
    within = (kernel(h, h).sum() - count) / (count * (count - 1))
    variances = size * np.array(SETTINGS.bandwidths, np.float32)
    bells = xp.exp(-(h**2).sum(axis=1, keepdims=True) / (2 * (variances + 1)))
    across = (bells * (variances / (variances + 1)) ** (size / 2)).mean()
    return within - 2 * across + ((variances / (variances + 2)) ** (size / 2)).mean()


@dataclass(frozen=True)
class JointLoss:
    """−ln q(θ | h(x)) − ln l(x | θ) + λ · MMD²(h(x), N(0, I)), or the estimators' other scores.

    A batch also holds each replicate as the likelihood network sees it, in "values", with the
    "share" that it counts for, and that network's encoding of θ, in "given".
    """

    posterior: Scored
    likelihood: Scored
    mmd: float

    def __call__(self, networks: tuple[Network, Network], batch: Rows, key: Array) -> Array:
        (first, second), (count, replicates, _) = jax.random.split(key), batch["values"].shape
        swapped = {
            "theta": batch["values"].reshape(count * replicates, -1),
            "x": jnp.repeat(batch["given"], replicates, axis=0),
        }
        of_data = self.likelihood(networks[1], swapped, second).reshape(count, replicates)
        total = self.posterior(networks[0], batch, first) + (batch["share"] * of_data).sum(axis=1)
        if not self.mmd or count < 2:
            return total
        h = jax.vmap(lambda x: _summaries(networks[0], x))(batch["x"][: SETTINGS.mmd_rows])
        return total + self.mmd * mmd_to_normal(h)
