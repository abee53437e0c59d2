"""Simulation-based calibration among the test cases whose data are nearest to the observation.

Choosing cases by their data alone keeps the ranks uniform (Prangle et al. 2014). So the tests of
`sbc.py` apply, and they see a local error that the average over all cases would dilute.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.features import Scale
from posterity.checks.ranks import normal_scores
from posterity.checks.sbc import moment_errors
from posterity.checks.thresholds import THRESHOLDS, finding_of
from posterity.distance import squared_distances
from posterity.results import Finding


@dataclass(frozen=True)
class LocalSBCSettings:
    one_in: int = 10
    """The nearest tenth of the usual 1,000 cases is local, and still shows a gross error."""
    fewest_cases: int = 50
    """With these, a shift of 0.5 standard deviations is just significant."""
    slack: float = 2.0
    """Local errors cancel in the average, so those of a good estimator exceed its global ones."""


LOCAL_SBC = LocalSBCSettings()


@storable("checks.neighbours")
@dataclass(frozen=True, eq=False)
class LocalSBC:
    """The test cases' scaled data, as `points`, and the normal scores `z` of their ranks."""

    names: tuple[str, ...]
    scale: Scale
    points: Floats
    z: Floats

    @classmethod
    def of(cls, rows: Floats, pit: Floats, names: Sequence[str]) -> "LocalSBC":
        scale = Scale.of(rows)
        return cls(tuple(names), scale, scale(rows), normal_scores(pit))

    def findings(self, rows: Floats) -> list[Finding]:
        """One finding for each observed row."""
        return [self.finding(self.z[cases]) for cases in self.nearest(rows, self.points)]

    def nearest(self, rows: Floats, points: Floats) -> NDArray[np.intp]:
        """For each observed row, the indices of the nearest of these scaled `points`."""
        count = max(len(points) // LOCAL_SBC.one_in, LOCAL_SBC.fewest_cases)
        distances = squared_distances(self.scale(rows), points)
        return np.argpartition(distances, count, axis=1)[:, :count]

    def finding(self, z: Floats) -> Finding:
        """Test the normal scores of some cases' ranks."""
        errors = moment_errors(z, self.names, THRESHOLDS.alpha / 2, LOCAL_SBC.slack)
        cases, values = f"the {len(z)} test cases most like the observation", {"cases": len(z)}
        if errors:
            advice = "Use a sequential method, or train on more simulations."
            finding = finding_of("local-calibration", errors, f"Among {cases}", advice, values)
        else:
            message = f"No gross error shows among {cases}."
            finding = Finding("local-calibration", "passed", message, values=values)
        return dataclasses.replace(finding, basis="cases")
