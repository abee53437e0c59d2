"""How many simulations the checks get, and how they share them."""

from dataclasses import dataclass

import numpy as np

from posterity.checks.cases import simulations_per_case
from posterity.checks.importance import FEWEST_WEIGHTS
from posterity.checks.predictive import FEWEST_DRAWS, REPEATS
from posterity.results import Fit
from posterity.simulation import Problem, Runner

CASES = 1000
_FEWEST_CASES = 250
_MOST_CASES = 100_000
_SPARE_CASES = 3000
"""A compiled problem simulates these too if its fit holds only for some of the datasets."""
_WEIGHTS = 4000
_FEWEST_TO_PASS = 280
_MOST_PREDICTED_VALUES = 5_000_000


def default_check_simulations(problem: Problem, simulations: int | None = None) -> int:
    """The budget for checks, likelihoods included.

    It is at most half of the fit's `simulations`, unless that is too few to pass a posterior.
    """
    per_case = simulations_per_case(problem)
    wanted = _usual_cases(problem) * per_case + _beyond_cases(problem)
    if simulations is None:
        return wanted
    needed = min(_FEWEST_TO_PASS * per_case, max(simulations, _FEWEST_TO_PASS))
    return min(wanted, max(simulations // 2, needed))


def cases_without_observation(runner: Runner) -> int:
    """For a trained model. What the default sets aside for an observation is left unspent."""
    problem, per_case = runner.problem, simulations_per_case(runner.problem)
    usual = min(runner.remaining // per_case, _usual_cases(problem))
    return min(max(usual, (runner.remaining - _beyond_cases(problem)) // per_case), _MOST_CASES)


@dataclass(frozen=True)
class Plan:
    """Simulations for predictive checks, test cases for calibration, and likelihoods."""

    predictive: int
    cases: int
    weights: int

    @classmethod
    def of(cls, fit: Fit, runner: Runner) -> "Plan":
        problem, left = runner.problem, runner.remaining
        # Without a conditional to calibrate, test cases still show whether the data are typical.
        needs_cases = fit.conditional is not None or (fit.simulated is None and not fit.exact)
        per_case = simulations_per_case(problem) if needs_cases else 0
        room = max(left // 4, left - CASES * per_case)
        predictive = min(_predictive_simulations(problem), room)
        predictive *= predictive >= REPEATS * FEWEST_DRAWS
        left -= predictive
        weights = 0
        if problem.has_likelihood and not fit.exact:
            for_cases = np.clip(left // 2, _FEWEST_CASES * per_case, CASES * per_case)
            weights = min(left - int(for_cases), _WEIGHTS)
            weights *= weights >= FEWEST_WEIGHTS
        cases = min((left - weights) // per_case, _MOST_CASES) if per_case else 0
        if problem.compiled and fit.near is None:
            cases = max(min(cases, CASES), cases - _SPARE_CASES)
        return cls(predictive, cases, weights)


def _usual_cases(problem: Problem) -> int:
    is_quick = problem.compiled or problem.batched
    return CASES if is_quick else max(CASES // simulations_per_case(problem), _FEWEST_CASES)


def _beyond_cases(problem: Problem) -> int:
    spare = _SPARE_CASES * simulations_per_case(problem) * problem.compiled
    return spare + _predictive_simulations(problem) + _WEIGHTS * problem.has_likelihood


def _predictive_simulations(problem: Problem) -> int:
    """More where they are cheap, for smoother bands; fewer where a dataset is very large."""
    wanted = 1000 if problem.compiled else 400
    return max(min(wanted, _MOST_PREDICTED_VALUES // int(np.prod(problem.x_shape))), 100)
