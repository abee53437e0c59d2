"""Scores that look at the density (Gneiting and Raftery 2007)."""

from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jax import Array

from posterity.estimators.law import LOG_DENSITY, SMOOTH, SQUARE, Law
from posterity.estimators.scores.base import Score


@final
class Log(Score, name="log"):
    """−ln q(θ). The most efficient score where the density can match the truth."""

    needs = frozenset({LOG_DENSITY})
    strictly_proper = True

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        return -q.log_prob(z)


@final
class Quadratic(Score, name="quadratic"):
    """∫q² − 2q(θ). Bounded for a given q, so outliers count little; proper even for signed q."""

    needs = frozenset({SQUARE})
    strictly_proper = True

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        at_z, integral = q.powers(z, 2, key)
        return (integral - 2 * at_z).sum()


class _Powered(Score):
    beta: float
    needs: ClassVar[frozenset[str]] = frozenset({LOG_DENSITY, SQUARE})
    strictly_proper: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._check(1 < self.beta <= 10, "beta must be above 1 and at most 10")


@final
class Power(_Powered, name="power"):
    """(β−1)∫q^β − βq(θ)^(β−1) (Basu et al. 1998): from the log score at β → 1 to quadratic at 2."""

    beta: float = 1.5

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        at_z, integral = q.powers(z, self.beta, key)
        return ((self.beta - 1) * integral - self.beta * at_z).sum()


@final
class Spherical(_Powered, name="spherical"):
    """−q(θ)^(β−1) / (∫q^β)^(1−1/β). Strictly proper among normalised densities."""

    beta: float = 2.0

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        at_z, integral = q.powers(z, self.beta, key)
        return -(at_z / integral ** (1 - 1 / self.beta)).sum()


@final
class Hyvarinen(Score, name="hyvarinen"):
    """Δ ln q + ½‖∇ ln q‖² (Hyvärinen 2005).

    It needs no normalising constant, and barely sees the weights of well separated modes.
    """

    needs = frozenset({SMOOTH})
    strictly_proper = True

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        gradient, hessian_product = jax.linearize(jax.grad(q.log_prob), z)
        hessian = jax.vmap(hessian_product)(jnp.eye(len(z), dtype=z.dtype))
        return jnp.trace(hessian) + 0.5 * gradient @ gradient
