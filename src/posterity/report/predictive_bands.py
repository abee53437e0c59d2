"""The predictive bands of a posterior, on the problem that is being drawn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeGuard

from posterity.arrays import Floats
from posterity.checks import BAND_LEVELS, stamp
from posterity.errors import InputError
from posterity.report.bands import FitBands
from posterity.report.panels import PanelSeries
from posterity.results import Pool, Posterior
from posterity.results.distributions import sample_up_to
from posterity.robust import column_quantiles
from posterity.simulation import Problem, Runner

if TYPE_CHECKING:
    from posterity.petab import PetabProblem

_SIMULATIONS = 400


def fit_bands(
    posterior: Posterior,
    problem: Problem,
    series: Iterable[PanelSeries] = (),
    simulations: int | None = None,
) -> FitBands:
    """With curves for these `series`, where a compiled model can give them."""
    if not has_curves(problem):
        return FitBands(predictive_bands(posterior, problem, simulations))
    from posterity.report.model_bands import MOST_DRAWS, model_bands

    columns, pool = parameter_columns(posterior, problem), posterior.distribution
    most = min(MOST_DRAWS, len(pool.theta)) if isinstance(pool, Pool) else MOST_DRAWS
    theta = posterior.sample(most if simulations is None else simulations)[:, columns]
    return model_bands(problem, theta, series, may_thin=simulations is None)


def has_curves(problem: Problem) -> TypeGuard["PetabProblem"]:
    """Whether it is a compiled model with deterministic dynamics."""
    return is_petab(problem) and problem.has_likelihood


def is_petab(problem: Problem) -> TypeGuard["PetabProblem"]:
    """It is asked in this way so that a Python problem's figures need not load the solver."""
    return problem.compiled and hasattr(problem, "source")


def predictive_bands(
    posterior: Posterior, problem: Problem, simulations: int | None = None
) -> Floats:
    """Each value's quantiles at `BAND_LEVELS`: from the checks, or else from new simulations."""
    bands = checked_bands(posterior)
    if bands is not None and simulations is None and was_checked_on(posterior, problem):
        return bands
    columns = parameter_columns(posterior, problem)
    theta = (
        sample_up_to(posterior.distribution, _SIMULATIONS)
        if simulations is None
        else posterior.sample(simulations)
    )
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
