"""Datasets as well-behaved rows of numbers, and functions of them to regress on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats

_IQR_OF_NORMAL = 1.349
_MOST_TERMS = 150


@contextmanager
def gaps_allowed() -> Iterator[None]:
    """Within this block, a statistic of no values is NaN without a warning."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def column_quantiles(rows: Floats, levels: Floats) -> Floats:
    """Each column's quantiles, leaving out NaN; much quicker than `np.nanquantile` on wide data."""
    last = np.maximum((~np.isnan(rows)).sum(axis=0) - 1, 0)
    index = np.rint(np.asarray(levels)[:, None] * last).astype(np.intp)
    return np.take_along_axis(np.sort(rows, axis=0), index, axis=0)


def as_rows(x: Floats, replicates: bool = False) -> Floats:
    """One flat row for each dataset. A set of replicates becomes quantiles of its columns."""
    x = np.where(np.isfinite(x), x, np.nan)
    if not replicates or len(x) == 0:
        return x.reshape(len(x), int(np.prod(x.shape[1:])))
    by_replicate = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    low, middle, high = column_quantiles(by_replicate, np.array([0.1, 0.5, 0.9]))
    return np.hstack([part.reshape(len(x), -1) for part in (middle, high - low)])


@storable("checks.scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """Linear near each column's median and logarithmic far from it, whatever the units."""

    centre: Floats
    width: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Scale":
        least, low, centre, high, most = column_quantiles(rows, np.linspace(0, 1, 5))
        width = np.where(high > low, (high - low) / _IQR_OF_NORMAL, most - least)
        # A constant count may yet move by one or two; any other constant only by rounding.
        constant = np.where(centre % 1 == 0, 1, 1e-4 * np.abs(centre))
        return cls(centre, np.where(width > 0, width, constant))

    def __call__(self, rows: Floats) -> Floats:
        with gaps_allowed():
            return np.arcsinh(np.clip((rows - self.centre) / self.width / 2, -1e100, 1e100)) * 2


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between all rows of `a` and `b`, over the columns that both have, scaled up to all."""
    has_a, has_b = 1.0 - np.isnan(a), 1.0 - np.isnan(b)
    a, b = np.nan_to_num(a), np.nan_to_num(b)
    if has_a.all() and has_b.all():
        return np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T, 0)
    total = np.maximum((a * a) @ has_b.T + has_a @ (b * b).T - 2 * a @ b.T, 0)
    shared = has_a @ has_b.T
    return np.where(shared > 0, total * a.shape[1] / np.maximum(shared, 1), np.inf)


@dataclass(frozen=True, eq=False)
class Basis:
    """Linear, quadratic and radial functions of the data, centred and orthonormal over the cases.

    They depend on the data alone, so a regression of ranks on them has a known null distribution.
    """

    scale: Scale
    gaps: NDArray[np.intp]
    """The columns that are sometimes missing, which may itself be informative."""
    rotation: Floats
    squared: int
    centres: Floats
    mean: Floats
    whitening: Floats

    @classmethod
    def of(cls, rows: Floats, rng: np.random.Generator, terms: int | None = None) -> "Basis":
        terms = terms or min(len(rows) // 5, _MOST_TERMS)
        scale, gaps = Scale.of(rows), np.flatnonzero(np.isnan(rows).any(axis=0))
        scaled = _filled(scale(rows), gaps)
        rotation = _leading_axes(scaled, 2 * terms // 3, rng)
        linear = rotation.shape[1]
        squared = min(linear, (terms - linear) // 2)
        radial = min(terms - linear - squared, 6 * linear, 40)
        centres = scaled[rng.choice(len(rows), radial, replace=False)] @ rotation
        raw = _terms(scaled @ rotation, squared, centres)
        mean, spread = raw.mean(axis=0), np.maximum(raw.std(axis=0), 1e-12)
        standard = (raw - mean) / spread
        sizes, axes = np.linalg.eigh(standard.T @ standard)
        kept = sizes > 1e-4 * len(rows)
        whitening = axes[:, kept] / np.sqrt(sizes[kept]) / spread[:, None]
        return cls(scale, gaps, rotation, squared, centres, mean, whitening)

    def __call__(self, rows: Floats) -> Floats:
        points = _filled(self.scale(rows), self.gaps) @ self.rotation
        return (_terms(points, self.squared, self.centres) - self.mean) @ self.whitening


def _filled(rows: Floats, gaps: NDArray[np.intp]) -> Floats:
    return np.hstack([np.nan_to_num(rows), np.isnan(rows[:, gaps])])


def _leading_axes(rows: Floats, most: int, rng: np.random.Generator) -> Floats:
    """The columns that vary, or if they are too many, about their first principal axes."""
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
