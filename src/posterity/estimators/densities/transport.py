"""Monotone triangular transport maps to a standard normal (Ramgraber et al. 2025).

q(z | x) = ∏ N(Sₖ) ∂Sₖ/∂zₖ, where Sₖ depends on x and z₁…zₖ.
"""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.errors import InputError
from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor, Located
from posterity.estimators.law import SMOOTH
from posterity.estimators.layers import bounded, normal_log_pdf


@final
class Monotone(Factor):
    """S(z) = shift + slope·z + Σ heightⱼ·erf((z − centreⱼ)/widthⱼ) is the normal score of z."""

    shift: Array
    slope: Array
    heights: Array
    centres: Array
    widths: Array

    def to_normal(self, z: Array) -> Array:
        steps = self.heights * jax.lax.erf((z - self.centres) / self.widths)
        return self.shift + self.slope * z + steps.sum()

    def log_prob(self, z: Array) -> Array:
        bells = self.heights / self.widths * jnp.exp(-(((z - self.centres) / self.widths) ** 2))
        slope = self.slope + 2 / np.pi**0.5 * bells.sum()
        return normal_log_pdf(self.to_normal(z)) + jnp.log(slope)


@final
class Transport(Chain, name="transport"):
    """A triangular map whose component Sₖ rises with θₖ (Ramgraber et al. 2025).

    Each component is a line plus `terms` integrated bell curves, so its tails are linear and it
    always inverts. With `separable`, Sₖ = g(x, θ₁…θₖ₋₁) + f(θₖ): the data only shift the normal
    score. Otherwise every coefficient depends on them, which gives the cross terms.

    `parents` makes the map sparse: for each parameter, the indices of the earlier ones that it
    may depend on.
    """

    terms: int = 8
    separable: bool = False
    parents: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        self._check_counts(terms=1, width=1, depth=1)
        if self.parents is not None:
            parents = tuple(tuple(map(int, own)) for own in self.parents)
            earlier = all(0 <= j < i for i, own in enumerate(parents) for j in own)
            self._check(earlier, "parents must come before their parameter")
            object.__setattr__(self, "parents", parents)

    @property
    def offers(self) -> frozenset[str]:
        return super().offers | {SMOOTH}

    @property
    def located(self) -> bool:  # type: ignore[override]
        return not self.separable

    @property
    def whitens(self) -> bool:
        return self.parents is None

    def visible(self, dim: int) -> np.ndarray:
        if self.parents is None:
            return super().visible(dim)
        return np.array([np.isin(range(dim), own) for own in self.parents], np.float32)

    def outputs(self) -> int:
        return 1 if self.separable else 3 * self.terms

    def own_weights(self, sizes: Sizes) -> np.ndarray | None:
        if self.parents is not None and len(self.parents) != sizes.dim:
            raise InputError(
                f"transport: parents needs an entry for each of {sizes.dim} parameters"
            )
        return np.zeros((sizes.dim, 3 * self.terms + 1), np.float32) if self.separable else None

    def factor(self, raw: Array, own: Array) -> Factor:
        # No layer amplifies the steps of these weights, so a factor of 5 does.
        shift, shape = (raw[0], 5 * own[1:]) if self.separable else (jnp.zeros(()), raw)
        heights, centres, widths = jnp.split(bounded(shape, 6.0), 3)
        spacing = 6 / self.terms
        grid = spacing * (np.arange(self.terms, dtype=np.float32) - (self.terms - 1) / 2)
        steps = 0.35 * spacing * jnp.exp(heights), centres + grid, 1.3 * spacing * jnp.exp(widths)
        factor = Monotone(shift, jnp.asarray(0.3), *steps)
        return Located(factor, jnp.zeros(()), bounded(5 * own[0])) if self.separable else factor
