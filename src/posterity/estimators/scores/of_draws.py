"""Scores that need nothing but draws.

Each compares two independent sets of draws, never a draw with itself, and so stays unbiased.
"""

from collections.abc import Callable
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.law import DRAWS, Law
from posterity.estimators.scores.base import Score


class _Sampled(Score):
    needs: ClassVar[frozenset[str]] = frozenset({DRAWS})

    def _two_sets(self, q: Law, key: Array, draws: int) -> tuple[Array, Array]:
        return jax.vmap(lambda own: q.draws(own, q.draws_for(draws)))(jax.random.split(key))

    def _discrepancy(
        self, distance: Callable[[Array], Array], q: Law, z: Array, key: Array, draws: int
    ) -> Array:
        """E d(X, z) − ½ E d(X, X′), where `distance` takes squared Euclidean distances."""
        points, weights = self._two_sets(q, key, draws)
        to_z = distance(((points - z) ** 2).sum(axis=-1))
        between = distance(((points[0][:, None] - points[1]) ** 2).sum(axis=-1))
        return 0.5 * ((weights * to_z).sum() - (jnp.outer(*weights) * between).sum())


@final
class Energy(_Sampled, name="energy"):
    """E‖X − θ‖^β − ½E‖X − X′‖^β, from two sets of `draws` (Gneiting and Raftery 2007).

    It is much less sensitive to correlations than to location and spread.
    """

    beta: float = 1.0
    draws: int = 4
    strictly_proper = True

    def __post_init__(self) -> None:
        self._check_counts(draws=1)
        self._check(0 < self.beta < 2, "beta must lie between 0 and 2")

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        return self._discrepancy(lambda s: (s + 1e-12) ** (self.beta / 2), q, z, key, self.draws)


@final
class Kernel(_Sampled, name="kernel"):
    """½E k(X, X′) − E k(X, θ), where k is a mean of Gaussian kernels (Gretton et al. 2012).

    The `bandwidths` are multiplied by the square root of the dimension.
    """

    bandwidths: tuple[float, ...] = (0.1, 0.4, 1.6)
    draws: int = 4
    strictly_proper = True

    def __post_init__(self) -> None:
        self._check_counts(draws=1)
        widths = tuple(map(float, np.atleast_1d(self.bandwidths)))
        self._check(bool(widths) and all(0 < w < np.inf for w in widths), "bandwidths are positive")
        object.__setattr__(self, "bandwidths", widths)

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        def distance(squared: Array) -> Array:
            kernels = [jnp.exp(-squared / (2 * len(z) * width**2)) for width in self.bandwidths]
            return -sum(kernels[1:], kernels[0]) / len(kernels)

        return self._discrepancy(distance, q, z, key, self.draws)


@final
class Variogram(_Sampled, name="variogram"):
    """Σ_{i<j} (|θᵢ − θⱼ|^γ − E|Xᵢ − Xⱼ|^γ)² (Scheuerer and Hamill 2015).

    It identifies those expectations only, and misses a common shift. Add it to another score.
    """

    gamma: float = 0.5
    draws: int = 4
    least_dim = 2

    def __post_init__(self) -> None:
        self._check_counts(draws=1)
        self._check(0 < self.gamma <= 2, "gamma must be above 0 and at most 2")

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        def differences(v: Array) -> Array:
            return ((v[..., None] - v[..., None, :]) ** 2 + 1e-8) ** (self.gamma / 2)

        points, weights = self._two_sets(q, key, self.draws)
        first, second = differences(z) - (weights[..., None, None] * differences(points)).sum(
            axis=1
        )
        return 0.5 * (first * second).sum()
