"""The linear-Gaussian start: a least-squares fit that the density then only has to correct."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats

_MOST_ROWS = 50_000
_LEAST_SPREAD = 1e-5
"""Of a residual, in units of the target's own spread: float32 resolves little less."""


@storable("estimator.frame")
class Frame(eqx.Module):
    """z = whiten · (θ − intercept − features · slopes), with `whiten` lower triangular.

    Being triangular, it keeps the order of the parameters, and so their conditional CDFs.
    """

    slopes: np.ndarray
    intercept: np.ndarray
    whiten: np.ndarray
    colour: np.ndarray

    @classmethod
    def identity(cls, features: int, dim: int) -> "Frame":
        return cls._of(np.zeros((features, dim)), np.zeros(dim), np.eye(dim))

    @classmethod
    def fit(cls, features: np.ndarray, theta: np.ndarray, correlated: bool) -> "Frame":
        stride = -(-len(theta) // _MOST_ROWS)
        features, theta = features[::stride].astype(float), theta[::stride].astype(float)
        centred, target = features - features.mean(axis=0), theta - theta.mean(axis=0)
        slopes, freedom = _ridge(centred, target)
        residuals = (target - centred @ slopes) / (1 - freedom / len(theta))
        covariance = residuals.T @ residuals / len(theta) + _LEAST_SPREAD**2 * np.eye(len(freedom))
        colour = np.linalg.cholesky(_shrunk(covariance, len(theta), correlated))
        return cls._of(slopes, theta.mean(axis=0) - features.mean(axis=0) @ slopes, colour)

    @classmethod
    def _of(cls, slopes: Floats, intercept: Floats, colour: np.ndarray) -> "Frame":
        arrays = (slopes, intercept, np.tril(np.linalg.inv(colour)), colour)
        return cls(*(array.astype(np.float32) for array in arrays))

    def inside(self, theta: Array, features: Array) -> Array:
        return (theta - self.intercept - features @ self.slopes) @ self.whiten.T

    def outside(self, z: Array, features: Array) -> Array:
        return z @ self.colour.T + self.intercept + features @ self.slopes

    def log_jacobian(self) -> Array:
        return jnp.log(jnp.diagonal(self.whiten)).sum()


def _ridge(features: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Slopes and degrees of freedom, with each penalty set by generalised cross-validation."""
    count = len(target)
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    along = left.T @ target
    across = ((target - left @ along) ** 2).sum(axis=0)
    kept = singular**2 / (singular**2 + count * np.geomspace(1e-9, 1e4, 40)[:, None])
    freedom = 1 + kept.sum(axis=1)
    room = np.maximum(1 - 1.4 * freedom / count, 1e-9)
    best = np.argmin((across + (1 - kept) ** 2 @ along**2) / room[:, None] ** 2, axis=0)
    return right.T @ (kept[best].T * along / np.maximum(singular, 1e-30)[:, None]), freedom[best]


def _shrunk(covariance: Floats, count: int, correlated: bool) -> Floats:
    """Correlations pulled to zero by as much as chance explains (Schäfer and Strimmer 2005)."""
    diagonal = np.diag(np.diag(covariance))
    spread = np.sqrt(np.diag(covariance))
    pairs = (covariance / np.outer(spread, spread))[np.triu_indices(len(spread), 1)]
    if not correlated or not pairs.any():
        return diagonal
    share = min(1.0, ((1 - pairs**2) ** 2).sum() / count / (pairs**2).sum())
    # Shrinking would blur a thin ridge, however sure we are of it.
    thinnest = np.linalg.eigvalsh(covariance / np.outer(spread, spread))[0]
    if thinnest < 0.2 and count > 10 * len(spread):
        share *= thinnest
    return covariance + max(share, 1e-9) * (diagonal - covariance)
