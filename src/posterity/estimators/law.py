"""The interface between densities and scores: a `Law` is q(· | x) at one dataset.

The constants name what a density `offers` and a score `needs`, in words for a message.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from posterity.estimators.layers import normal_log_pdf

LOG_DENSITY = "a log density"
UNNORMALISED = "a density up to a constant"
SMOOTH = "a smooth density"
QUANTILES = "a CDF and quantiles"
SQUARE = "the integral of its square"
DRAWS = "differentiable draws"
VELOCITY = "a velocity field"


def stratified(key: Array, count: int) -> Array:
    """One uniform level in each of `count` equal strata: a mean over them is unbiased."""
    return (jnp.arange(count) + jax.random.uniform(key, minval=1e-3, maxval=1 - 1e-3)) / count


def pinball(levels: Array, quantiles: Array, z: Array) -> Array:
    return (levels - (z < quantiles)) * (z - quantiles)


class Law:
    """A distribution over vectors z of length `dim`.

    Only `log_prob` and `draws` are basic. The rest is estimated here from `count` draws, for the
    joint distribution or its marginals. A density with conditional CDFs answers exactly instead,
    for each factor q(zᵢ | z₁…zᵢ₋₁); that is why these methods take z, and give several values.
    """

    dim: int
    count: int = 256
    levels: tuple[float, ...] | None = None
    """The levels at which the density holds its quantiles, if it does."""

    def log_prob(self, z: Array) -> Array:
        raise NotImplementedError

    def draws(self, key: Array, n: int) -> tuple[Array, Array]:
        """About n differentiable draws, and their weights, which sum to 1."""
        raise NotImplementedError

    def draws_for(self, asked: int) -> int:
        """How many draws a score should take. Training can average noise away; a test cannot."""
        return asked

    def sample(self, noise: Array) -> Array:
        """Equally weighted draws from rows of standard normal noise; see `Density.sample`."""
        raise NotImplementedError

    def velocity(self, z: Array, time: Array) -> Array:
        raise NotImplementedError

    def reference(self, key: Array, n: int) -> tuple[Array, Callable[[Array], Array]]:
        """n draws of a known distribution that covers this one, and its log density."""
        return jax.random.normal(key, (n, self.dim)), lambda z: normal_log_pdf(z).sum()

    def powers(self, z: Array, beta: float, key: Array) -> tuple[Array, Array]:
        """q(z)^(β−1) and ∫q^β."""
        points, weights = self.draws(key, self.count)
        integral = weights @ jnp.exp((beta - 1) * jax.vmap(self.log_prob)(points))
        return jnp.exp((beta - 1) * self.log_prob(z))[None], integral[None]

    def quantiles(self, z: Array, levels: tuple[float, ...], key: Array) -> Array:
        """A row of quantiles for each coordinate."""
        return jnp.quantile(self.draws(key, self.count)[0], jnp.asarray(levels), axis=0).T

    def crps(self, z: Array, key: Array) -> Array:
        """∫(F(t) − 1[z ≤ t])² dt for each coordinate."""
        ordered = jnp.sort(self.draws(key, self.count)[0], axis=0)
        ranks = 2 * jnp.arange(self.count) - self.count + 1
        return jnp.abs(ordered - z).mean(axis=0) - ranks @ ordered / (self.count * (self.count - 1))

    def moments(self, z: Array, key: Array) -> tuple[Array, Array]:
        """The mean and variance of each coordinate, given the earlier ones."""
        points = self.draws(key, self.count)[0]
        mean = points.mean(axis=0)
        root = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(points.T)))
        residual = jax.scipy.linalg.solve_triangular(root, z - mean, lower=True)
        return z - residual * jnp.diagonal(root), jnp.diagonal(root) ** 2
