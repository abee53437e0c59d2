"""Independent values: a normal for each, or a logistic regression for one that is zero or one.

That is the usual model of measurements, a deterministic curve with noise on top. Where it holds, it
needs far fewer pairs than a chain, and its cost for each value is one row of the last layer.
"""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Density
from posterity.estimators.densities.factors import normal_cdf
from posterity.estimators.law import LOG_DENSITY
from posterity.estimators.layers import bounded, normal_log_pdf


@final
class IndependentValues(Density):
    """A column that `is_binary` is uniform in the unit cells at zero and one: do not whiten it."""

    is_binary: tuple[bool, ...]

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({LOG_DENSITY})

    @property
    def whitens(self) -> bool:
        return False

    def size(self, dim: int) -> int:
        return 2 * dim

    def log_prob(self, p: Array, z: Array) -> Array:
        location, log_scale = p[: len(z)], bounded(p[len(z) :])
        normal = normal_log_pdf((z - location) * jnp.exp(-log_scale)) - log_scale
        binary = jax.nn.log_sigmoid(jnp.where(z > 0.5, location, -location))
        return jnp.where(np.array(self.is_binary), binary, normal).sum()

    def draw(self, p: Array, noise: Array) -> Array:
        location, log_scale = p[: len(noise)], bounded(p[len(noise) :])
        below = normal_cdf(noise) / jax.nn.sigmoid(-location)
        above = normal_cdf(-noise) / jax.nn.sigmoid(location)
        binary = jnp.where(below < 1, below - 0.5, 1.5 - above)
        return jnp.where(np.array(self.is_binary), binary, location + jnp.exp(log_scale) * noise)
