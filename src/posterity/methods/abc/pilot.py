"""Pilot simulations, which decide how datasets with gaps or with very many values are compared.

Each function takes the datasets of all the models that are to be compared, and treats them alike.
"""

import math
from collections.abc import Sequence

import numpy as np

from posterity.arrays import failed_rows
from posterity.errors import InputError
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.region import FEWEST
from posterity.methods.abc.summaries import Features
from posterity.simulation.gaps import hidden_values

_SHORT = 300
"""A dataset of no more values is never reduced."""
_BINS = 64
_MOST_HELD = 20_000_000
_HELD_PER_ROOT = 120
"""Of n datasets, the particles and the rejected ones that a region remembers are about 120√n."""
_MOST_DATASETS, _MOST_BATCHES = 1000, 5


def find_gaps(models: Sequence[Datasets]) -> None:
    """Where a simulator itself leaves out a value that the observation lacks, the gap is data."""
    if not models[0].has_gaps:
        return
    often_lacking = []
    for datasets in models:
        runner = datasets.context.runner
        x = runner.from_prior(_size(datasets))[1]
        often_lacking.append(~hidden_values(x, np.full(x.shape[1:], np.nan)))
    for datasets in models:
        datasets.count_gaps(np.any(often_lacking, axis=0))


def shorten(models: Sequence[Datasets]) -> None:
    """Reduce long datasets to the regressors of learned summaries, so that thousands fit."""
    if not _is_too_long(models[0]):
        return
    x = np.concatenate([each.from_prior(_size(each) // len(models)).x for each in models])
    succeeded = ~failed_rows(x)
    if succeeded.sum() < FEWEST:
        raise InputError(
            f"only {succeeded.sum()} of the first {len(x):,} datasets succeeded, too few to scale "
            "their values by; check the simulator and the prior, or raise simulations"
        )
    features = Features.fit(x[succeeded], _BINS)
    for datasets in models:
        datasets.summarise_further(features.everything)


def require_room(datasets: Datasets) -> None:
    """Refuse to compare long datasets whole, if those that must be kept would fill the memory."""
    if _is_too_long(datasets):
        raise InputError(
            f"summaries: comparing datasets of {len(datasets.observed):,} values whole would keep "
            f"more than {_MOST_HELD:,} numbers in memory; give the problem a summary, or leave "
            "summaries and tolerance at their defaults"
        )


def _is_too_long(datasets: Datasets) -> bool:
    values, count = len(datasets.observed), datasets.remaining
    return values > _SHORT and values * min(count, _HELD_PER_ROOT * math.isqrt(count)) > _MOST_HELD


def _size(datasets: Datasets) -> int:
    return min(_MOST_DATASETS, datasets.remaining // 10, max(_MOST_BATCHES * datasets.batch, 20))
