"""Scores that look at quantiles or moments (Gneiting and Raftery 2007)."""

from typing import final

import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.law import QUANTILES, Law, pinball
from posterity.estimators.scores.base import Score

_SIXTEENTHS = tuple(k / 16 for k in range(1, 16))


@final
class CRPS(Score, name="crps"):
    """∫(F(t) − 1[θ ≤ t])² dt, the continuous ranked probability score, summed over the factors."""

    needs = frozenset({QUANTILES})
    strictly_proper = True

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        return q.crps(z, key).sum()


@final
class Pinball(Score, name="pinball"):
    """The mean of (τ − 1[θ < Q])(θ − Q) over `levels` τ. It identifies those quantiles only.

    The levels are by default those of a `quantile` density, and otherwise 1/16 … 15/16.
    """

    levels: tuple[float, ...] | None = None
    needs = frozenset({QUANTILES})

    def __post_init__(self) -> None:
        if self.levels is not None:
            levels = tuple(map(float, np.atleast_1d(self.levels)))
            self._check(
                bool(levels) and all(0 < t < 1 for t in levels), "levels lie between 0 and 1"
            )
            object.__setattr__(self, "levels", levels)

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        levels = self.levels or q.levels or _SIXTEENTHS
        return (
            pinball(jnp.asarray(levels), q.quantiles(z, levels, key), z[:, None]).mean(axis=1).sum()
        )


@final
class Interval(Score, name="interval"):
    """The width of the central 1 − α interval, plus 2/α times any miss. It identifies its ends."""

    alpha: float = 0.2
    needs = frozenset({QUANTILES})

    def __post_init__(self) -> None:
        self._check(0 < self.alpha < 1, "alpha must lie between 0 and 1")

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        levels = (self.alpha / 2, 1 - self.alpha / 2)
        return (
            2
            / self.alpha
            * pinball(jnp.asarray(levels), q.quantiles(z, levels, key), z[:, None]).sum()
        )


@final
class DawidSebastiani(Score, name="dawid-sebastiani"):
    """ln det Σ + (θ − μ)ᵀΣ⁻¹(θ − μ) (Dawid and Sebastiani 1999). It identifies two moments only.

    In training these are the moments of each factor, which for a Gaussian is the same thing.
    """

    needs = frozenset({QUANTILES})

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        mean, variance = q.moments(z, key)
        return (jnp.log(variance) + (z - mean) ** 2 / variance).sum()
