"""Importance weights, given as unnormalised logarithms: diagnostics and resampling."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from posterity.arrays import Floats
from posterity.weighting import effective_size, normalised

PARETO_LIMIT = 0.7
"""The value of `pareto_k` beyond which averages converge too slowly to be trusted."""


def log_mean_exp(log_weights: Floats) -> float:
    """The log of the mean weight."""
    top = log_weights.max()
    return float(top + np.log(np.exp(log_weights - top).mean())) if top > -np.inf else -np.inf


def log_mean_variance(log_weights: Floats) -> float:
    """The variance of `log_mean_exp`, for independent draws."""
    return max(1 / max(effective_size(log_weights), 1) - 1 / len(log_weights), 0)


def bridged_evidence(of_target: Floats, of_proposal: Floats) -> float:
    """The log evidence, from ln(target/proposal) at draws of each (Meng and Wong 1996).

    It needs far less overlap than the mean weight does. Without any, it is the upper bound.
    """
    living = of_proposal[of_proposal > -np.inf]
    if not len(living):
        return float(of_target.mean())
    odds = np.log(len(of_proposal) / len(of_target))

    def imbalance(level: float) -> float:
        return special.expit(living - level).sum() - special.expit(level - of_target).sum()

    low, high = min(living.max(), of_target.min()), max(living.max(), of_target.max())
    return float(optimize.brentq(imbalance, low - 50, high + 50, xtol=1e-4, disp=False) - odds)


def next_power(log_weights: Floats, most: float, share: float) -> float:
    """The power of the weights, up to `most`, that leaves `share` of the living ones effective."""
    living = log_weights[log_weights > -np.inf]
    wanted = share * len(living)
    if effective_size(most * living) >= wanted:
        return most
    low, high = np.log(most) - 700, np.log(most)
    for _ in range(16):
        middle = (low + high) / 2
        if effective_size(np.exp(middle) * living) >= wanted:
            low = middle
        else:
            high = middle
    return float(np.exp(low))


def resample(log_weights: Floats, n: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """`n` indices by systematic resampling, in random order."""
    edges = np.cumsum(normalised(log_weights))
    points = (np.arange(n) + rng.random()) / n * edges[-1]
    return rng.permutation(np.searchsorted(edges, points, side="right"))


def pareto_k(log_weights: Floats) -> float:
    """The shape of the weights' tail, as that of a generalised Pareto distribution.

    The diagnostic of Vehtari et al. (2024), with the estimator of Zhang and Stephens (2009).
    """
    size = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    if size < 5 or np.isfinite(log_weights).sum() <= size:
        return np.inf
    top = np.sort(np.exp(log_weights - log_weights.max()))[-size - 1 :]
    excess = top[1:] - top[0]
    quartile = excess[int(size / 4 + 0.5) - 1]
    if quartile <= 1e-12:
        # The tail is flat: level with the largest weight, or nothing beside it.
        return 0.0 if top[0] > 0.1 else np.inf
    grid = 30 + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = normalised(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((size * np.log1p(-rate * excess).mean() + 5) / (size + 10))
