"""Simulated datasets to hold an observation against: is it typical, and are its like calibrated?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.calibration import mean_test, width_test
from posterity.checks.evidence import (
    FALSE_ALARMS,
    LOG_WIDTH,
    SHIFT,
    finding_of,
    listed,
    shift_errors,
    width_errors,
)
from posterity.checks.features import Scale, column_quantiles, squared_distances
from posterity.checks.ranks import normal_scores
from posterity.results import Finding, Status

FEWEST_SIMULATIONS = 50
_MOST_SIMULATIONS = 1500
_MOST_VALUES = 5_000_000
_FAR = 2.0
_RANGE_MARGIN = 0.4
_CONFLICT_ADVICE = (
    "Check the data's units and order, the simulator and the prior: "
    "an estimator cannot be trusted on data unlike those it learned from."
)


@storable("checks.typicality")
@dataclass(frozen=True, eq=False)
class Typicality:
    """The MMD test of one dataset against simulated ones (Schmitt et al. 2023).

    For one dataset the biased MMD grows as its mean kernel to the simulations falls. That mean is
    read as a distance, so that it also tells how far off the dataset is. The null distribution is
    that of each simulation against the others.
    """

    scale: Scale
    points: Floats
    bandwidth: float
    null: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Typicality":
        """From simulated datasets, one flat row each."""
        rows = rows[: max(min(_MOST_SIMULATIONS, _MOST_VALUES // rows.shape[1]), 200)]
        scale = Scale.of(rows)
        points = scale(rows)
        distances = squared_distances(points, points)
        np.fill_diagonal(distances, np.inf)
        nearest = distances.min(axis=1)
        bandwidth = max(float(np.median(nearest[np.isfinite(nearest)])), 0.01)
        return cls(scale, points, bandwidth, np.sort(_soft_nearest(distances, bandwidth)))

    def findings(self, rows: Floats, names: Sequence[str] = ()) -> list[Finding]:
        """One finding for each observed row. `names` are those of its columns, if known."""
        points = self.scale(rows)
        distances = _soft_nearest(squared_distances(points, self.points), self.bandwidth)
        further = len(self.null) - np.searchsorted(self.null, distances)
        usual = max(self.null[int(0.99 * len(self.null))], 0.25)
        least, most = column_quantiles(self.points, np.array([0.0, 1.0]))
        margin = _RANGE_MARGIN * np.maximum(most - least, 5)
        beyond = (points < least - margin) | (points > most + margin)
        names = names or [f"value {index + 1}" for index in range(rows.shape[1])]
        return [
            self._finding(count, ratio, [names[i] for i in np.flatnonzero(columns).tolist()])
            for count, ratio, columns in zip(further, distances / usual, beyond, strict=True)
        ]

    def _finding(self, further: int, ratio: float, beyond: list[str]) -> Finding:
        p_value = (1 + int(further)) / (1 + len(self.null))
        values = {"p_value": p_value, "distance": float(ratio)}
        count = f"{len(self.null):,} simulations"
        if beyond:
            message = f"The observation lies far outside the range of {count}, in {listed(beyond)}."
            return Finding("typicality", "failed", message, _CONFLICT_ADVICE, values, "both")
        is_rare = further == 0 or p_value <= FALSE_ALARMS["typicality"]
        if is_rare and ratio > _FAR:
            message = (
                f"The observation is unlike all {count}: it lies {ratio:.1f} times as far from "
                "them as the oddest 1% do."
            )
            status: Status = "failed" if ratio > 1.5 * _FAR else "doubtful"
            return Finding("typicality", status, message, _CONFLICT_ADVICE, values, "both")
        if p_value < 0.01:
            message = f"The observation is at the edge of the {count} (p = {p_value:.3f})."
            return Finding("typicality", "note", message, values=values)
        message = f"The observation is typical of the simulations (p = {p_value:.2f})."
        return Finding("typicality", "passed", message, values=values)


def typicality_finding(simulated: Floats, observed: Floats) -> Finding:
    """The test of one flat observation against rows of simulations that succeeded."""
    if len(simulated) < FEWEST_SIMULATIONS:
        advice = "Raise the number of simulations."
        return Finding("typicality", "doubtful", "Too few simulations succeeded.", advice)
    return Typicality.of(simulated).findings(observed[None])[0]


def _soft_nearest(squared: Floats, bandwidth: float) -> Floats:
    """The distance whose Gaussian kernel is the sum of those of each row's distances."""
    squared = np.minimum(squared, 1e12)
    nearest = squared.min(axis=1)
    exponents = np.maximum((nearest[:, None] - squared) / bandwidth, -50).astype(np.float32)
    total = np.exp(exponents).sum(axis=1) / squared.shape[1]
    return np.sqrt(nearest - bandwidth * np.log(np.minimum(total, 1)))


@storable("checks.neighbours")
@dataclass(frozen=True, eq=False)
class Neighbours:
    """Calibration among the tenth of the test cases whose data are nearest to an observation's."""

    names: tuple[str, ...]
    scale: Scale
    points: Floats
    z: Floats

    @classmethod
    def of(cls, rows: Floats, pit: Floats, names: Sequence[str]) -> "Neighbours":
        scale = Scale.of(rows)
        return cls(tuple(names), scale, scale(rows), normal_scores(pit))

    def findings(self, rows: Floats) -> list[Finding]:
        """One finding for each observed row."""
        return [self.finding(self.z[cases]) for cases in self.nearest(rows, self.points)]

    def nearest(self, rows: Floats, points: Floats) -> NDArray[np.intp]:
        """For each observed row, the cases to judge it by, of those at these scaled `points`."""
        count = max(len(points) // 10, 50)
        distances = squared_distances(self.scale(rows), points)
        return np.argpartition(distances, count, axis=1)[:, :count]

    def finding(self, z: Floats) -> Finding:
        """On the normal scores of some cases' ranks."""
        level = FALSE_ALARMS["local-calibration"] / 2
        errors = shift_errors(*mean_test(z), self.names, level, 2 * SHIFT)
        errors += width_errors(*width_test(z), self.names, level, 2 * LOG_WIDTH)
        cases, values = f"the {len(z)} test cases most like the observation", {"cases": len(z)}
        if not errors:
            message = f"No gross error shows among {cases}."
            return Finding("local-calibration", "passed", message, values=values)
        advice = "Use a sequential method, or train on more simulations."
        return finding_of("local-calibration", errors, f"Among {cases}", advice, values)
