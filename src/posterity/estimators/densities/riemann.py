"""The Riemann distribution (Müller et al. 2022): a histogram with half-normal tails.

Within bin b, q(z) = p_b / width_b, and the masses p are a softmax of the network's outputs.
"""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor, normal_cdf, normal_score
from posterity.estimators.densities.spline import bin_of, picked, running_sum
from posterity.estimators.layers import Fixed, bounded, normal_log_pdf

_HALF_NORMAL_MEDIAN = 0.67449


def equal_mass_borders(values: np.ndarray, bins: int) -> np.ndarray:
    """`bins` + 1 borders along the last axis, from rows of values.

    The outer two lie at the medians of the end bins, which is where `Bins` has its tails' medians.
    """
    levels = np.clip(np.arange(bins + 1), 0.5, bins - 0.5) / bins
    borders = np.quantile(values, levels, axis=0).T
    least = 1e-4 * np.ptp(borders, axis=-1, keepdims=True) + 1e-6
    steps = np.cumsum(np.maximum(np.diff(borders), least), axis=-1)
    return np.concatenate([borders[..., :1], borders[..., :1] + steps], axis=-1, dtype=np.float32)


@final
class Bins(Factor):
    """A histogram. Each end bin is a half-normal that has half its mass within the bin."""

    log_masses: Array
    borders: Array

    @property
    def _tail_scales(self) -> Array:
        widths = jnp.diff(self.borders)
        return jnp.stack([widths[0], widths[-1]]) / _HALF_NORMAL_MEDIAN

    def _where(self, mark: Array) -> tuple[Array, Array, Array]:
        """For the marked bin: its left border, its width, and -1, 0 or 1 for a tail or none."""
        side = mark[-1].astype(self.borders.dtype) - mark[0]
        return picked(mark, self.borders[:-1]), picked(mark, jnp.diff(self.borders)), side

    def _depth(self, z: Array, left: Array, width: Array, side: Array) -> Array:
        """How far z lies into a tail, in units of its scale."""
        return jnp.where(side < 0, left + width - z, z - left) / width * _HALF_NORMAL_MEDIAN

    def _masses_around(self, mark: Array) -> tuple[Array, Array, Array]:
        masses = jnp.exp(self.log_masses)
        before, after = running_sum(masses)[:-1], running_sum(masses[::-1])[-2::-1]
        return picked(mark, before), picked(mark, masses), picked(mark, after)

    def log_prob(self, z: Array) -> Array:
        mark = bin_of(self.borders, z)
        left, width, side = self._where(mark)
        tail = normal_log_pdf(self._depth(z, left, width, side)) + jnp.log(2 * _HALF_NORMAL_MEDIAN)
        return picked(mark, self.log_masses) - jnp.log(width) + jnp.where(side == 0, 0, tail)

    def tails(self, z: Array) -> tuple[Array, Array]:
        """The mass below z and the mass above it."""
        mark = bin_of(self.borders, z)
        (left, width, side), (before, mass, after) = self._where(mark), self._masses_around(mark)
        beyond, along = 2 * normal_cdf(-self._depth(z, left, width, side)), (z - left) / width
        lower = jnp.where(side == 0, along, jnp.where(side < 0, beyond, 1 - beyond))
        return before + mass * lower, after + mass * jnp.where(side > 0, beyond, 1 - lower)

    def to_normal(self, z: Array) -> Array:
        return normal_score(*self.tails(z))

    def from_normal(self, score: Array) -> Array:
        below, above = normal_cdf(score), normal_cdf(-score)
        mark = bin_of(running_sum(jnp.exp(self.log_masses)), below)
        (left, width, side), (before, mass, _) = self._where(mark), self._masses_around(mark)
        beyond = jnp.where(side == 0, 0.5, jnp.where(side < 0, below, above) / mass)
        depth = -ndtri(jnp.clip(beyond, 1e-30, 1) / 2) / _HALF_NORMAL_MEDIAN
        along = jnp.where(
            side == 0, jnp.clip((below - before) / mass, 0, 1), (side < 0) + side * depth
        )
        return left + width * along

    def powers(self, z: Array, beta: float, levels: Array) -> tuple[Array, Array]:
        shapes = np.ones(len(self.log_masses), np.float32)
        shapes[[0, -1]] = (2 * _HALF_NORMAL_MEDIAN / np.sqrt(2 * np.pi)) ** (beta - 1) / beta**0.5
        each = jnp.exp(beta * self.log_masses) * jnp.diff(self.borders) ** (1 - beta)
        return jnp.exp((beta - 1) * self.log_prob(z)), each @ shapes

    def moments(self) -> tuple[Array, Array]:
        borders, scales, ends = jnp.asarray(self.borders), self._tail_scales, np.array([0, -1])
        tails = (
            jnp.stack([borders[1], borders[-2]]) + scales * jnp.array([-1, 1]) * (2 / np.pi) ** 0.5
        )
        means = ((borders[:-1] + borders[1:]) / 2).at[ends].set(tails)
        variances = (jnp.diff(borders) ** 2 / 12).at[ends].set(scales**2 * (1 - 2 / np.pi))
        mean = jnp.exp(self.log_masses) @ means
        return mean, jnp.exp(self.log_masses) @ (variances + (means - mean) ** 2)


@final
class Riemann(Chain, name="riemann"):
    """A chain of histograms with half-normal tails (Müller et al. 2022).

    The bins hold equal shares of the training points. It takes any shape, but cannot resolve a
    posterior that is narrower than a bin.
    """

    bins: int = 48
    located = False

    def __post_init__(self) -> None:
        self._check_counts(bins=3, width=1, depth=1)

    def outputs(self) -> int:
        return self.bins + 2

    def own_weights(self, sizes: Sizes) -> Fixed:
        return Fixed(equal_mass_borders(sizes.z, self.bins))

    def factor(self, raw: Array, own: Array) -> Factor:
        # Two numbers move and narrow the whole histogram, which free logits learn only slowly.
        middles, narrowing = (own[1:] + own[:-1]) / 2, jnp.expm1(bounded(raw[1], 4.0))
        logits = raw[0] * middles - narrowing * middles**2 / 2 + 0.3 * raw[2:]
        return Bins(jax.nn.log_softmax(bounded(logits - logits.max(), 30.0)), own)
