"""A mass function for the discrete parameters, times any density for the others:

    q(k, z | x) = ∏ⱼ q(kⱼ | x, k₁…kⱼ₋₁) · q(z | x, k).

Each factor is a softmax, in a chain as in NADE (Larochelle and Murray 2011). Its logits are a bell
curve, which suits a smooth posterior, plus a running sum of the log odds between neighbouring
values (adjacent-category logits; Agresti 2010), which can be as jagged as the data make them.
"""

import dataclasses
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.estimators.densities.base import Density, Sizes
from posterity.estimators.densities.factors import normal_cdf
from posterity.estimators.law import LOG_DENSITY
from posterity.estimators.layers import Fixed, Weights, affine, blocks, bounded, matrix, residual

_WIDTH = 64
_FIRST_PRECISION = 0.1
"""Of the bell curve, over that of the training values. So training starts near their masses."""
_NEVER = -1e9


class _Conditioned(NamedTuple):
    weights: Weights
    features: Array


class _Link(NamedTuple):
    """What differs between the factors."""

    out: Array
    place: Array
    log_frequencies: Array
    scores: Array
    """The standardised values."""
    is_ordered: Array


@final
@storable("density.categorical")
class MassChain(Density):
    """The columns of z that have a count of values hold their numbers, from zero."""

    continuous: Density
    counts: tuple[int, ...]
    """For each column; zero if it is continuous."""
    ordered: tuple[bool, ...]
    """Whether a column is at least as large as the one before it."""

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({LOG_DENSITY})

    @property
    def whitens(self) -> bool:
        return self.continuous.whitens

    @property
    def numbered(self) -> np.ndarray:
        return np.flatnonzero(self.counts)

    @property
    def _chained(self) -> np.ndarray:
        """A column with one value needs no factor."""
        return np.flatnonzero(np.array(self.counts) > 1)

    @property
    def _others(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.counts) == 0)

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        weights: dict[str, Weights] = {}
        count, most = len(self._chained), max(self.counts)
        if count:
            numbers = np.rint(sizes.z[:, self._chained]).astype(int)
            weights = {
                "context": matrix(rng, sizes.features, _WIDTH),
                "places": matrix(rng, count - 1, _WIDTH, gain=0.5),
                "codes": matrix(rng, count * most - 1, _WIDTH),
                "blocks": blocks(rng, _WIDTH, 1),
                "out": np.zeros((count, _WIDTH + 1, most + 1), np.float32),
                "seen": Fixed(_frequencies(numbers, np.array(self.counts)[self._chained])),
            }
        if len(self._others):
            if count:
                weights["mixing"] = blocks(rng, _WIDTH, 1)
            own = dataclasses.replace(
                sizes,
                dim=len(self._others),
                features=_WIDTH if count else sizes.features,
                z=sizes.z[:, self._others],
            )
            weights["continuous"] = self.continuous.init(rng, own)
        return weights

    def condition(self, weights: Weights, features: Array, dim: int) -> _Conditioned:
        if "context" in weights:
            features = affine(weights["context"], features)
        return _Conditioned(weights, features)

    def noise_size(self, dim: int) -> int:
        return len(self._chained) + self.continuous.noise_size(len(self._others))

    def log_prob(self, p: _Conditioned, z: Array) -> Array:
        total, features = jnp.zeros(()), p.features
        if count := len(self._chained):
            numbers = jnp.round(z[self._chained])
            chosen = numbers[:, None] == np.arange(max(self.counts))
            codes = jnp.einsum("jk,jkw->jw", chosen.astype(z.dtype), self._codes(p))
            earlier = np.tri(count, k=-1, dtype=np.float32) @ codes
            factors = jax.vmap(lambda *each: self._log_masses(p, *each))
            log_masses = factors(self._rows(p), earlier, jnp.roll(numbers, 1))
            total, features = jnp.where(chosen, log_masses, 0).sum(), features + codes.sum(axis=0)
        if len(self._others):
            total += self.continuous.log_prob(self._given(p, features), z[self._others])
        return total

    def sample(self, p: _Conditioned, noise: Array) -> Array:
        return jax.vmap(lambda row: self._one_draw(p, row))(noise)

    def _one_draw(self, p: _Conditioned, noise: Array) -> Array:
        z, features, count = jnp.zeros(len(self.counts)), p.features, len(self._chained)

        def step(state: tuple[Array, Array], each: Any) -> tuple[tuple[Array, Array], Array]:
            (earlier, before), (row, codes, own) = state, each
            upto = _running_sum(jnp.exp(self._log_masses(p, row, earlier, before)))
            number = (upto < normal_cdf(own) * upto[-1]).sum()
            return (earlier + codes[number], number), number

        if count:
            start = jnp.zeros_like(features), jnp.zeros((), int)
            each = self._rows(p), self._codes(p), noise[:count]
            (codes, _), numbers = jax.lax.scan(step, start, each)
            z, features = z.at[self._chained].set(numbers), features + codes
        if len(self._others):
            drawn = self.continuous.sample(self._given(p, features), noise[None, count:])
            z = z.at[self._others].set(drawn[0])
        return z

    def _rows(self, p: _Conditioned) -> _Link:
        ordered = jnp.array(self.ordered)[self._chained]
        log_frequencies, scores = p.weights["seen"].value
        return _Link(p.weights["out"], p.weights["places"], log_frequencies, scores, ordered)

    def _codes(self, p: _Conditioned) -> Array:
        """What each value adds to the network. Neighbours share most of it, by a running sum."""
        steps = p.weights["codes"].reshape(len(self._chained), -1, _WIDTH)
        codes = np.tri(steps.shape[1], dtype=np.float32) @ steps
        masses = jnp.exp(p.weights["seen"].value[0])[:, :, None]
        return 2 * (codes - (masses * codes).sum(axis=1, keepdims=True))

    def _log_masses(self, p: _Conditioned, row: _Link, earlier: Array, before: Array) -> Array:
        raw = affine(row.out, residual(p.weights["blocks"], p.features + earlier + row.place))
        bell = _FIRST_PRECISION * jnp.exp(2 * bounded(raw[0])) * (row.scores - raw[1]) ** 2 / 2
        logits = row.log_frequencies - bell + _running_sum(jnp.append(0, raw[2:]))
        is_below = row.is_ordered & (np.arange(len(logits)) < before)
        is_never = is_below | (row.log_frequencies == _NEVER)
        return jax.nn.log_softmax(jnp.where(is_never, _NEVER, logits))

    def _given(self, p: _Conditioned, features: Array) -> Any:
        """The p of the continuous density, for features that hold the discrete values too."""
        mixed = residual(p.weights.get("mixing", ()), features)
        return self.continuous.condition(p.weights["continuous"], mixed, len(self._others))


def _running_sum(values: Array) -> Array:
    """As a product, which is quicker than XLA's cumulative sum at these lengths."""
    return values @ np.tri(len(values), dtype=np.float32).T


def _frequencies(numbers: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, its values' log frequencies, with one more pair shared out; and scores."""
    values = np.arange(counts.max())
    seen = np.array([np.bincount(column, minlength=len(values)) for column in numbers.T])
    shares = (seen + 1 / counts[:, None]) / (len(numbers) + 1)
    log_frequencies = np.where(values < counts[:, None], np.log(shares), _NEVER)
    scores = (values - numbers.mean(axis=0)[:, None]) / np.maximum(numbers.std(axis=0), 1)[:, None]
    return log_frequencies.astype(np.float32), scores.astype(np.float32)
