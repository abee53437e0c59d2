"""Single values that lie far from the posterior's simulations.

Each value is standardised by the other simulations of it. It is an outlier if it lies further out
than the furthest value of all but 1% of the simulated datasets (the max-T test of Westfall and
Young). That holds the false alarms to 1% of datasets, whatever the noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.features import column_quantiles, gaps_allowed

_FALSE_ALARMS = 0.01
_NEAREST = 3.0
"""Nothing within this many standard deviations is an outlier."""
_HEAVY_TAIL = 1.9
"""The reach of the 95% band in interquartile ranges: 1.45 for normal noise, 2.16 for Laplace."""
_TAIL = 20
_MOST_SIMULATIONS, _MOST_VALUES = 20_000, 5_000_000


@dataclass(frozen=True)
class Outlier:
    row: int
    column: int
    z: float
    """Its distance from the simulations' mean, in their standard deviations."""


def find_outliers(
    x: Floats, observed: Floats, labels: Sequence[str], more: Callable[[int], Floats] | None = None
) -> list[Outlier]:
    """Among the rows `observed`, against simulated rows `x`; the furthest first.

    Columns of the same label share a kind of noise. A set of many replicates needs as many more
    simulations to show what is rare in it, and `more` is asked for them only if a row is suspect.
    """
    x = x[~failed_rows(x)]
    level = _FALSE_ALARMS / len(observed)
    with gaps_allowed():
        z, null, is_normal = _standardised(x, observed, labels)
        wanted = min(int(2 / level), _MOST_SIMULATIONS, _MOST_VALUES // x.shape[1]) - len(x)
        suspect = np.abs(z) > -special.ndtri(_FALSE_ALARMS / observed.size)
        suspect &= np.abs(z) > column_quantiles(np.abs(null), np.array([0.99]))
        if more is not None and len(observed) > 1 and wanted > 0 and suspect.any():
            return find_outliers(np.vstack([x, more(wanted)]), observed, labels)
        tested = ~np.isnan(z).all(axis=0)
        # Heavy tails in some columns must not hide an outlier in the others.
        families = [each for each in (tested & is_normal, tested & ~is_normal) if each.any()]
        limits = np.full(x.shape[1], np.inf)
        for columns in families:
            furthest = np.fmax.reduce(np.abs(null[:, columns]), axis=1)
            limits[columns] = _upper_quantile(furthest[~np.isnan(furthest)], level / len(families))
    found = np.argwhere(np.abs(z) > np.maximum(limits, _NEAREST)).tolist()
    return sorted((Outlier(i, j, float(z[i, j])) for i, j in found), key=lambda each: -abs(each.z))


def _standardised(
    x: Floats, observed: Floats, labels: Sequence[str]
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The observed values' scores, each simulation's against the rest, and the normal columns."""
    is_count = ~(x % 1 > 0).any(axis=0)
    logged = _is_multiplicative(x, labels) & ~is_count
    observed = np.where(logged & (observed <= 0), np.nanmin(x, axis=0) / 10, observed)
    x, observed = (np.where(logged, np.log(each), each) for each in (x, observed))
    n, mean = (~np.isnan(x)).sum(axis=0), np.nanmean(x, axis=0)
    squares = np.square(x - mean)
    total = np.where(n >= _TAIL, np.nansum(squares, axis=0), np.nan)
    # A count can always be off by one, and any other value by rounding.
    least = np.where(is_count, 0.25, np.square(1e-6 * mean))
    z = (observed - mean) / np.sqrt(np.maximum(total / (n - 1), least))
    others = np.maximum((total - squares * n / (n - 1)) / (n - 2), least)
    low, first, middle, third, high = column_quantiles(x, np.array([0.025, 0.25, 0.5, 0.75, 0.975]))
    is_normal = np.maximum(high - middle, middle - low) < _HEAVY_TAIL * (third - first)
    return z, (x - mean) * n / (n - 1) / np.sqrt(others), is_normal & ~is_count


def _is_multiplicative(x: Floats, labels: Sequence[str]) -> NDArray[np.bool_]:
    """Which columns are positive, and more symmetric as logarithms, along with their like."""

    def skewness(values: Floats) -> Floats:
        centred = values - np.nanmean(values, axis=0)
        squares = np.square(centred)
        return np.nanmean(squares * centred, axis=0) / np.nanmean(squares, axis=0) ** 1.5

    is_positive = np.nanmin(x, axis=0) > 0
    lean = np.where(is_positive, np.nan_to_num(skewness(x) + skewness(np.log(x))), 0)
    group = np.unique(labels, return_inverse=True)[1]
    shared = np.bincount(group, np.clip(lean, -1, 1)) / np.bincount(group)
    return is_positive & (lean + 4 * shared[group] > 0)


def _upper_quantile(values: Floats, level: float) -> float:
    """What a new value exceeds with this chance. Beyond the sample, the tail is Pareto (Hill)."""
    if len(values) <= _TAIL:
        return np.inf
    top, rank = np.sort(values)[::-1], level * (len(values) + 1)
    if rank >= 1:
        return float(top[int(rank) - 1])
    return float(top[0] * rank ** -np.log(top[:_TAIL] / top[_TAIL]).mean())
