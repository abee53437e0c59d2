"""Scaled distances between datasets, and the kernels that turn a distance into a weight.

The distance from the observation xₒ is d(x)² = Σⱼ ρ(rⱼ²), with rⱼ = (xⱼ − xₒⱼ) / sⱼ (Prangle 2017).
It depends on x alone, so choosing or weighting simulations by it leaves p(θ | x) as it is.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows

KernelName: TypeAlias = Literal["epanechnikov", "uniform", "gaussian"]

MISSING_RESIDUAL = 2.0
"""The r of a value that a simulation lacks and the observation has: a plain mismatch."""
_LARGEST_RESIDUAL = 1e10
"""Squares of larger ones could overflow."""
_FITTED_ROWS = 4000
"""Enough to find a quantile to within 1% of the simulations."""


def norms(residuals: Floats) -> Floats:
    """The Euclidean length of each row; infinite if it holds a NaN."""
    lengths = np.sqrt(np.einsum("nk,nk->n", residuals, residuals))
    return np.where(np.isnan(lengths), np.inf, lengths)


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between all rows of `a` and `b`, over the columns that both have, scaled up to all."""
    if np.isfinite(a).all() and np.isfinite(b).all():
        return np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T, 0)
    has_a, has_b = 1.0 - np.isnan(a), 1.0 - np.isnan(b)
    a, b = np.nan_to_num(a), np.nan_to_num(b)
    total = np.maximum((a * a) @ has_b.T + has_a @ (b * b).T - 2 * a @ b.T, 0)
    shared = has_a @ has_b.T
    return np.where(shared > 0, total * a.shape[1] / np.maximum(shared, 1), np.inf)


@np.errstate(divide="ignore")
def log_kernel(kernel: KernelName, distances: Floats) -> Floats:
    """ln K(d) − ln K(0), for distances in bandwidths: a radius, or a Gaussian's deviation."""
    if kernel == "gaussian":
        return -np.square(distances) / 2
    if kernel == "uniform":
        return np.where(distances <= 1, 0.0, -np.inf)
    return np.log(np.maximum(1 - np.square(distances), 0))


@storable("distance")
@dataclass(frozen=True, eq=False)
class Distance:
    """d(x), over the values that the observation has; infinite for a failed simulation.

    ρ is the identity, or if `robust` Cauchy's ln(1 + r²), which no single wild value dominates.
    """

    observed: Floats
    scale: Floats
    robust: bool = False

    @classmethod
    def fit(cls, x: Floats, observed: Floats, quantile: float, robust: bool = False) -> "Distance":
        """Each sⱼ is this quantile of the simulations' absolute deviations from xₒⱼ.

        Exact matches are left out, since counts have many and zero is no scale.
        """
        columns = _deviations(x[:_FITTED_ROWS], observed).T
        telling = (column[(column > 0) & np.isfinite(column)] for column in columns)
        scale = [np.quantile(each, quantile) if len(each) else 1.0 for each in telling]
        return cls(observed, np.array(scale), robust)

    @np.errstate(over="ignore")
    def __call__(self, x: Floats) -> Floats:
        residuals = np.minimum(_deviations(x, self.observed) / self.scale, _LARGEST_RESIDUAL)
        squares = np.square(np.nan_to_num(residuals, copy=False, nan=MISSING_RESIDUAL))
        total = (np.log1p(squares) if self.robust else squares).sum(axis=1)
        return np.where(failed_rows(x), np.inf, np.sqrt(total))


@storable("ball")
@dataclass(frozen=True, eq=False)
class Ball:
    """The datasets within a distance of the observation. Calling it tells which are inside."""

    distance: Distance
    radius: float

    @classmethod
    def holding(cls, share: float, x: Floats, distance: Distance) -> "Ball":
        """The ball with about this share of the simulations x, counting failed ones."""
        return cls(distance, float(np.quantile(distance(x[:_FITTED_ROWS]), share, method="higher")))

    def __call__(self, x: Floats) -> NDArray[np.bool_]:
        return self.distance(x) <= self.radius


def _deviations(x: Floats, observed: Floats) -> Floats:
    present = ~np.isnan(observed).ravel()
    return np.abs(x.reshape(len(x), observed.size)[:, present] - observed.ravel()[present])
