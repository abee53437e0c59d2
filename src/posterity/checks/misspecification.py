"""Model misspecification: the MMD test of one dataset against simulated ones (Schmitt et al. 2023).

For one dataset x, the biased MMD² is a constant less twice the mean of k(x, xᵢ) over simulations.
With the kernel k = exp(−d² / h), the statistic here is D = √(−h ln mean k), which orders datasets
as the MMD does, and also reads as a distance. The bandwidth h is the median squared distance to a
nearest neighbour. The null distribution is that of each simulation against the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.features import Scale
from posterity.checks.thresholds import THRESHOLDS
from posterity.distance import squared_distances
from posterity.results import Finding, Status
from posterity.robust import column_quantiles
from posterity.text import listed


@dataclass(frozen=True)
class TypicalitySettings:
    """Distances are on the `Scale` of the simulations, in about their standard deviations."""

    fewest_simulations: int = 50
    """With fewer, the largest of them says little of how far an ordinary dataset can lie."""
    most_simulations: int = 1500
    """They resolve a p-value of 0.001, and the cost grows as their square."""
    most_values: int = 5_000_000
    """Bounds the size of a saved estimator, unless that leaves fewer than the next."""
    always_kept: int = 200
    least_bandwidth: float = 0.01
    """Discrete data repeat, so the distance to a nearest neighbour can be zero."""
    edge: float = 0.01
    """A p-value below this gets a note. The D at this level is the unit of the next two."""
    doubtful: float = 2.0
    """Some honest dataset is always the furthest, so being rare is not enough: it must be far."""
    failing: float = 3.0
    least_unit: float = 0.25
    """Where simulations lie dense, a small gap in them is no sign of misspecification."""
    range_margin: float = 0.4
    """One wild value among many hardly moves D, so each must lie this near to its own range."""
    least_range: float = 5.0
    """That of a hundred normal values, for a column that is bounded or nearly constant."""


TYPICALITY = TypicalitySettings()
_CONFLICT_ADVICE = (
    "Check the data's units and order, the simulator and the prior: "
    "an estimator cannot be trusted on data unlike those it learned from."
)


@storable("checks.typicality")
@dataclass(frozen=True, eq=False)
class Typicality:
    """Scaled simulations as `points`, with the bandwidth h and their own sorted D as `null`."""

    scale: Scale
    points: Floats
    bandwidth: float
    null: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Typicality":
        """From simulated datasets, one flat row each."""
        affordable = min(TYPICALITY.most_simulations, TYPICALITY.most_values // rows.shape[1])
        rows = rows[: max(affordable, TYPICALITY.always_kept)]
        scale = Scale.of(rows)
        points = scale(rows)
        distances = squared_distances(points, points)
        np.fill_diagonal(distances, np.inf)
        nearest = distances.min(axis=1)
        bandwidth = max(float(np.median(nearest[np.isfinite(nearest)])), TYPICALITY.least_bandwidth)
        return cls(scale, points, bandwidth, np.sort(_kernel_distance(distances, bandwidth)))

    def findings(self, rows: Floats, names: Sequence[str] = ()) -> list[Finding]:
        """One finding for each observed row. `names` are those of its columns, if known."""
        points = self.scale(rows)
        distances = _kernel_distance(squared_distances(points, self.points), self.bandwidth)
        further = len(self.null) - np.searchsorted(self.null, distances)
        usual = max(self.null[int((1 - TYPICALITY.edge) * len(self.null))], TYPICALITY.least_unit)
        least, most = column_quantiles(self.points, np.array([0.0, 1.0]))
        margin = TYPICALITY.range_margin * np.maximum(most - least, TYPICALITY.least_range)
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
        is_rare = further == 0 or p_value <= THRESHOLDS.alpha
        if is_rare and ratio > TYPICALITY.doubtful:
            message = (
                f"The observation is unlike all {count}: it lies {ratio:.1f} times as far from "
                "them as the oddest 1% do."
            )
            status: Status = "failed" if ratio > TYPICALITY.failing else "doubtful"
            return Finding("typicality", status, message, _CONFLICT_ADVICE, values, "both")
        if p_value < TYPICALITY.edge:
            message = f"The observation is at the edge of the {count} (p = {p_value:.3f})."
            return Finding("typicality", "note", message, values=values)
        message = f"The observation is typical of the simulations (p = {p_value:.2f})."
        return Finding("typicality", "passed", message, values=values)


def typicality_finding(simulated: Floats, observed: Floats) -> Finding:
    """The test of one flat observation against rows of simulations that succeeded."""
    if len(simulated) < TYPICALITY.fewest_simulations:
        advice = "Raise the number of simulations."
        return Finding("typicality", "doubtful", "Too few simulations succeeded.", advice)
    return Typicality.of(simulated).findings(observed[None])[0]


def _kernel_distance(squared: Floats, bandwidth: float) -> Floats:
    """D for each row of squared distances, computed relative to the nearest for stability."""
    squared = np.minimum(squared, 1e12)
    nearest = squared.min(axis=1)
    exponents = np.maximum((nearest[:, None] - squared) / bandwidth, -50).astype(np.float32)
    total = np.exp(exponents).sum(axis=1) / squared.shape[1]
    return np.sqrt(nearest - bandwidth * np.log(np.minimum(total, 1)))
