"""A screen for the values of a dataset that say something of θ, so that emulators skip the rest."""

import numpy as np
from scipy import special

from posterity.arrays import Floats

_LEVEL = 0.01
"""Of the test for each value."""


def responsive_values(theta: Floats, x: Floats) -> np.ndarray:
    """Which values of a dataset change their level or spread with θ, by a rank test."""
    causes, effects = _rank_scores(theta), _rank_scores(np.nan_to_num(x.reshape(len(x), -1)))
    basis = np.linalg.qr(np.hstack(causes))[0]
    statistic = sum(np.square(basis.T @ effect).sum(axis=0) for effect in effects)
    return (special.chdtrc(2 * basis.shape[1], statistic) < _LEVEL).reshape(x.shape[1:])


def _rank_scores(values: Floats) -> list[Floats]:
    """Each column's ranks and their distances from the middle, standardised. Ties stay tied."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T])
    both = ranks, np.abs(ranks - ranks.mean(axis=0))
    return [(each - each.mean(axis=0)) / np.maximum(each.std(axis=0), 1e-6) for each in both]
