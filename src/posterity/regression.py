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
    (x, scale), y = _standardised(features, weights, is_scaled), _centred(targets, weights)
    spectrum, axes = _spectrum(x)
    along, inverse = axes.T @ (x.T @ y), 1 / (spectrum + _PENALTIES)
    explained = ((spectrum + 2 * _PENALTIES) * inverse**2) @ along**2
    best, errors, freedom = _best_penalty(y, explained, (inverse @ spectrum)[:, None], weights)
    slopes = axes @ (along * inverse[best].T) / scale[:, None]
    return Ridge(weights @ targets - weights @ features @ slopes, slopes, errors, freedom)


def fit_own_features(
    own: Floats, shared: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """`fit_ridge` of each target on the `shared` features and its `own`, (rows, k, targets).

    Gives the slopes of its own, (k, targets), and the errors. One factorisation serves all
    targets, by the Schur complement.
    """
    weights = weights / weights.sum()
    x, y = _standardised(shared, weights)[0], _centred(targets, weights)
    spectrum, axes = _spectrum(x)
    x, inverse = x @ axes, 1 / (spectrum + _PENALTIES)
    slopes, errors = np.empty(own.shape[1:]), np.empty(y.shape[1])
    for k, along in enumerate(y.T @ x):
        more, scale = _standardised(own[..., k], weights)
        cross, moments = more.T @ x, y[:, k] @ more
        regression = cross * inverse[:, None]
        left, turns = np.linalg.eigh(more.T @ more - regression @ cross.T)
        schur = turns / (np.maximum(left, 0) + _PENALTIES)[:, None] @ turns.mT
        of_own = np.einsum("pij,pj->pi", schur, moments - regression @ along)
        of_shared = inverse * (along - of_own @ cross)
        squares = np.square(of_own).sum(axis=1) + np.square(of_shared).sum(axis=1)
        explained = of_own @ moments + of_shared @ along + _PENALTIES[:, 0] * squares
        spread = np.sum(schur * (np.eye(len(cross)) + regression @ regression.mT), axis=(1, 2))
        used = inverse @ spectrum + len(cross) - _PENALTIES[:, 0] * spread
        (best,), (errors[k],), _ = _best_penalty(
            y[:, [k]], explained[:, None], used[:, None], weights
        )
        slopes[:, k] = of_own[best] / scale
    return slopes, errors


def _centred(columns: Floats, weights: Floats) -> Floats:
    return (columns - weights @ columns) * np.sqrt(weights)[:, None]


def _standardised(
    features: Floats, weights: Floats, is_scaled: bool = False
) -> tuple[Floats, Floats]:
    """Also their scales. That of a constant one is infinite."""
    x = _centred(features, weights)
    scale = np.sqrt(np.einsum("ni,ni->i", x, x))
    scale = np.where(scale > 1e-10 * np.abs(weights @ features), 1 if is_scaled else scale, np.inf)
    x /= scale
    return x, scale


def _spectrum(x: Floats) -> tuple[Floats, Floats]:
    spectrum, axes = np.linalg.eigh(x.T @ x)
    return np.maximum(spectrum, 0), axes


def _best_penalty(
    y: Floats, explained: Floats, used: Floats, weights: Floats
) -> tuple[np.ndarray, Floats, Floats]:
    """Each target's, its error and the freedom left, from what each penalty explains and uses."""
    total = np.square(y).sum(axis=0)
    left = np.maximum(total - explained, 1e-14 * total)
    freedom = 1 - (1 + used) * (weights @ weights)
    usable = (freedom > _LEAST_FREEDOM) | (_PENALTIES[-1] == _PENALTIES)
    freedom = np.maximum(freedom, _LEAST_FREEDOM)
    errors = np.where(usable, left / freedom**2, np.inf)
    best = errors.argmin(axis=0)
    return best, errors.min(axis=0), freedom[best, 0]
