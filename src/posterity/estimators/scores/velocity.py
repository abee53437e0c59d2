"""The regression loss that flow matching brings with it."""

from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from posterity.estimators.law import VELOCITY, Law
from posterity.estimators.scores.base import Score


@final
class Velocity(Score, name="velocity"):
    """The squared error of the velocity on `draws` paths from noise to θ (Lipman et al. 2023)."""

    draws: int = 2
    needs = frozenset({VELOCITY})
    strictly_proper = True

    def __post_init__(self) -> None:
        self._check_counts(draws=1)

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        def along(noise: Array, angle: Array) -> Array:
            sine, cosine = jnp.sin(angle), jnp.cos(angle)
            wanted = cosine * z - sine * noise
            return ((q.velocity(sine * z + cosine * noise, angle) - wanted) ** 2).sum()

        noise_key, time_key = jax.random.split(key)
        angles = jnp.pi / 2 * (1 - jax.random.uniform(time_key, (self.draws,)) ** 2)
        return jax.vmap(along)(jax.random.normal(noise_key, (self.draws, len(z))), angles).mean()
