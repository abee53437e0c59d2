"""Simulation-based calibration, SBC (Talts et al. 2018).

For (θ, x) from the joint distribution, the rank u of θ among draws of q(· | x) is uniform if q is
the posterior. Then z = Φ⁻¹(u) is standard normal: its mean is q's error of location, in standard
deviations, and 1 / sd(z) is q's width over the true one. Passing says only that q is right on
average over the test cases, as the prior is too. `local_coverage.py` tests for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.checks import ecdf_bands
from posterity.checks.ranks import Ranks, normal_scores
from posterity.checks.thresholds import (
    THRESHOLDS,
    Discrepancy,
    correlation_errors,
    finding_of,
    shift_errors,
    significant,
    two_sided,
    width_errors,
)
from posterity.results import Finding


@dataclass(frozen=True)
class SBCSettings:
    fewest_cases: int = 200
    """With these, a shift of half an sd, or a width 30% too small, is rarely missed."""
    families: int = 7
    """Share the false alarms: location and width, each also given the other parameters, shape,
    correlation and joint coverage."""
    cdf_gap: float = 0.1
    """The tolerance for shape. The largest shift that passes moves a normal CDF by as much."""
    conditional_slack: float = 2.0
    """Across a thin ridge an error is measured in the ridge's own small width, so it gets more."""
    joint_width: float = 0.15
    """Errors add up over dimensions, so joint regions may be this far off in every direction."""
    least_joint_shift: float = 0.4
    """The least tolerance for joint regions, lest they be held more strictly than a marginal."""


SBC = SBCSettings()
FEWEST_CASES = SBC.fewest_cases
ADVICE = "Train on more simulations, or use a sequential method or a more flexible estimator."


def calibration_finding(
    ranks: Ranks, names: Sequence[str], check: str = "calibration", subject: str = "posterior"
) -> Finding:
    """Judge each marginal's location, width and shape, the correlations, and joint coverage."""
    alpha = THRESHOLDS.sbc_alpha / SBC.families
    errors = moment_errors(normal_scores(ranks.pit), names, alpha)
    # Each later test also reacts to the errors before it, whose description is the more useful.
    errors = errors or _shape_errors(ranks.pit, names, alpha)
    # Products have long tails, so their noise is taken to be at least that of independent scores.
    noise = np.maximum(ranks.correlation_noise, len(ranks) ** -0.5)
    errors = errors or correlation_errors(ranks.correlation_error, noise, names, alpha)
    errors = errors or _conditional_errors(ranks, names, alpha) + _coverage_errors(ranks, alpha)
    values = _record(ranks, names)
    if errors:
        lead = f"The {subject} is miscalibrated over {len(ranks):,} test cases"
        return finding_of(check, errors, lead, ADVICE, values)
    if len(ranks) < SBC.fewest_cases:
        message = f"The {len(ranks)} test cases show no miscalibration, but are too few to tell."
        return Finding(check, "note", message, values=values)
    shares = dict.fromkeys(f"{values[end]:.0%}" for end in ("least_coverage", "most_coverage"))
    message = (
        f"The {subject} is calibrated over {len(ranks):,} test cases: 90% intervals hold the truth "
        f"{' to '.join(shares)} of the time."
    )
    return Finding(check, "passed", message, values=values)


def moment_errors(
    z: Floats, names: Sequence[str], alpha: float, slack: float = 1
) -> list[Discrepancy]:
    """Test the mean and the variance of each column of normal scores, each at the level `alpha`."""
    shifts = shift_errors(*_mean_test(z), names, alpha, slack)
    return shifts + width_errors(*_variance_test(z), names, alpha, slack)


def _mean_test(z: Floats) -> tuple[Floats, Floats]:
    """The z-test: the columns' means, and their p-values."""
    mean = z.mean(axis=0)
    return mean, two_sided(mean * np.sqrt(len(z)))


def _variance_test(z: Floats) -> tuple[Floats, Floats]:
    """The χ² test: the width ratios that the columns' variances imply, and their p-values."""
    freedom = max(len(z) - 1, 1)
    squares = np.maximum(z.var(axis=0) * len(z), 1e-12)
    tail = np.minimum(special.chdtr(freedom, squares), special.chdtrc(freedom, squares))
    return np.sqrt(freedom / squares), 2 * tail if len(z) > 1 else np.ones(z.shape[1])


def _shape_errors(pit: Floats, names: Sequence[str], alpha: float) -> list[Discrepancy]:
    curves = ecdf_bands.ecdf(pit)
    gaps = np.abs(curves - ecdf_bands.LEVELS[:, None]).max(axis=0)
    severities = gaps / SBC.cdf_gap
    if gaps.max() <= SBC.cdf_gap:
        return []
    low, high = ecdf_bands.simultaneous_band(len(pit), alpha / len(names))
    outside = ((curves < low[:, None]) | (curves > high[:, None])).any(axis=0)
    return [
        Discrepancy(severities[i], f"{names[i]} has the wrong shape (CDF off by {gaps[i]:.2f})")
        for i in np.flatnonzero(outside & (gaps > SBC.cdf_gap)).tolist()
    ]


def _conditional_errors(ranks: Ranks, names: Sequence[str], alpha: float) -> list[Discrepancy]:
    """Errors across a thin ridge, which hardly show in marginals or correlations."""
    given = [f"{name}, given the others," for name in names]
    return moment_errors(normal_scores(ranks.residual), given, alpha, SBC.conditional_slack)


def _coverage_errors(ranks: Ranks, alpha: float) -> list[Discrepancy]:
    """Expected coverage: the credible level of the smallest region with the truth is uniform."""
    kinds, levels = list(ranks.joint), np.column_stack(list(ranks.joint.values()))
    shifts, p_values = _mean_test(normal_scores(levels))
    # Widths that are a share w off in d directions shift the normal score of a χ² by w √(2d).
    tolerance = max(SBC.least_joint_shift, SBC.joint_width * np.sqrt(2 * ranks.pit.shape[1]))
    severities = np.abs(shifts) / tolerance
    return [
        Discrepancy(
            severities[i],
            f"{kinds[i]} regions of 50% and 90% hold the truth "
            f"{np.mean(levels[:, i] < 0.5):.0%} and {np.mean(levels[:, i] < 0.9):.0%} of the time",
        )
        for i in significant(p_values, severities, alpha)
    ]


def _record(ranks: Ranks, names: Sequence[str]) -> dict[str, Any]:
    """The finding's values. "missed" is the largest share of truths outside a 98% region."""
    coverage = (np.abs(ranks.pit - 0.5) < 0.45).mean(axis=0)
    outer = (np.abs(ranks.pit - 0.5) > 0.49).mean(axis=0)
    recovery, contraction = np.transpose(
        [_recovery(ranks.theta[:, i], ranks.quantiles[:, i]) for i in range(len(names))]
    )
    return {
        "cases": len(ranks),
        "least_coverage": float(coverage.min()),
        "most_coverage": float(coverage.max()),
        "missed": float(max(outer.max(), *(np.mean(each > 0.98) for each in ranks.joint.values()))),
        "names": tuple(names),
        "pit": ranks.pit,
        "joint": ranks.joint,
        "truth": ranks.theta,
        "quantiles": ranks.quantiles,
        "recovery": recovery,
        "contraction": contraction,
    }


def _recovery(truth: Floats, quantiles: Floats) -> tuple[float, float]:
    """How the medians correlate with the truth, and 1 − posterior variance / prior variance.

    Both are on the scale that makes the test values standard normal.
    """
    scores = normal_scores((np.arange(len(truth)) + 0.5) / len(truth))
    low, middle, high = np.interp(quantiles.T, np.sort(truth), scores)
    actual = np.interp(truth, np.sort(truth), scores)
    spread = max(float(middle.std() * actual.std()), 1e-12)
    correlation = np.mean((middle - middle.mean()) * actual) / spread
    return float(correlation), float(1 - np.mean(np.square((high - low) / 2)))
