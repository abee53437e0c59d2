"""Datasets as scaled rows of numbers, and a basis of functions of them to regress on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats, quiet_nan
from posterity.distance import squared_distances
from posterity.robust import column_quantiles

_IQR_OF_NORMAL = 1.349
_SKEW = 2.0
"""How much further a skewed column's upper decile lies from its median than the lower."""


@dataclass(frozen=True)
class BasisSettings:
    cases_per_term: int = 5
    """Leaves four fifths of the degrees of freedom to the residuals."""
    most_terms: int = 150
    """Each further term costs the F-test power against the simple errors that are most common."""
    radial_per_axis: int = 6
    """Enough bumps to follow a curve along one axis."""
    most_radial: int = 40
    """In many dimensions no affordable number covers the space, so polynomials get the rest."""
    most_columns: int = 2048
    """Far more than the principal axes that a basis keeps."""


BASIS = BasisSettings()


def as_rows(x: Floats, replicates: bool = False) -> Floats:
    """One flat row for each dataset. A set of replicates becomes quantiles of its columns."""
    x = np.where(infinite, np.nan, x) if (infinite := np.isinf(x)).any() else np.asarray(x, float)
    if not replicates or len(x) == 0:
        return x.reshape(len(x), int(np.prod(x.shape[1:])))
    by_replicate = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    low, middle, high = column_quantiles(by_replicate, np.array([0.1, 0.5, 0.9]))
    return np.hstack([part.reshape(len(x), -1) for part in (middle, high - low)])


def coarsened(rows: Floats) -> Floats:
    """With the means of runs of neighbouring columns, if there are too many to copy freely."""
    if rows.shape[1] <= BASIS.most_columns:
        return rows
    runs = np.array_split(rows, BASIS.most_columns // 2, axis=1)
    with quiet_nan():
        return np.column_stack([np.nanmean(run, axis=1) for run in runs])


@storable("checks.scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """2 asinh(z / 2) of robust z-scores: linear near each column's median, logarithmic far off."""

    centre: Floats
    width: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Scale":
        """By the interquartile range, or where that is zero by the whole range.

        The MAD of `robust.py` follows a skewed column's short side, and so would put its long side
        on the logarithmic part, where a stray observation shows less.
        """
        least, low, centre, high, most = column_quantiles(rows, np.linspace(0, 1, 5))
        width = np.where(high > low, (high - low) / _IQR_OF_NORMAL, most - least)
        # A constant count may yet move by one or two; any other constant only by rounding.
        constant = np.where(centre % 1 == 0, 1, 1e-4 * np.abs(centre))
        return cls(centre, np.where(width > 0, width, constant))

    def __call__(self, rows: Floats) -> Floats:
        with quiet_nan():
            z = rows - self.centre  # The one copy, since datasets may be large.
            z /= 2 * self.width
            np.arcsinh(np.clip(z, -1e100, 1e100, out=z), out=z)
        z *= 2
        return z


@storable("checks.log-scale")
@dataclass(frozen=True, eq=False)
class LogScale:
    """A `Scale`, after the logarithm of each positive column that this makes more symmetric."""

    logged: NDArray[np.bool_]
    floor: Floats
    scale: Scale
    reach: float

    @classmethod
    def of(cls, rows: Floats, reach: float = 1.0) -> "LogScale":
        """`reach` multiplies the range over which it is linear."""
        least, *deciles = column_quantiles(rows, np.array([0, 0.1, 0.5, 0.9]))
        with quiet_nan():
            (low, high), logs = np.diff(deciles, axis=0), np.diff(np.log(deciles), axis=0)
            logged = (least > 0) & (high > _SKEW * low) & (_SKEW * logs[1] > logs[0])
        floor = np.where(logged, least / 100, 1)
        scale = Scale.of(_logged(rows, logged, floor))
        return cls(logged, floor, Scale(scale.centre, reach * scale.width), reach)

    def __call__(self, rows: Floats) -> Floats:
        return self.reach * self.scale(_logged(rows, self.logged, self.floor))


def _logged(rows: Floats, logged: NDArray[np.bool_], floor: Floats) -> Floats:
    if logged.any():
        rows = np.array(rows, np.float64)
        rows[..., logged] = np.log(np.maximum(rows[..., logged], floor[logged]))
    return rows


@storable("checks.kernel-basis")
@dataclass(frozen=True, eq=False)
class KernelBasis:
    """Scaled points, and their Nyström features (Williams and Seeger 2001) for k = 1 / (1 + r²).

    A ridge regression on these is a Gaussian process. That kernel has all length scales, so the
    penalty alone sets the smoothness.
    """

    centres: Floats
    whitening: Floats

    @classmethod
    def of(cls, centres: Floats) -> "KernelBasis":
        sizes, axes = np.linalg.eigh(_cauchy_kernel(centres, centres))
        return cls(centres, axes[:, sizes > 1e-8] / np.sqrt(sizes[sizes > 1e-8]))

    def __call__(self, points: Floats) -> Floats:
        return np.hstack([points, _cauchy_kernel(points, self.centres) @ self.whitening])


def _cauchy_kernel(a: Floats, b: Floats) -> Floats:
    return 1 / (1 + squared_distances(a, b) / (4 * a.shape[1]))


@dataclass(frozen=True, eq=False)
class Basis:
    """Linear, quadratic and radial functions of the data, centred and orthonormal over the cases.

    They depend on the data alone, so a regression of ranks on them has a known null distribution.
    """

    scale: Scale
    incomplete: NDArray[np.intp]
    """The columns that are sometimes missing, which may itself be informative."""
    rotation: Floats
    squared: int
    centres: Floats
    mean: Floats
    whitening: Floats

    @classmethod
    def of(cls, rows: Floats, rng: np.random.Generator, terms: int | None = None) -> "Basis":
        terms = terms or min(len(rows) // BASIS.cases_per_term, BASIS.most_terms)
        scale, incomplete = Scale.of(rows), np.flatnonzero(np.isnan(rows).any(axis=0))
        scaled = _filled(scale(rows), incomplete)
        rotation = _leading_axes(scaled, 2 * terms // 3, rng)
        linear = rotation.shape[1]
        squared = min(linear, (terms - linear) // 2)
        radial = min(terms - linear - squared, BASIS.radial_per_axis * linear, BASIS.most_radial)
        centres = scaled[rng.choice(len(rows), radial, replace=False)] @ rotation
        raw = _terms(scaled @ rotation, squared, centres)
        mean, spread = raw.mean(axis=0), np.maximum(raw.std(axis=0), 1e-12)
        standard = (raw - mean) / spread
        sizes, axes = np.linalg.eigh(standard.T @ standard)
        kept = sizes > 1e-4 * len(rows)
        whitening = axes[:, kept] / np.sqrt(sizes[kept]) / spread[:, None]
        return cls(scale, incomplete, rotation, squared, centres, mean, whitening)

    def __call__(self, rows: Floats) -> Floats:
        points = _filled(self.scale(rows), self.incomplete) @ self.rotation
        return (_terms(points, self.squared, self.centres) - self.mean) @ self.whitening


def _filled(rows: Floats, incomplete: NDArray[np.intp]) -> Floats:
    return np.hstack([np.nan_to_num(rows), np.isnan(rows[:, incomplete])])


def _leading_axes(rows: Floats, most: int, rng: np.random.Generator) -> Floats:
    """The columns that vary or, if they are too many, principal axes by subspace iteration."""
    varying = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    if len(varying) <= most:
        return (np.arange(rows.shape[1])[:, None] == varying).astype(np.float64)
    centred = rows - rows.mean(axis=0)
    axes = rng.standard_normal((rows.shape[1], most))
    for _ in range(3):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return axes


def _terms(points: Floats, squared: int, centres: Floats) -> Floats:
    radial = np.exp(-squared_distances(points, centres) / max(points.shape[1], 1))
    return np.hstack([points, points[:, :squared] ** 2, radial])
