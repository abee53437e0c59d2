"""Weights that are given as unnormalised logarithms, and how many draws they are worth."""

import numpy as np

from posterity.arrays import Floats


def normalised(log_weights: Floats) -> Floats:
    """Weights that sum to one. At least one must be positive."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: Floats) -> float:
    """Kish's (Σw)² / Σw²; zero if no weight is positive."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / np.square(normalised(log_weights)).sum())


def effective_share(log_weights: Floats) -> float:
    """That over the number of weights."""
    return effective_size(log_weights) / max(len(log_weights), 1)
