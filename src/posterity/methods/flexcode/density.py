"""FlexCode's series as a family of the shared chain, whose network regresses the coefficients.

    q(zᵢ | x, z₁…zᵢ₋₁) = N(zᵢ) (1 + Σⱼ βⱼ φⱼ(Φ(zᵢ))).

The quadratic score of the series is Σⱼ (βⱼ − φⱼ)² up to a constant, so it is that regression.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.estimators import Fixed, Network, queries
from posterity.estimators.densities import Factor, Sizes
from posterity.estimators.densities.factors import normal_cdf, normal_score
from posterity.estimators.densities.series import FLOOR, SignedChain, basis_values, repaired
from posterity.estimators.layers import normal_log_pdf
from posterity.methods.flexcode.series import EMPTY, UnitSeries


@final
@storable("method.flexcode.density")
class SeriesChain(SignedChain):
    """Each factor's cut-off, δ and α are weights, so that training again compiles nothing."""

    cells: int = 64
    """Of the grid on which a series is repaired. Training has no need of one."""
    costly = True

    def own_weights(self, sizes: Sizes) -> Fixed:
        return _as_weights([UnitSeries(self.basis, (self.terms,), (self.terms,))] * sizes.dim)

    def factor(self, raw: Array, own: tuple[Array, Array, Array]) -> Factor:
        is_kept, bump, sharpness = own
        return _SeriesFactor(raw * is_kept, bump, sharpness, self.basis, self.cells)


def with_series(network: Network, series: Sequence[UnitSeries], regrid: bool = False) -> Network:
    """The network with these cut-offs and repairs, and with `regrid` a grid that suits them."""
    density: Any = network.density
    if regrid:
        density = dataclasses.replace(density, cells=max(each.cells for each in series))
    weights = {**network.weights["density"], "own": _as_weights(series)}
    return dataclasses.replace(
        network, density=density, weights={**network.weights, "density": weights}
    )


def _as_weights(series: Sequence[UnitSeries]) -> Fixed:
    rows = [(np.arange(*each.terms) < each.kept[0], each.bump, each.sharpness) for each in series]
    return Fixed(tuple(np.array(column, np.float32) for column in zip(*rows, strict=True)))


@queries.query
def coefficients(network: Any, x: Array, theta: Array) -> Array:
    """Those of each factor, at each row of θ."""
    p = network.parameters(x)
    return jax.vmap(lambda z: network.density.factors(p, z).coefficients)(network.inside(theta, x))


@final
class _SeriesFactor(Factor):
    """Training sees the signed series. Everything else sees it as `UnitSeries.densities` does."""

    coefficients: Array
    bump: Array
    sharpness: Array
    basis: str = eqx.field(static=True)
    cells: int = eqx.field(static=True)

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        values = basis_values(self.basis, normal_cdf(z), len(self.coefficients))
        return 1 + values @ self.coefficients, 1 + self.coefficients @ self.coefficients

    def log_prob(self, z: Array) -> Array:
        cell = jnp.minimum((normal_cdf(z) * self.cells).astype(int), self.cells - 1)
        return jnp.log(self._masses()[cell] * self.cells) + normal_log_pdf(z)

    def to_normal(self, z: Array) -> Array:
        def tail(masses: Array, z: Array) -> Array:
            starts = np.arange(self.cells, dtype=np.float32)
            return masses @ jnp.clip(normal_cdf(z) * self.cells - starts, 0, 1)

        masses = self._masses()
        return normal_score(tail(masses, z), tail(masses[::-1], -z))

    def from_normal(self, score: Array) -> Array:
        def tail(before: Array, score: Array) -> Array:
            return jnp.clip((normal_cdf(score) - before) / masses, 0, 1).mean()

        masses = self._masses()
        upto = jnp.cumsum(masses)
        return normal_score(tail(upto - masses, score), tail(upto[-1] - upto, -score))

    def _masses(self) -> Array:
        middles = (np.arange(self.cells) + 0.5) / self.cells
        table = basis_values(self.basis, middles, len(self.coefficients)).astype(np.float32)
        heights = repaired(1 + table @ self.coefficients)
        # A stretch's mass is what lies between the nearest empty cells on either side.
        upto, is_empty = jnp.cumsum(heights) / self.cells, heights <= EMPTY
        ends = jax.lax.cummin(jnp.where(is_empty, upto, upto[-1]), reverse=True)
        stretches = ends - jax.lax.cummax(jnp.where(is_empty, upto, 0))
        is_kept = stretches >= jnp.minimum(self.bump, stretches.max())
        heights = jnp.where(is_kept, heights**self.sharpness, 0)
        return (1 - FLOOR) * heights / heights.sum() + FLOOR / self.cells
