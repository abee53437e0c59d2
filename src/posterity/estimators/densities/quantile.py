"""Quantile regression without crossing, as in neural quantile estimation (Jia 2024).

The quantiles are cumulative sums of positive steps, and a monotone spline interpolates the CDF.
"""

from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor, FactoredLaw
from posterity.estimators.densities.spline import RationalQuadratic, running_sum
from posterity.estimators.law import Law
from posterity.estimators.layers import bounded


@final
class _HeavyTailed(RationalQuadratic):
    """Past the outer knots, the normal score grows only as the logarithm of the distance.

    Quantiles say nothing of what lies beyond them, which may be a whole minor mode.
    """

    def _split(self, score: Array) -> tuple[Array, Array]:
        inner = jnp.where(score < self.scores[0], self.scores[0], score)
        inner = jnp.where(score > self.scores[-1], self.scores[-1], inner)
        return inner, score - inner

    def score_and_slope(self, z: Array) -> tuple[Array, Array]:
        score, slope = super().score_and_slope(z)
        inner, beyond = self._split(score)
        return inner + jnp.arcsinh(beyond), slope / jnp.sqrt(1 + beyond**2)

    def from_normal(self, score: Array) -> Array:
        inner, beyond = self._split(score)
        return super().from_normal(inner + jnp.sinh(beyond))


class QuantileChain(Chain):
    """A chain whose factors pass through quantiles at `levels` equally spaced levels."""

    levels: int = 31
    default_score = "pinball"

    def __post_init__(self) -> None:
        self._check_counts(levels=2, width=1, depth=1)

    @property
    def probabilities(self) -> tuple[float, ...]:
        return tuple(k / (self.levels + 1) for k in range(1, self.levels + 1))

    @property
    def _scores(self) -> np.ndarray:
        return special.ndtri(self.probabilities).astype(np.float32)

    def outputs(self) -> int:
        return self.levels - 1

    def knots(self, raw: Array) -> Array:
        """The quantiles, before the chain moves and stretches them."""
        knots = running_sum(jnp.exp(bounded(raw, 6.0)) * np.diff(self._scores))
        return knots - knots.mean()

    def through(self, knots: Array) -> Factor:
        """The factor with these quantiles."""
        spreads = jnp.maximum(jnp.diff(knots), 1e-6) / np.diff(self._scores)
        # The narrower neighbour sets the slope at a knot, which keeps mass out of gaps.
        narrower = jnp.sqrt((spreads[:-1] ** -2 + spreads[1:] ** -2) / 2)
        slopes = jnp.concatenate([1 / spreads[:1], narrower, 1 / spreads[-1:]])
        return _HeavyTailed(knots, jnp.asarray(self._scores), slopes)

    def law(self, p: Any, dim: int) -> Law:
        law = _QuantileLaw(self, p, dim)
        law.levels = self.probabilities
        return law


@final
class Quantile(QuantileChain, name="quantile"):
    """A chain of quantile regressions at `levels` equally spaced levels (Jia 2024).

    Between the quantiles, the normal score of the CDF is a monotone spline that is nearly flat
    across a gap between modes. Beyond them the tails start as a normal's and end as a
    log-normal's, so the support needs no bounds.
    """

    def factor(self, raw: Array, own: None) -> Factor:
        return self.through(self.knots(raw))


@final
class _QuantileLaw(FactoredLaw):
    def quantiles(self, z: Array, levels: tuple[float, ...], key: Array) -> Array:
        if levels != self.levels:
            return super().quantiles(z, levels, key)
        factors = self.density.factors(self.p, z)
        return factors.location[:, None] + jnp.exp(factors.log_scale)[:, None] * factors.base.knots
