"""The predictive bands of a posterior, on the problem that is being drawn."""

from posterity.arrays import Floats
from posterity.checks import BAND_LEVELS, stamp
from posterity.errors import InputError
from posterity.results import Posterior
from posterity.robust import column_quantiles
from posterity.simulation import Problem, Runner

_SIMULATIONS = 400


def predictive_bands(
    posterior: Posterior, problem: Problem, simulations: int | None = None
) -> Floats:
    """Each value's quantiles at `BAND_LEVELS`: from the checks, or else from new simulations."""
    bands = checked_bands(posterior)
    if bands is not None and simulations is None and was_checked_on(posterior, problem):
        return bands
    columns = parameter_columns(posterior, problem)
    theta = posterior.sample(_SIMULATIONS if simulations is None else simulations)
    x = Runner(problem, stops_early=False).simulate(theta[:, columns])
    return column_quantiles(x.reshape(len(x), -1), BAND_LEVELS)


def was_checked_on(posterior: Posterior, problem: Problem) -> bool:
    """Whether the checks ran on this very object, and it has not changed since."""
    return posterior.verdict.checked is not None and posterior.verdict.checked == stamp(problem)


def checked_bands(posterior: Posterior) -> Floats | None:
    """The quantiles that the predictive check left behind, if it ran."""
    findings = posterior.verdict.findings
    return next((each.values["bands"] for each in findings if "bands" in each.values), None)


def parameter_columns(posterior: Posterior, problem: Problem) -> list[int]:
    """Where each of the problem's parameters is in the posterior's draws."""
    ours, theirs = posterior.names, problem.prior.names
    if set(ours) == set(theirs):
        return [ours.index(name) for name in theirs]
    # An estimator that was fitted without a prior has names of no meaning.
    if posterior.prior is None and len(ours) == len(theirs) and not {*ours} & {*theirs}:
        return list(range(len(ours)))
    raise InputError(f"the posterior is of {ours}, the problem of {theirs}")
