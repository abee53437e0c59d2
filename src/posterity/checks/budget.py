"""How many simulations the checks get, and how they share them. A likelihood counts as one."""

from dataclasses import dataclass

import numpy as np

from posterity.checks.predictive import PREDICTIVE
from posterity.checks.sbc import SBC
from posterity.checks.searching import has_surrogate
from posterity.checks.trial_fit import TRIAL_FIT
from posterity.results import Fit
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.datasets import simulations_per_dataset


@dataclass(frozen=True)
class BudgetSettings:
    cases: int = 1000
    """With these, an error half as large as SBC's tolerance is about significant."""
    fewest_cases: int = SBC.fewest_cases * 5 // 4
    """What SBC needs, with room for a fifth to fail."""
    case_rows: int = 500_000
    """Bounds the memory of cases that are sets of many replicates, down to the fewest."""
    most_cases: int = 100_000
    """Bounds the time and the memory of ranking, whatever the budget."""
    spare_cases: int = 3000
    """A compiled problem adds these if its fit holds only for the nearest quarter of datasets."""
    predictive: int = 400
    """Ten simulations lie beyond each end of a 95% band."""
    compiled_predictive: int = 1000
    """For smoother bands, where simulations are cheap."""
    fewest_predictive: int = 100
    """Kept even for datasets so large that they would exceed the next."""
    predictive_values: int = 5_000_000
    """Bounds the memory."""
    predictive_rows: int = 100_000
    """Bounds the calls of a population's simulator, each of which gives one row."""
    weights: int = 4000
    """At the least efficiency that passes, 40 of these importance weights are effective."""
    fewest_weights: int = 300
    """With fewer, a good posterior might have too few effective ones, so none are drawn."""
    fewest_to_pass: int = 280
    """SBC's fewest cases, and a quarter of the whole for predictive checks, with ten to spare."""


BUDGET = BudgetSettings()


def default_check_simulations(problem: ProblemSpec, simulations: int | None = None) -> int:
    """The budget for checks, likelihoods included.

    It is at most half of the fit's `simulations`, unless that is too few to pass a posterior.
    """
    per_case, fewest = simulations_per_dataset(problem), BUDGET.fewest_to_pass
    wanted = _usual_cases(problem) * per_case + _beyond_cases(problem)
    if simulations is None:
        return wanted
    needed = min(fewest * per_case, max(simulations, fewest))
    return min(wanted, max(simulations // 2, needed))


def cases_without_observation(runner: Runner) -> int:
    """For a trained model. What the default sets aside for an observation is left unspent."""
    problem, per_case = runner.problem, simulations_per_dataset(runner.problem)
    usual = min(runner.remaining // per_case, _usual_cases(problem))
    affordable = (runner.remaining - _beyond_cases(problem)) // per_case
    return min(max(usual, affordable), BUDGET.most_cases)


@dataclass(frozen=True)
class Allocation:
    """Simulations for predictive checks, test cases for calibration, and importance weights."""

    predictive: int
    cases: int
    weights: int

    @classmethod
    def of(cls, fit: Fit, runner: Runner, is_like_prior: bool = False) -> "Allocation":
        """A posterior that `is_like_prior` needs test cases to search for what it has missed."""
        problem, left = runner.problem, runner.remaining
        # Without a conditional to calibrate, test cases still show whether the data are typical.
        is_untested = fit.simulated is None and not fit.exact and problem.groups is None
        needs_cases = fit.conditional is not None or is_untested
        needs_cases |= is_like_prior or has_surrogate(fit.learning, problem)
        per_case = simulations_per_dataset(problem) if needs_cases else 0
        room = max(left // 4, left - BUDGET.cases * per_case)
        predictive = min(_predictive_simulations(problem), room)
        predictive *= predictive >= PREDICTIVE.repeats * PREDICTIVE.fewest_draws
        left -= predictive
        weights = 0
        if problem.has_likelihood and not fit.exact:
            for_cases = np.clip(left // 2, BUDGET.fewest_cases * per_case, BUDGET.cases * per_case)
            weights = min(left - int(for_cases), BUDGET.weights)
            weights *= weights >= BUDGET.fewest_weights
        cases = min((left - weights) // per_case, BUDGET.most_cases) if per_case else 0
        if problem.compiled and fit.near is None:
            cases = max(min(cases, BUDGET.cases), cases - BUDGET.spare_cases)
        return cls(predictive, cases, weights)


def _usual_cases(problem: ProblemSpec) -> int:
    if problem.compiled or problem.batched:
        affordable = BUDGET.case_rows // simulations_per_dataset(problem)
        return int(np.clip(affordable, BUDGET.fewest_cases, BUDGET.cases))
    return max(BUDGET.cases // simulations_per_dataset(problem), BUDGET.fewest_cases)


def _beyond_cases(problem: ProblemSpec) -> int:
    spare = BUDGET.spare_cases * simulations_per_dataset(problem) * problem.compiled
    return spare + _predictive_simulations(problem) + BUDGET.weights * problem.has_likelihood


def _predictive_simulations(problem: ProblemSpec) -> int:
    if problem.covariates is not None:
        return TRIAL_FIT.sets * max(simulations_per_dataset(problem), PREDICTIVE.repeats)
    wanted = BUDGET.compiled_predictive if problem.compiled else BUDGET.predictive
    affordable = BUDGET.predictive_values // int(np.prod(problem.x_shape))
    if problem.member is not None and not problem.member.batched:
        affordable = BUDGET.predictive_rows // len(problem.observed)
        return max(min(wanted, affordable), PREDICTIVE.repeats * PREDICTIVE.fewest_draws)
    return max(min(wanted, affordable), BUDGET.fewest_predictive)
