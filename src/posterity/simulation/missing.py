"""Masks of missing data. A fit and its checks leave out the values that the observation lacks."""

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows

Mask = NDArray[np.bool_]

_RARELY_MISSING = 1 / 200
"""The largest share of the simulations that may lack a value by accident."""


def informative_missing(x: Floats) -> Mask:
    """The values that the simulator itself often leaves out, so that their absence is data."""
    missing = np.isnan(x)[~failed_rows(x)]
    return missing.sum(axis=0) > _RARELY_MISSING * len(missing)


def missing_mask(x: Floats, observed: Floats | None) -> Mask:
    """The values to hide in the datasets x: those that `observed` lacks for no simulated reason."""
    if observed is None or not np.isnan(observed).any():
        return np.zeros(x.shape[1:], bool)
    return np.isnan(observed) & ~informative_missing(x)


def masked(x: Floats, mask: Mask) -> Floats:
    """x with NaN wherever the mask is set."""
    return np.where(mask, np.nan, x) if mask.any() else x


def as_observed(x: Floats, observed: Floats | None) -> Floats:
    """The datasets x under their `missing_mask`."""
    return masked(x, missing_mask(x, observed))


def has_pattern(x: Floats, missing: Mask) -> Mask:
    """Which datasets lack exactly these values."""
    return np.asarray((np.isnan(x) == missing).all(axis=tuple(range(1, x.ndim))))


def missing_counts(x: Floats) -> NDArray[np.intp]:
    """How many values each dataset lacks."""
    return np.isnan(x).sum(axis=tuple(range(1, x.ndim)))
