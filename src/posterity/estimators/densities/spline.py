"""The neural spline flow (Durkan et al. 2019).

Each factor has the density N(S(z)) S′(z), where S is an increasing rational-quadratic spline.
"""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.densities.base import Density, Sizes
from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor
from posterity.estimators.law import Law
from posterity.estimators.layers import Weights, bounded, normal_log_pdf

_REACH = 4.0
"""The knots span so many standard deviations on either side. Beyond them S is straight."""


def running_sum(steps: Array) -> Array:
    """0, then the cumulative sums. A product with a matrix is quicker on a CPU than `cumsum`."""
    return steps @ np.tri(len(steps) + 1, len(steps), k=-1, dtype=np.float32).T


def bin_of(knots: Array, value: Array) -> Array:
    """A one-hot mark of the interval that holds the value. The outer two have no outer end."""
    return jnp.arange(len(knots) - 1) == (value >= knots[1:-1]).sum()


def picked(mark: Array, values: Array) -> Array:
    return jnp.where(mark, values, 0).sum(axis=-1)


class RationalQuadratic(Factor):
    """The normal score as an increasing spline of z, with straight ends and so normal tails."""

    knots: Array
    scores: Array
    slopes: Array

    def _piece(self, mark: Array) -> Array:
        knots, scores, slopes = self.knots, self.scores, self.slopes
        columns = [
            knots[:-1],
            jnp.diff(knots),
            scores[:-1],
            jnp.diff(scores),
            slopes[:-1],
            slopes[1:],
        ]
        return picked(mark, jnp.stack(columns))

    def score_and_slope(self, z: Array) -> tuple[Array, Array]:
        left, width, low, rise, first, last = self._piece(bin_of(self.knots, z))
        along = (z - left) / width
        t = jnp.where(along < 0, 0, jnp.where(along > 1, 1, along))
        secant, bend = rise / width, t * (1 - t)
        below = secant + (first + last - 2 * secant) * bend
        slope = secant**2 * (last * t**2 + 2 * secant * bend + first * (1 - t) ** 2) / below**2
        return low + rise * (secant * t**2 + first * bend) / below + slope * width * (
            along - t
        ), slope

    def log_prob(self, z: Array) -> Array:
        score, slope = self.score_and_slope(z)
        return normal_log_pdf(score) + jnp.log(slope)

    def to_normal(self, z: Array) -> Array:
        return self.score_and_slope(z)[0]

    def from_normal(self, score: Array) -> Array:
        left, width, low, rise, first, last = self._piece(bin_of(self.scores, score))
        along = (score - low) / rise
        share = jnp.where(along < 0, 0, jnp.where(along > 1, 1, along))
        secant = rise / width
        # With r = t / (1 − t), share / (1 − share) = r (secant r + first) / (last r + secant).
        b = first * (1 - share) - last * share
        root = jnp.sqrt(b**2 + 4 * secant**2 * share * (1 - share))
        top = jnp.where(b > 0, 2 * secant * share, root - b)
        t = top / (top + jnp.where(b > 0, root + b, 2 * secant * (1 - share)))
        return left + width * t + (along - share) * rise / jnp.where(along < 0, first, last)


@final
class _Layer(Chain):
    bins: int

    def outputs(self) -> int:
        return 3 * self.bins + 1

    def factor(self, raw: Array, own: None) -> Factor:
        widths, heights, slopes = jnp.split(bounded(raw, 4.0), [self.bins, 2 * self.bins])
        knots, scores = (
            _REACH * (2 * running_sum(jax.nn.softmax(logits)) - 1) for logits in (widths, heights)
        )
        return RationalQuadratic(knots, scores, jnp.exp(slopes))


@final
class Spline(Density, name="spline"):
    """An autoregressive flow of rational-quadratic splines (Durkan et al. 2019).

    With one layer it is a chain, and has conditional CDFs. Further layers take the parameters in
    alternating order, which follows harder shapes but leaves only the log density and draws.
    The slope of its log density jumps at the knots, so the Hyvärinen score does not apply.
    """

    bins: int = 10
    layers: int = 1
    width: int | None = None
    depth: int = 1

    def __post_init__(self) -> None:
        self._check_counts(bins=2, layers=1, width=1, depth=1)

    @property
    def _layer(self) -> _Layer:
        return _Layer(self.bins, width=self.width, depth=self.depth)

    @property
    def offers(self) -> frozenset[str]:
        return self._layer.offers if self.layers == 1 else super().offers

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        return [self._layer.init(rng, sizes) for _ in range(self.layers)]

    def condition(self, weights: Weights, features: Array, dim: int) -> list[Any]:
        return [self._layer.condition(each, features, dim) for each in weights]

    def law(self, p: list[Any], dim: int) -> Law:
        return self._layer.law(p[0], dim) if self.layers == 1 else super().law(p, dim)

    def log_prob(self, p: list[Any], z: Array) -> Array:
        total = jnp.zeros(())
        for layer in p:
            scores, log_slopes = self._layer.each(layer, z, _score_and_log_slope)
            total, z = total + log_slopes.sum(), scores[::-1]
        return total + normal_log_pdf(z).sum()

    def draw(self, p: list[Any], noise: Array) -> Array:
        for layer in reversed(p):
            noise = self._layer.draw(layer, noise[::-1])
        return noise


def _score_and_log_slope(factor: Any, z: Array) -> tuple[Array, Array]:
    score, slope = factor.base.score_and_slope((z - factor.location) * jnp.exp(-factor.log_scale))
    return score, jnp.log(slope) - factor.log_scale
