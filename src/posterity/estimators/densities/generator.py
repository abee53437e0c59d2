"""A generative network, trained by a score of its draws (Pacchiardi and Dutta 2022).

z = μ(x) + σ(x) (ε + f(ε, x)), with ε standard normal.
"""

from typing import final

import jax.numpy as jnp
from jax import Array

from posterity.estimators.densities.field import ConditionalField, FieldDensity
from posterity.estimators.law import DRAWS


@final
class Generator(FieldDensity, name="generator"):
    """A network that turns noise into draws (Pacchiardi and Dutta 2022). It has no density."""

    default_score = "energy"
    has_log_prob = False

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({DRAWS})

    def draw(self, p: ConditionalField, noise: Array) -> Array:
        return p.location + jnp.exp(p.log_scale) * (noise + p(noise))
