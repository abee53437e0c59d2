"""Values that the observation lacks, which fits and their checks must leave out alike."""

import numpy as np

from posterity.arrays import Floats, failed_rows

_RARE_GAPS = 1 / 200


def hidden_values(x: Floats, observed: Floats | None) -> np.ndarray:
    """Which values of a dataset a fit must not use, because the observation lacks them.

    A value that the simulator itself often leaves out is not one: its absence is then data.
    """
    if observed is None or not np.isnan(observed).any():
        return np.zeros(x.shape[1:], bool)
    lacking = np.isnan(x[~failed_rows(x)])
    return np.isnan(observed) & (lacking.sum(axis=0) <= _RARE_GAPS * len(lacking))


def without(x: Floats, hidden: np.ndarray) -> Floats:
    return np.where(hidden, np.nan, x) if hidden.any() else x


def as_observed(x: Floats, observed: Floats | None) -> Floats:
    """Datasets without their `hidden_values`."""
    return without(x, hidden_values(x, observed))
