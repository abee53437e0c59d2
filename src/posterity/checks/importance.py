"""Where there is a likelihood, importance weights show how far a posterior is from the true one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.evidence import (
    CORRELATION,
    FALSE_ALARMS,
    LOG_WIDTH,
    SHIFT,
    correlation_errors,
    finding_of,
    shift_errors,
    two_sided,
    width_errors,
)
from posterity.checks.ranks import normal_scores
from posterity.results import Distribution, Finding, Status
from posterity.samplers.weights import effective_size, normalised, pareto_k
from posterity.simulation import Runner

FEWEST_WEIGHTS = 300
_LEAST_EFFICIENCY = 0.01
_FEWEST_EFFECTIVE = 25
_MOST_MISSED = 0.06
_OF_OTHER_DATASETS = ("calibration", "data-use", "local-calibration")
_ADVICE = "Use method 'exact', a sequential method, or more simulations."


@dataclass(frozen=True, eq=False)
class Weighted:
    """Draws of an approximate posterior, with the weights that make them the true posterior's."""

    theta: Floats
    log_weights: Floats

    @classmethod
    def draw(
        cls, distribution: Distribution, runner: Runner, n: int, rng: np.random.Generator
    ) -> "Weighted":
        """Raises `UnsupportedError` if the distribution has no density."""
        theta = distribution.sample(n, seed=rng)
        with np.errstate(invalid="ignore"):
            log_weights = runner.problem.prior.log_prob(theta) - distribution.log_prob(theta)
        inside = np.isfinite(log_weights)
        log_weights[~inside] = -np.inf
        if inside.any():
            log_weights[inside] += runner.log_likelihood(theta[inside])
        return cls(theta, log_weights)

    @property
    def diagnostics(self) -> dict[str, float]:
        effective = effective_size(self.log_weights)
        return {
            "effective_size": effective,
            "efficiency": effective / len(self.theta),
            "pareto_k": pareto_k(self.log_weights),
        }


def importance_finding(weighted: Weighted, names: tuple[str, ...]) -> Finding:
    """Compare each marginal with its reweighted self. A mode that has no draws stays unseen."""
    values = weighted.diagnostics
    effective, n = values["effective_size"], len(weighted.theta)
    facts = f"{effective:,.0f} of {n:,} draws are effective"
    if effective < max(_FEWEST_EFFECTIVE, _LEAST_EFFICIENCY * n):
        message = f"The posterior is far from the one that the likelihood gives: {facts}."
        status: Status = "failed" if values["efficiency"] < _LEAST_EFFICIENCY / 4 else "doubtful"
        return Finding("importance", status, message, _ADVICE, values)
    weights = normalised(weighted.log_weights)
    z = normal_scores((weighted.theta.argsort(axis=0).argsort(axis=0) + 0.5) / n)
    mean = weights @ z
    squares = np.square(z - mean)
    variance = np.maximum(weights @ squares, 1e-12)
    mean_noise = np.sqrt(np.maximum(weights**2 @ squares, variance / effective))
    log_noise = np.sqrt(weights**2 @ np.square(squares / variance - 1) + 1 / effective)
    # One observation may be served worse than the average one.
    level, slack = FALSE_ALARMS["importance"] / 3, 1.4
    errors = shift_errors(mean, two_sided(mean / mean_noise), names, level, slack * SHIFT)
    errors += width_errors(
        variance**-0.5, two_sided(np.log(variance) / log_noise), names, level, slack * LOG_WIDTH
    )
    standard = (z - mean) / np.sqrt(variance)
    change = (standard.T * weights) @ standard - z.T @ z / n
    noise = np.full(change.shape, 1.5 / np.sqrt(effective))
    errors += correlation_errors(change, noise, names, level, slack * CORRELATION)
    sizes = (mean / SHIFT, np.log(variance) / 2 / LOG_WIDTH, change.ravel() / CORRELATION)
    values["largest_error"] = float(np.abs(np.concatenate(sizes)).max())
    if errors:
        lead = "Against the posterior that the likelihood gives"
        return finding_of("importance", errors, lead, _ADVICE, values)
    message = (
        f"Reweighting by the likelihood moves no mean by more than {np.abs(mean).max():.2f} sd, "
        f"and no width by more than {np.abs(variance**0.5 - 1).max():.0%} ({facts})."
    )
    return Finding("importance", "passed", message, values=values)


def overruled(findings: Sequence[Finding], importance: Sequence[Finding]) -> list[Finding]:
    """Mild errors on other datasets become notes, if the weights clearly vouch for this one.

    Weights are blind to a dropped mode. That shows in calibration as truths outside all the draws,
    and is never overruled.
    """
    vouched = any(
        each.status == "passed"
        and each.values["efficiency"] > 0.5
        and each.values["largest_error"] < 0.7
        for each in importance
    )
    if not vouched or any(each.values.get("missed", 0) > _MOST_MISSED for each in findings):
        return list(findings)
    advice = "The likelihood shows that this does not affect the observation's posterior."
    return [
        dataclasses.replace(each, status="note", advice=advice)
        if each.status == "doubtful" and each.check in _OF_OTHER_DATASETS
        else each
        for each in findings
    ]
