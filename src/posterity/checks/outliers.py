"""Outliers, by the max-T test (Westfall and Young 1993).

Each observed value gets a score z = (x − mean) / sd from the posterior's simulations of it. It is
an outlier if |z| exceeds the 1 − α quantile of max |z| over a simulated dataset, each scored
against the others. That holds false alarms to the share α of datasets, whatever the noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, failed_rows, quiet_nan
from posterity.robust import column_quantiles


@dataclass(frozen=True)
class OutlierSettings:
    alpha: float = 0.01
    """Higher than the other checks', since an outlier is a note and fails nothing."""
    least_z: float = 3.0
    """Under bounded noise a value can be the most extreme, and still too near to matter."""
    heavy_tail: float = 1.9
    """Half the 95% band, in interquartile ranges: 1.45 for normal noise, 2.16 for Laplace."""
    tail: int = 20
    """The largest values that give Hill's estimate of the tail index, to about a quarter."""
    pooling: float = 4.0
    """One column's skewness is noisy, so the mean of its observable counts this much more."""
    most_simulations: int = 20_000
    """Enough for 100 replicates. With more replicates, the tail is extrapolated."""
    most_values: int = 5_000_000
    """Bounds the memory."""


OUTLIERS = OutlierSettings()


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
    level = OUTLIERS.alpha / len(observed)
    with quiet_nan():
        z, null, is_normal = _standardised(x, observed, labels)
        affordable = min(OUTLIERS.most_simulations, OUTLIERS.most_values // x.shape[1])
        wanted = min(int(2 / level), affordable) - len(x)
        suspect = np.abs(z) > -special.ndtri(OUTLIERS.alpha / observed.size)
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
    found = np.argwhere(np.abs(z) > np.maximum(limits, OUTLIERS.least_z)).tolist()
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
    total = np.where(n >= OUTLIERS.tail, np.nansum(squares, axis=0), np.nan)
    # A count can always be off by one, and any other value by rounding.
    least = np.where(is_count, 0.25, np.square(1e-6 * mean))
    z = (observed - mean) / np.sqrt(np.maximum(total / (n - 1), least))
    others = np.maximum((total - squares * n / (n - 1)) / (n - 2), least)
    low, first, middle, third, high = column_quantiles(x, np.array([0.025, 0.25, 0.5, 0.75, 0.975]))
    is_normal = np.maximum(high - middle, middle - low) < OUTLIERS.heavy_tail * (third - first)
    return z, (x - mean) * n / (n - 1) / np.sqrt(others), is_normal & ~is_count


def _is_multiplicative(x: Floats, labels: Sequence[str]) -> NDArray[np.bool_]:
    """Which columns are positive and, with the others of their label, more symmetric as logs."""

    def skewness(values: Floats) -> Floats:
        centred = values - np.nanmean(values, axis=0)
        squares = np.square(centred)
        return np.nanmean(squares * centred, axis=0) / np.nanmean(squares, axis=0) ** 1.5

    is_positive = np.nanmin(x, axis=0) > 0
    skew = np.where(is_positive, np.nan_to_num(skewness(x) + skewness(np.log(x))), 0)
    group = np.unique(labels, return_inverse=True)[1]
    shared = np.bincount(group, np.clip(skew, -1, 1)) / np.bincount(group)
    return is_positive & (skew + OUTLIERS.pooling * shared[group] > 0)


def _upper_quantile(values: Floats, level: float) -> float:
    """What a new value exceeds with this chance. Beyond the sample, the tail is Pareto (Hill)."""
    if len(values) <= OUTLIERS.tail:
        return np.inf
    top, rank = np.sort(values)[::-1], level * (len(values) + 1)
    if rank >= 1:
        return float(top[int(rank) - 1])
    return float(top[0] * rank ** -np.log(top[: OUTLIERS.tail] / top[OUTLIERS.tail]).mean())
