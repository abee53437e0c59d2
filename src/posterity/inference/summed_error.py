"""Measures a surrogate's error over all the trials, with the simulations of a run's checks."""

from typing import Any

from posterity import checks
from posterity.arrays import generator
from posterity.inference.setup import Options
from posterity.results import Finding, Fit
from posterity.simulation import Runner
from posterity.simulation.datasets import simulations_per_dataset

_SHARE = 0.6
"""Of the `check_simulations` that the user states."""
_DRAWS = 4000
_FEW_TRIALS = 300


def at_observation(fit: Fit, runner: Runner, options: Options, spent: int) -> list[Finding]:
    """For a fit that has not measured it by itself. It had `spent` so many simulations."""
    problem = runner.problem
    if fit.surrogate is None or problem.simulator is None:
        return []
    from posterity.methods.trial_likelihood import sets_likelihood

    rng = generator(options.seed, "summed")
    count = _sets(checks.SUMMED.sets, runner, options, spent)
    draws = fit.distribution.sample(_DRAWS, rng)
    likelihood = sets_likelihood(fit.surrogate, problem)
    error = checks.measured_at_posterior(runner, draws, likelihood, count, rng)
    return [
        error.finding(problem.prior.names),
        *checks.mode_doubts(draws, problem.prior, error.trials),
    ]


def over_prior(model: Any, runner: Runner, options: Options, spent: int) -> checks.SummedError:
    """For a trained surrogate of single trials."""
    from posterity.methods.trial_likelihood import sets_likelihood

    wanted = checks.SUMMED.anchors * (checks.SUMMED.sets_at_anchor + 1)
    most = max(wanted, wanted * _FEW_TRIALS // simulations_per_dataset(runner.problem))
    affordable = _sets(most, runner, options, spent)
    # Larger sets measure more finely, for a subject who has more trials than the problem.
    times, likelihood = max(affordable // wanted, 1), sets_likelihood(model, runner.problem)
    rng = generator(options.seed, "summed")
    return checks.measured_over_prior(runner, likelihood, min(affordable, wanted), times, rng)


def _sets(wanted: int, runner: Runner, options: Options, spent: int) -> int:
    """By default they are added to the checks' budget, up to as many simulations as the fit had."""
    trials = simulations_per_dataset(runner.problem)
    if options.check_simulations is not None:
        count = min(wanted, int(_SHARE * runner.remaining) // trials)
        return count * (count >= checks.SUMMED.fewest_sets)  # Fewer are left to the other checks.
    count = min(wanted, spent // trials)
    runner.limit = (runner.limit or 0) + count * trials
    return count
