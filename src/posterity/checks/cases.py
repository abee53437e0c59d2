"""Test cases: simulating them, and the findings that their ranks give."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.checks.calibration import FEWEST_CASES, calibration_finding, data_use_finding
from posterity.checks.features import as_rows
from posterity.checks.ranks import Ranks
from posterity.results import Conditional, Distribution, Finding
from posterity.simulation import Problem, Runner

_FEWEST_TO_REGRESS = 50


def simulations_per_case(problem: Problem) -> int:
    """A test case is a dataset like the observed one, and so has as many replicates."""
    return len(problem.x_observed) if problem.replicates else 1


def simulate_cases(
    runner: Runner, source: Distribution, cases: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """θ from `source`, and datasets shaped as the observation.

    Failed cases are left out. That selects on the data alone, which keeps the ranks uniform.
    """
    problem = runner.problem
    if cases == 0:
        return np.empty((0, problem.prior.dim)), np.empty((0, *problem.x_observed.shape))
    theta = source.sample(cases, seed=rng)
    x = runner.simulate(np.repeat(theta, simulations_per_case(problem), axis=0))
    whole = ~failed_rows(x).reshape(cases, -1).any(axis=1)
    return theta[whole], x.reshape(cases, *problem.x_observed.shape)[whole]


def with_gaps(x: Floats, replicates: bool, rng: np.random.Generator) -> Floats:
    """A third of the datasets lose up to half of their values, or of their replicates."""
    rates = rng.uniform(0, 0.5, len(x)) * (rng.random(len(x)) < 1 / 3)
    shape = x.shape[:2] + (1,) * (x.ndim - 2) if replicates else x.shape
    gapped = np.where(rng.random(shape) < rates.reshape(-1, *[1] * (x.ndim - 1)), np.nan, x)
    gapped[failed_rows(gapped)] = x[failed_rows(gapped)]
    return gapped


def answerable(conditional: Conditional, x: Floats) -> NDArray[np.intp]:
    """The cases that did not fail, and that the estimator does not refuse for their gaps."""
    accepts = getattr(conditional, "accepts", None)
    return np.flatnonzero(accepts(x) if accepts and len(x) else ~failed_rows(x))


def case_findings(
    ranks: Ranks, names: Sequence[str], rng: np.random.Generator, replicates: bool = False
) -> list[Finding]:
    """Calibration and the use of the data, or why they could not be judged."""
    findings = []
    if len(ranks) > 1:
        findings.append(calibration_finding(ranks, names))
    if len(ranks) >= _FEWEST_TO_REGRESS:
        data_use = data_use_finding(ranks, as_rows(ranks.x, replicates), names, rng)
        findings += [data_use] if len(ranks) >= FEWEST_CASES or data_use.status != "passed" else []
    if ranks.unusable:
        total = len(ranks) + ranks.unusable
        findings.append(broken_draws(f"for {ranks.unusable:,} of {total:,} test cases"))
    elif len(ranks) < FEWEST_CASES:
        message = f"Calibration needs {FEWEST_CASES} usable test cases, and had {len(ranks)}."
        advice = "Raise check_simulations, or give more held-out pairs."
        findings.append(Finding("power", "doubtful", message, advice, {"cases": len(ranks)}))
    return findings


def broken_draws(where: str) -> Finding:
    message = f"The posterior gave draws that are not finite {where}."
    return Finding("draws", "failed", message, "Look for extreme or missing values in the data.")
