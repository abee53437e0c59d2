"""`check`: a verdict on any posterior, ours or another tool's."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_count, as_floats, generator, same_data
from posterity.checks.budget import default_check_simulations
from posterity.checks.cases import answerable, case_findings
from posterity.checks.judging import JUDGED, judge
from posterity.checks.ranks import DRAWS_PER_CASE, rank_cases
from posterity.checks.subjects import Saved, as_conditional, as_names, as_pairs
from posterity.errors import InputError
from posterity.results import Conditioned, Finding, Fit, Posterior, Verdict
from posterity.simulation import Problem, Runner
from posterity.simulation.runner import checked_problem

FEWEST_DRAWS = 19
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
    draws = None if draws is None else as_count(draws, "draws", FEWEST_DRAWS)
    if pairs is not None:
        if (simulations, workers, timeout) != (None, None, None):
            raise InputError("simulations, workers and timeout need a problem; pairs use none")
        return _check_pairs(posterior, pairs, draws, names, generator(seed, "checks"))
    problem = checked_problem(problem)
    if names is not None:
        raise InputError("names are for pairs; a problem's prior brings its own")
    limit = default_check_simulations(problem) if simulations is None else simulations
    runner = Runner(
        problem,
        seed=seed,
        limit=as_count(limit, "simulations", 0),
        stream="checks",
        workers=workers,
        timeout=timeout,
    )
    return judge(_as_fit(posterior, problem), runner, seed, draws or DRAWS_PER_CASE)


def _as_fit(posterior: Any, problem: Problem) -> Fit:
    if isinstance(posterior, np.ndarray):
        raise InputError("saved draws need the pairs=(theta, x) that they were drawn for")
    known = getattr(posterior, "names", None)
    if known is not None and _differ(tuple(known), problem.prior.names):
        raise InputError(
            f"the posterior is of {tuple(known)}, the problem of {problem.prior.names}"
        )
    # What `train` returns keeps its estimator of the summarised data, if it has one.
    conditional = getattr(posterior, "conditional", posterior)
    if conditional is None and posterior is not None:
        posterior = posterior.posterior(problem.observed)
    if not isinstance(posterior, Posterior):
        conditional = as_conditional(conditional)
        return Fit(Conditioned(conditional, problem.x_observed), conditional=conditional)
    if posterior.observed is not None and not any(
        same_data(posterior.observed, data) for data in (problem.observed, problem.x_observed)
    ):
        raise InputError("the posterior is for other observed data than the problem's")
    distribution, earlier = posterior.distribution, posterior.verdict.findings
    # A sequential fit holds only within its region, which is gone: its calibration is kept.
    is_local = any(finding.check == "truncation" for finding in earlier)
    kept = {"calibration", "data-use", "local-calibration"} if is_local else set()
    is_amortised = isinstance(distribution, Conditioned) and not is_local
    return Fit(
        distribution,
        findings=tuple(each for each in earlier if each.check not in JUDGED - kept),
        conditional=getattr(distribution, "conditional", None) if is_amortised else None,
        exact=posterior.method == "exact",
    )


def _differ(known: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """An estimator that was fitted without a prior has names of no meaning."""
    return len(known) != len(names) or (known != names and bool({*known} & {*names}))


def _check_pairs(
    posterior: Any,
    pairs: Any,
    draws: int | None,
    names: Sequence[str] | None,
    rng: np.random.Generator,
) -> Verdict:
    if not isinstance(pairs, tuple | list) or len(pairs) != 2:
        raise InputError("pairs must be (theta, x)")
    theta, x = as_pairs(*pairs)
    names = as_names(getattr(posterior, "names", None) if names is None else names, theta.shape[1])
    cases = answerable(posterior, x)
    if hasattr(posterior, "__array__") or isinstance(posterior, list):
        saved = _saved_draws(posterior, theta, draws)
        numbers = cases[:, None].astype(np.float64)
        ranks = rank_cases(Saved(saved), theta[cases], numbers, rng, draws or saved.shape[1])
        ranks = dataclasses.replace(ranks, x=x[ranks.x[:, 0].astype(np.intp)])
    else:
        conditional = as_conditional(posterior)
        ranks = rank_cases(conditional, theta[cases], x[cases], rng, draws or DRAWS_PER_CASE)
    findings = case_findings(ranks, names, rng)
    if failed := len(x) - len(cases):
        message = f"{failed:,} of the {len(x):,} pairs lack data, and were left out."
        findings.append(Finding("failed-simulations", "note", message, values={"failed": failed}))
    return Verdict((*findings, _NO_OBSERVATION))


def _saved_draws(given: ArrayLike, theta: Floats, draws: int | None) -> Floats:
    saved, (cases, dim) = as_floats(given, "the saved draws"), theta.shape
    saved = saved[..., None] if saved.ndim == 2 and dim == 1 else saved
    if saved.ndim != 3 or saved.shape[::2] != (cases, dim):
        raise InputError(
            f"the saved draws have shape {saved.shape}; for these pairs it must be "
            f"({cases}, draws, {dim})"
        )
    if saved.shape[1] < (draws or FEWEST_DRAWS):
        raise InputError(f"each case needs {draws or FEWEST_DRAWS} draws, and has {saved.shape[1]}")
    return saved
