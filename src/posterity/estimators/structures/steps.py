"""The steps of a series, from each known value of a channel to its next, however long they take.

Each dataset is fitted by an autoregression of its own, as in indirect inference (Gouriéroux,
Monfort and Renault 1993). Its slopes are features, and its errors are the innovations.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.estimators.structures.bank import joined
from posterity.estimators.structures.statistics import Standardised, normalised

NEIGHBOURS = 3
"""The other channels whose last values each one is regressed on."""
_ROOTS = np.arange(0.1, 2.8, 0.3, dtype=np.float32)[:, None]
"""Of the intervals at the centres of the variogram's bins, over the mean interval."""
_OFFSETS = np.linspace(-0.8, 1.2, 6, dtype=np.float32)[:, None]
"""Likewise for values that are several rows apart, less the root of that number."""


@dataclass(frozen=True, eq=False)
class Steps:
    """Arrays are (datasets, channels, steps). In a gap, the last known value stands."""

    filled: np.ndarray
    before: np.ndarray
    interval: np.ndarray
    """The time since the last known value, over its mean."""
    innovation: np.ndarray
    """What the dataset's own vector autoregression leaves, with a mean square of one."""
    count: np.ndarray
    features: Floats
    """That regression's slopes, which vary with the interval, its errors, and a variogram."""

    @classmethod
    def of(cls, values: Standardised, times: Floats) -> "Steps":
        z, present, length = values.z, values.present, values.z.shape[2]
        filled, count, last = z, np.full((1, 1, 1), length), times
        if present is not None:
            latest = np.maximum.accumulate(present * np.arange(length), axis=2)
            filled, count = np.take_along_axis(z, latest, 2), present.sum(axis=2, keepdims=True)
            last = np.take_along_axis(np.broadcast_to(times, z.shape), latest, 2)
        usual = (last[..., -1:] - last[..., :1]) / np.maximum(count - 1, 1)
        interval = (times - delayed(last)) / np.where(usual > 0, usual, 1)
        interval, before = interval.astype(np.float32), delayed(filled)
        weight = np.float32(1) if present is None else present.astype(np.float32)
        change, wait = (z - before) * weight, 2 * interval / (2 + interval)
        levels = [before]
        for shift in range(1, min(z.shape[1], NEIGHBOURS + 1)):
            lateness = np.maximum(np.roll(interval, shift, axis=1) - interval, 0)
            levels.append(np.roll(before, shift, axis=1) / (1 + lateness * lateness))
        terms = [level * each for level in levels for each in (wait, wait * wait)]
        design = np.stack([*terms, before, before - delayed(before)], axis=2)
        if present is not None:
            design *= present[:, :, None]
        rows = np.concatenate([design, change[:, :, None]], axis=2)
        products = (rows * (1 / (wait + 0.05))[:, :, None]) @ rows.mT / count[..., None]
        slopes = _least_squares(products)
        fitted = (slopes[:, :, None].astype(np.float32) @ design)[:, :, 0]
        innovation, left = normalised(change - fitted, count)
        size = normalised((change - fitted) / np.sqrt(wait + 0.05), count)[1]
        # The variogram, and what the last values add to it, in the data's own units.
        scales = [np.roll(values.scale, shift, axis=1) for shift in (*range(len(levels)), 0, 0, 0)]
        pairs = [*(change * level for level in levels), change * change, before * before * weight]
        pairs.append(np.square(change - fitted))
        bins = np.maximum(1 - np.abs(np.sqrt(interval)[:, :, None] - _ROOTS) / 0.3, 0)
        binned = np.stack(pairs, axis=2) @ bins.mT * (np.stack(scales, 2) * values.scale[..., None])
        logs = left, size, np.log(usual) + 0 * left
        features = joined(slopes, binned / count[..., None], *logs, axes=2)
        return cls(filled, before, interval, innovation, count, features)


def lagged_products(values: Standardised, times: Floats, lags: int) -> Floats:
    """The products of values so many rows apart, in bins of the time between them.

    A spectrum knows only that time. The values between them change what a pair is worth.
    """
    z, length, found = values.z, values.z.shape[2], []
    shifts = range(min(z.shape[1], NEIGHBOURS + 1))
    others = np.stack([np.roll(z, shift, axis=1) for shift in shifts], axis=2)
    units = np.stack([np.roll(values.scale, shift, axis=1) for shift in shifts], axis=2)
    rows = (times * (length - 1) / np.maximum(times[..., -1:], 1e-300)).astype(np.float32)
    for lag in range(1, min(lags, length - 1) + 1):
        roots = np.sqrt(rows[..., None, lag:] - rows[..., None, :-lag]) - lag**0.5
        bins = np.maximum(1 - np.abs(roots.clip(-0.8, 1.2) - _OFFSETS) / 0.4, 0)
        found.append((z[:, :, None, lag:] * others[..., :-lag]) @ bins.mT)
    return np.concatenate(found, axis=3) * units * values.scale[..., None] / length


def _least_squares(products: Floats) -> Floats:
    """The slopes of the last term on the others, of which with regular times some are the same."""
    gram, moments = products[..., :-1, :-1], products[..., :-1, -1:]
    ridge = 1e-4 * np.einsum("...ii->...i", gram)[..., None] + 1e-12
    return np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), moments)[..., 0]


def delayed(values: np.ndarray, steps: int = 1) -> np.ndarray:
    """Along the last axis. The first value stands for those before it."""
    return np.concatenate([values[..., :1].repeat(steps, axis=-1), values[..., :-steps]], axis=-1)
