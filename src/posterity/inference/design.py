"""What a trained estimator knows of its problem's datasets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from posterity.archive import storable
from posterity.archive.probes import Probe, example_count
from posterity.arrays import Floats, as_data, failed_rows
from posterity.checks import FEWEST_CASES
from posterity.errors import InputError
from posterity.labels import Axes
from posterity.simulation import Runner
from posterity.simulation.datasets import simulations_per_dataset
from posterity.simulation.jobs.ragged import RaggedError
from posterity.simulation.objects import ObjectSummary
from posterity.simulation.summaries import summarise

_FEWEST_SIMULATED = 4
"""Examples. Where the checks can spare fewer, made-up ones probe the summary instead."""


@storable("trained.design")
@dataclass(frozen=True, eq=False)
class DatasetDesign:
    """What the datasets of a problem look like, so that new ones can be used without it."""

    shape: tuple[int, ...]
    """Of one simulation."""
    names: tuple[str, ...] | None
    replicates: bool
    summary: Callable[[Floats], Any] | None
    batched: bool
    bundle: dict[str, Any] | None
    """A PEtab problem's files, from which its likelihood is built again."""
    axes: Axes = ()
    """The labels of one simulation, if the problem's observation had any."""
    summary_axes: Axes = ()
    examples: Floats | None = None
    """Some simulations before their summary, to probe it with. Files of 0.1.0 have none."""

    @classmethod
    def of(cls, runner: Runner) -> "DatasetDesign":
        problem: Any = runner.problem
        try:
            examples = _examples(runner)
        except RaggedError:
            summary = ObjectSummary(problem.summary, problem.batched, problem.observed)
            labels = problem.summary_axes, problem.summary_axes, problem.x_observed[None]
            return cls(problem.x_shape, None, False, summary, problem.batched, None, *labels)
        return cls(
            problem.data_shape,
            problem.data_names,
            problem.replicates,
            problem.summary,
            problem.batched,
            problem.bundle() if hasattr(problem, "bundle") else None,
            axes=problem.axes,
            summary_axes=problem.summary_axes,
            examples=examples,
        )

    def datasets(self, x: Any, many: bool = False) -> tuple[Floats, bool]:
        """x with a leading axis of datasets, and whether it came without one.

        An object that only the summary can read is one dataset, unless there are `many`: a list
        of them, or an array of their summaries.
        """
        if isinstance(self.summary, ObjectSummary) and not (many and isinstance(x, np.ndarray)):
            read = partial(self.summary.of_data, replicates=self.replicates)
            x = list(map(read, x)) if many else read(x)
        data = as_data(x, "x", self.axes, self.names)
        if np.isinf(data).any():
            raise InputError("x has an infinite value; use NaN for a missing one")
        axes = self.replicates + len(self.shape)
        is_column = data.ndim > self.replicates and data.shape[-1] == 1
        if math.prod(self.shape) == 1 and not is_column:
            data = data.reshape(data.shape + self.shape)
        batch = data[None] if data.ndim == axes else data
        if batch.ndim != axes + 1 or batch.shape[1 + self.replicates :] != self.shape:
            one = f"any number of rows of shape {self.shape}" if self.replicates else self.shape
            raise InputError(f"x has shape {data.shape}, but one dataset has {one}")
        if batch.size == 0:
            raise InputError("x holds no values")
        if self.bundle is not None and "censoring" in self.bundle:
            from posterity.petab.noise import with_stand_ins

            batch = with_stand_ins(batch, self.bundle["censoring"])
        return batch, data.ndim == axes

    def summaries(self, batch: Floats) -> Floats:
        """Datasets as the method saw them."""
        rows = self.summarise(batch.reshape(-1, *self.shape))
        return rows.reshape(*batch.shape[: 1 + self.replicates], *rows.shape[1:])

    def summarise(self, simulations: Floats) -> Floats:
        return summarise(self.summary, self.batched, simulations, self.summary_axes)

    @property
    def trusts_summary(self) -> bool:
        """Whether there is a summary, and no record to hold it against."""
        return self.summary is not None and self.examples is None


def probes(design: DatasetDesign) -> dict[str, Probe]:
    if design.summary is None or design.examples is None:
        return {}
    if isinstance(design.summary, ObjectSummary) and design.summary.example is not None:
        return {"summary": Probe(design.summary.of_example, design.examples[:1])}
    return {"summary": Probe(design.summarise, design.examples)}


def _examples(runner: Runner) -> Floats:
    """Simulations from all over the prior, as far as the checks can spare them."""
    problem, size = runner.problem, math.prod(runner.problem.data_shape)
    observed = problem.observed.reshape(-1, *problem.data_shape)[:1]
    if problem.summary is None:
        return observed[:0]
    spare = (runner.remaining - FEWEST_CASES * simulations_per_dataset(problem)) // 4
    count = min(spare, example_count(size))
    if problem.simulator is not None and spare >= _FEWEST_SIMULATED:
        simulated = runner.simulate_raw(problem.prior.sample(count))
        return np.concatenate([observed, simulated[~failed_rows(simulated)]])
    # The observation may be a placeholder, such as zeros. Small values are safe to index with.
    ramp = np.linspace(0.1, 0.9, size).reshape(observed.shape)
    return np.concatenate([observed, 0.6 * observed, ramp, 1 + ramp])
