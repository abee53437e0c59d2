"""Orthonormal series densities, q(z) = 1 + Σ βᵢφᵢ(z) on an interval (Izbicki and Lee 2017)."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor
from posterity.estimators.densities.riemann import Bins
from posterity.estimators.law import SQUARE
from posterity.estimators.layers import Fixed

BASES = ("cosine", "fourier", "wavelet")
_CELLS = 128
"""Of the grid on which a series is repaired: four to each half-wave of the default terms."""
FLOOR = 1e-3
"""The share of mass that is spread evenly, so that no point has zero density."""


def basis_values(basis: str, unit: Any, terms: int) -> Any:
    """φ₁…φ_terms at points of [0, 1], in a new last axis; φ₀ = 1 is left out. NumPy or JAX."""
    xp, unit, index = unit.__array_namespace__(), unit[..., None], np.arange(1, terms + 1)
    if basis == "cosine":
        return 2**0.5 * xp.cos(np.pi * index * unit)
    if basis == "fourier":
        return 2**0.5 * xp.cos(2 * np.pi * ((index + 1) // 2) * unit - np.pi / 2 * (index % 2))
    count = 2.0 ** np.floor(np.log2(index))
    along = xp.clip(unit, 0, 1 - 1e-7) * count - (index - count)
    return np.sqrt(count) * xp.where(
        (along >= 0) & (along < 1), xp.where(along < 0.5, 1.0, -1.0), 0.0
    )


def repaired(values: Any) -> Any:
    """(q − ξ)₊ with mean 1 along the last axis, for q on an even grid (Izbicki and Lee 2017).

    If the positive part has too little mass it is scaled up instead. NumPy or JAX.
    """
    xp = values.__array_namespace__()
    excess = xp.maximum(values, 0)
    # Newton's method on a convex, piecewise linear function: it never overshoots.
    for _ in range(6):
        share = xp.maximum(xp.mean(excess > 0, axis=-1, keepdims=True), 1e-9)
        step = xp.maximum(xp.mean(excess, axis=-1, keepdims=True) - 1, 0) / share
        excess = xp.maximum(excess - step, 0)
    return (excess + 1e-12) / xp.mean(excess + 1e-12, axis=-1, keepdims=True)


@final
class Expansion(Factor):
    """1 + Σ βᵢφᵢ on an interval. Training sees it signed; everything else sees it repaired."""

    coefficients: Array
    low: Array
    width: Array
    basis: str = eqx.field(static=True)

    @property
    def _bins(self) -> Bins:
        middles = (np.arange(_CELLS) + 0.5) / _CELLS
        table = basis_values(self.basis, middles, len(self.coefficients)).astype(np.float32)
        masses = ((1 - FLOOR) * repaired(1 + table @ self.coefficients) + FLOOR) / _CELLS
        # Wide end bins, so that a point beyond the interval is unlikely rather than impossible.
        grid = np.r_[-0.1, np.arange(1, _CELLS) / _CELLS, 1.1].astype(np.float32)
        return Bins(jnp.log(masses), self.low + self.width * grid)

    def log_prob(self, z: Array) -> Array:
        return self._bins.log_prob(z)

    def to_normal(self, z: Array) -> Array:
        return self._bins.to_normal(z)

    def from_normal(self, score: Array) -> Array:
        return self._bins.from_normal(score)

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        unit = (z - self.low) / self.width
        signed = 1 + basis_values(self.basis, unit, len(self.coefficients)) @ self.coefficients
        at_z = jnp.where((unit >= 0) & (unit <= 1), signed, 0)
        return at_z / self.width, (1 + self.coefficients @ self.coefficients) / self.width


class SignedChain(Chain):
    """A chain of series that may be negative in training, where only ∫q² − 2q is defined."""

    basis: str = "cosine"
    terms: int = 31
    default_score = "quadratic"
    located = False

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({SQUARE})

    @property
    def has_cdf(self) -> bool:
        return True

    def outputs(self) -> int:
        return self.terms


@final
class Series(SignedChain, name="series"):
    """A chain of orthonormal series (Izbicki and Lee 2017): "cosine", "fourier" or Haar "wavelet".

    Each lives on an interval a little wider than the training points. The series may be negative,
    so only the quadratic score can train it; draws and `log_prob` come from its positive part,
    on a grid of 128 cells. It cannot resolve detail finer than the interval over `terms`.
    """

    def __post_init__(self) -> None:
        self._check_counts(terms=1, width=1, depth=1)
        self._check(self.basis in BASES, f"basis is one of {', '.join(BASES)}")
        self._check(self.terms < _CELLS, f"terms must be fewer than {_CELLS}")

    def own_weights(self, sizes: Sizes) -> Fixed:
        width = 1.1 * np.ptp(sizes.z, axis=0) + 1e-6
        low = sizes.z.min(axis=0) - width / 22
        units = ((sizes.z[:20_000] - low) / width).T
        start = np.stack([basis_values(self.basis, unit, self.terms).mean(0) for unit in units])
        start *= start**2 > 4 / units.shape[1]
        return Fixed(tuple(array.astype(np.float32) for array in (start, low, width)))

    def factor(self, raw: Array, own: tuple[Array, Array, Array]) -> Factor:
        start, low, width = own
        return Expansion(start + raw, low, width, self.basis)
