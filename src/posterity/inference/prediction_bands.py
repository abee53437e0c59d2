"""A prediction's means and quantiles over its draws, and their table."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posterity.arrays import Floats, quiet_nan
from posterity.inference.predict import Plan
from posterity.petab.simulator import slices
from posterity.results.summary import STATISTICS
from posterity.robust import column_quantiles
from posterity.tables.writing import write_table

_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
_VALUES_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Bands:
    """`values` has the axes (condition, output, time), and last the `STATISTICS` and a count.

    The count is of the draws that have a finite value there. The others are left out.
    """

    conditions: Sequence[str]
    outputs: Sequence[str]
    times: Floats
    values: Floats

    @classmethod
    def solved(
        cls, plan: Plan, theta: Floats, rng: np.random.Generator, workers: int | None
    ) -> tuple["Bands", int]:
        """And the number of failed solves. Only a few conditions' draws are held at a time."""
        request, parts, failed = plan.request, [], 0
        size = len(theta) * len(request.outputs) * len(request.times)
        for some in slices(len(request.cases), _VALUES_AT_ONCE // size):
            own = dataclasses.replace(plan, request=request.part(some))
            values, count = own.solve(theta, rng, workers)
            parts.append(over_draws(values))
            failed += count
        labels = [case.label for case in request.cases]
        return cls(labels, plan.labels, request.times, np.concatenate(parts)), failed

    @property
    def quantiles(self) -> Floats:
        """The last axis has those at 2.5%, 25%, 50%, 75% and 97.5%."""
        return self.values[..., 2:-1]

    def write(self, path: Path) -> None:
        """A row for each value that any draw has."""
        rows = (
            (str(condition), output, time, *row[:-1], int(row[-1]))
            for condition, outputs in zip(self.conditions, self.values, strict=True)
            for output, course in zip(self.outputs, outputs, strict=True)
            for time, row in zip(self.times.tolist(), course.tolist(), strict=True)
            if row[-1]
        )
        write_table(path, ["condition", "output", "time", *STATISTICS, "draws"], rows)


def over_draws(values: Floats) -> Floats:
    """`Bands.values`, of an array (draw, condition, output, time)."""
    found = np.empty((*values.shape[1:], len(STATISTICS) + 1))
    for place in np.ndindex(values.shape[1:3]):
        is_finite = np.isfinite(own := values[:, *place])
        own = np.where(is_finite, own, np.nan)
        with quiet_nan():
            moments = np.nanmean(own, axis=0), np.nanstd(own, axis=0, ddof=1)
        quantiles = column_quantiles(own, _LEVELS)
        found[place] = np.column_stack([*moments, *quantiles, is_finite.sum(axis=0)])
    return found
