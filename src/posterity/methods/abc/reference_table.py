"""Rejection ABC (Pritchard et al. 1999): simulate from the prior, and keep the nearest datasets.

The table is narrowed as it grows, so that it need not hold every simulation.
"""

from typing import Protocol

import numpy as np

from posterity.errors import InputError
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.runs import FEWEST_IN_RUN, RUNS, independent
from posterity.methods.base import Context
from posterity.rejection import accepted_batches
from posterity.samplers.particles import Particles

_TABLE = 16
"""The table holds about this many times the particles that it will keep, to bound the memory."""
_LEAST_KEPT = 0.4
"""Of the table, at each narrowing, so that the distance adapts a few times on the way down."""


class PriorPredictive(Protocol):
    """Whatever gives datasets from a prior, within a budget."""

    context: Context

    @property
    def remaining(self) -> int: ...

    @property
    def batch(self) -> int: ...

    def from_prior(self, n: int) -> Particles: ...


def first_population(
    source: PriorPredictive, region: AcceptanceRegion, size: int, pilot: int
) -> Particles:
    """About `size` successful draws from the prior, after a pilot on which to learn summaries."""
    if region.learned:
        region.remember(source.from_prior(min(pilot, region.memory, source.remaining // 4)))
    return _dealt(_accepted(source, region, round(0.9 * size), size))


def nearest(source: PriorPredictive, region: AcceptanceRegion, keep: int) -> Particles:
    """Spend the budget on the prior, and keep the `keep` nearest, or all within the floor."""
    budget = source.remaining
    size = min(max(2 * keep, budget // 20), _TABLE * keep)
    table = first_population(source, region, size, budget // 10)
    succeeding = len(table) / (budget - source.remaining)
    share = _TABLE * keep / (len(table) + succeeding * source.remaining)
    if share < 1:
        table = table[region.narrow(table, share)]
    if not source.context.out_of_time:
        table = _dealt([table, *_accepted(source, region, source.remaining, size)])
    if region.floor is not None:
        return table[region.narrow(table, 0)]
    for _ in range(len(table)):
        share = keep / len(table)
        inside = region.narrow(table, float(np.clip(share, _LEAST_KEPT, 1)))
        table = table[inside]
        if share >= _LEAST_KEPT or inside.all():
            break
    return table


def _accepted(
    source: PriorPredictive, region: AcceptanceRegion, wanted: int, batch: int
) -> list[Particles]:
    """Batches of accepted draws from the prior, as far as the budget and the time allow."""

    def propose(size: int) -> Particles:
        particles = source.from_prior(size)
        return particles[region.accepts(particles)]

    parts, largest = [], min(batch, source.batch)
    for part in accepted_batches(propose, wanted, most=source.remaining, largest=largest):
        parts.append(part)
        if source.context.out_of_time and sum(map(len, parts)) >= RUNS * FEWEST_IN_RUN:
            break
    return parts


def _dealt(parts: list[Particles]) -> Particles:
    """Independent draws, shared equally among the runs. Too few are an error."""
    if (count := sum(map(len, parts))) < RUNS * FEWEST_IN_RUN:
        raise InputError(
            f"only {count} of the datasets simulated from the prior succeeded, too few to "
            "start from; check the simulator and the prior, or raise simulations"
        )
    joined = Particles.join(parts)
    return independent(joined.u, joined.x)
