"""The real-valued neural autoregressive density estimator, RNADE (Uria et al. 2013).

Each factor of the chain is a mixture of normals, Σₖ wₖ N(zᵢ; μₖ, σₖ²).
"""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor, normal_cdf, normal_score, solve
from posterity.estimators.law import SMOOTH
from posterity.estimators.layers import bounded, normal_log_pdf


def one_hot_choice(log_weights: Array, noise: Array) -> Array:
    """A one-hot choice among components, made by one standard normal number."""
    count = len(log_weights)
    upto = jnp.exp(log_weights) @ np.tri(count - 1, count, dtype=np.float32).T
    return jnp.arange(count) == (normal_cdf(noise) > upto).sum()


@final
class Normals(Factor):
    """A mixture of normals, with closed forms for most scores."""

    log_weights: Array
    means: Array
    log_scales: Array

    def _residuals(self, z: Array) -> Array:
        return (z - self.means) * jnp.exp(-self.log_scales)

    def _mean(self, values: Array) -> Array:
        return (jnp.exp(self.log_weights) * values).sum()

    def _pairs(self) -> tuple[Array, Array, Array]:
        """For two independent draws, the weight, mean and scale of each kind of difference."""
        weights, variances = jnp.exp(self.log_weights), jnp.exp(2 * self.log_scales)
        scales = jnp.sqrt(variances[:, None] + variances)
        return jnp.outer(weights, weights), self.means[:, None] - self.means, scales

    def log_prob(self, z: Array) -> Array:
        terms = self.log_weights - self.log_scales + normal_log_pdf(self._residuals(z))
        return jax.nn.logsumexp(terms)

    def to_normal(self, z: Array) -> Array:
        residuals = self._residuals(z)
        return normal_score(self._mean(normal_cdf(residuals)), self._mean(normal_cdf(-residuals)))

    def from_normal(self, score: Array) -> Array:
        if len(self.means) == 1:
            return self.means[0] + jnp.exp(self.log_scales[0]) * score
        side = jnp.where(score < 0, 1.0, -1.0)
        tail = normal_cdf(side * score)
        return solve(
            lambda z: side * self._mean(normal_cdf(side * self._residuals(z))) / tail, side
        )

    def sample(self, noise: Array) -> Array:
        each = self.means + jnp.exp(self.log_scales) * noise[0]
        return jnp.where(one_hot_choice(self.log_weights, noise[1]), each, 0).sum()

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        at_z = jnp.exp((beta - 1) * self.log_prob(z))
        if beta == 2:
            weights, means, scales = self._pairs()
            return at_z, (weights * jnp.exp(normal_log_pdf(means / scales)) / scales).sum()
        points = self.means + jnp.exp(self.log_scales) * ndtri(levels)[:, None]
        values = jnp.exp((beta - 1) * jax.vmap(jax.vmap(self.log_prob))(points))
        return at_z, self._mean(values.mean(axis=0))

    def crps(self, z: Array, levels: Array) -> Array:
        weights, means, scales = self._pairs()
        miss = self._mean(_mean_absolute(z - self.means, jnp.exp(self.log_scales)))
        return miss - 0.5 * (weights * _mean_absolute(means, scales)).sum()

    def moments(self) -> tuple[Array, Array]:
        mean = self._mean(self.means)
        return mean, self._mean((self.means - mean) ** 2 + jnp.exp(2 * self.log_scales))


def _mean_absolute(mean: Array, scale: Array) -> Array:
    ratio = mean / scale
    return mean * jax.lax.erf(ratio * 0.5**0.5) + 2 * scale * jnp.exp(normal_log_pdf(ratio))


@final
class Autoregressive(Chain, name="autoregressive"):
    """A chain of one-dimensional normal mixtures (Uria et al. 2013). The default density.

    It follows several modes and curved ridges, and offers every capability. Its cost grows
    linearly with the number of parameters.
    """

    components: int = 8

    def __post_init__(self) -> None:
        self._check_counts(components=1, width=1, depth=1)

    @property
    def offers(self) -> frozenset[str]:
        return super().offers | {SMOOTH}

    def outputs(self) -> int:
        return 3 * self.components

    def noise_size(self, dim: int) -> int:
        return 2 * dim

    def factor(self, raw: Array, own: None) -> Factor:
        logits, means, log_scales = jnp.split(raw, 3)
        # Distinct means break the symmetry, and the mixture starts near a standard normal.
        offsets = 1.8 * (
            (np.arange(self.components, dtype=np.float32) + 0.5) / self.components - 0.5
        )
        narrower = 0.5 * float(np.log1p(-offsets.var()))
        return Normals(jax.nn.log_softmax(logits), means + offsets, bounded(log_scales) + narrower)
