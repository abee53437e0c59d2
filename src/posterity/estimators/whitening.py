"""Conditional whitening, by a linear-Gaussian fit that the density then only has to correct.

    z = L⁻¹ (θ − b − A·features),

where A and b come from a ridge regression, and LLᵀ is the covariance of its residuals.
"""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.regression import fit_ridge

_MOST_ROWS = 50_000
"""They bound the time. The network corrects what more rows would add."""
_MOST_FEATURES = 20_000
"""The regression holds their square in memory: 3.2 GB."""
_LEAST_SPREAD = 1e-5
"""Of a residual, in units of the target's own spread: float32 resolves little less."""


@final
@storable("estimator.frame")
class Whitening(eqx.Module):
    """`whiten` is L⁻¹ and `colour` is L.

    Being triangular, they keep the order of the parameters, and so their conditional CDFs.
    """

    slopes: np.ndarray
    intercept: np.ndarray
    whiten: np.ndarray
    colour: np.ndarray

    @classmethod
    def identity(cls, features: int, dim: int) -> "Whitening":
        return cls._of(np.zeros((features, dim)), np.zeros(dim), np.eye(dim))

    @classmethod
    def fit(cls, features: np.ndarray, theta: np.ndarray, correlated: bool) -> "Whitening":
        if features.shape[1] > _MOST_FEATURES:
            raise InputError(
                f"x has {features.shape[1]:,} values in a dataset, and a flat network takes "
                f"{_MOST_FEATURES:,}; give the problem a summary, or use the mapping 'structured'"
            )
        stride = -(-len(theta) // _MOST_ROWS)
        features, theta = features[::stride].astype(float), theta[::stride].astype(float)
        line = fit_ridge(features, theta, is_scaled=True)
        residuals = (theta - line(features)) / line.freedom
        covariance = residuals.T @ residuals / len(theta) + _LEAST_SPREAD**2 * np.eye(
            theta.shape[1]
        )
        colour = np.linalg.cholesky(_shrunk(covariance, len(theta), correlated))
        return cls._of(line.slopes, line.intercept, colour)

    @classmethod
    def around(
        cls, kept: np.ndarray, features: np.ndarray, theta: np.ndarray, correlated: bool
    ) -> "Whitening":
        """As `fit`, but the `kept` columns stay as they are, and only explain the others."""
        if not len(kept):
            return cls.fit(features, theta, correlated)
        (dim, count), given = (theta.shape[1], features.shape[1]), theta[:, kept]
        whole, rest = cls.identity(count, dim), np.setdiff1d(np.arange(dim), kept)
        if len(rest):
            scale = np.where(np.ptp(given, axis=0) > 0, given.std(axis=0), 1)
            part = cls.fit(np.hstack([features, given / scale]), theta[:, rest], correlated)
            shifts = part.slopes[count:].T / scale
            whole.slopes[:, rest], whole.intercept[rest] = part.slopes[:count], part.intercept
            whole.whiten[np.ix_(rest, rest)] = part.whiten
            whole.whiten[np.ix_(rest, kept)] = -part.whiten @ shifts
            whole.colour[np.ix_(rest, rest)] = part.colour
            whole.colour[np.ix_(rest, kept)] = shifts
        return whole

    @classmethod
    def _of(cls, slopes: Floats, intercept: Floats, colour: np.ndarray) -> "Whitening":
        arrays = (slopes, intercept, np.tril(np.linalg.inv(colour)), colour)
        return cls(*(array.astype(np.float32) for array in arrays))

    def forward(self, theta: Array, features: Array) -> Array:
        return (theta - self.intercept - features @ self.slopes) @ self.whiten.T

    def inverse(self, z: Array, features: Array) -> Array:
        return z @ self.colour.T + self.intercept + features @ self.slopes

    def log_jacobian(self) -> Array:
        return jnp.log(jnp.diagonal(self.whiten)).sum()


def _shrunk(covariance: Floats, count: int, correlated: bool) -> Floats:
    """Correlations pulled to zero by as much as chance explains (Schäfer and Strimmer 2005)."""
    diagonal = np.diag(np.diag(covariance))
    spread = np.sqrt(np.diag(covariance))
    pairs = (covariance / np.outer(spread, spread))[np.triu_indices(len(spread), 1)]
    if not correlated or not pairs.any():
        return diagonal
    share = min(1.0, ((1 - pairs**2) ** 2).sum() / count / (pairs**2).sum())
    # Shrinking would widen a narrow direction that the data determine well.
    thinnest = np.linalg.eigvalsh(covariance / np.outer(spread, spread))[0]
    if thinnest < 0.2 and count > 10 * len(spread):
        share *= thinnest
    return covariance + max(share, 1e-9) * (diagonal - covariance)
