"""Pilot simulations, which decide how to compare datasets with missing or very many values.

Each function takes the simulators of all the models that are compared, and treats them alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import failed_rows
from posterity.errors import InputError
from posterity.methods.abc.runs import FEWEST_IN_RUN
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.summaries import Features
from posterity.simulation.datasets import Datasets
from posterity.simulation.missing import informative_missing


@dataclass(frozen=True)
class PilotSettings:
    most_held: int = 20_000_000
    """The numbers that a run may keep in memory: 160 MB."""
    held_per_root: int = 120
    """Of n datasets, a run keeps about 120√n as particles, or as rejected ones to learn from."""
    bins: int = 64
    """The stretches over which a long dataset is summed."""
    short: int = 300
    """Reducing gives about this many values, so a shorter dataset has nothing to gain."""
    most_datasets: int = 1000
    """Enough to tell a value that is missing in one simulation of 200."""
    most_batches: int = 5
    """The pilot is held in memory whole."""


SETTINGS = PilotSettings()


def unmask_informative(models: Sequence[SummarySimulator]) -> None:
    """Where a simulator itself leaves out a value that the observation lacks, that is data."""
    if not models[0].has_missing:
        return
    informative = []
    for each in models:
        singles = Datasets(each.context.runner, single=True, masked=False)
        pairs = singles.draw(each.prior, _size(each), each.context.rng("pilot"))
        informative.append(informative_missing(pairs.x))
    for each in models:
        each.unmask(np.any(informative, axis=0))


def shorten(models: Sequence[SummarySimulator]) -> None:
    """Reduce long datasets to the regressors of learned summaries, so that thousands fit."""
    if not _is_too_long(models[0]):
        return
    x = np.concatenate([each.from_prior(_size(each) // len(models)).x for each in models])
    succeeded = ~failed_rows(x)
    if succeeded.sum() < FEWEST_IN_RUN:
        raise InputError(
            f"only {succeeded.sum()} of the first {len(x):,} datasets succeeded, too few to scale "
            "their values by; check the simulator and the prior, or raise simulations"
        )
    features = Features.fit(x[succeeded], SETTINGS.bins)
    for each in models:
        each.summarise_further(features.everything)
        each.is_shortened = True


def require_room(simulator: SummarySimulator) -> None:
    """Refuse to compare long datasets whole, if those that must be kept would fill the memory."""
    if _is_too_long(simulator):
        raise InputError(
            f"summaries: comparing datasets of {len(simulator.observed):,} values whole would keep "
            f"more than {SETTINGS.most_held:,} numbers in memory; give the problem a summary, or "
            "leave summaries and tolerance at their defaults"
        )


def _is_too_long(simulator: SummarySimulator) -> bool:
    values, count = len(simulator.observed), simulator.remaining
    held = min(count, SETTINGS.held_per_root * math.isqrt(count))
    return values > SETTINGS.short and values * held > SETTINGS.most_held


def _size(simulator: SummarySimulator) -> int:
    fitting = max(SETTINGS.most_batches * simulator.batch, 20)
    return min(SETTINGS.most_datasets, simulator.remaining // 10, fitting)
