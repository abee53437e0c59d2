"""The one source of pairs (θ, x), for methods and checks alike.

A dataset is shaped as the observation. With replicates it takes one simulation for each observed
row, and fails if any of them does. A failed dataset is NaN throughout, and stays among the pairs.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.results import Distribution
from posterity.simulation.missing import Mask, informative_missing, masked
from posterity.simulation.runner import Runner
from posterity.simulation.spec import ProblemSpec

FEWEST_PAIRS = 20
"""With fewer, nothing would be left to train on once some are held out."""
_MOST_PIECES, _SMALLEST_PIECE = 10, 50
"""The deadline is looked at between pieces, of which the first is enough to fit to."""


def simulations_per_dataset(problem: ProblemSpec) -> int:
    """With replicates, one for each observed row that is not missing altogether."""
    if not problem.replicates:
        return 1
    # The observation of a problem that is only trained on may be NaN throughout.
    return int((~failed_rows(problem.x_observed)).sum()) or len(problem.x_observed)


def require_successes(x: Floats) -> None:
    """Refuse simulations of which too few are left to learn from."""
    if (count := int((~failed_rows(x)).sum())) < FEWEST_PAIRS:
        raise InputError(
            f"only {count} of {len(x):,} simulated datasets did not fail, and a fit needs "
            f"{FEWEST_PAIRS}; raise simulations or max_time, or narrow the prior"
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    """Parameters, and a dataset for each. Index it as an array for some of the pairs."""

    theta: Floats
    x: Floats
    """The datasets, with NaN for failures and for masked values."""
    simulations: Floats
    """Those behind x, unmasked: (datasets, rows, *x_shape). Without replicates there is one row."""
    was_run: Mask
    """Which of those rows were simulated. The others are NaN."""
    missing: Mask
    """The values that the observation lacks, in its shape; none if the pairs are not masked."""
    mask: Mask
    """The patterns that were hidden in x, which the datasets take in turn."""
    later: Callable[[], Iterator["Pairs"]] | None = None
    """The blocks that follow, if these pairs are only the first of a stream."""

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: slice | NDArray) -> "Pairs":
        names = ("theta", "x", "simulations", "was_run")
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def are_sets(self) -> bool:
        """Whether each dataset is a set of replicates, with their axis first."""
        return self.x.ndim == self.simulations.ndim

    @property
    def singles(self) -> tuple[Floats, Floats]:
        """(θ, x) with a row for each simulation, unmasked."""
        if self.was_run.shape[1] == 1:
            return self.theta, self.simulations[:, 0]
        theta = np.repeat(self.theta, self.was_run.sum(axis=1), axis=0)
        return theta, self.simulations[self.was_run]

    @property
    def successful(self) -> "Pairs":
        """Without the failed datasets. That selects on x alone, and so biases no posterior."""
        return self[~failed_rows(self.x)]


@dataclass(frozen=True)
class Datasets:
    """Simulates datasets like the observation through `runner`, within its budget and deadline."""

    runner: Runner
    single: bool = False
    """Whether a dataset is one simulation even with replicates, as a likelihood is learned from."""
    masked: bool = True
    """Whether to hide the values that the observation lacks; see `missing_mask`."""
    any_size: bool = False
    """Whether `draw` gives sets of random size, from one replicate to as many as were observed."""

    @property
    def are_sets(self) -> bool:
        """Whether a dataset is a set of replicates, with their axis first."""
        return self.runner.problem.replicates and not self.single

    @property
    def cost(self) -> int:
        """The simulations in one dataset of full size."""
        return simulations_per_dataset(self.runner.problem) if self.are_sets else 1

    def affordable(self, reserved: int = 0) -> int:
        """How many datasets the budget still holds, beside `reserved` ones."""
        return max(self.runner.remaining // self.cost - reserved, 0)

    def require(self, datasets: int = FEWEST_PAIRS, method: str = "this method") -> None:
        """Refuse a budget too small for this many datasets."""
        if self.affordable() < datasets:
            each = f" with {self.cost} replicates; 'nle' and 'nre' need fewer"
            raise InputError(
                f"simulations must be at least {datasets * self.cost:,} for {method}"
                + each * (self.cost > 1)
            )

    @property
    def out_of_time(self) -> bool:
        """Whether the time for simulating is over.

        Whoever asks then leaves work undone, so the run is marked as cut short.
        """
        deadline = self.runner.deadline
        is_over = deadline is not None and time.monotonic() > deadline
        self.runner.cut_short |= is_over
        return is_over

    def at(self, theta: Floats, until_deadline: bool = False) -> Pairs:
        """A dataset for each row of θ, or with `until_deadline` for as many as time allows."""
        return self._simulate(theta, np.full(len(theta), self.cost), until_deadline)

    def draw(self, source: Distribution, n: int, rng: np.random.Generator) -> Pairs:
        """`n` pairs with θ from `source`, or fewer if the deadline comes first.

        Single simulations of the prior come from the runner's one table, which all methods share
        and which holds those that the user supplied. With `any_size`, there are as many sets as
        cost the same as `n` of full size.
        """
        prior = self.runner.problem.prior
        if n == 0:
            return self.at(np.empty((0, prior.dim)))
        if source is prior and self.cost == 1:
            return self._pairs(*self.runner.from_prior(n), 1)
        sizes = np.full(n, self.cost)
        if self.any_size and self.are_sets:
            sizes = np.r_[self.cost, rng.integers(1, self.cost + 1, 2 * n)]
            sizes = sizes[np.cumsum(sizes) <= n * self.cost]
        return self._simulate(source.sample(len(sizes), seed=rng), sizes, True)

    def from_prior(self, rng: np.random.Generator) -> Pairs:
        """All that the budget holds."""
        return self.draw(self.runner.problem.prior, self.affordable(), rng)

    def sharded(self, rng: np.random.Generator) -> Pairs:
        """As `from_prior`, but what is too much for memory waits on disk, in `Pairs.later`."""
        if self.are_sets:
            return self.from_prior(rng)
        shards = self.runner.prior_shards(self.affordable())
        first = self._pairs(*shards[0], 1)

        def later() -> Iterator[Pairs]:
            return (self._pairs(*shards[at], 1, first.mask) for at in range(1, len(shards)))

        return dataclasses.replace(first, later=later if len(shards) > 1 else None)

    def online(self, block: int, rng: np.random.Generator) -> Pairs:
        """A `block` of pairs from the prior. Those in `Pairs.later` are simulated when read."""

        def draw() -> Pairs:
            return self.draw(self.runner.problem.prior, min(block, self.affordable()), rng)

        def later() -> Iterator[Pairs]:
            while self.affordable() >= FEWEST_PAIRS and len(more := draw()) >= FEWEST_PAIRS:
                yield self._assembled(more.theta, more.simulations, more.was_run, first.mask)

        first = draw()
        return dataclasses.replace(first, later=later)

    def of_rows(self, theta: Floats, x: Floats, sizes: NDArray[np.intp]) -> Pairs:
        """From a row of θ and x for each simulation, in datasets of these sizes."""
        return self._pairs(theta[np.cumsum(sizes) - sizes], x, sizes)

    def joined(self, parts: Sequence[Pairs]) -> Pairs:
        """Several draws as one, under one mask."""
        names = ("theta", "simulations", "was_run")
        theta, rows, was_run = (np.concatenate([getattr(p, name) for p in parts]) for name in names)
        return self._assembled(theta, rows, was_run)

    def _simulate(self, theta: Floats, sizes: NDArray[np.intp], until_deadline: bool) -> Pairs:
        rows = np.repeat(theta, sizes, axis=0)
        if not len(rows):
            return self._pairs(theta, np.empty((0, *self.runner.problem.x_shape)), sizes)
        count = len(rows) // (_SMALLEST_PIECE * self.cost) if until_deadline else 1
        pieces: list[Floats] = []
        given = self._covariates(sizes)
        for piece in np.array_split(np.arange(len(rows)), np.clip(count, 1, _MOST_PIECES)):
            if pieces and self.out_of_time:
                break
            covariates = None if given is None else given[piece]
            pieces.append(self.runner.simulate(rows[piece], covariates))
        x = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
        sizes = sizes[np.cumsum(sizes) <= len(x)]
        return self._pairs(theta[: len(sizes)], x[: sizes.sum()], sizes)

    def _covariates(self, sizes: NDArray[np.intp]) -> Floats | None:
        """A set takes those of the observed trials in order, and single trials take them evenly."""
        problem = self.runner.problem
        if problem.covariates is None:
            return None
        table, count = problem.covariates[~failed_rows(problem.x_observed)], int(sizes.sum())
        if self.are_sets:
            return table[np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)]
        return table[np.resize(np.random.default_rng(0).permutation(len(table)), count)]

    def _pairs(
        self, theta: Floats, x: Floats, sizes: NDArray[np.intp] | int, mask: Mask | None = None
    ) -> Pairs:
        """From the simulations x, in runs of these sizes that share a θ."""
        if not self.are_sets:
            return self._assembled(theta, x[:, None], np.ones((len(x), 1), bool), mask)
        observed = self.runner.problem.x_observed
        # Rows that the observation lacks altogether are the last to be filled.
        place = failed_rows(observed).argsort(kind="stable").argsort()
        was_run = place < np.broadcast_to(sizes, len(theta))[:, None]
        if was_run.all():
            return self._assembled(theta, x.reshape(len(theta), *observed.shape), was_run, mask)
        rows = np.full((len(theta), *observed.shape), np.nan)
        rows[was_run] = x
        return self._assembled(theta, rows, was_run, mask)

    def _assembled(
        self, theta: Floats, rows: Floats, was_run: Mask, mask: Mask | None = None
    ) -> Pairs:
        x = rows if self.are_sets else rows[:, 0]
        if self.are_sets:
            is_nan = np.isnan(rows).all(axis=tuple(range(2, rows.ndim)))
            failed = (is_nan & was_run).any(axis=1)
            x = masked(x, failed.reshape(-1, *[1] * (x.ndim - 1)))
        missing = np.isnan(self.runner.problem.x_observed) & self.masked
        mask = self._mask(x, missing) if mask is None else mask
        x = masked(x, mask if len(mask) == 1 else mask[np.arange(len(x)) % len(mask)])
        return Pairs(theta, x, rows, was_run, missing, mask)

    def _mask(self, x: Floats, missing: Mask) -> Mask:
        """A single simulation stands for each observed row in turn, and lacks what that lacks."""
        patterns = missing.reshape(-1, *x.shape[1:])
        patterns = patterns[~patterns.reshape(len(patterns), -1).all(axis=1)]
        if not patterns.any():
            return np.zeros((1, *x.shape[1:]), bool)
        return patterns & ~informative_missing(x)
