"""Flow matching (Lipman et al. 2023), for posteriors (Wildberger et al. 2023).

Draws solve dz/dt = v(z, t, x) from standard normal noise, and d ln q/dt = −div v gives the density.
"""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import DensityLaw
from posterity.estimators.densities.field import ConditionalField, FieldDensity
from posterity.estimators.law import VELOCITY, Law
from posterity.estimators.layers import normal_log_pdf


@final
class FlowMatching(FieldDensity, name="flow-matching"):
    """A velocity field that carries noise to θ (Lipman et al. 2023; Wildberger et al. 2023).

    It trains by its own regression, the `velocity` score. Draws and `log_prob` integrate the
    field in `steps` midpoint steps, and `log_prob` costs a further factor of the dimension.
    """

    steps: int = 16
    default_score = "velocity"

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1, steps=1)

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({VELOCITY})

    def _ends(self, dim: int) -> tuple[int, int]:
        return dim + 3, dim

    def velocity(self, p: ConditionalField, z: Array, angle: Array) -> Array:
        """On the path sin(angle)·θ + cos(angle)·noise, which leaves a standard normal at rest.

        The field corrects the exact velocity of the normal with p's location and scale.
        """
        sine, cosine, variance = jnp.sin(angle), jnp.cos(angle), jnp.exp(2 * p.log_scale)
        spread = jnp.sqrt(sine**2 * variance + cosine**2)
        y = (z - sine * p.location) / spread
        normal = cosine * p.location + sine * cosine * (variance - 1) / spread * y
        times = jnp.stack([2 * sine - 1, 2 * cosine - 1, 0.5 * jnp.log(cosine + 0.01) + 0.5])
        return normal + p(jnp.concatenate([y, times]))

    def _integrate(self, rate: Any, state: Array, backwards: bool) -> Array:
        """Steps shorten towards the data, where the field changes fastest."""
        angles = jnp.asarray(np.pi / 2 * (1 - np.linspace(1, 0, self.steps + 1) ** 2), state.dtype)
        angles = angles[::-1] if backwards else angles

        def step(state: Array, ends: tuple[Array, Array]) -> tuple[Array, None]:
            start, size = ends
            return state + size * rate(
                state + size / 2 * rate(state, start), start + size / 2
            ), None

        return jax.lax.scan(step, state, (angles[:-1], jnp.diff(angles)))[0]

    def draw(self, p: ConditionalField, noise: Array) -> Array:
        return self._integrate(lambda z, angle: self.velocity(p, z, angle), noise, backwards=False)

    def log_prob(self, p: ConditionalField, z: Array) -> Array:
        def rate(state: Array, angle: Array) -> Array:
            velocity, jvp = jax.linearize(lambda at: self.velocity(p, at, angle), state[:-1])
            return jnp.append(velocity, jnp.trace(jax.vmap(jvp)(jnp.eye(len(z), dtype=z.dtype))))

        end = self._integrate(rate, jnp.append(z, 0), backwards=True)
        return normal_log_pdf(end[:-1]).sum() + end[-1]

    def law(self, p: ConditionalField, dim: int) -> Law:
        return _FlowLaw(self, p, dim)


@final
class _FlowLaw(DensityLaw):
    def velocity(self, z: Array, time: Array) -> Array:
        return self.density.velocity(self.p, z, time)
