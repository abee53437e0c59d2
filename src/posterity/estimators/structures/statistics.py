"""What the banks share: order statistics, band powers, and moments against random functions.

The arrays are (datasets, channels, values), with NaN in the gaps.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.estimators.structures.bank import joined

_TRIMMED = 0.01
"""The share at each end that is clipped for a channel's centre and scale."""
_LARGEST = 1e6
"""Of a standardised value, so that fourth powers stay within single precision."""
_CACHED = 2**17
"""Hidden values at a time, which stay in the processor's cache."""
_SKEWED = 1.0
"""The skewness within a dataset from which positive values are read on a logarithmic scale."""
_AXES, _AXES_FROM = 32, 500
"""The principal axes that stand for many values, and the most datasets they are found from."""


@dataclass(frozen=True, eq=False)
class Standardised:
    """Each channel of each dataset, by its own winsorised mean and standard deviation."""

    z: np.ndarray
    """In single precision, and zero in the gaps."""
    present: np.ndarray | None
    """None if there are no gaps."""
    centre: Floats
    scale: Floats
    features: Floats
    """Of the distribution of each channel's values, whatever their order.

    They hold the means of runs of the sorted values. Those L-statistics span the score of any
    smooth family, and their ends carry the parameters that bound the support.
    """

    @classmethod
    def of(cls, x: Floats, runs: int) -> "Standardised":
        size, ordered = x.shape[-1], np.sort(x, axis=-1)
        present = ~np.isnan(x) if np.isnan(ordered[..., -1]).any() else None
        count = np.full(x.shape[:2], size) if present is None else present.sum(axis=-1)
        count, known = count[..., None], True if present is None else ~np.isnan(ordered)
        cut, last = (_TRIMMED * count).astype(np.intp), np.maximum(count - 1, 0)
        low, high = (np.take_along_axis(ordered, at, -1) for at in (cut, last - cut))
        clipped = np.clip(ordered, low, high)
        centre = clipped.sum(axis=-1, keepdims=True, where=known) / count
        if present is not None:
            ordered, clipped = (np.where(known, each, centre) for each in (ordered, clipped))
        ordered -= centre
        clipped -= centre
        scale, whole = (np.sqrt(np.vecdot(v, v)[..., None] / count) for v in (clipped, ordered))
        scale = np.where(high > low, scale, whole)
        unit = np.where(scale > 1e-14 * np.abs(centre), scale, np.inf)
        z = np.clip((x - centre) / unit, -_LARGEST, _LARGEST).astype(np.float32)
        if present is not None:
            z[~present] = 0
        means = _run_means(ordered, count, runs)
        spacings = np.log(np.maximum(np.diff(means[..., ::2], axis=-1), 0) + 0.01 * scale)
        soft = softened(z)
        square = soft * soft
        powers = [(square, soft), (square, square), (soft, np.sign(soft))]
        moments = [np.vecdot(*pair)[..., None] / count for pair in powers]
        sizes = centre, scale, whole, whole**2, np.log(scale), np.log(whole)
        features = joined(*sizes, centre + means, spacings, *moments, axes=2)
        return cls(z, present, centre, scale, features)


def _run_means(ordered: Floats, count: np.ndarray, runs: int) -> Floats:
    """The runs grow shorter towards both ends, down to the extreme values themselves."""
    reach = np.log(ordered.shape[-1])
    levels = special.expit(np.sinh(np.linspace(-1.5, 1.5, runs - 1)) * reach / np.sinh(1.5))
    edges = np.rint(np.r_[0, levels, 1] * count).astype(np.intp)
    starts = np.minimum(edges[..., :-1], np.maximum(count - 1, 0))
    stops = np.maximum(edges[..., 1:], starts + 1)
    sums = np.cumsum(ordered, axis=-1)
    first, before, after = (
        np.take_along_axis(values, at, -1)
        for values, at in ((ordered, starts), (sums, starts), (sums, stops - 1))
    )
    return (first + (after - before)) / (stops - starts)


def softened(z: np.ndarray) -> np.ndarray:
    """z within a few standard deviations, but never beyond ±16."""
    return z / np.sqrt(1 + z * z * (1 / 256))


def normalised(values: np.ndarray, count: Any) -> tuple[np.ndarray, np.ndarray]:
    """Over their root mean square along the last axis, and the logarithm of that."""
    size = np.sqrt(np.vecdot(values, values)[..., None] / np.float32(count))
    return softened(values * (1 / np.fmax(size, np.float32(1e-12)))), np.log(size)


def random_moments(factors: np.ndarray, inputs: np.ndarray, hidden: int, seed: int) -> np.ndarray:
    """The sums over the last axis of each factor times each input, and times `hidden` functions.

    Those are tanh of a few inputs each, with random weights (Rahimi and Recht 2007). The last input
    must be one. The result is (…, factors, inputs + hidden).
    """
    weights = _random_weights(inputs.shape[-2], hidden, seed)
    leading, length = factors.shape[:-2], factors.shape[-1]
    factors, inputs = (each.reshape(-1, *each.shape[-2:]) for each in (factors, inputs))
    sums = np.zeros((*factors.shape[:2], inputs.shape[1] + hidden), np.float32)
    size = max(1, _CACHED // (hidden * length))
    for start in range(0, len(sums), size):
        rows = slice(start, start + size)
        states = weights @ inputs[rows]
        np.tanh(states, out=states)
        sums[rows, :, :hidden] = factors[rows] @ states.mT
        sums[rows, :, hidden:] = factors[rows] @ inputs[rows].mT
    return sums.reshape(*leading, *sums.shape[1:])


@functools.lru_cache(32)
def _random_weights(inputs: int, hidden: int, seed: int) -> np.ndarray:
    # NumPy promises that this older generator's streams never change, and saved files need that.
    rng, weights = np.random.RandomState(seed), np.zeros((hidden, inputs), np.float32)
    for unit, row in enumerate(weights):
        chosen = [unit % (inputs - 1), *rng.randint(inputs - 1, size=rng.randint(3))]
        row[chosen] = rng.choice([-1, 1], len(chosen)) * rng.uniform(0.6, 1.6, len(chosen))
        row[:-1] /= len(chosen) ** 0.5
        row[-1] = 0.8 * rng.standard_normal()
    return weights


def band_weights(frequencies: Floats, bands: int) -> np.ndarray:
    """(frequencies, bands): triangular bands of equal width, which average what is within them."""
    finite = frequencies[np.isfinite(frequencies)]
    centres, width = np.linspace(finite.min(), finite.max(), bands, retstep=True)
    weights = np.fmax(1 - np.abs(frequencies[:, None] - centres) / max(width, 1e-9), 0)
    weights = weights[:, weights.sum(axis=0) > 0]
    return (weights / weights.sum(axis=0)).astype(np.float32)


def grouped(features: Floats, groups: int) -> Floats:
    """The means over runs of neighbouring channels, if there are more channels than `groups`."""
    if features.shape[1] <= groups:
        return features
    runs = np.array_split(features, groups, axis=1)
    return np.stack([np.nanmean(run, axis=1) for run in runs], axis=1)


def log_widths(x: Floats) -> Floats | None:
    """For `warped`: a width for each channel that is positive and skewed within most datasets."""
    centred = x - np.nanmean(x, axis=-1, keepdims=True)
    square = centred * centred
    skewness = np.nanmean(square * centred, axis=-1) / np.nanmean(square, axis=-1) ** 1.5
    is_skewed = (np.nanmedian(skewness, axis=0) > _SKEWED) & ~(x < 0).any(axis=(0, 2))
    widths = np.full(x.shape[1], np.nan)
    for channel in np.flatnonzero(is_skewed):
        widths[channel] = np.quantile(x[:, channel][x[:, channel] > 0], 0.05)
    return widths if is_skewed.any() else None


def warped(x: Floats, widths: Floats | None) -> Floats:
    """asinh(x / width) for the channels that have a width."""
    if widths is None:
        return x
    return np.where(np.isnan(widths)[:, None], x, np.arcsinh(x / widths[:, None]))


def principal_axes(rows: np.ndarray) -> np.ndarray:
    """(values, axes): the directions in which datasets differ most, by their Gram matrix."""
    rows = rows[:_AXES_FROM] - np.median(rows[:_AXES_FROM:8], axis=0)
    lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
    # No one wild dataset may take an axis for itself.
    rows = (rows / np.fmax(lengths, max(np.median(lengths), 1e-300))).astype(np.float32)
    axes = rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, ::-1][:, :_AXES]
    return axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-30)


def centred_rows(values: Standardised) -> Floats:
    """Each dataset as one row in its own units, less the centre of each channel."""
    return np.nan_to_num(values.z * values.scale).reshape(len(values.z), -1)
