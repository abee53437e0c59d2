"""The autoregressive chain, q(z | x) = ∏ q(zᵢ | x, z₁…zᵢ₋₁), for any family on the line.

Its network is shared between the factors, as in NADE (Larochelle and Murray 2011).
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.factors import Factor, Factored, Located
from posterity.estimators.layers import (
    MANY_PAIRS,
    Fixed,
    Weights,
    affine,
    blocks,
    bounded,
    matrix,
    residual,
    saturated,
)

_LONGEST_MASKED = 7
"""Up to so many factors are computed at once under masks, as in MADE, and more in a scan."""


class _Context(NamedTuple):
    weights: Weights
    direct: Array
    """For each factor, the outputs that are linear in the features."""
    hidden: Array


class _Row(NamedTuple):
    """What differs between the factors."""

    direct: Array
    out: Array | None
    own: Any


class Chain(Factored):
    """q(z | x) = ∏ q(zᵢ | x, z₁…zᵢ₋₁), with one small network shared by all the factors.

    The features first give each coordinate a location and a scale. The network sees the earlier
    coordinates in those units, so it stays precise however narrow the posterior is. A family
    supplies `outputs` and `factor`.
    """

    _: KW_ONLY
    width: int | None = None
    depth: int = 1

    located: ClassVar[bool] = True
    """Whether the chain moves and stretches each factor."""
    costly: ClassVar[bool] = False
    """Whether draws share their first factor, which saves its cost but takes longer to compile."""

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1)

    def outputs(self) -> int:
        """How many unconstrained numbers make one factor."""
        raise NotImplementedError

    def factor(self, raw: Array, own: Any) -> Factor:
        """The factor for those numbers, which start at zero. `own` is its row of `own_weights`."""
        raise NotImplementedError

    def own_weights(self, sizes: Sizes) -> Weights:
        """Arrays with a row for each coordinate that do not depend on x."""
        return None

    def visible(self, dim: int) -> np.ndarray:
        """Row i marks the coordinates that factor i may depend on."""
        return np.tri(dim, k=-1, dtype=np.float32)

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        dim, size = sizes.dim, 2 * self.located + self.outputs()
        mixed = dim > 1 and sizes.interacts
        direct = 2 * self.located if mixed else size
        width = self.width or (64 if dim <= 3 or sizes.pairs >= MANY_PAIRS else 32)
        weights = {"own": self.own_weights(sizes)}
        if direct:
            weights["direct"] = matrix(rng, sizes.features, dim * direct, gain=0)
        if mixed:
            weights["context"] = matrix(rng, sizes.features, width, gain=0.5)
        if dim > 1:
            earlier = matrix(rng, 2 * dim - 1, width, gain=np.sqrt(2))
            earlier[dim:] *= np.sqrt(dim / 4)
            weights["earlier"] = earlier
            weights["blocks"] = blocks(rng, width, self.depth)
            weights["out"] = np.zeros((dim, width + 1, size), np.float32)
        return weights

    def condition(self, weights: Weights, features: Array, dim: int) -> _Context:
        direct, hidden = jnp.zeros((dim, 0)), jnp.zeros(())
        if "direct" in weights:
            direct = affine(weights["direct"], features).reshape(dim, -1)
        if "context" in weights:
            hidden = affine(weights["context"], features)
        return _Context(weights, direct, hidden)

    def _standardised(self, direct: Array, z: Array) -> Array:
        """z, or an entry of it, standardised by the location and scale that the features give."""
        if self.located:
            z = (z - direct[..., 0]) * jnp.exp(-bounded(direct[..., 1]))
        return saturated(z)

    def _rows(self, p: _Context) -> _Row:
        own = p.weights["own"]
        return _Row(p.direct, p.weights.get("out"), own.value if isinstance(own, Fixed) else own)

    def _factor(self, p: _Context, earlier: Array, row: _Row) -> Factor:
        """`earlier` is what the earlier coordinates, and the factor's place, add to the network."""
        direct, raw = row.direct, jnp.zeros_like(row.direct)
        if row.out is not None:
            raw = affine(row.out, residual(p.weights["blocks"], p.hidden + earlier))
        complete = len(direct) == len(raw)
        if not self.located:
            return self.factor(raw + direct if complete else raw, row.own)
        log_scale = bounded(direct[1])
        base = self.factor(raw[2:] + direct[2:] if complete else raw[2:], row.own)
        return Located(base, direct[0] + raw[0] * jnp.exp(log_scale), log_scale + bounded(raw[1]))

    def _is_scanned(self, dim: int) -> bool:
        """Masks cost dim², so a long chain that is not sparse goes factor by factor instead."""
        return dim > _LONGEST_MASKED and np.array_equal(self.visible(dim), np.tri(dim, k=-1))

    def _scan(
        self, p: _Context, inputs: Array, visit: Callable[[Factor, Array], tuple[Array, Any]]
    ) -> Any:
        """`visit(factor, input)` gives each coordinate in turn, and an answer. They are stacked."""

        def step(earlier: Array, each: tuple[Any, ...]) -> tuple[Array, Any]:
            slopes, place, row, given = each
            value, answer = visit(self._factor(p, earlier + place, row), given)
            return earlier + self._standardised(row.direct, value) * slopes, answer

        slopes, places = jnp.split(p.weights["earlier"], 2)
        # Recomputing a factor for its gradient is quicker than storing it: it stays in the cache.
        recomputed = jax.checkpoint(step, prevent_cse=False)
        each = slopes, places, self._rows(p), inputs
        return jax.lax.scan(recomputed, jnp.zeros_like(places[0]), each)[1]

    def _masked_rows(self, p: _Context) -> tuple[Any, ...]:
        dim = len(p.direct)
        return self.visible(dim), np.eye(dim, dtype=np.float32), self._rows(p)

    def _masked_factor(self, p: _Context, seen: Array, masked_row: tuple[Any, ...]) -> Factor:
        (visible, place, row), earlier = masked_row, jnp.zeros(())
        if "earlier" in p.weights:
            earlier = jnp.concatenate([visible * seen, place]) @ p.weights["earlier"]
        return self._factor(p, earlier, row)

    def factors(self, p: _Context, z: Array) -> Factor:
        if self._is_scanned(len(z)):
            return self._scan(p, z, lambda factor, at: (at, factor))
        seen = self._standardised(p.direct, z)
        return jax.vmap(lambda row: self._masked_factor(p, seen, row))(self._masked_rows(p))

    def each(self, p: _Context, z: Array, question: Callable[[Factor, Array], Any]) -> Any:
        if self._is_scanned(len(z)):
            return self._scan(p, z, lambda factor, at: (at, question(factor, at)))
        return super().each(p, z, question)

    def _ancestral(
        self, p: _Context, noise: Array, entry: Callable[[Factor, Array], Array]
    ) -> Array:
        if self._is_scanned(len(noise)):
            return self._scan(p, noise, lambda factor, own: (entry(factor, own),) * 2)

        def next_entry(z: Array, inputs: tuple[Any, Array]) -> tuple[Array, None]:
            row, own_noise = inputs
            value = entry(self._masked_factor(p, self._standardised(p.direct, z), row), own_noise)
            return jnp.where(row[1] > 0, value, z), None

        z, inputs = jnp.zeros(len(noise), noise.dtype), (self._masked_rows(p), noise)
        if self.costly and len(noise) > 1:
            z = next_entry(z, jax.tree.map(lambda each: each[0], inputs))[0]
            inputs = jax.tree.map(lambda each: each[1:], inputs)
        return jax.lax.scan(next_entry, z, inputs)[0]

    def draw(self, p: _Context, noise: Array) -> Array:
        return self._ancestral(p, noise, lambda factor, score: factor.from_normal(score))

    def sample(self, p: _Context, noise: Array) -> Array:
        split = noise.reshape(len(noise), len(p.direct), -1)
        return jax.vmap(lambda row: self._ancestral(p, row, lambda f, own: f.sample(own)))(split)
