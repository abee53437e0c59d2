"""Whether the observation lies among ABC's particles, so that a regression does not extrapolate.

Summaries and covariates are measured from the observation's, so it lies at zero.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.methods.abc.density_estimation import modes
from posterity.samplers.particles import WeightedParticles


@dataclass(frozen=True)
class SupportSettings:
    fewest_beyond: float = 0.005
    """The share of the particles that must lie on each side of the observation."""
    negligible_mass: float = 0.05
    """Modes with less in all may miss the observation, since their few particles do by chance."""
    rounding: float = 1e-6
    """Of a covariate's size. A smaller residual means that the others determine it."""


SETTINGS = SupportSettings()


def supported(columns: Floats, known: Floats, weights: Floats) -> NDArray[np.bool_]:
    """In which of the columns the particles lie on both sides of the observation.

    That must hold for each column's residual given the `known` covariates, and for its residual
    given the earlier supported columns too. A regression can follow the small difference between
    two columns that are nearly equal. Columns shaped (n, k, d) are d separate sets of k.
    """
    weights = weights / weights.sum()
    least = SETTINGS.rounding * np.abs(columns).max(axis=0)
    residuals = _residuals(columns.reshape(len(columns), -1), known, weights)
    residuals = residuals.reshape(len(residuals), *columns.shape[1:])
    kept = _is_surrounded(residuals, weights, least)
    for index in range(columns.shape[1]):
        own, later = residuals[:, index], residuals[:, index + 1 :]
        kept[index] &= _is_surrounded(own, weights, least[index])
        variance = weights @ own[:-1] ** 2
        variance = np.where(kept[index] & (variance > least[index] ** 2), variance, np.inf)
        slopes = np.einsum("n,n...,nk...->k...", weights, own[:-1], later[:-1]) / variance
        later -= own[:, None] * slopes
    return kept


def supported_in_modes(
    columns: Floats, known: Floats, sample: WeightedParticles
) -> NDArray[np.bool_]:
    """Which columns are `supported` in nearly all of the posterior, a mode at a time."""
    weights = sample.weights
    unsupported = sum(
        weights[rows].sum() * ~supported(columns[rows], known[rows], weights[rows])
        for rows in modes(sample.u)
    )
    return np.asarray(unsupported <= SETTINGS.negligible_mass * weights.sum())


def is_enclosed(summaries: Floats, sample: WeightedParticles) -> bool:
    """Whether each mode has a particle as far out as the observation, by Mahalanobis distance."""
    weights = sample.weights
    scaled = summaries / (np.abs(summaries).max(axis=0) + 1e-300)
    jitter, outside = SETTINGS.rounding**2 * np.eye(scaled.shape[1]), 0.0
    for rows in modes(sample.u):
        own = weights[rows] / weights[rows].sum()
        centred = _centred(scaled[rows], own)
        covariance = (centred[:-1].T * own) @ centred[:-1] + jitter
        distances = np.sum(centred.T * np.linalg.solve(covariance, centred.T), axis=0)
        if distances[-1] > distances[:-1].max() + 1:
            outside += weights[rows].sum()
    return bool(outside <= SETTINGS.negligible_mass * weights.sum())


def _centred(columns: Floats, weights: Floats) -> Floats:
    """About the particles' mean, with a last row for the observation."""
    return np.vstack([columns, np.zeros(columns.shape[1])]) - weights @ columns


def _residuals(columns: Floats, known: Floats, weights: Floats) -> Floats:
    """Of weighted least squares on the particles, with a last row for the observation."""
    x = _centred(known / (np.abs(known).max(axis=0) + 1e-300), weights)
    y, root = _centred(columns, weights), np.sqrt(weights)[:, None]
    return y - x @ np.linalg.lstsq(root * x[:-1], root * y[:-1], SETTINGS.rounding)[0]


def _is_surrounded(residuals: Floats, weights: Floats, least: Floats) -> NDArray[np.bool_]:
    offsets = residuals[:-1] - residuals[-1]
    sides = [np.tensordot(weights, sign * offsets >= -least, 1) for sign in (1, -1)]
    return np.asarray(np.minimum(*sides) >= SETTINGS.fewest_beyond)
