"""The mixture density network (Bishop 1994): q(z | x) = Σₖ wₖ(x) N(z; μₖ(x), Σₖ(x))."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.autoregressive import Normals, one_hot_choice
from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.factors import Factor, Factored, FactoredLaw
from posterity.estimators.law import SMOOTH, Law
from posterity.estimators.layers import Weights, affine, bounded, matrix, normal_log_pdf


class _Components(NamedTuple):
    """With y = (z − means) / scales, each component has (I + coupling) y standard normal."""

    log_weights: Array
    means: Array
    log_scales: Array
    coupling: Array | None

    def split(self, z: Array) -> tuple[Array, Array]:
        """y, and what the earlier coordinates add to each of its entries."""
        y = (z - self.means) * jnp.exp(-self.log_scales)
        if self.coupling is None:
            return y, jnp.zeros_like(y)
        return y, (self.coupling * y[:, None]).sum(axis=2)

    def each(self, noise: Array) -> Array:
        """What every component makes of each row of noise."""
        if self.coupling is None:
            return self.means + jnp.exp(self.log_scales) * noise[:, None]
        eye = jnp.broadcast_to(jnp.eye(noise.shape[1], dtype=noise.dtype), self.coupling.shape)
        roots = jax.scipy.linalg.solve_triangular(eye + self.coupling, eye, lower=True)
        return self.means + jnp.exp(self.log_scales) * jnp.einsum("kij,nj->nki", roots, noise)


def _triangles(values: Array, dim: int) -> Array:
    """Strictly lower triangles. Half a matrix and its half turn hold one without any scatter."""
    half = values.reshape(-1, dim // 2, dim)
    middle = jnp.pad(jnp.diagonal(half, axis1=1, axis2=2), ((0, 0), (0, dim - dim // 2)))
    square = jnp.concatenate([half, middle[:, None][:, : dim % 2], half[:, ::-1, ::-1]], axis=1)
    return square * (np.tri(dim, k=-1, dtype=np.float32) / dim**0.5)


class _NormalMixture(Factored):
    components: int
    covariance: str = "full"

    def __post_init__(self) -> None:
        self._check_counts(components=1)
        self._check(self.covariance in ("full", "diagonal"), 'covariance is "full" or "diagonal"')

    @property
    def whitens(self) -> bool:
        return self.covariance == "full"

    @property
    def offers(self) -> frozenset[str]:
        return super().offers | {SMOOTH}

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        count, dim = self.components, sizes.dim
        main = matrix(rng, sizes.features, count * (1 + 2 * dim), gain=0)
        offsets = rng.standard_normal((count, dim)) * 0.5 / np.sqrt(dim)
        offsets -= offsets.mean(axis=0)
        log_scales = np.broadcast_to(
            0.5 * np.log1p(-np.minimum(offsets.var(0), 0.5)), offsets.shape
        )
        main[-1, count:] = np.concatenate([offsets, log_scales], axis=None)
        if self.covariance == "diagonal" or dim == 1:
            return main, None
        return main, matrix(rng, sizes.features, count * dim * (dim // 2), gain=0)

    def condition(self, weights: Weights, features: Array, dim: int) -> _Components:
        count = self.components
        logits, rest = jnp.split(affine(weights[0], features), [count])
        means, log_scales = rest.reshape(2, count, dim)
        coupling = None if weights[1] is None else _triangles(affine(weights[1], features), dim)
        return _Components(jax.nn.log_softmax(logits), means, bounded(log_scales), coupling)

    def log_prob(self, p: _Components, z: Array) -> Array:
        y, added = p.split(z)
        return jax.nn.logsumexp(p.log_weights + (normal_log_pdf(y + added) - p.log_scales).sum(1))

    def factors(self, p: _Components, z: Array) -> Factor:
        y, added = p.split(z)
        earlier = np.tri(len(z), k=-1, dtype=np.float32)
        logits = p.log_weights + earlier @ (normal_log_pdf(y + added) - p.log_scales).T
        means = p.means - added * jnp.exp(p.log_scales)
        return Normals(jax.nn.log_softmax(logits, axis=1), means.T, p.log_scales.T)

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def sample(self, p: _Components, noise: Array) -> Array:
        choice = jax.vmap(lambda last: one_hot_choice(p.log_weights, last))(noise[:, -1])
        return jnp.where(choice[..., None], p.each(noise[:, :-1]), 0).sum(axis=1)

    def law(self, p: _Components, dim: int) -> Law:
        return _MixtureLaw(self, p, dim)


@final
class Mixture(_NormalMixture, name="mixture"):
    """A mixture of normals whose `covariance` is "full" or "diagonal" (Bishop 1994).

    Its parameters are linear in the mapping's features. Their number grows with the square of
    the dimension, and a thin curved ridge takes many components.
    """

    components: int = 8


@final
class _MixtureLaw(FactoredLaw):
    def draws(self, key: Array, n: int) -> tuple[Array, Array]:
        """Draws from every component, weighted, so that the weights get gradients too."""
        each = max(2, n // len(self.p.means))
        points = self.p.each(jax.random.normal(key, (each, self.dim)))
        return points.reshape(-1, self.dim), jnp.tile(jnp.exp(self.p.log_weights), each) / each


@final
class Gaussian(_NormalMixture, name="gaussian"):
    """One normal distribution, whose mean and full covariance depend on x."""

    components: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(self.components == 1, "it has one component; use Mixture for more")
