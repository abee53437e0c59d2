"""ABC's summaries: maps from datasets to the space in which distances are Euclidean.

They are the data in units of their spread (Prangle 2017), or estimates of E[u | x] by regression
(Fearnhead and Prangle 2012). Each takes differences from the observation, and maps zero to zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.distance import MISSING_RESIDUAL
from posterity.regression import fit_ridge
from posterity.robust import location_and_scale

Summary: TypeAlias = Callable[[Floats], Floats]


class Regressors(Enum):
    """A block of the regression's columns."""

    VALUES = auto()
    POOLED = auto()
    """Statistics of the values as a series or as a sample."""
    SQUARES = auto()


@dataclass(frozen=True)
class RegressionSettings:
    knee: float = 4.0
    """Beyond this many standard deviations a value grows as a logarithm, so no outlier rules."""
    bins: int = 256
    """The most columns in a block, since the regression's cost grows as their cube."""
    most_lags: int = 20
    """Of the autocovariances: enough for short memory, and few beside `bins`."""
    order_statistics: int = 9
    """The extremes and the octiles."""
    choices: tuple[tuple[Regressors, ...], ...] = (
        (Regressors.POOLED,),
        (Regressors.VALUES,),
        (Regressors.VALUES, Regressors.POOLED),
        (Regressors.VALUES, Regressors.POOLED, Regressors.SQUARES),
    )
    """Cross-validation picks one. The last has every block."""


SETTINGS = RegressionSettings()


@dataclass(frozen=True, eq=False)
class Scaled:
    """The columns that vary, each in units of its own spread, and flags for missing values."""

    columns: NDArray[np.intp]
    scale: Floats
    missing: NDArray[np.intp]
    """The columns that some datasets lack."""

    @classmethod
    def fit(cls, x: Floats) -> "Scaled":
        return cls.of(location_and_scale(x)[1], x)

    @classmethod
    def of(cls, scale: Floats, x: Floats) -> "Scaled":
        columns = np.flatnonzero(scale > 0)
        return cls(columns, scale[columns], np.flatnonzero(np.isnan(x).any(axis=0)))

    def __call__(self, x: Floats) -> Floats:
        if not len(self.missing):
            return self.complete(x)
        flags = MISSING_RESIDUAL * np.isnan(x[:, self.missing])
        return np.hstack([np.nan_to_num(self.complete(x)), flags])

    def complete(self, x: Floats) -> Floats:
        """The scaled columns alone, in which what is missing stays NaN."""
        # Indexing would lay the result out by column, which slows all that follows on long rows.
        return x.take(self.columns, axis=1) / self.scale


@dataclass(frozen=True, eq=False)
class Features:
    """Regressors made from a dataset, with its far tails squashed."""

    scaled: Scaled
    centre: Floats
    bins: int
    """The most columns in a block. Beyond that, neighbours are summed."""

    @classmethod
    def fit(cls, x: Floats, bins: int = SETTINGS.bins) -> "Features":
        centre, scale = location_and_scale(x)
        return cls(Scaled.of(scale, x), centre, bins)

    def __call__(self, x: Floats, blocks: tuple[Regressors, ...]) -> dict[Regressors, Floats]:
        """The values, their squares, and statistics that pool them as a series or a sample."""
        made = {}
        if Regressors.VALUES in blocks:
            # A missing value stands at the median, and its flag lets the fit move it.
            values = _squashed(self.scaled.complete(np.where(np.isnan(x), self.centre, x)))
            missing = np.isnan(x[:, self.scaled.missing])
            made[Regressors.VALUES] = np.hstack(
                [_binned(values, self.bins), _binned(missing, self.bins)]
            )
        if Regressors.POOLED in blocks:
            centred = _squashed(np.nan_to_num(self.scaled.complete(x - self.centre)))
            made[Regressors.POOLED] = _pooled(centred)
            if Regressors.SQUARES in blocks:
                made[Regressors.SQUARES] = _binned(centred**2, self.bins)
        return made

    def matrix(self, x: Floats, blocks: tuple[Regressors, ...]) -> Floats:
        made = self(x, blocks)
        return np.hstack([made[block] for block in blocks])

    def everything(self, x: Floats) -> Floats:
        return self.matrix(x, SETTINGS.choices[-1])


def _squashed(z: Floats) -> Floats:
    return np.arcsinh(z / SETTINGS.knee)


def _binned(z: NDArray, bins: int) -> Floats:
    """Sums of neighbouring columns, where there are too many to regress on."""
    if z.shape[1] <= bins:
        return z
    starts = np.linspace(0, z.shape[1], bins, endpoint=False).astype(int)
    return np.add.reduceat(z, starts, axis=1, dtype=np.float64)


def _pooled(z: Floats) -> Floats:
    """Of each row: the sum, some order statistics, and the autocovariances in two forms."""
    size = z.shape[1]
    lags = range(min(size // 4, SETTINGS.most_lags) + 1)
    products = np.array([np.vecdot(z[:, lag:], z[:, : size - lag]) for lag in lags])
    ranks = np.linspace(0, size - 1, min(size, SETTINGS.order_statistics)).astype(int)
    partial = _partial_correlations(products[: len(lags) // 2 + 1])
    return np.column_stack([z.sum(axis=1), np.sort(z, axis=1)[:, ranks], *products, *partial])


def _partial_correlations(autocovariances: Floats) -> list[Floats]:
    """By Durbin and Levinson's recursion, followed by the log variance of the innovations."""
    variance, coefficients = autocovariances[0] + 1e-6, autocovariances[:0]
    found = []
    for lag in range(1, len(autocovariances)):
        predicted = np.sum(coefficients * autocovariances[lag - 1 : 0 : -1], axis=0)
        found.append((autocovariances[lag] - predicted) / variance)
        coefficients = np.vstack([coefficients - found[-1] * coefficients[::-1], found[-1]])
        variance = variance * (1 - found[-1] ** 2)
    return [*found, np.log(variance)]


@dataclass(frozen=True, eq=False)
class Learned:
    """Posterior means by ridge regression, in units of their error.

    Where symmetry hides a direction's sign, its distance from the median is predicted instead.
    """

    features: Features
    blocks: tuple[Regressors, ...]
    slopes: Floats
    skill: float
    """The largest share of any direction's variance that the regression predicts."""

    @classmethod
    def fit(cls, u: Floats, x: Floats) -> "Learned":
        features = Features.fit(x)
        made, targets = features(x, SETTINGS.choices[-1]), _candidate_targets(u)
        options = []
        for blocks in SETTINGS.choices:
            regressors = np.hstack([made[block] for block in blocks])
            ridge = fit_ridge(regressors, targets.reshape(len(u), -1))
            errors = np.maximum(ridge.errors, 1e-12)
            for indices in np.arange(errors.size).reshape(targets.shape[1:]):
                chosen = np.take_along_axis(indices, errors[indices].argmin(axis=0)[None], 0)[0]
                options.append((np.log(errors[chosen]).sum(), blocks, ridge, chosen))
        _, blocks, ridge, chosen = min(options, key=lambda option: option[0])
        predicted = ridge(np.hstack([made[block] for block in blocks]))
        residuals = (targets.reshape(len(u), -1) - predicted)[:, chosen]
        slopes = ridge.slopes[:, chosen] @ whitening(residuals)[0]
        return cls(features, blocks, slopes, float(1 - ridge.errors[chosen].min()))

    def __call__(self, x: Floats) -> Floats:
        return self._regressors(x) @ self.slopes

    def extrapolation(self, x: Floats) -> float:
        """The most that an observed summary owes to regressors beyond the range of datasets x."""
        regressors = self._regressors(x)
        beyond = np.clip(0, regressors.min(axis=0), regressors.max(axis=0))
        return float(np.abs(beyond @ self.slopes).max())

    def errors(self, u: Floats, x: Floats) -> Floats:
        """The share of each direction's variance that these summaries leave, among other pairs."""
        return fit_ridge(self(x), _candidate_targets(u).reshape(len(u), -1)).errors

    def _regressors(self, x: Floats) -> Floats:
        """Less those of the observation."""
        made = self.features.matrix(np.vstack([x, np.zeros(x.shape[1])]), self.blocks)
        return made[:-1] - made[-1]


def whitening(points: Floats) -> tuple[Floats, Floats]:
    """Two matrices that whiten the points: one keeps near their axes, one takes principal axes."""
    spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
    principal = axes / np.sqrt(np.maximum(spectrum, 1e-14 * spectrum.max() + 1e-30))
    return principal @ axes.T, principal


def _candidate_targets(u: Floats) -> Floats:
    """Standardised targets, shaped (n, two sets of axes, signed or folded, d)."""
    white = np.stack([(u - u.mean(axis=0)) @ matrix for matrix in whitening(u)], axis=1)
    targets = np.stack([white, np.abs(white - np.median(white, axis=0))], axis=2)
    spread = targets.std(axis=0)
    return np.where(spread > 1e-9, targets, white[:, :, None]) / np.where(spread > 1e-9, spread, 1)
