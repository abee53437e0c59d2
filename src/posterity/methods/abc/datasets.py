"""Simulations as ABC compares them: flat vectors, measured from the observation."""

import copy
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.methods.abc.summaries import Summary
from posterity.methods.base import Context
from posterity.samplers.pseudo_marginal import Particles
from posterity.simulation import Problem

_LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_MOST_CORRELATED = 10
_BATCH_VALUES = 4_000_000
_LARGEST = 1e100
_EXAMPLES, _EXAMPLE_VALUES = (50, 1000), 20_000_000


def observed_rows(problem: Problem) -> Floats:
    """The observation as rows that each take one simulation, less those that are all missing."""
    rows = problem.x_observed if problem.replicates else problem.x_observed[None]
    return rows[~failed_rows(rows)]


def default_budget(problem: Problem) -> int:
    """100,000 datasets, or a million from a compiled model; fewer where each is large."""
    rows = observed_rows(problem)
    datasets = 1_000_000 if problem.compiled else 100_000
    datasets = min(datasets // math.isqrt(max(len(rows), 1)), 200_000_000 // max(rows.size, 1))
    return max(datasets, 10_000) * max(len(rows), 1)


class Datasets:
    """Draws whole datasets, and gives their summaries less the observed ones.

    Values that are missing in the observation are left out, but see `count_gaps`. A failed dataset
    is NaN throughout. With replicates, a dataset takes as many simulations as there are observed
    rows, and fails if any of them does.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.prior = context.problem.prior
        self.examples: Floats | None = None
        """The first simulations from the prior, as the runner gave them."""
        self.reserved = 0
        """Datasets that `remaining` holds back for a later stage."""
        self._rows = observed_rows(context.problem)
        self._hidden = np.isnan(self._rows)
        self._rng = context.rng("datasets")
        if not len(self._rows):
            raise InputError("observed: every value is missing")
        self.summarise_by(_flat if len(self._rows) == 1 else replicate_summaries)

    def summarise_by(self, summary: Callable[[Floats], Floats]) -> None:
        """Reduce datasets, shaped (n, rows, *x_shape), by this function from now on."""
        observed = summary(self._rows[None])[0]
        self._summary, self._seen = summary, ~np.isnan(observed)
        self.observed = observed[self._seen]

    def summarise_further(self, summary: Summary) -> None:
        """Pass what `differences` gives at present through this function from now on."""
        differences = copy.copy(self).differences
        self.summarise_by(lambda data: summary(differences(data)))

    def count_gaps(self, values: NDArray[np.bool_]) -> None:
        """Take it as data that the observation lacks any of these values of a simulation."""
        gaps = np.isnan(self._rows) & values
        self._hidden = np.isnan(self._rows) & ~values
        if self.cost == 1 and gaps.any():
            # A simulation that has such a value mismatches, like one that lacks an observed value.
            self.summarise_by(
                lambda data: np.hstack([_flat(data), np.where(np.isnan(data[:, gaps]), 0, np.nan)])
            )

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self._rows).any())

    @property
    def cost(self) -> int:
        """The simulations in one dataset."""
        return len(self._rows)

    @property
    def remaining(self) -> int:
        return max(self.context.runner.remaining // self.cost - self.reserved, 0)

    @property
    def spent(self) -> int:
        return self.context.runner.spent // self.cost

    @property
    def batch(self) -> int:
        """The most datasets to hold in memory at once."""
        return max(_BATCH_VALUES // self._rows.size, 1)

    def require(self, datasets: int, method: str) -> None:
        """Refuse a budget too small for this many datasets."""
        if self.remaining < datasets:
            each = f" ({self.cost} for each dataset)" if self.cost > 1 else ""
            raise InputError(
                f"simulations: {method} needs at least {datasets * self.cost:,} here{each}, "
                f"not {self.context.runner.remaining:,}"
            )

    def raw_from_prior(self, n: int) -> tuple[Floats, Floats]:
        """θ from the prior, and datasets shaped (n, rows, *x_shape)."""
        runner = self.context.runner
        if self.cost == 1:
            theta, x = runner.from_prior(n)
        else:
            theta = self.prior.sample(n, self._rng)
            x = runner.simulate(np.repeat(theta, self.cost, axis=0))
        held = x[:0] if self.examples is None else self.examples
        room = int(np.clip(_EXAMPLE_VALUES // self._rows[0].size, *_EXAMPLES)) - len(held)
        if room:
            self.examples = np.concatenate([held, x[:: self.cost][:room]])
        return theta, self._grouped(x)

    def from_prior(self, n: int) -> Particles:
        """`n` summarised datasets, or fewer if time runs out."""
        u, x = [np.empty((0, self.prior.dim))], [np.empty((0, len(self.observed)))]
        for start in range(0, n, self.batch):
            theta, data = self.raw_from_prior(min(self.batch, n - start))
            u.append(self.prior.to_real(theta))
            x.append(self.differences(data))
            if self.context.out_of_time:
                break
        return Particles.independent(np.concatenate(u), np.concatenate(x))

    def simulate(self, u: Floats) -> Floats:
        """The summaries of one dataset at each point of ℝᵈ."""
        parts = [np.empty((0, len(self.observed)))]
        for start in range(0, len(u), self.batch):
            theta = np.repeat(self.prior.from_real(u[start : start + self.batch]), self.cost, 0)
            parts.append(self.differences(self._grouped(self.context.runner.simulate(theta))))
        return np.concatenate(parts)

    def _grouped(self, x: Floats) -> Floats:
        data = np.where(self._hidden, np.nan, x.reshape(-1, *self._rows.shape))
        data[failed_rows(x).reshape(-1, self.cost).any(axis=1)] = np.nan
        return np.clip(data, -_LARGEST, _LARGEST)

    def differences(self, data: Floats) -> Floats:
        """The summaries of datasets shaped (n, rows, *x_shape), less the observed ones."""
        x = self._summary(data)[:, self._seen] - self.observed
        # Scaling would blow a constant's rounding errors up into noise.
        x[np.abs(x) <= 1e-14 * np.abs(self.observed)] = 0
        x[failed_rows(data)] = np.nan
        return x


def _flat(data: Floats) -> Floats:
    return data.reshape(len(data), math.prod(data.shape[1:]))


@np.errstate(invalid="ignore", divide="ignore")
def replicate_summaries(data: Floats) -> Floats:
    """Each column's mean, standard deviation and five quantiles; of several, their gaps too.

    Up to ten columns also give their correlations.
    """
    data = data.reshape(*data.shape[:2], -1)
    counts = np.sum(~np.isnan(data), axis=1, keepdims=True)
    mean = np.nansum(data, axis=1, keepdims=True) / counts
    centred = np.nan_to_num(data - mean)
    sd = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / counts)
    sd[sd < 1e-12 * np.abs(mean)] = 0
    ranks = np.rint(_LEVELS[:, None] * np.maximum(counts - 1, 0)).astype(int)
    parts = [mean, sd, np.take_along_axis(np.sort(data, axis=1), ranks, axis=1)]
    if data.shape[2] > 1:
        parts.append(counts)
    if 1 < data.shape[2] <= _MOST_CORRELATED:
        unit = np.where(sd > 0, centred / (sd * np.sqrt(counts)), 0)
        first, second = np.triu_indices(data.shape[2], 1)
        parts.append((unit.mT @ unit)[:, first, second])
    return np.hstack([_flat(part) for part in parts])
