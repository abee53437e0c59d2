"""The posterior from the likelihood itself: the reference for the other methods."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from posterity.archive import storable
from posterity.errors import InputError, NoLikelihoodError
from posterity.methods.base import Context, Method
from posterity.results import Fit
from posterity.samplers.hierarchical.posterior import sample_hierarchy
from posterity.samplers.posterior import sample_posterior
from posterity.samplers.single_site import single_site_moves
from posterity.samplers.surrogate import SurrogateTraining, Weights
from posterity.samplers.target import Differentiator
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.impossible import why_impossible

_WORK = 3.4e9
"""What a compiled problem may cost by default, in the nominal microseconds of `Problem.work`."""
_OVERHEAD = 30.0
_POPULATION_ROWS = 3e9, 1e8
"""The rows that a batched `log_density` of a population may be asked for, and an unbatched one."""
_LOOSER = 30.0, 1000.0
"""Factors on the solver's tolerance, for gradients that only guide a trajectory."""


@storable("method.exact")
@dataclass(frozen=True)
class Exact(Method):
    """The posterior and the evidence, from a problem's own likelihood.

    A global search finds the modes, two ensembles of Markov chains spread from them, and
    importance sampling finishes where it is efficient. A population's groups move side by side,
    by Metropolis within Gibbs. With `out`, it resumes from a checkpoint.
    """

    name = "exact"
    uses_prior_simulations = False

    def default_simulations(self, problem: ProblemSpec) -> int:
        if problem.member is not None:
            affordable = _POPULATION_ROWS[not problem.member.batched] / len(problem.observed)
            return int(float(f"{min(max(affordable, 100_000), 2_000_000):.2g}"))
        if problem.work is None:
            return 2_000_000 * (1 + single_site_moves(problem.prior))
        return int(float(f"{max(_WORK / (problem.work + _OVERHEAD), 100_000):.2g}"))

    def run(self, context: Context) -> Fit:
        if not context.problem.has_likelihood:
            raise InputError("method 'exact' needs a likelihood; this problem has none. Try 'auto'")
        # Idle BLAS threads spin, on the cores that a compiled model's own threads need.
        with threadpool_limits(1 if context.problem.compiled else None, "blas"):
            try:
                fit = self._sample(context)
            except NoLikelihoodError as error:
                why = why_impossible(context.problem, context.problem.prior.sample(20))
                raise InputError(f"{error}{why}") from None
        return replace(fit, exact=True)

    def _sample(self, context: Context) -> Fit:
        problem, runner = context.problem, context.runner
        limits: dict[str, Any] = {
            "rng": context.rng("exact"),
            "evaluations": runner.remaining,
            "deadline": context.deadline,
            "checkpoint": runner.checkpoint(self.name),
        }
        if problem.group_likelihood_job() is not None:
            return sample_hierarchy(problem.prior, runner.group_log_likelihoods, **limits).fit
        return sample_posterior(
            problem.prior,
            runner.log_likelihood,
            gradient=_differentiator(runner, information=False),
            gauss_newton=_differentiator(runner, information=True),
            training=None if problem.work is None else SurrogateTraining(_train, problem.work),
            counterparts=problem.counterparts,
            **limits,
        )


def _train(*arguments: Any) -> tuple[Weights, Weights]:
    """Most runs need no JAX, which takes a second to import."""
    from posterity.estimators.surrogate_training import train_surrogate

    return train_surrogate(*arguments)


def _differentiator(runner: Runner, information: bool) -> Differentiator | None:
    """None for a matrix without residuals, or a gradient that costs more than differences."""
    problem, cost = runner.problem, runner.problem.derivatives_cost(information)
    if problem.misfit_job() is None if information else cost > problem.prior.dim + 1:
        return None
    if information and problem.prior.dequantised.any():  # Least squares cannot cross a cell.
        return None
    rougher = [
        Differentiator(partial(runner.derivatives, looser=looser), cheaper)
        for looser in (() if information else _LOOSER)
        if (cheaper := problem.derivatives_cost(False, looser)) < cost
    ]
    function = partial(runner.derivatives, information=information)
    return Differentiator(function, cost, tuple(rougher))
