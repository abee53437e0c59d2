"""Importance sampling as a test of an approximate posterior q (Dax et al. 2023).

With w = p(θ) p(x | θ) / q(θ), weighted draws of q are draws of the true posterior. Each parameter
becomes its normal score z under q, so the weighted mean and variance of z are q's errors of
location and width. A mode in which q has no draws stays unseen.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.masses import reweighted_mass_errors
from posterity.checks.ranks import normal_scores
from posterity.checks.thresholds import (
    THRESHOLDS,
    correlation_errors,
    finding_of,
    shift_errors,
    two_sided,
    width_errors,
)
from posterity.results import Distribution, Finding, Status
from posterity.samplers.weights import effective_size, normalised, pareto_k
from posterity.simulation import Runner


@dataclass(frozen=True)
class ImportanceSettings:
    least_efficiency: float = 0.01
    """A normal q that is 2.1 standard deviations off has this share of effective draws."""
    failing_efficiency: float = 0.0025
    """Of the usual 4,000 draws this leaves 10, so a few weights carry everything."""
    fewest_effective: int = 25
    """With fewer, the standard error of a mean nears its tolerance."""
    slack: float = 1.4
    """One observation may be served worse than the average one, which SBC measures."""
    correlation_noise: float = 1.5
    """The standard error of a correlation times √(effective draws): 1 if normal, and a margin."""
    conclusive_efficiency: float = 0.5
    """Weights this even leave no room for a large error where q has mass."""
    conclusive_error: float = 0.7
    """In SBC's tolerances: half of what the test itself lets pass."""
    most_missed: float = 0.06
    """Three times the share of truths that should lie outside a 98% region. More suggests a
    dropped mode."""


IMPORTANCE = ImportanceSettings()
_ADVICE = "Use method 'exact', a sequential method, or more simulations."


def importance_weights(distribution: Distribution, theta: Floats, runner: Runner) -> Floats:
    """ln w at draws of `distribution`. Raises `UnsupportedError` if that has no density."""
    with np.errstate(invalid="ignore"):
        log_weights = runner.problem.prior.log_prob(theta) - distribution.log_prob(theta)
    inside = np.isfinite(log_weights)
    log_weights[~inside] = -np.inf
    if inside.any():
        log_weights[inside] += runner.log_likelihood(theta[inside])
    return log_weights


def weight_diagnostics(log_weights: Floats) -> dict[str, float]:
    effective = effective_size(log_weights)
    return {
        "effective_size": effective,
        "efficiency": effective / len(log_weights),
        "pareto_k": pareto_k(log_weights),
    }


def importance_finding(theta: Floats, log_weights: Floats, names: Sequence[str]) -> Finding:
    """Compare the draws' marginals and correlations with their reweighted selves."""
    values = weight_diagnostics(log_weights)
    effective, n = values["effective_size"], len(theta)
    facts = f"{effective:,.0f} of {n:,} draws are effective"
    if effective < max(IMPORTANCE.fewest_effective, IMPORTANCE.least_efficiency * n):
        message = f"The posterior is far from the one that the likelihood gives: {facts}."
        status: Status = "failed" if effective < IMPORTANCE.failing_efficiency * n else "doubtful"
        return Finding("importance", status, message, _ADVICE, values)
    weights = normalised(log_weights)
    z = normal_scores((theta.argsort(axis=0).argsort(axis=0) + 0.5) / n)
    mean = weights @ z
    squares = np.square(z - mean)
    variance = np.maximum(weights @ squares, 1e-12)
    # Standard errors by the delta method. They are too small where the weights miss a tail, so
    # each has a floor from the effective size.
    mean_noise = np.sqrt(np.maximum(weights**2 @ squares, variance / effective))
    log_noise = np.sqrt(weights**2 @ np.square(squares / variance - 1) + 1 / effective)
    alpha, slack = THRESHOLDS.alpha / 3, IMPORTANCE.slack
    errors = shift_errors(mean, two_sided(mean / mean_noise), names, alpha, slack)
    errors += width_errors(
        variance**-0.5, two_sided(np.log(variance) / log_noise), names, alpha, slack
    )
    standard = (z - mean) / np.sqrt(variance)
    change = (standard.T * weights) @ standard - z.T @ z / n
    noise = np.full(change.shape, IMPORTANCE.correlation_noise / np.sqrt(effective))
    errors += correlation_errors(change, noise, names, alpha, slack)
    errors += reweighted_mass_errors(theta, weights, names, alpha)
    sizes = (
        mean / THRESHOLDS.shift,
        np.log(variance) / 2 / THRESHOLDS.log_width,
        change.ravel() / THRESHOLDS.correlation,
    )
    values["largest_error"] = float(np.abs(np.concatenate(sizes)).max())
    if errors:
        lead = "Against the posterior that the likelihood gives"
        return finding_of("importance", errors, lead, _ADVICE, values)
    message = (
        f"Reweighting by the likelihood moves no mean by more than {np.abs(mean).max():.2f} sd, "
        f"and no width by more than {np.abs(variance**0.5 - 1).max():.0%} ({facts})."
    )
    return Finding("importance", "passed", message, values=values)


def overruled(findings: Sequence[Finding], importance: Finding | None) -> list[Finding]:
    """Doubtful calibration on other datasets becomes a note, if the weights clear this dataset.

    Weights cannot see a dropped mode. That shows in SBC as truths outside all the draws, and is
    never overruled.
    """
    is_cleared = (
        importance is not None
        and importance.status == "passed"
        and importance.values["efficiency"] > IMPORTANCE.conclusive_efficiency
        and importance.values["largest_error"] < IMPORTANCE.conclusive_error
        and all(each.values.get("missed", 0) <= IMPORTANCE.most_missed for each in findings)
    )
    advice = "The likelihood shows that this does not affect the observation's posterior."
    return [
        dataclasses.replace(each, status="note", advice=advice)
        if is_cleared and each.basis == "cases" and each.status == "doubtful"
        else each
        for each in findings
    ]
