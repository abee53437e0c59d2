"""Rounds of simulation that close in on the observation, for any way of learning from them.

A search round fits the posterior q under its region g, and takes √(π q) as the next region. If
g = π Lᵃ then q = π Lᵃ⁺¹, so a goes 0, ½, ¾, … and the region settles on the posterior itself.
Nothing is divided out, and a round that cuts too much is undone by the next.
"""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.distance import Ball, Distance
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.simulation import Problem

DRAWS = 3000
"""How many draws a round's fit gives, to place the next region."""
_MOST_ROUNDS = 30
_SEARCH_SHARE = 0.5
_SEARCH_STEPS = 400
_FEW_REPLICATES = 4
_POOLED_OVERLAP, _SETTLED_OVERLAP = 0.15, 0.3
_MOST_VALUES, _FEWEST_HELD = 20_000_000, 10_000
_SIMULATING_MICROSECONDS = 60e6


def default_simulations(problem: Problem) -> int:
    """A compiled model gets what a fit in its dimension can use, if that is soon simulated."""
    if not problem.compiled:
        return 10_000
    useful = np.clip(40_000 * problem.prior.dim**2, 640_000, 3_200_000)
    return int(max(min(useful, _SIMULATING_MICROSECONDS / (problem.work or 1)), 20_000))


def hurried(estimator: Estimator, steps: int = _SEARCH_STEPS) -> Estimator:
    """The estimator with the short training that is enough for a search round."""
    old = estimator.training
    steps = min(steps, old.max_steps or steps)
    training = dataclasses.replace(old, max_steps=steps, learning_rate=max(old.learning_rate, 6e-3))
    return dataclasses.replace(estimator, training=training)


@dataclass(frozen=True, eq=False)
class Batch:
    """Draws of a region and their simulations: all, failed ones too, or those that are `near`."""

    region: TemperedProposal
    theta: Floats
    x: Floats
    near: Ball | None = None


@dataclass
class Rounds:
    """The simulations of one sequential fit. With `whole`, each x holds all the replicates."""

    context: Context
    whole: bool = True
    log_volumes: list[float] = field(default_factory=list)
    """For each round, the log of the share of the prior that its region held."""

    def __post_init__(self) -> None:
        problem = self.context.problem
        self._sets = self.whole and problem.replicates
        self._each = pairs.simulations_per_dataset(problem) if self._sets else 1
        self._rng = self.context.rng("rounds")
        self._region, self._batches = TemperedProposal(problem.prior), list[Batch]()
        pairs.affordable_datasets(self.context, self._each)

    @property
    def details(self) -> dict[str, Any]:
        return {"rounds": len(self.log_volumes), "log_volumes": list(self.log_volumes)}

    @property
    def is_late(self) -> bool:
        """Whether the time for simulating is over."""
        return self._has_used(1, time.monotonic())

    def search(
        self,
        learn: Callable[[Batch], Floats],
        power: float,
        simulations: int,
        rounds: int | None = None,
        share: float = 1.0,
    ) -> TemperedProposal:
        """Find the posterior with at most half of `simulations`, and taper the prior around it.

        `learn` gives draws of the posterior under a batch's region. The search takes all but one
        of the `rounds`, or by default ends when it has settled. A second one goes on from there.
        """
        started, theta = time.monotonic(), None
        size, most = self._plan(simulations // self._each, rounds)
        for left in reversed(range(most)):
            theta = learn(self.simulate(self._region, size * self._each, share))
            before, self._region = self._region, self._around(theta, 1)
            is_done = (not rounds and self._settled(before)) or not left
            if is_done or self._has_used(_SEARCH_SHARE, started):
                break
        return self._region if theta is None else self._around(theta, power)

    def simulate(self, region: TemperedProposal, simulations: int, share: float = 1.0) -> Batch:
        """A round from `region`, of which the `share` nearest to the observation is kept.

        If all is kept, it is pooled with the earlier rounds that overlap it.
        """
        if self._batches and self.is_late:
            return self._pooled()
        count, rng = simulations // self._each, self._rng
        if share < 1:
            self._batches = [self._nearest(region, count, share)]
        else:
            whole = [each for each in self._batches if each.near is None]
            close = [each for each in whole if each.region.overlap(region, rng) > _POOLED_OVERLAP]
            self._batches = [*close, Batch(region, *self._pairs(region, min(count, self._room)))]
        self.log_volumes.append(region.log_volume(rng))
        return self._pooled()

    def _around(self, theta: Floats, power: float) -> TemperedProposal:
        """Across the posterior of many replicates, single ones vary too little to learn from."""
        problem = self.context.problem
        power *= min(1, _FEW_REPLICATES * self._each / pairs.simulations_per_dataset(problem))
        return TemperedProposal.around(problem.prior, theta, power, self._rng, halved=True)

    def _plan(self, datasets: int, rounds: int | None) -> tuple[int, int]:
        """The size of a search round, and the most of them."""
        if rounds is None:
            size = min(max(datasets // 10, 150), 5000 * self.context.problem.prior.dim)
            return size, min(int(_SEARCH_SHARE * datasets / size), _MOST_ROUNDS)
        size = int(_SEARCH_SHARE * datasets / (rounds - 1))
        if size < pairs.FEWEST_PAIRS:
            raise InputError(f"rounds is {rounds}, which leaves a round only {size} datasets")
        return size, int(rounds) - 1

    @property
    def _room(self) -> int:
        """How many pairs a round may hold in memory."""
        problem = self.context.problem
        values = problem.prior.dim + self._each * int(np.prod(problem.x_shape))
        return max(_MOST_VALUES // values, _FEWEST_HELD)

    def _has_used(self, share: float, started: float) -> bool:
        """Whether that share of the time from `started` to the deadline has gone.

        Whoever asks then leaves work undone, so the run counts as cut short.
        """
        runner = self.context.runner
        deadline = runner.deadline or self.context.deadline
        is_over = deadline is not None and time.monotonic() > started + share * (deadline - started)
        runner.cut_short |= is_over
        return is_over

    def _settled(self, before: TemperedProposal) -> bool:
        change = abs(self._region.log_volume(self._rng) - self.log_volumes[-1])
        is_small = change < 0.15 + 0.05 * before.prior.dim
        return is_small and before.overlap(self._region, self._rng) > _SETTLED_OVERLAP

    def _pairs(self, region: TemperedProposal, count: int) -> tuple[Floats, Floats]:
        if region.mixture is None and not self._sets:
            return self.context.runner.from_prior(count)
        theta, runner = region.sample(count, self._rng), self.context.runner
        if self._sets:
            groups = pairs.Groups.simulate(runner, theta)
            return groups.theta, groups.datasets
        x = pairs.simulate_in_time(runner, theta)
        return theta[: len(x)], x

    def _nearest(self, region: TemperedProposal, count: int, share: float) -> Batch:
        """Simulated in pieces, so that what is not kept takes no room."""
        count, near, kept = min(count, int(self._room / share)), None, []
        for piece in np.array_split(np.arange(count), -(-count // (self._room // 4))):
            theta, x = self._pairs(region, len(piece))
            near = near or Ball.holding(
                share, x, Distance.fit(x, self.context.problem.x_observed, 0.25, robust=True)
            )
            kept.append((theta[chosen := near(x)], x[chosen]))
            if self.is_late:
                break
        theta, x = map(np.concatenate, zip(*kept, strict=True))
        return Batch(region, theta, x, near)

    def _pooled(self) -> Batch:
        """The batches as one, shuffled, so that any part of it is a draw from its region."""
        batches = self._batches
        if len(batches) == 1:
            return batches[0]
        region = TemperedProposal.join(
            [each.region for each in batches], [len(each.x) for each in batches]
        )
        theta, x = (np.concatenate([getattr(b, name) for b in batches]) for name in ("theta", "x"))
        order = self._rng.permutation(len(x))
        return Batch(region, theta[order], x[order])
