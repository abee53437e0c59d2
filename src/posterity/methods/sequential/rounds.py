"""The loop of every sequential neural method (Papamakarios and Murray 2016).

A round draws θ from a proposal g, simulates, and learns from the pairs. What it learns gives the
next proposal, which lies closer around the posterior of the observation.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed
from posterity.distance import Ball, Distance
from posterity.methods.base import Context
from posterity.simulation.datasets import Datasets, Pairs


@dataclass(frozen=True)
class RoundSettings:
    most_values: int = 20_000_000
    """The numbers that a round may hold in memory: 160 MB."""
    fewest_held: int = 10_000
    """But it may always hold this many pairs, however large each is."""
    pieces: int = 4
    """A round that keeps only its nearest is simulated in pieces of this part of that room."""
    scale_quantile: float = 0.25
    """The distance is scaled by small deviations, which a prior's wild simulations do not sway."""


SETTINGS = RoundSettings()


class RoundProposal(Protocol):
    """A distribution g over θ, on the linear scale."""

    @property
    def is_prior(self) -> bool: ...

    def sample(self, n: int, seed: Seed = 0) -> Floats: ...

    def log_prob(self, theta: ArrayLike) -> Floats: ...


ProposalT = TypeVar("ProposalT", bound=RoundProposal)


@dataclass(frozen=True, eq=False)
class Batch(Generic[ProposalT]):
    """Draws of a proposal and their datasets: all, failed ones too, or those that are `near`."""

    proposal: ProposalT
    pairs: Pairs
    near: Ball | None = None


@dataclass(frozen=True, eq=False)
class Rounds:
    """Simulates rounds from `datasets`, and keeps the share `nearest` to the observation of each.

    Choosing pairs by their data alone leaves the posterior as it is.
    """

    context: Context
    datasets: Datasets
    rng: np.random.Generator
    nearest: float = 1.0

    def run(
        self,
        proposal: ProposalT,
        learn: Callable[[Batch[ProposalT]], ProposalT],
        size: int,
        most: int,
        *,
        time_share: float = 1.0,
        until: Callable[[ProposalT, ProposalT], bool] | None = None,
        simulate: Callable[[ProposalT, int], Batch[ProposalT]] | None = None,
    ) -> ProposalT:
        """The proposal after at most `most` rounds of `size` datasets.

        They also end when `until` holds of two successive proposals, or when this share of the
        time that is left has gone. `simulate` stands in for this class's own.
        """
        started = time.monotonic()
        for left in reversed(range(most)):
            before, proposal = proposal, learn((simulate or self.simulate)(proposal, size))
            if (until and until(before, proposal)) or not left or self._used(time_share, started):
                break
        return proposal

    def simulate(self, proposal: ProposalT, size: int) -> Batch[ProposalT]:
        """One round. It is smaller if time runs out, or if it would not fit into memory."""
        problem = self.context.problem
        source = problem.prior if proposal.is_prior else proposal
        values = problem.prior.dim + self.datasets.cost * math.prod(problem.x_shape)
        room = max(SETTINGS.most_values // values, SETTINGS.fewest_held)
        size = min(size, int(room / self.nearest))
        if self.nearest == 1:
            return Batch(proposal, self.datasets.draw(source, size, self.rng))
        near, kept = None, []
        for piece in np.array_split(np.arange(size), -(-size // (room // SETTINGS.pieces))):
            pairs = self.datasets.draw(source, len(piece), self.rng)
            if near is None:
                distance = Distance.fit(pairs.x, problem.x_observed, SETTINGS.scale_quantile, True)
                near = Ball.holding(self.nearest, pairs.x, distance)
            kept.append(pairs[near(pairs.x)])
            if self.is_late:
                break
        return Batch(proposal, self.datasets.joined(kept), near)

    @property
    def is_late(self) -> bool:
        """Whether the time for simulating is over."""
        return self._used(1, time.monotonic())

    def _used(self, share: float, started: float) -> bool:
        """Whether that share of the time from `started` to the deadline has gone.

        Whoever asks then leaves work undone, so the run counts as cut short.
        """
        runner = self.context.runner
        deadline = runner.deadline or self.context.deadline
        is_over = deadline is not None and time.monotonic() > started + share * (deadline - started)
        runner.cut_short |= is_over
        return is_over
