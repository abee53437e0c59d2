"""Simultaneous confidence bands for the ECDF of uniform values (Säilynoja et al. 2022).

At the level u, the count of n values is Binomial(n, u). The band is the central interval of each
count, at the one pointwise level for which a sample stays inside all of them with chance 1 − α.
That level lies between α and Bonferroni's, and is found by bisection.
"""

import functools

import numpy as np
from scipy import special

from posterity.arrays import Floats

LEVELS = np.linspace(0, 1, 41)[1:-1]
"""Where empirical CDFs are evaluated."""


def ecdf(ranks: Floats, levels: Floats = LEVELS) -> Floats:
    """The share of each column's values at or below each level, as (levels, columns)."""
    return (ranks[None] <= levels.reshape(-1, *[1] * ranks.ndim)).mean(axis=1)


@functools.lru_cache(maxsize=32)
def simultaneous_band(cases: int, alpha: float) -> tuple[Floats, Floats]:
    """The narrowest band over `LEVELS` that a uniform sample leaves with chance ≤ `alpha`."""
    counts = np.arange(cases + 1)
    below = special.bdtr(counts, cases, LEVELS[:, None])

    def limits(tail: float) -> tuple[Floats, Floats]:
        return (below < tail).sum(axis=1), (below < 1 - tail).sum(axis=1)

    strict, loose = alpha / (2 * len(LEVELS)), alpha / 2
    for _ in range(8):
        tail = np.sqrt(strict * loose)
        if _chance_within(cases, *limits(tail)) >= 1 - alpha:
            strict = tail
        else:
            loose = tail
    low, high = limits(strict)
    return low / cases, high / cases


def _chance_within(cases: int, low: Floats, high: Floats) -> float:
    """The exact chance: the counts are a Poisson process, conditioned on its total."""
    rate = cases / (len(LEVELS) + 1)
    step = _poisson(np.arange(int(rate + 10 * np.sqrt(rate)) + 20), rate)
    chances, first = np.ones(1), 0
    for least, most in zip([*low, cases], [*high, cases], strict=True):
        chances = np.convolve(chances, step)[least - first : most - first + 1]
        first = least
    return float(chances.sum() / _poisson(np.array(cases), cases))


def _poisson(counts: np.ndarray, rate: float) -> Floats:
    return np.exp(counts * np.log(rate) - rate - special.gammaln(counts + 1))
