"""Weighted ridge regression, penalised by generalised cross-validation (Golub et al. 1979).

For each target, λ minimises RSS(λ) / (1 − df(λ) / n)², where df is the trace of the hat matrix.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats

_PENALTIES = np.logspace(-9, 3, 37)[:, None]
"""Three to a decade, from least squares to no slope at all."""
_LEAST_FREEDOM = 0.3
"""A fit that leaves less of the degrees of freedom cannot estimate its own error."""


@final
@storable("ridge")
@dataclass(frozen=True, eq=False)
class Ridge:
    """A linear fit for each target, with its own penalty."""

    intercept: Floats
    slopes: Floats
    errors: Floats
    """The mean squared error to expect on new data."""
    freedom: Floats
    """The share of the degrees of freedom left in the residuals."""

    def __call__(self, features: Floats) -> Floats:
        return self.intercept + features @ self.slopes


def fit_ridge(
    features: Floats, targets: Floats, weights: Floats | None = None, *, is_scaled: bool = False
) -> Ridge:
    """Slopes that do not help to predict shrink to nothing.

    If the features are scaled already, one that hardly varies is not blown up to match the rest.
    """
    weights = np.ones(len(targets)) if weights is None else weights
    weights = weights / weights.sum()
    feature_mean, target_mean = weights @ features, weights @ targets
    root = np.sqrt(weights)[:, None]
    x, y = (features - feature_mean) * root, (targets - target_mean) * root
    gram = x.T @ x
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 1e-10 * np.abs(feature_mean), 1 if is_scaled else scale, np.inf)
    spectrum, axes = np.linalg.eigh(gram / np.outer(scale, scale))
    spectrum = np.maximum(spectrum, 0)
    along = axes.T @ (x.T @ y / scale[:, None])

    inverse = 1 / (spectrum + _PENALTIES)
    explained = ((spectrum + 2 * _PENALTIES) * inverse**2) @ along**2
    left = np.maximum(np.square(y).sum(axis=0) - explained, 1e-14 * np.square(y).sum(axis=0))
    freedom = 1 - (1 + inverse @ spectrum) * (weights @ weights)
    usable = (freedom > _LEAST_FREEDOM) | (np.arange(len(freedom)) == len(freedom) - 1)
    freedom = np.maximum(freedom, _LEAST_FREEDOM)
    errors = np.where(usable[:, None], left / freedom[:, None] ** 2, np.inf)
    best = errors.argmin(axis=0)
    slopes = axes @ (along * inverse[best].T) / scale[:, None]
    return Ridge(target_mean - feature_mean @ slopes, slopes, errors.min(axis=0), freedom[best])
