"""The thresholds that turn tests into findings.

A discrepancy counts if it is both significant and large: p ≤ α / k among the k tests of a family
(Bonferroni), and its effect size exceeds a tolerance. So more test cases never fail a posterior
whose errors are negligible.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.results import Finding, Status
from posterity.text import listed


@dataclass(frozen=True)
class Thresholds:
    """What all the checks share. docs/checks.md states these as the meaning of a verdict."""

    sbc_alpha: float = 0.003
    """The false-alarm rate of SBC, which has the most tests to share it."""
    alpha: float = 0.001
    """That of each other check. With the samplers' agreement, they all come to 1%."""
    shift: float = 0.25
    """In posterior standard deviations. A 90% interval that is this far off still covers 89%."""
    log_width: float = 0.18
    """From 16% too narrow to 20% too wide, where a 90% interval covers from 83% to 95%."""
    correlation: float = 0.3
    """Dropping a correlation of this size misjudges the width of a sum by 14%, as above."""
    failing: float = 2.0
    """A discrepancy of more than this many tolerances fails. A smaller one is doubtful."""


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class Discrepancy:
    """An error of a posterior that chance does not explain."""

    severity: float
    """Its size, in tolerances."""
    text: str


def two_sided(z: Floats) -> Floats:
    """The p-value of a standard normal statistic."""
    return 2 * special.ndtr(-np.abs(z))


def significant(p_values: Floats, severities: Floats, alpha: float) -> list[int]:
    """Which tests of a family show an error above its tolerance, worst first."""
    found = np.flatnonzero((p_values * len(p_values) <= alpha) & (severities > 1))
    return found[np.argsort(-severities[found])].tolist()


def shift_errors(
    shifts: Floats, p_values: Floats, names: Sequence[str], alpha: float, slack: float = 1
) -> list[Discrepancy]:
    """`shifts` are the truth less the estimate, in posterior standard deviations.

    Here and below, `slack` multiplies the tolerance.
    """
    severities = np.abs(shifts) / (slack * THRESHOLDS.shift)
    return [
        Discrepancy(
            severities[i],
            f"{names[i]} is too {'low' if shifts[i] > 0 else 'high'} "
            f"by {abs(shifts[i]):.2f} standard deviations",
        )
        for i in significant(p_values, severities, alpha)
    ]


def width_errors(
    ratios: Floats, p_values: Floats, names: Sequence[str], alpha: float, slack: float = 1
) -> list[Discrepancy]:
    """`ratios` are the estimate's widths over the true ones."""
    ratios = np.clip(ratios, 1e-3, 1e3)
    severities = np.abs(np.log(ratios)) / (slack * THRESHOLDS.log_width)
    return [
        Discrepancy(severities[i], f"{names[i]} is {describe_width(ratios[i])}")
        for i in significant(p_values, severities, alpha)
    ]


def correlation_errors(
    sizes: Floats, noise: Floats, names: Sequence[str], alpha: float, slack: float = 1
) -> list[Discrepancy]:
    """`sizes` are the (d, d) true correlations less the estimate's, with their standard errors."""
    first, second = np.triu_indices(len(names), 1)
    sizes, noise = sizes[first, second], noise[first, second]
    severities = np.abs(sizes) / (slack * THRESHOLDS.correlation)
    return [
        Discrepancy(
            severities[i],
            f"the correlation of {names[first[i]]} and {names[second[i]]} is too "
            f"{'low' if sizes[i] > 0 else 'high'} by {min(abs(sizes[i]), 2):.2f}",
        )
        for i in significant(two_sided(sizes / noise), severities, alpha)
    ]


def describe_width(ratio: float) -> str:
    if ratio > 2:
        return f"{ratio:.1f} times too wide"
    return f"{abs(ratio - 1):.0%} too {'wide' if ratio > 1 else 'narrow'}"


def finding_of(
    check: str, errors: Sequence[Discrepancy], lead: str, advice: str, values: dict[str, Any]
) -> Finding:
    """A doubtful or failed finding, whose message names the three worst of the `errors`."""
    errors = sorted(errors, key=lambda error: -error.severity)
    status: Status = "failed" if errors[0].severity > THRESHOLDS.failing else "doubtful"
    message = f"{lead}: {listed([error.text for error in errors], '; ', most=3)}."
    return Finding(check, status, message, advice, values | {"severity": errors[0].severity})
