"""Datasets as ABC compares them: flat vectors of summaries, less those of the observation."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.methods.abc.originals import Originals
from posterity.methods.abc.runs import independent
from posterity.methods.abc.summaries import Summary
from posterity.methods.base import Context
from posterity.samplers.particles import Particles
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import Datasets, Pairs, simulations_per_dataset
from posterity.simulation.missing import Mask, masked


@dataclass(frozen=True)
class SummarySimulatorSettings:
    levels: tuple[float, ...] = (0.1, 0.25, 0.5, 0.75, 0.9)
    """The quantiles of replicates, which show skew and tails that two moments miss."""
    most_correlated: int = 10
    """The correlations of more columns would outnumber all the other summaries."""
    batch_values: int = 4_000_000
    """32 MB of datasets at a time."""
    largest: float = 1e100
    """Values are clipped here, so that their squares stay finite."""
    examples: tuple[int, int] = (50, 1000)
    """The fewest and the most datasets that are kept for the check of typicality."""
    example_values: int = 20_000_000
    """Within those limits, they take at most 160 MB."""
    most_originals: int = 100_000
    """The latest datasets that are kept whole beside their summaries, in half of that memory."""


SETTINGS = SummarySimulatorSettings()


def default_budget(problem: ProblemSpec) -> int:
    """100,000 datasets, or a million from a compiled model; fewer where each is large."""
    cost = simulations_per_dataset(problem)
    datasets = 1_000_000 if problem.compiled else 100_000
    values = max(cost * math.prod(problem.x_shape), 1)
    return max(min(datasets // math.isqrt(cost), 200_000_000 // values), 10_000) * cost


class SummarySimulator:
    """Summarises what `Datasets` gives, in batches. A failed dataset is NaN throughout.

    Every batch must be summarised alike, so it keeps one mask of missing data for them all: the
    values that the observation lacks, but see `unmask`.
    """

    def __init__(self, context: Context) -> None:
        problem = context.problem
        self.context, self.prior = context, problem.prior
        self.datasets = Datasets(context.runner, masked=False)
        self.examples: Floats | None = None
        """The first datasets from the prior, whole."""
        self.is_shortened = False
        """Whether datasets were too long to keep, so that only fixed features of them are."""
        self.reserved = 0
        """Datasets that `remaining` holds back for a later stage."""
        rows = problem.x_observed.reshape(-1, *problem.x_shape)
        self._present = ~failed_rows(rows)
        self._rows = rows[self._present]
        self._mask = np.isnan(self._rows)
        self._rng = context.rng("datasets")
        if not len(self._rows):
            raise InputError("observed: every value is missing")
        is_single = len(self._rows) == 1
        self.summarise_by(_flat if is_single else replicate_summaries, is_whole=is_single)

    def summarise_by(self, summary: Callable[[Floats], Floats], is_whole: bool = False) -> None:
        """Reduce datasets, shaped (n, rows, *x_shape), by this function from now on.

        It `is_whole` if its first columns are all the values of a dataset of one simulation.
        """
        observed, self.is_whole = summary(self._rows[None])[0], is_whole
        self._summary, self._seen = summary, ~np.isnan(observed)
        self.observed = observed[self._seen]
        most = min(SETTINGS.most_originals, SETTINGS.example_values // (2 * self._rows.size))
        self._originals = None if is_whole else Originals(most, self._rows.shape)

    def summarise_further(self, summary: Summary) -> None:
        """Pass what `differences` gives at present through this function from now on."""
        differences = copy.copy(self).differences
        self.summarise_by(lambda data: summary(differences(data)))

    def unmask(self, informative: Mask) -> None:
        """Take it as data that the observation lacks any of these values of a simulation."""
        telling = np.isnan(self._rows) & informative
        self._mask = np.isnan(self._rows) & ~informative

        def with_mismatches(data: Floats) -> Floats:
            """A simulation that has such a value counts as one that lacks an observed value."""
            return np.hstack([_flat(data), np.where(np.isnan(data[:, telling]), 0, np.nan)])

        if len(self._rows) == 1 and telling.any():
            self.summarise_by(with_mismatches, is_whole=True)

    def restored(self, u: Floats, differences: Floats) -> tuple[NDArray[np.intp], Floats]:
        """The rows whose datasets are known, and those, shaped as `whole_observed` is."""
        if self._originals is not None:
            rows, data = self._originals.of(u, differences)
            return rows, data if self.datasets.are_sets else data[:, 0]
        values, seen = np.repeat(self._rows, len(u), axis=0), ~np.isnan(self._rows[0])
        values[:, seen] += differences[:, : seen.sum()]
        return np.arange(len(u)), values[:, None] if self.datasets.are_sets else values

    @property
    def whole_observed(self) -> Floats:
        """The observation as one dataset, without any replicates that it lacks altogether."""
        return self._rows[None] if self.datasets.are_sets else self._rows

    @property
    def has_missing(self) -> bool:
        return bool(np.isnan(self._rows).any())

    @property
    def remaining(self) -> int:
        return self.datasets.affordable(self.reserved)

    @property
    def spent(self) -> int:
        return self.context.runner.spent // self.datasets.cost

    @property
    def batch(self) -> int:
        """The most datasets to hold in memory at once."""
        return max(SETTINGS.batch_values // self._rows.size, 1)

    def raw_from_prior(self, n: int) -> tuple[Floats, Floats]:
        """θ from the prior, and datasets shaped (n, rows, *x_shape)."""
        pairs = self.datasets.draw(self.prior, n, self._rng)
        held = pairs.x[:0] if self.examples is None else self.examples
        most = int(np.clip(SETTINGS.example_values // self._rows.size, *SETTINGS.examples))
        if len(held) < most:
            self.examples = np.concatenate([held, pairs.x[: most - len(held)]])
        return pairs.theta, self._as_rows(pairs)

    def from_prior(self, n: int) -> Particles:
        """`n` summarised datasets, or fewer if time runs out."""
        u, x = [np.empty((0, self.prior.dim))], [np.empty((0, len(self.observed)))]
        for start in range(0, n, self.batch):
            theta, data = self.raw_from_prior(min(self.batch, n - start))
            u.append(self.prior.to_real(theta, self._rng))
            x.append(self._kept(u[-1], data))
            if self.context.out_of_time:
                break
        return independent(np.concatenate(u), np.concatenate(x))

    def at(self, u: Floats) -> Floats:
        """One summarised dataset at each point of ℝᵈ."""
        parts = [np.empty((0, len(self.observed)))]
        for start in range(0, len(u), self.batch):
            own = u[start : start + self.batch]
            pairs = self.datasets.at(self.prior.from_real(own))
            parts.append(self._kept(own, self._as_rows(pairs)))
        return np.concatenate(parts)

    def differences(self, data: Floats) -> Floats:
        """The summaries of datasets shaped (n, rows, *x_shape), less the observed ones."""
        x = self._summary(data)[:, self._seen] - self.observed
        # Scaling would blow a constant's rounding errors up into noise.
        x[np.abs(x) <= 1e-14 * np.abs(self.observed)] = 0
        x[failed_rows(data)] = np.nan
        return x

    def _kept(self, u: Floats, data: Floats) -> Floats:
        """The `differences` of datasets, by which `restored` finds them again."""
        x = self.differences(data)
        if self._originals is not None:
            self._originals.add(u, x, data)
        return x

    def _as_rows(self, pairs: Pairs) -> Floats:
        rows = pairs.x.reshape(pairs.simulations.shape)
        rows = rows if self._present.all() else rows[:, self._present]
        return np.clip(masked(rows, self._mask), -SETTINGS.largest, SETTINGS.largest)


def _flat(data: Floats) -> Floats:
    return data.reshape(len(data), math.prod(data.shape[1:]))


@np.errstate(invalid="ignore", divide="ignore")
def replicate_summaries(data: Floats) -> Floats:
    """Each column's mean, standard deviation and five quantiles; of several, its count too.

    Up to ten columns also give their correlations.
    """
    data = data.reshape(*data.shape[:2], -1)
    counts = np.sum(~np.isnan(data), axis=1, keepdims=True)
    mean = np.nansum(data, axis=1, keepdims=True) / counts
    centred = np.nan_to_num(data - mean)
    sd = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / counts)
    sd[sd < 1e-12 * np.abs(mean)] = 0
    ranks = np.rint(np.array(SETTINGS.levels)[:, None] * np.maximum(counts - 1, 0)).astype(int)
    parts = [mean, sd, np.take_along_axis(np.sort(data, axis=1), ranks, axis=1)]
    if data.shape[2] > 1:
        parts.append(counts)
    if 1 < data.shape[2] <= SETTINGS.most_correlated:
        unit = np.where(sd > 0, centred / (sd * np.sqrt(counts)), 0)
        first, second = np.triu_indices(data.shape[2], 1)
        parts.append((unit.mT @ unit)[:, first, second])
    return np.hstack([_flat(part) for part in parts])
