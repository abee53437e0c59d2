"""Features of a series that now and then takes a huge step.

What follows such a step shows the series' memory almost without noise. Means over the steps lose
that, or are ruled by the steps themselves. An autoregression with Student's t noise keeps it, so
its estimates, by iteratively reweighted least squares, join the features.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, quiet_nan
from posterity.estimators.structures.bank import Bank, Blocks, joined
from posterity.estimators.structures.series import SeriesBank

_HEAVY = 6.0
"""Of a series' steps, the 99.5% point of their sizes over the 75% point. With normal noise that is
2.4, and with t noise of three or two degrees of freedom, 5.2 or 8.8."""
_MOST_CHANNELS = 6
_FREEDOM, _ITERATIONS, _ORDERS = 2.0, 8, (1, 2)
"""Of the t noise, of the reweighting, and of the autoregressions."""


@final
@storable("bank.heavy-tailed-series")
@dataclass(frozen=True, eq=False)
class HeavyTailedSeriesBank(Bank):
    """The features of a `series`, and robust autoregressions of each of its channels."""

    series: SeriesBank

    @property
    def free_axis(self) -> int:
        return self.series.free_axis

    def near(self, x: Floats) -> Bank:
        uneven = self.series.near(x)
        return self if uneven is self.series else uneven

    def blocks(self, x: Floats) -> Blocks:
        channels = self.series.channels(x)[0]
        fits = [robust_autoregression(channels, order) for order in _ORDERS]
        return self.series.blocks(x) | {"dependence after large steps": joined(*fits)}


def for_heavy_tails(bank: SeriesBank, x: Floats) -> Bank:
    """With the robust autoregressions, if the steps of the examples x have heavy tails."""
    channels = bank.channels(x)[0]
    if channels.shape[1] > _MOST_CHANNELS or channels.shape[2] < 10 * max(_ORDERS):
        return bank
    with quiet_nan():
        sizes = np.abs(np.diff(channels, axis=2))
        usual = np.nanquantile(sizes, 0.75, axis=2, keepdims=True)
        sizes /= np.where(usual > 0, usual, np.nan)
        # A step that is large at the same place in most datasets is the series' course, not noise.
        sizes /= np.fmax(np.nanquantile(sizes, 0.75, axis=0), 1)
        tails = np.nanquantile(sizes, 0.995, axis=(0, 2))
    return HeavyTailedSeriesBank(bank.shape, bank) if (tails > _HEAVY).any() else bank


def robust_autoregression(x: Floats, order: int) -> Floats:
    """For series along the last axis: the slopes, the log scale, and each slope's log error."""
    centred = x - np.nanmedian(x, axis=-1, keepdims=True)
    unit = np.nanmean(np.abs(centred), axis=-1, keepdims=True) + 1e-300
    windows = np.lib.stride_tricks.sliding_window_view(centred / unit, order + 1, axis=-1)
    known = np.isfinite(windows).all(axis=-1, keepdims=True)
    windows, count = np.where(known, windows, 0), np.maximum(known.sum(axis=-2, keepdims=True), 1)
    y, design = windows[..., -1:], np.concatenate([windows[..., -2::-1], known], axis=-1)
    weights, ridge = known / (1 + np.abs(y)), 1e-6 * np.eye(order + 1)
    for _ in range(_ITERATIONS):
        weighted = (design * weights).mT
        covariance = np.linalg.inv(weighted @ design + ridge)
        slopes = covariance @ (weighted @ y)
        squares = np.square(y - design @ slopes)
        variance = (weights * squares).sum(axis=-2, keepdims=True) / count + 1e-12
        weights = known * (_FREEDOM + 1) / (_FREEDOM + squares / variance)
    errors = np.diagonal(covariance * variance, axis1=-2, axis2=-1)[..., :order]
    log_scale = np.log(variance[..., 0]) / 2 + np.log(unit)
    return np.concatenate([slopes[..., :order, 0], log_scale, np.log(errors) / 2], axis=-1)
