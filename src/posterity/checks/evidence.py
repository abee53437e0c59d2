"""How tests become findings: an error counts only if it is beyond chance and large enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.results import Finding, Status

FALSE_ALARMS = {
    "calibration": 0.003,
    "data-use": 0.001,
    "local-calibration": 0.001,
    "importance": 0.001,
    "typicality": 0.001,
    "predictive": 0.001,
}
"""Each check's share of false alarms. With the samplers' agreement they come to 1%."""

SHIFT = 0.25
"""The largest error of location that passes, in posterior standard deviations."""
LOG_WIDTH = 0.18
"""The largest error of width that passes, as a log ratio: from 16% narrow to 20% wide."""
CORRELATION = 0.3
_NAMED = 3


@dataclass(frozen=True)
class Error:
    """An error that chance does not explain."""

    severity: float
    """Its size, in tolerances."""
    text: str


def two_sided(z: Floats) -> Floats:
    """The p-value of a standard normal statistic."""
    return 2 * special.ndtr(-np.abs(z))


def counted(p_values: Floats, severities: Floats, level: float) -> list[int]:
    """Which tests of a family show an error above its tolerance, worst first (Bonferroni)."""
    found = np.flatnonzero((p_values * len(p_values) <= level) & (severities > 1))
    return found[np.argsort(-severities[found])].tolist()


def shift_errors(
    shifts: Floats, p_values: Floats, names: Sequence[str], level: float, tolerance: float = SHIFT
) -> list[Error]:
    """`shifts` are the truth less the estimate, in posterior standard deviations."""
    severities = np.abs(shifts) / tolerance
    return [
        Error(
            severities[i],
            f"{names[i]} is too {'low' if shifts[i] > 0 else 'high'} "
            f"by {abs(shifts[i]):.2f} standard deviations",
        )
        for i in counted(p_values, severities, level)
    ]


def width_errors(
    ratios: Floats,
    p_values: Floats,
    names: Sequence[str],
    level: float,
    tolerance: float = LOG_WIDTH,
) -> list[Error]:
    """`ratios` are the estimate's widths over the true ones."""
    ratios = np.clip(ratios, 1e-3, 1e3)
    severities = np.abs(np.log(ratios)) / tolerance
    return [
        Error(severities[i], f"{names[i]} is {_describe_width(ratios[i])}")
        for i in counted(p_values, severities, level)
    ]


def correlation_errors(
    sizes: Floats, noise: Floats, names: Sequence[str], level: float, tolerance: float = CORRELATION
) -> list[Error]:
    """`sizes` are the (d, d) true correlations less the estimate's, with their standard errors."""
    first, second = np.triu_indices(len(names), 1)
    sizes, noise = sizes[first, second], noise[first, second]
    return [
        Error(
            abs(sizes[i]) / tolerance,
            f"the correlation of {names[first[i]]} and {names[second[i]]} is too "
            f"{'low' if sizes[i] > 0 else 'high'} by {min(abs(sizes[i]), 2):.2f}",
        )
        for i in counted(two_sided(sizes / noise), np.abs(sizes) / tolerance, level)
    ]


def _describe_width(ratio: float) -> str:
    if ratio > 2:
        return f"{ratio:.1f} times too wide"
    return f"{abs(ratio - 1):.0%} too {'wide' if ratio > 1 else 'narrow'}"


def finding_of(
    check: str, errors: Sequence[Error], lead: str, advice: str, values: dict[str, Any]
) -> Finding:
    """Doubtful for any error, and failed for one of twice its tolerance."""
    errors = sorted(errors, key=lambda error: -error.severity)
    status: Status = "failed" if errors[0].severity > 2 else "doubtful"
    message = f"{lead}: {listed([error.text for error in errors], '; ', _NAMED)}."
    return Finding(check, status, message, advice, values | {"severity": errors[0].severity})


def listed(items: Sequence[str], separator: str = ", ", most: int = 8) -> str:
    """The first few items, and a count of the others."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])
