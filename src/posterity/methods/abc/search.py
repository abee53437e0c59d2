"""The two ways to a small tolerance: sifting a table, and descending with a population."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.modes import PER_WEIGHT, fit_guides
from posterity.methods.abc.region import FEWEST, Region, dealt, sift
from posterity.methods.base import Context
from posterity.samplers.pseudo_marginal import RUNS, Chains, Particles

_MOST_GENERATIONS = 300
_MOST_SWEEPS = 20_000
_WIDER = 1.35
"""The best proposal for ABC is near the root of the posterior, which has twice its variance."""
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
"""From the survivors of a narrowing to a whole population; the last spends all that is left."""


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
    """Narrow and refill, while that leaves the last refill `wanted` acceptances."""
    start = datasets.spent
    first = _first_population(datasets, region, size, max(size, datasets.remaining // 20))
    accepted, cost = Accepted(first, moves=len(first)), datasets.spent - start
    for _ in range(_MOST_GENERATIONS):
        # At worst, a narrowing cuts the acceptance rate by `share`.
        rate = share * accepted.moves / max(cost, 1)
        affordable = (datasets.remaining - cost / share) * rate >= wanted
        if region.balls and (not affordable or region.is_narrowest or datasets.context.out_of_time):
            break
        survivors = region.narrow(accepted.particles, share)
        start, accepted = datasets.spent, refill(survivors, False)
        cost = datasets.spent - start
    return refill(accepted.particles, True)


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
    per_weight: float = PER_WEIGHT
    """As for `fit_guides`."""

    def __call__(self, survivors: Particles, last: bool) -> Accepted:
        datasets, start = self.datasets, survivors.resampled(self.size, self.rng)
        chains = Chains(
            start,
            np.zeros(len(start)),
            fit_guides(survivors, _WIDER, self.rng, self.per_weight),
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
