"""One-dimensional distributions, and densities that are a product of such factors."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from posterity.estimators.densities.base import Density, DensityLaw
from posterity.estimators.law import (
    DRAWS,
    LOG_DENSITY,
    QUANTILES,
    SQUARE,
    UNNORMALISED,
    Law,
    pinball,
    stratified,
)

_STRATA = 16
"""Quadrature points in a factor, for scores without a closed form."""


def normal_cdf(z: Array) -> Array:
    return 0.5 * jax.lax.erfc(-z * 0.5**0.5)


def normal_score(below: Array, above: Array) -> Array:
    """Φ⁻¹ of a CDF value, from whichever tail holds it precisely."""
    return jnp.sign(above - below) * ndtri(jnp.maximum(jnp.minimum(below, above), 1e-35))


def solve(increasing: Callable[[Array], Array], target: Array) -> Array:
    """The z at which a function meets `target`, by bisection, with its implicit derivative."""

    def halve(step: Array, middle: Array) -> Array:
        side = jnp.sign(target - increasing(jnp.sinh(middle)))
        return middle + jax.lax.stop_gradient(side) * 6 * 0.5 ** step.astype(middle.dtype)

    root = jax.lax.stop_gradient(jnp.sinh(jax.lax.fori_loop(0, 25, halve, jnp.zeros_like(target))))
    value, slope = jax.jvp(increasing, (root,), (jnp.ones_like(root),))
    miss = target - value
    return root + (miss - jax.lax.stop_gradient(miss)) / jax.lax.stop_gradient(slope + 1e-4)


class Factor(eqx.Module):
    """A distribution on the line. Its methods take scalars.

    The CDF is given as a normal score, Φ⁻¹(F(z)), which keeps both tails precise.
    """

    def log_prob(self, z: Array) -> Array:
        raise NotImplementedError

    def to_normal(self, z: Array) -> Array:
        raise NotImplementedError

    def from_normal(self, score: Array) -> Array:
        return solve(self.to_normal, score)

    def sample(self, noise: Array) -> Array:
        return self.from_normal(noise[0])

    def quantiles(self, levels: Array) -> Array:
        return jax.vmap(self.from_normal)(ndtri(levels))

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        """q(z)^(β−1) and ∫q^β. Random `levels` leave training no fixed nodes to exploit."""
        log_probs = jax.vmap(self.log_prob)(self.quantiles(levels))
        return jnp.exp((beta - 1) * self.log_prob(z)), jnp.exp((beta - 1) * log_probs).mean()

    def crps(self, z: Array, levels: Array) -> Array:
        return 2 * pinball(levels, self.quantiles(levels), z).mean()

    def moments(self) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_STRATA)
        points, shares = jax.vmap(self.from_normal)(jnp.asarray(nodes)), weights / weights.sum()
        mean = points @ shares
        return mean, (points - mean) ** 2 @ shares


@final
class Located(Factor):
    """A factor, stretched and moved."""

    base: Factor
    location: Array
    log_scale: Array

    def _inside(self, z: Array) -> Array:
        return (z - self.location) * jnp.exp(-self.log_scale)

    def _outside(self, z: Array) -> Array:
        return self.location + z * jnp.exp(self.log_scale)

    def log_prob(self, z: Array) -> Array:
        return self.base.log_prob(self._inside(z)) - self.log_scale

    def to_normal(self, z: Array) -> Array:
        return self.base.to_normal(self._inside(z))

    def from_normal(self, score: Array) -> Array:
        return self._outside(self.base.from_normal(score))

    def sample(self, noise: Array) -> Array:
        return self._outside(self.base.sample(noise))

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        at_z, integral = self.base.powers(self._inside(z), beta, levels)
        change = jnp.exp((1 - beta) * self.log_scale)
        return change * at_z, change * integral

    def crps(self, z: Array, levels: Array) -> Array:
        return self.base.crps(self._inside(z), levels) * jnp.exp(self.log_scale)

    def moments(self) -> tuple[Array, Array]:
        mean, variance = self.base.moments()
        return self._outside(mean), variance * jnp.exp(2 * self.log_scale)


class Factored(Density):
    """A density that knows each factor of q(z) = ∏ q(zᵢ | z₁…zᵢ₋₁).

    A sum of proper scores over the factors is proper, so one-dimensional scores apply to it.
    """

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({LOG_DENSITY, UNNORMALISED, QUANTILES, SQUARE, DRAWS})

    def factors(self, p: Any, z: Array) -> Factor:
        """All factors, stacked along a leading axis; each is given the entries of z before it."""
        raise NotImplementedError

    def each(self, p: Any, z: Array, question: Callable[[Factor, Array], Any]) -> Any:
        """`question(factor, its entry of z)` for all the factors, stacked."""
        return jax.vmap(question)(self.factors(p, z), z)

    def log_prob(self, p: Any, z: Array) -> Array:
        return self.each(p, z, lambda factor, at: factor.log_prob(at)).sum()

    def to_normal(self, p: Any, z: Array) -> Array:
        """The Rosenblatt transform to a standard normal vector; `draw` is its inverse."""
        return self.each(p, z, lambda factor, at: factor.to_normal(at))

    def draw(self, p: Any, noise: Array) -> Array:
        def next_entry(z: Array, index: Array) -> tuple[Array, None]:
            factor = jax.tree.map(lambda stacked: stacked[index], self.factors(p, z))
            return jnp.where(jnp.arange(len(z)) == index, factor.from_normal(noise[index]), z), None

        return jax.lax.scan(next_entry, jnp.zeros_like(noise), jnp.arange(len(noise)))[0]

    def law(self, p: Any, dim: int) -> Law:
        return FactoredLaw(self, p, dim)


class FactoredLaw(DensityLaw):
    """Answers for each factor in turn."""

    def _each(self, function: Callable[[Factor, Array], Any], z: Array) -> Any:
        return self.density.each(self.p, z, function)

    def powers(self, z: Array, beta: float, key: Array) -> tuple[Array, Array]:
        return self._each(lambda factor, at: factor.powers(at, beta, stratified(key, _STRATA)), z)

    def quantiles(self, z: Array, levels: tuple[float, ...], key: Array) -> Array:
        return self._each(lambda factor, _: factor.quantiles(jnp.asarray(levels)), z)

    def crps(self, z: Array, key: Array) -> Array:
        return self._each(lambda factor, at: factor.crps(at, stratified(key, _STRATA)), z)

    def moments(self, z: Array, key: Array) -> tuple[Array, Array]:
        return self._each(lambda factor, _: factor.moments(), z)
