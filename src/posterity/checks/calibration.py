"""Global checks: are the ranks of the truth uniform, and unrelated to the data?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.checks import bands
from posterity.checks.evidence import (
    FALSE_ALARMS,
    LOG_WIDTH,
    SHIFT,
    Error,
    correlation_errors,
    counted,
    finding_of,
    shift_errors,
    two_sided,
    width_errors,
)
from posterity.checks.features import Basis
from posterity.checks.ranks import Ranks, normal_scores
from posterity.results import Finding

FEWEST_CASES = 200
"""With these, a shift of half a standard deviation or a width 30% too small is rarely missed."""
ADVICE = "Train on more simulations, or use a sequential method or a more flexible estimator."
_CDF_GAP = 0.1
_VARYING_ERROR = 0.4
_FAMILIES = 7


def calibration_finding(
    ranks: Ranks, names: Sequence[str], check: str = "calibration", subject: str = "posterior"
) -> Finding:
    """Judge the location, width and shape of each marginal, the correlations, and joint coverage.

    Passing says only that the posterior is right on average over the test cases.
    """
    level = FALSE_ALARMS["calibration"] / _FAMILIES
    z = normal_scores(ranks.pit)
    errors = shift_errors(*mean_test(z), names, level) + width_errors(*width_test(z), names, level)
    # These also react to the errors above, whose description is the more useful.
    errors = errors or _shape_errors(ranks.pit, names, level)
    # Products have long tails, so their noise is taken to be at least that of independent scores.
    noise = np.maximum(ranks.correlation_noise, len(ranks) ** -0.5)
    errors = errors or correlation_errors(ranks.correlation_error, noise, names, level)
    errors = errors or _residual_errors(ranks, names, level) + _coverage_errors(ranks, level)
    values = _record(ranks, names)
    if errors:
        lead = f"The {subject} is miscalibrated over {len(ranks):,} test cases"
        return finding_of(check, errors, lead, ADVICE, values)
    if len(ranks) < FEWEST_CASES:
        message = f"The {len(ranks)} test cases show no miscalibration, but are too few to tell."
        return Finding(check, "note", message, values=values)
    shares = dict.fromkeys(f"{values[end]:.0%}" for end in ("least_coverage", "most_coverage"))
    message = (
        f"The {subject} is calibrated over {len(ranks):,} test cases: 90% intervals hold the truth "
        f"{' to '.join(shares)} of the time."
    )
    return Finding(check, "passed", message, values=values)


def data_use_finding(
    ranks: Ranks,
    rows: Floats,
    names: Sequence[str],
    rng: np.random.Generator,
    subject: str = "posterior",
) -> Finding:
    """Whether the data, as `rows`, predict the ranks: they do when the posterior ignores them.

    This is the global test of Zhao et al. (2021) for the location and the width. The regression is
    linear in fixed functions of the data, so refitting it to uniform ranks has a closed form.
    """
    low, middle, high = np.moveaxis(ranks.quantiles, 2, 0)
    predictors = np.hstack([rows, middle, high - low])
    design = Basis.of(predictors, rng)(predictors)
    m, terms = design.shape
    z = np.hstack([normal_scores(ranks.pit), normal_scores(np.abs(2 * ranks.pit - 1))])
    z -= z.mean(axis=0)
    explained = np.square(design.T @ z).sum(axis=0)
    noise = np.maximum(np.square(z).sum(axis=0) - explained, 1e-9) / (m - terms - 1)
    p_values = special.fdtrc(terms, m - terms - 1, explained / max(terms, 1) / noise)
    sizes = np.sqrt(np.maximum(explained - terms * noise, 0) / m)
    what = [f"the {aspect} of {name}" for aspect in ("location", "width") for name in names]
    errors = [
        Error(sizes[i] / _VARYING_ERROR, f"{what[i]} is off by about {sizes[i]:.2f} sd")
        for i in counted(p_values, sizes / _VARYING_ERROR, FALSE_ALARMS["data-use"])
    ]
    values = {"largest_error": float(sizes.max())}
    if errors:
        lead = f"The {subject} misses information in its input, which predicts its errors"
        return finding_of("data-use", errors, lead, ADVICE, values)
    message = "The posterior uses the data: they predict no sizeable error in it."
    return Finding("data-use", "passed", message, values=values)


def mean_test(z: Floats) -> tuple[Floats, Floats]:
    """The means of columns that should be standard normal, and their p-values."""
    mean = z.mean(axis=0)
    return mean, two_sided(mean * np.sqrt(len(z)))


def width_test(z: Floats) -> tuple[Floats, Floats]:
    """The width ratios that the columns' variances imply, and their p-values."""
    freedom = max(len(z) - 1, 1)
    squares = np.maximum(z.var(axis=0) * len(z), 1e-12)
    tail = np.minimum(special.chdtr(freedom, squares), special.chdtrc(freedom, squares))
    return np.sqrt(freedom / squares), 2 * tail if len(z) > 1 else np.ones(z.shape[1])


def _shape_errors(pit: Floats, names: Sequence[str], level: float) -> list[Error]:
    curves = bands.ecdf(pit)
    gaps = np.abs(curves - bands.LEVELS[:, None]).max(axis=0)
    if gaps.max() <= _CDF_GAP:
        return []
    low, high = bands.simultaneous_band(len(pit), level / len(names))
    outside = ((curves < low[:, None]) | (curves > high[:, None])).any(axis=0)
    return [
        Error(gaps[i] / _CDF_GAP, f"{names[i]} has the wrong shape (CDF off by {gaps[i]:.2f})")
        for i in np.flatnonzero(outside & (gaps > _CDF_GAP)).tolist()
    ]


def _residual_errors(ranks: Ranks, names: Sequence[str], level: float) -> list[Error]:
    """Errors across a thin ridge, which hardly show in marginals or correlations."""
    z, given = normal_scores(ranks.residual), [f"{name}, given the others," for name in names]
    return shift_errors(*mean_test(z), given, level, 2 * SHIFT) + width_errors(
        *width_test(z), given, level, 2 * LOG_WIDTH
    )


def _coverage_errors(ranks: Ranks, level: float) -> list[Error]:
    kinds, levels = list(ranks.joint), np.column_stack(list(ranks.joint.values()))
    shifts, p_values = mean_test(normal_scores(levels))
    # Small errors add up over dimensions: allow that of widths 15% off in every direction.
    severities = np.abs(shifts) / max(0.4, 0.15 * np.sqrt(2 * ranks.pit.shape[1]))
    return [
        Error(
            severities[i],
            f"{kinds[i]} regions of 50% and 90% hold the truth "
            f"{np.mean(levels[:, i] < 0.5):.0%} and {np.mean(levels[:, i] < 0.9):.0%} of the time",
        )
        for i in counted(p_values, severities, level)
    ]


def _record(ranks: Ranks, names: Sequence[str]) -> dict[str, Any]:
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
