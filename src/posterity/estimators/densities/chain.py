"""The chain that takes a one-dimensional family to any number of parameters."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.factors import Factor, Factored, Located
from posterity.estimators.layers import Fixed, Weights, affine, blocks, bounded, matrix, residual


class _Context(NamedTuple):
    weights: Weights
    direct: Array
    """For each factor, the outputs that are linear in the features."""
    hidden: Array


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
        width = self.width or (64 if dim <= 3 or sizes.pairs >= 60_000 else 32)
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

    def _seen(self, p: _Context, z: Array) -> Array:
        """z in the units that the features give it, with far values drawn in."""
        if self.located:
            z = (z - p.direct[:, 0]) * jnp.exp(-bounded(p.direct[:, 1]))
        return z * jax.lax.rsqrt(1 + (z / 8) ** 2)

    def _rows(self, p: _Context) -> tuple[Any, ...]:
        """What differs between the factors, stacked."""
        dim, own = len(p.direct), p.weights["own"]
        own = own.value if isinstance(own, Fixed) else own
        return self.visible(dim), np.eye(dim, dtype=np.float32), p.direct, p.weights.get("out"), own

    def _factor(self, p: _Context, seen: Array, row: tuple[Any, ...]) -> Factor:
        visible, label, raw, out, own = row
        if out is not None:
            hidden = p.hidden + jnp.concatenate([visible * seen, label]) @ p.weights["earlier"]
            direct, raw = raw, affine(out, residual(p.weights["blocks"], hidden))
        else:
            direct, raw = raw, jnp.zeros_like(raw)
        complete = len(direct) == len(raw)
        if not self.located:
            return self.factor(raw + direct if complete else raw, own)
        log_scale = bounded(direct[1])
        base = self.factor(raw[2:] + direct[2:] if complete else raw[2:], own)
        return Located(base, direct[0] + raw[0] * jnp.exp(log_scale), log_scale + bounded(raw[1]))

    def factors(self, p: _Context, z: Array) -> Factor:
        seen = self._seen(p, z)
        return jax.vmap(lambda row: self._factor(p, seen, row))(self._rows(p))

    def _in_turn(self, p: _Context, noise: Array, entry: Callable[[Factor, Array], Array]) -> Array:
        def next_entry(z: Array, inputs: tuple[Any, Array]) -> tuple[Array, None]:
            row, own_noise = inputs
            value = entry(self._factor(p, self._seen(p, z), row), own_noise)
            return jnp.where(row[1] > 0, value, z), None

        start = jnp.zeros(len(noise), noise.dtype)
        return jax.lax.scan(next_entry, start, (self._rows(p), noise))[0]

    def draw(self, p: _Context, noise: Array) -> Array:
        return self._in_turn(p, noise, lambda factor, score: factor.from_normal(score))

    def sample(self, p: _Context, noise: Array) -> Array:
        split = noise.reshape(len(noise), len(p.direct), -1)
        return jax.vmap(lambda row: self._in_turn(p, row, lambda f, own: f.sample(own)))(split)
