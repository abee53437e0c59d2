"""The two ways to a small tolerance: sifting a table, and descending with a population."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.region import FEWEST, Region, dealt, sift
from posterity.methods.base import Context
from posterity.samplers.metropolis import RUNS, Chains, Particles, fit_guides

_MOST_GENERATIONS = 300
_MOST_SWEEPS = 20_000
_TABLE = 16
"""Rejection holds at most this many times the particles that it will keep."""


class Source(Protocol):
    """Whatever gives datasets from a prior, within a budget."""

    context: Context

    @property
    def remaining(self) -> int: ...

    @property
    def batch(self) -> int: ...

    def from_prior(self, n: int) -> Particles: ...


@dataclass(frozen=True, eq=False)
class Accepted:
    """Particles inside a region. `efficiency` is what correlation leaves of their number."""

    particles: Particles
    efficiency: float = 1.0
    moves: int = 0
    """How many simulations were accepted in making them."""


Refill = Callable[[Particles, bool], Accepted]
"""From the survivors of a narrowing to a whole population; if last, with all the budget left."""


def _first_population(source: Source, region: Region, size: int, pilot: int) -> Particles:
    """`size` successful draws from the prior, after a pilot on which to learn summaries."""
    if region.learned:
        region.remember(source.from_prior(min(pilot, region.memory, source.remaining // 4)))
    parts: list[Particles] = []

    def enough() -> bool:
        found = sum(map(len, parts))
        return found >= 0.9 * size or (found >= RUNS * FEWEST and source.context.out_of_time)

    while source.remaining and not enough():
        n = min(size, source.remaining)
        parts += sift(source.from_prior, region, n, source.batch, lambda: False)
        if source.context.out_of_time:
            break
    return dealt(parts)


def nearest(source: Source, region: Region, keep: int) -> Particles:
    """Spend the budget on the prior, and keep the `keep` nearest, or all within the floor."""
    budget = source.remaining
    size = min(max(2 * keep, budget // 20), _TABLE * keep)
    table = _first_population(source, region, size, budget // 10)
    succeeding = len(table) / (budget - source.remaining)
    share = _TABLE * keep / (len(table) + succeeding * source.remaining)
    if share < 1:
        table = region.narrow(table, share)
    if not source.context.out_of_time:
        batch, context = min(size, source.batch), source.context
        more = sift(source.from_prior, region, source.remaining, batch, lambda: context.out_of_time)
        table = dealt([table, *more])
    if region.floor is not None:
        return region.narrow(table, 0)
    for _ in range(_MOST_GENERATIONS):
        share = keep / len(table)
        before, table = len(table), region.narrow(table, float(np.clip(share, 0.4, 1)))
        if share >= 0.4 or len(table) == before:
            break
    return table


def descend(
    datasets: Datasets, region: Region, refill: Refill, *, size: int, share: float, wanted: int
) -> Accepted:
    """Narrow and refill, for as long as the last generation can still get `wanted` acceptances."""
    start = datasets.spent
    accepted = Accepted(_first_population(datasets, region, size, size), moves=size)
    cost = datasets.spent - start
    for generation in range(1, _MOST_GENERATIONS + 1):
        # At worst, each narrowing cuts the acceptance rate by `share`.
        rate = accepted.moves / max(cost, 1)
        affordable = (datasets.remaining - cost / share) * rate * share**2 >= wanted
        survivors = region.narrow(accepted.particles, share)
        last = not affordable or region.is_narrowest or generation == _MOST_GENERATIONS
        start, accepted = datasets.spent, refill(survivors, last)
        cost = datasets.spent - start
        if last or datasets.context.out_of_time:
            break
    return accepted


@dataclass(eq=False)
class ResampleMove:
    """A refill by resampling and ABC-MCMC: a proposal is accepted only if its data lie inside."""

    datasets: Datasets
    region: Region
    size: int
    jumps: float
    rng: np.random.Generator
    last_jumps: float | None = None
    """The share of jumps in the last generation, if it differs."""

    def __call__(self, survivors: Particles, last: bool) -> Accepted:
        datasets, start = self.datasets, survivors.resampled(self.size, self.rng)
        chains = Chains(
            start,
            np.zeros(len(start)),
            fit_guides(survivors, self.rng),
            datasets.prior.log_prob_real,
            self._estimate,
            jumps=self.last_jumps if last and self.last_jumps is not None else self.jumps,
            ceiling=0.0,
        )
        # Enough moves to replace the copies that resampling made.
        copies = 1 - len(survivors.distinct()) / len(start)
        for _ in range(_MOST_SWEEPS):
            if datasets.remaining < max(len(start) // 20, 1) or datasets.context.out_of_time:
                break
            chains.step(self.rng, datasets.remaining)
            if not last and np.mean(chains.moves > 0) >= np.clip(0.8 * copies, 0.3, 0.8):
                return Accepted(chains.states, moves=int(chains.moves.sum()))
        return Accepted(chains.visits(), chains.efficiency(), int(chains.moves.sum()))

    def _estimate(self, u: Floats) -> tuple[Floats, Floats]:
        x = self.datasets.simulate(u)
        return np.where(self.region.accepts(Particles.independent(u, x)), 0.0, -np.inf), x
