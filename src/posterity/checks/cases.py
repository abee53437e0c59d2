"""Test cases: simulating them, and the findings that their ranks give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.checks.calibration import FEWEST_CASES, calibration_finding, data_use_finding
from posterity.checks.features import as_rows
from posterity.checks.ranks import Ranks
from posterity.errors import UnsupportedError
from posterity.results import Conditional, Distribution, Finding
from posterity.simulation import Problem, Runner

_FEWEST_TO_REGRESS = 50
_ATTEMPTS = 8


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
    x = x.reshape(cases, *problem.x_observed.shape)
    return theta[~failed_rows(x)], x[~failed_rows(x)]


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
    if len(ranks) < FEWEST_CASES:
        findings.append(too_few_cases(len(ranks)))
    return findings


def too_few_cases(cases: int, advice: str = "") -> Finding:
    message = f"Calibration needs {FEWEST_CASES} usable test cases, and had {cases}."
    advice = advice or "Raise check_simulations, or give more held-out pairs."
    return Finding("power", "doubtful", message, advice, {"cases": cases})


def broken_draws(where: str) -> Finding:
    message = f"The posterior gave draws that are not finite {where}."
    return Finding("draws", "failed", message, "Look for extreme or missing values in the data.")


@dataclass(frozen=True, eq=False)
class Restricted:
    """A conditional within a region. A dataset that has too little mass there gets NaN."""

    conditional: Conditional
    region: Distribution

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        x, rng = np.asarray(x), generator(seed)
        kept, filled = None, np.zeros(len(x), np.intp)
        for _ in range(_ATTEMPTS):
            short = np.flatnonzero(filled < n)
            if len(short) == 0:
                break
            batch = self.conditional.sample(x[short], n + n // 4, seed=rng)
            kept = np.full((len(x), n, batch.shape[2]), np.nan) if kept is None else kept
            inside = within(self.region, batch.reshape(-1, batch.shape[2])).reshape(len(short), -1)
            slots = filled[short, None] + inside.cumsum(axis=1) - 1
            case, draw = np.nonzero(inside & (slots < n))
            kept[short[case], slots[case, draw]] = batch[case, draw]
            filled[short] += inside.sum(axis=1)
        return np.asarray(kept)

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """Up to a factor that depends on x alone."""
        return self.conditional.log_prob(theta, x)


def within(region: Distribution, theta: Floats) -> np.ndarray:
    """Which rows lie in the region; all, if it cannot say."""
    try:
        return region.log_prob(theta) > -np.inf
    except UnsupportedError:
        return np.ones(len(theta), bool)
