"""Densities that are one network of z and the features: generators, ratios and flow matching."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.annealing import annealed
from posterity.estimators.densities.base import Density, DensityLaw, Sizes
from posterity.estimators.law import DRAWS, SMOOTH, UNNORMALISED, VELOCITY, Law
from posterity.estimators.layers import (
    Weights,
    affine,
    bounded,
    matrix,
    normal_log_pdf,
    perceptron,
    residual,
)


class _Field(NamedTuple):
    """A function of a vector, at one dataset, with a location and a scale for z. It starts at 0."""

    weights: Weights
    context: Array
    location: Array
    log_scale: Array

    def __call__(self, v: Array) -> Array:
        first, *others = self.weights["hidden"]
        return affine(self.weights["out"], residual(others, self.context + affine(first, v)))


class _Implicit(Density):
    width: int = 64
    depth: int = 2

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1)

    def _ends(self, dim: int) -> tuple[int, int]:
        """The sizes of the field's input and output."""
        return dim, dim

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        inputs, outputs = self._ends(sizes.dim)
        context = matrix(rng, sizes.features, self.width + 2 * sizes.dim, gain=0.5)
        context[:, self.width :] = 0
        hidden = perceptron(rng, inputs, self.width, self.depth)
        return {
            "context": context,
            "hidden": hidden,
            "out": matrix(rng, self.width, outputs, gain=0),
        }

    def condition(self, weights: Weights, features: Array, dim: int) -> _Field:
        ends = [self.width, self.width + dim]
        context, location, log_scale = jnp.split(affine(weights["context"], features), ends)
        return _Field(weights, context, location, bounded(log_scale))


class Generator(_Implicit, name="generator"):
    """A network that turns noise into draws (Pacchiardi and Dutta 2022). It has no density."""

    default_score = "energy"
    has_log_prob = False

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({DRAWS})

    def draw(self, p: _Field, noise: Array) -> Array:
        return p.location + jnp.exp(p.log_scale) * (noise + p(noise))


class Ratio(_Implicit, name="ratio"):
    """An unnormalised density: a normal one, times a learned ratio (Hermans et al. 2020).

    `logistic` and `generalized-kl` teach it to integrate to about 1; `hyvarinen` leaves its scale
    arbitrary. Draws come from a short tempered SMC, at some 40 evaluations each.
    """

    default_score = "logistic"
    least_draws = 512

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({UNNORMALISED, SMOOTH})

    def _ends(self, dim: int) -> tuple[int, int]:
        return dim, 1

    def log_prob(self, p: _Field, z: Array) -> Array:
        y = (z - p.location) * jnp.exp(-p.log_scale)
        # The learned factor levels off far away, where no reference draw could correct it.
        correction = p(y * jax.lax.rsqrt(1 + (y / 8) ** 2))[0]
        return (normal_log_pdf(y) - p.log_scale).sum() + correction

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def sample(self, p: _Field, noise: Array) -> Array:
        bits = jax.lax.bitcast_convert_type(noise[:2, -1].astype(jnp.float32), jnp.uint32)
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return annealed(jax.vmap(lambda z: self.log_prob(p, z)), noise[:, :-1], key)


class FlowMatching(_Implicit, name="flow-matching"):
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

    def velocity(self, p: _Field, z: Array, angle: Array) -> Array:
        """On the path sin(angle)·θ + cos(angle)·noise, which leaves a standard normal at rest.

        The field corrects the exact velocity of the normal with p's location and scale.
        """
        sine, cosine, variance = jnp.sin(angle), jnp.cos(angle), jnp.exp(2 * p.log_scale)
        spread = jnp.sqrt(sine**2 * variance + cosine**2)
        y = (z - sine * p.location) / spread
        normal = cosine * p.location + sine * cosine * (variance - 1) / spread * y
        clock = jnp.stack([2 * sine - 1, 2 * cosine - 1, 0.5 * jnp.log(cosine + 0.01) + 0.5])
        return normal + p(jnp.concatenate([y, clock]))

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

    def draw(self, p: _Field, noise: Array) -> Array:
        return self._integrate(lambda z, angle: self.velocity(p, z, angle), noise, backwards=False)

    def log_prob(self, p: _Field, z: Array) -> Array:
        def rate(state: Array, angle: Array) -> Array:
            velocity, bend = jax.linearize(lambda at: self.velocity(p, at, angle), state[:-1])
            return jnp.append(velocity, jnp.trace(jax.vmap(bend)(jnp.eye(len(z), dtype=z.dtype))))

        end = self._integrate(rate, jnp.append(z, 0), backwards=True)
        return normal_log_pdf(end[:-1]).sum() + end[-1]

    def law(self, p: _Field, dim: int) -> Law:
        return _FlowLaw(self, p, dim)


class _FlowLaw(DensityLaw):
    def velocity(self, z: Array, time: Array) -> Array:
        return self.density.velocity(self.p, z, time)
