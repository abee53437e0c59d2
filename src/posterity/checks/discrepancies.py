"""Realised discrepancies: the χ² posterior predictive test (Gelman, Meng and Stern 1996).

Each posterior draw θ is simulated several times, and under a right posterior and model the
observation is one more such repeat. For each of them T(x, θ) is the mean of ((x − m) / s)² over an
observable's values, where m is the mean of the others and s the simulator's noise. The p-value is
the share of repeats whose T is as large as the observation's. Comparing within a draw catches a
posterior that is too wide, whose predictive bands cover anything.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, quiet_nan
from posterity.checks.thresholds import THRESHOLDS
from posterity.robust import column_quantiles


@dataclass(frozen=True)
class DiscrepancySettings:
    rare: float = 0.0025
    """The least p-value that the usual 400 simulations can give."""
    misfit: float = 1.5
    """Residuals over the noise. At this ratio, the misfit is about as large as the noise itself."""
    own_fit: float = 0.995
    """A draw misfits if its T is beyond this quantile of the repeats', which 400 can resolve."""
    log_span: float = 5.0
    """Positive values whose 95% band spans this factor, and is skewed, are compared as logs."""
    log_skew: float = 1.5
    """The upper half of that band over the lower. A log-normal of that span has 2.2."""
    most_groups: int = 200
    """More observables are merged, since each test takes a share of the false alarms."""


DISCREPANCY = DiscrepancySettings()


def logged_where_skewed(repeats: Floats, observed: Floats, bands: Floats) -> tuple[Floats, Floats]:
    """Positive values that span decades are compared as logs, or none could ever be too small."""
    least = np.nanmin(repeats, axis=(0, 1))
    logged = (least > 0) & (bands[-1] > DISCREPANCY.log_span * bands[0]) & (least % 1 > 0)
    logged &= bands[-1] - bands[2] > DISCREPANCY.log_skew * (bands[2] - bands[0])
    observed = np.where(logged & (observed <= 0), least / 10, observed)
    return np.where(logged, np.log(repeats), repeats), np.where(logged, np.log(observed), observed)


class Discrepancies:
    """T for each observable in `names`, and last for all the values together.

    `repeats` is (draws, repeats, values), and `observed` has a row for each draw. At each draw, the
    "members" are the observation and then the repeats.
    """

    def __init__(self, repeats: Floats, observed: Floats, labels: Sequence[str]) -> None:
        members = np.concatenate([observed[:, None], repeats], axis=1)
        members = np.where(np.isnan(observed)[:, None], np.nan, members)
        count = (~np.isnan(members)).sum(axis=1, keepdims=True)
        others = (np.nansum(members, axis=1, keepdims=True) - members) / (count - 1)
        variances = np.nanvar(members[:, 1:], axis=1, ddof=1)
        noise = _noise(variances, np.nanmean(repeats, axis=(0, 1)))
        self.residuals = (members - others) / noise * np.sqrt(1 - 1 / count)
        self.names, group = _groups(labels)
        self.group = group
        means, sizes = _group_means(np.square(self.residuals), group)
        self.sizes = sizes[:, 0].max(axis=0)
        typical, _ = _group_means(variances / noise**2, group)
        self.ratios = np.nan_to_num(np.sqrt(_median_ratio(means[:, 0], typical)), nan=1.0)
        """The size of the observation's residuals over that of the noise."""
        self.p_values = _share_as_large(means)
        worst = np.fmax.reduce(self._normal(means), axis=2)
        self.p_value = float(_share_as_large(worst))
        self.misfitting = _share_misfitting(members / noise, group)
        is_never_matched = not (worst[:, 1:] >= worst[:, :1]).any()
        self.is_rare = self.p_value <= DISCREPANCY.rare or is_never_matched or self.misfitting > 0.5

    def _normal(self, means: Floats) -> Floats:
        """Mean squares as normal scores (Wilson and Hilferty), to compare groups of any size."""
        variance = 2 / (9 * self.sizes)
        return (np.cbrt(means) - 1 + variance) / np.sqrt(variance)

    def misfits(self) -> NDArray[np.bool_]:
        """The groups whose residuals are both large, and beyond chance if the noise is normal."""
        critical = -special.ndtri(THRESHOLDS.alpha / len(self.sizes))
        with quiet_nan():
            return (self.ratios > DISCREPANCY.misfit) & (self._normal(self.ratios**2) > critical)

    def autocorrelation_p_values(self, series: NDArray[np.intp], times: Floats) -> Floats:
        """For each observable, of the lag-one autocorrelation of residuals within each series."""
        series = self.group * len(series) + series
        order = np.lexsort((times, series))
        residuals = np.clip(np.nan_to_num(self.residuals[..., order]), -1e12, 1e12)
        follows = np.append(np.diff(series[order]) == 0, False)
        group = self.group[order]
        products = _by_group(residuals * np.roll(residuals, -1, axis=-1) * follows, group)
        with quiet_nan():
            return _share_as_large(products / _by_group(residuals**2, group))[:-1]


def _share_misfitting(members: Floats, group: NDArray[np.intp]) -> float:
    """The share of draws that fit the observation worse than 199 in 200 fit their own repeats.

    A posterior that is far too wide still has a few good draws, which keep the p-value up.
    """

    def misfit(one: Floats, others: Floats) -> Floats:
        """Minus the least p-value over the observables, of an F-test at each draw."""
        count = (~np.isnan(others)).sum(axis=1)
        variances = np.where(np.isnan(one), np.nan, np.nanvar(others, axis=1, ddof=1))
        squares = np.square(one - np.nanmean(others, axis=1)) / (1 + 1 / count)
        squares[np.isnan(variances)] = np.nan
        (means, sizes), (noise, _) = _group_means(squares, group), _group_means(variances, group)
        ratios = means / np.where(noise > 0, noise, 1)
        return -np.fmin.reduce(special.fdtrc(sizes, sizes * (others.shape[1] - 1), ratios), axis=1)

    repeats = members[:, 1:]
    count = repeats.shape[1]
    null = [misfit(repeats[:, i], np.delete(repeats, i, axis=1)) for i in range(count)]
    limit = column_quantiles(np.reshape(null, (-1, 1)), np.array([DISCREPANCY.own_fit]))
    return float(np.mean(misfit(members[:, 0], repeats) > limit))


def _noise(variances: Floats, level: Floats) -> Floats:
    """Each value's typical standard deviation at a draw; NaN where the simulator adds none."""
    middle, high = column_quantiles(variances, np.array([0.5, 0.9]))
    # The mean, trimmed where a few wild draws would hide all others.
    ceiling = np.where(middle > 0, 3 * high, np.inf)
    noise = np.sqrt(np.nanmean(np.minimum(variances, ceiling), axis=0))
    return np.where(noise > 1e-12 * np.abs(level), noise, np.nan)


def _median_ratio(observed: Floats, typical: Floats) -> Floats:
    """The observation's median mean square, over what is usual for the repeats."""
    half = np.array([0.5])
    return column_quantiles(observed, half)[0] / np.maximum(column_quantiles(typical, half)[0], 1)


def _share_as_large(statistic: Floats) -> Floats:
    """The p-value of member 0 against the others, pooled over the draws."""
    repeats, observed = statistic[:, 1:], statistic[:, :1]
    compared = (~np.isnan(repeats + observed)).sum(axis=(0, 1))
    return (1 + (repeats >= observed).sum(axis=(0, 1))) / (1 + compared)


def _groups(labels: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """The groups' names, and the group of each value."""
    names = tuple(dict.fromkeys(labels))
    index = {name: position for position, name in enumerate(names)}
    group = np.array([index[label] for label in labels])
    if len(names) <= DISCREPANCY.most_groups:
        return names, group
    run = -(-len(names) // DISCREPANCY.most_groups)
    spans = [names[start : start + run] for start in range(0, len(names), run)]
    return tuple(f"{span[0]} to {span[-1]}" for span in spans), group // run


def _by_group(values: Floats, group: NDArray[np.intp]) -> Floats:
    """The sum within each group along the last axis, and then the total."""
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    sums = np.add.reduceat(values[..., order], starts, axis=-1)
    return np.concatenate([sums, sums.sum(axis=-1, keepdims=True)], axis=-1)


def _group_means(squares: Floats, group: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """The means of the known values, and their numbers."""
    known = ~np.isnan(squares)
    sizes = _by_group(known * 1.0, group)
    return _by_group(np.where(known, np.minimum(squares, 1e24), 0), group) / sizes, sizes
