"""Runs the test of `checks/local_errors.py` for `infer` and `train`, within their budgets."""

from typing import Any

from posterity.arrays import Floats, generator
from posterity.checks import local_errors as local
from posterity.checks.budget import BUDGET
from posterity.checks.estimated_errors import EstimatedErrors
from posterity.checks.local_errors import LOCAL
from posterity.inference.setup import Options
from posterity.methods import Amortised
from posterity.results import Conditional, Finding, Fit, Learning
from posterity.simulation import Runner
from posterity.simulation.missing import missing_counts

_SHARE_OF_FIT = 0.2
"""The most that is added to the checks' default budget, as a share of the fit's simulations."""


def at_observation(fit: Fit, runner: Runner, options: Options, spent: int) -> list[Finding]:
    """Not for a sequential network, which has learned and is tested near the posterior anyway."""
    problem, (fewest, most) = runner.problem, LOCAL.simulations
    is_weighed = problem.has_likelihood and problem.summary is None
    is_focused = fit.conditional is not None and fit.scope.kind == "region"
    if is_weighed or is_focused or (count := min(most, _spare(runner, options, spent))) < fewest:
        return []
    if not (likelihood := local.pool_likelihood(fit.conditional, fit.learning, problem)):
        return []
    _allow(count := count // LOCAL.pool * LOCAL.pool, runner, options)
    rng = generator(options.seed, "local")
    errors = local.local_errors(
        fit.distribution, problem.x_observed, likelihood, runner, count, rng
    )
    return local.local_findings(errors)


def over_prior(
    method: Amortised,
    model: Any,
    conditional: Conditional | None,
    learning: Learning,
    runner: Runner,
    options: Options,
    spent: int,
) -> list[Finding]:
    """At a few new datasets from the prior."""
    problem, each = runner.problem, LOCAL.simulations[0] + 1
    count = min(LOCAL.datasets[1], _spare(runner, options, spent) // each)
    if count < LOCAL.datasets[0]:
        return []
    if not (likelihood := local.pool_likelihood(conditional, learning, problem)):
        return []
    _allow(count * each, runner, options)
    rng = generator(options.seed, "local")
    x = runner.simulate(problem.prior.sample(count, rng))

    def errors(observed: Floats) -> EstimatedErrors | None:
        posterior = method.condition(model, observed, options.seed).distribution
        return local.local_errors(posterior, observed, likelihood, runner, each - 1, rng)

    return local.findings_over_datasets(map(errors, x[missing_counts(x) == 0]))


def _spare(runner: Runner, options: Options, spent: int) -> int:
    """Of a stated budget, what the other checks leave."""
    if runner.problem.simulator is None:
        return 0
    if options.check_simulations is None:
        return int(_SHARE_OF_FIT * spent)
    return runner.remaining - BUDGET.cases - BUDGET.predictive


def _allow(count: int, runner: Runner, options: Options) -> None:
    if options.check_simulations is None:
        runner.limit = (runner.limit or 0) + count
