"""`check`: a verdict on any posterior, ours or another tool's."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_count, generator, same_data
from posterity.checks.arguments import (
    SavedDraws,
    as_conditional,
    as_names,
    as_pairs,
    as_saved,
    parameter_names,
)
from posterity.checks.budget import default_check_simulations
from posterity.checks.features import LogScale
from posterity.checks.judging import judge
from posterity.checks.ranks import RANKS, rank_cases
from posterity.checks.searching import (
    PARAMETER_REACH,
    search_information,
    with_one_advice,
    with_search,
)
from posterity.checks.validation import answerable, case_findings
from posterity.errors import InputError
from posterity.results import Conditioned, Finding, Fit, Learning, Posterior, Verdict
from posterity.simulation import Problem, Runner
from posterity.simulation.independence import refuse_dependence
from posterity.simulation.problem import checked_problem

_FEWEST_DRAWS = 19
"""With the truth they make 20, the fewest whose ranks show a 90% interval."""
_PRIOR_DRAWS = 100
_NO_OBSERVATION = Finding(
    "untested", "note", "This holds on average over the test cases; no observation was checked."
)


def check(
    posterior: Any,
    problem: Problem | None = None,
    *,
    pairs: tuple[ArrayLike, ArrayLike] | None = None,
    seed: Seed = 0,
    simulations: int | None = None,
    draws: int | None = None,
    names: Sequence[str] | None = None,
    workers: int | None = None,
    timeout: float | None = None,
) -> Verdict:
    """Judge a posterior against a problem's simulator and data, or against held-out pairs.

    Args:
        posterior: A fitted estimator, a `Posterior`, or a function `(x, n, rng)` that returns
            (n, d) draws for one dataset. With `pairs`, also an (m, n, d) array of saved draws.
            A `Posterior` is tested where its `scope` says that it holds.
        problem: Test cases are simulated from it, and its observation is checked too.
        pairs: (θ, x) that the posterior has not seen, in place of a problem.
        seed: The same seed gives the same verdict.
        simulations: The most simulator runs and likelihoods to spend on `problem`.
        draws: Draws for each test case; by default 127, or all that were saved.
        names: The parameters' names, for `pairs`.
        workers: Processes or threads to simulate on.
        timeout: Seconds after which one simulation counts as failed.
    """
    if (problem is None) == (pairs is None):
        raise InputError("give either a problem or pairs=(theta, x) to check against")
    draws = None if draws is None else as_count(draws, "draws", _FEWEST_DRAWS)
    if pairs is not None:
        if (simulations, workers, timeout) != (None, None, None):
            raise InputError("simulations, workers and timeout need a problem; pairs use none")
        return _check_pairs(posterior, pairs, draws, names, generator(seed, "checks"))
    problem = checked_problem(problem)
    if names is not None:
        raise InputError("names are for pairs; a problem's prior brings its own")
    limit = default_check_simulations(problem) if simulations is None else simulations
    limit, fit = as_count(limit, "simulations", 0), _as_fit(posterior, problem)
    runner = Runner(
        problem, seed=seed, limit=limit, stream="checks", workers=workers, timeout=timeout
    )
    refuse_dependence(problem, seed, limit, workers=workers, timeout=timeout)
    return judge(fit, runner, seed, draws or RANKS.draws)


def _as_fit(posterior: Any, problem: Problem) -> Fit:
    if isinstance(posterior, np.ndarray):
        raise InputError("saved draws need the pairs=(theta, x) that they were drawn for")
    known = getattr(posterior, "names", None)
    if known is not None:
        require_parameters(tuple(known), problem)
    if hasattr(posterior, "with_problem"):  # What `train` returns, which adds findings of its own.
        trained, observed = posterior.with_problem(problem), problem.observed[None]
        (posterior,) = trained.posteriors(observed, covariates=problem.covariates)
    if not isinstance(posterior, Posterior):
        conditional = as_conditional(posterior, problem.prior.names)
        return Fit(Conditioned(conditional, problem.x_observed), conditional=conditional)
    if not is_for_data_of(posterior, problem):
        raise InputError("the posterior is for other observed data than the problem's")
    if posterior.scope.kind != "prior" and not _has_prior(posterior, problem):
        raise InputError("the posterior holds only under its own prior, and the problem's differs")
    return Fit.within(with_search(posterior.scope, posterior.verdict), posterior.distribution)


def is_for_data_of(posterior: Posterior, problem: Problem) -> bool:
    """Whether its data are the problem's, before or after the summary, if it knows them."""
    known, theirs = posterior.observed, (problem.observed, problem.x_observed)
    return known is None or any(same_data(known, data) for data in theirs)


def _has_prior(posterior: Posterior, problem: Problem) -> bool:
    """Whether the two priors have the same density, if the posterior knows its own."""
    if posterior.prior is None:
        return True
    priors = posterior.prior, problem.prior
    theta = np.vstack([prior.sample(_PRIOR_DRAWS, seed=0) for prior in priors])
    return np.allclose(priors[0].log_prob(theta), priors[1].log_prob(theta))


def require_parameters(known: tuple[str, ...], problem: Problem) -> None:
    """Refuse other names or another order. Those of an estimator without a prior mean nothing."""
    names = problem.prior.names
    if len(known) != len(names) or (known != names and {*known} & {*names}):
        raise InputError(f"the posterior is of {known}, the problem of {names}")


def _check_pairs(
    posterior: Any,
    pairs: Any,
    draws: int | None,
    names: Sequence[str] | None,
    rng: np.random.Generator,
) -> Verdict:
    if not isinstance(pairs, tuple | list) or len(pairs) != 2:
        raise InputError("pairs must be (theta, x)")
    theta, x = as_pairs(pairs[0], pairs[1], posterior, names)
    known = parameter_names(posterior, pairs[0], names)
    names = as_names(known, theta.shape[1])
    cases, scale = answerable(posterior, x), LogScale.of(theta, PARAMETER_REACH)
    if hasattr(posterior, "__array__") or isinstance(posterior, list | Mapping):
        saved = _saved_draws(as_saved(posterior, pairs[0], pairs[1], known), theta, draws)
        numbers = cases[:, None].astype(np.float64)
        draws = draws or saved.shape[1]
        ranks = rank_cases(SavedDraws(saved), theta[cases], numbers, rng, draws, scale)
        ranks = dataclasses.replace(ranks, x=x[ranks.x[:, 0].astype(np.intp)])
    else:
        conditional = as_conditional(posterior, known)
        ranks = rank_cases(conditional, theta[cases], x[cases], rng, draws or RANKS.draws, scale)
    search = search_information(
        (ranks.theta, ranks.x), ranks.moments, scale, names, rng, Learning()
    )
    lost = filter(None, [search.overall() if search else None])
    findings = with_one_advice([*case_findings(ranks, names, rng), *lost])
    if failed := len(x) - len(cases):
        message = f"{failed:,} of the {len(x):,} pairs lack data, and were left out."
        findings.append(Finding("failed-simulations", "note", message, values={"failed": failed}))
    return Verdict((*findings, _NO_OBSERVATION))


def _saved_draws(saved: Floats, theta: Floats, draws: int | None) -> Floats:
    cases, dim = theta.shape
    saved = saved[..., None] if saved.ndim == 2 and dim == 1 else saved
    if saved.ndim != 3 or saved.shape[::2] != (cases, dim):
        raise InputError(
            f"the saved draws have shape {saved.shape}; for these pairs it must be "
            f"({cases}, draws, {dim})"
        )
    if saved.shape[1] < (needed := draws or _FEWEST_DRAWS):
        raise InputError(f"each case needs {needed} draws, and has {saved.shape[1]}")
    return saved
