"""Runs the test of `checks/local_errors.py` for `infer` and `train`, within their budgets."""

from collections.abc import Callable

from posterity.arrays import Floats, generator
from posterity.checks import local_errors as local
from posterity.checks.budget import Allocation
from posterity.checks.estimated_errors import EstimatedErrors
from posterity.checks.local_errors import LOCAL
from posterity.inference.run import InferenceRun
from posterity.results import Conditional, Finding, Fit, Learning
from posterity.simulation.missing import missing_counts


def at_observation(fit: Fit, run: InferenceRun, seed: int) -> list[Finding]:
    """Not for a sequential posterior network, which is already tested near the posterior."""
    problem, (fewest, most) = run.check_runner.problem, LOCAL.simulations
    count = min(most, run.spare_simulations) // LOCAL.pool * LOCAL.pool
    has_importance_test = problem.summary is None and Allocation.of(fit, run.check_runner).weights
    if has_importance_test or fit.scope.kind == "region" or count < fewest:
        return []
    if not (likelihood := local.pool_likelihood(fit.conditional, fit.learning, problem)):
        return []
    given = likelihood, run.local_runner(count), count, generator(seed, "local")
    return local.local_findings(local.local_errors(fit.distribution, problem.x_observed, *given))


def over_prior(
    condition: Callable[[Floats, int], Fit],
    conditional: Conditional | None,
    learning: Learning,
    run: InferenceRun,
    seed: int,
) -> list[Finding]:
    """At a few new datasets from the prior, which a trained model answers by `condition`."""
    problem, each = run.check_runner.problem, LOCAL.simulations[0]
    count = min(LOCAL.datasets[1], run.spare_simulations // (each + 1))
    if count < LOCAL.datasets[0]:
        return []
    if not (likelihood := local.pool_likelihood(conditional, learning, problem)):
        return []
    runner, rng = run.local_runner(count * (each + 1)), generator(seed, "local")
    x = runner.simulate(problem.prior.sample(count, rng))

    def errors(observed: Floats) -> EstimatedErrors | None:
        posterior = condition(observed, seed).distribution
        return local.local_errors(posterior, observed, likelihood, runner, each, rng)

    return local.findings_over_datasets(map(errors, x[missing_counts(x) == 0]))
