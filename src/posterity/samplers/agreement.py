"""Whether independent runs found the same posterior: two-sample Kolmogorov–Smirnov tests."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.results import Finding, Status
from posterity.samplers.weights import effective_size, normalised

DISTANCE_TOLERANCE = 0.08
"""The Kolmogorov–Smirnov distance below which a difference is too small to matter."""
EVIDENCE_TOLERANCE = 0.25
FALSE_ALARMS = 0.002
_WEAKEST = 0.25
"""A comparison that chance alone could move this far is too weak to pass anything."""


@dataclass(frozen=True, eq=False)
class Run:
    """One run's draws. Correlated draws should state their `effective` number."""

    theta: Floats
    log_weights: Floats | None = None
    effective: float | None = None
    log_evidence: float | None = None
    log_evidence_error: float = 0.0

    @property
    def size(self) -> float:
        if self.effective is not None:
            return self.effective
        return len(self.theta) if self.log_weights is None else effective_size(self.log_weights)

    @property
    def weights(self) -> Floats:
        equal = self.log_weights is None
        return normalised(np.zeros(len(self.theta)) if equal else np.asarray(self.log_weights))


def marginal_distances(a: Run, b: Run) -> Floats:
    """The Kolmogorov–Smirnov distance between two runs, for each parameter."""
    steps = np.concatenate([a.weights, -b.weights])
    distances = []
    for column in np.concatenate([a.theta, b.theta]).T:
        order = np.argsort(column)
        last_of_ties = np.append(np.diff(column[order]) != 0, True)
        distances.append(np.abs(np.cumsum(steps[order])[last_of_ties]).max())
    return np.array(distances)


def agreement(runs: Sequence[Run], names: Sequence[str], advice: str = "") -> Finding:
    """Compare every two runs. A difference counts if it is both large and beyond chance."""
    advice = advice or "Raise the number of simulations."
    if len(runs) < 2 or min(run.size for run in runs) < 1:
        return Finding("agreement", "doubtful", "There were no two runs to compare.", advice)
    pairs = list(itertools.combinations(runs, 2))
    # The Dvoretzky–Kiefer–Wolfowitz bound, shared among all the comparisons.
    critical = np.sqrt(np.log(2 * len(pairs) * len(names) / FALSE_ALARMS) / 2)
    chance = np.array([critical * np.sqrt(1 / a.size + 1 / b.size) for a, b in pairs])
    distances = np.array([marginal_distances(a, b) for a, b in pairs])
    excess = distances / np.maximum(chance, DISTANCE_TOLERANCE)[:, None]
    pair, parameter = np.unravel_index(excess.argmax(), excess.shape)
    gap, gap_excess = max((_evidence_gap(a, b) for a, b in pairs), key=lambda found: found[1])
    values = {"distance": float(distances.max()), "evidence_gap": gap, "runs": len(runs)}

    worst = max(excess.max(), gap_excess)
    if worst > 1:
        status: Status = "failed" if worst > 2 else "doubtful"
        how = f"their log evidences differ by {gap:.2f}"
        if excess.max() >= gap_excess:
            distance = distances[pair, parameter]
            how = f"their distributions of {names[parameter]} differ by {distance:.2f}"
        return Finding("agreement", status, f"Independent runs disagree: {how}.", advice, values)
    if chance.max() > _WEAKEST:
        fewest = min(run.size for run in runs)
        message = f"With {fewest:.0f} effective draws, the runs are too short to be compared."
        return Finding("agreement", "doubtful", message, advice, values)
    message = f"Independent runs agree: no marginal differs by more than {distances.max():.2f}"
    if runs[0].log_evidence is not None:
        message += f", nor the log evidence by more than {gap:.2f}"
    return Finding("agreement", "passed", f"{message}.", values=values)


def _evidence_gap(a: Run, b: Run) -> tuple[float, float]:
    """The difference in log evidence, and its ratio to the difference that is allowed."""
    if a.log_evidence is None or b.log_evidence is None:
        return 0.0, 0.0
    gap = abs(a.log_evidence - b.log_evidence)
    chance = 3 * float(np.hypot(a.log_evidence_error, b.log_evidence_error))
    return gap, gap / float(np.clip(chance, EVIDENCE_TOLERANCE, 2 * EVIDENCE_TOLERANCE))
