"""`judge`: runs all the checks that a fit and a budget allow, and gathers one verdict."""

import dataclasses
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.checks.budget import BUDGET, Allocation
from posterity.checks.cross_validation import can_cross_validate, cross_validated
from posterity.checks.density_test import density_findings
from posterity.checks.earlier_posterior import earlier_posterior_findings
from posterity.checks.features import as_rows
from posterity.checks.importance import importance_finding, importance_weights, overruled
from posterity.checks.misspecification import TYPICALITY, Typicality
from posterity.checks.multimodality import mode_notes
from posterity.checks.outlying_groups import outlying_group_notes
from posterity.checks.predictive import PREDICTIVE, predictive_findings
from posterity.checks.prior_influence import parameter_notes
from posterity.checks.ranks import RANKS
from posterity.checks.searching import (
    finding_for_answer,
    has_surrogate,
    is_nearly_the_prior,
    supported_claims,
    with_one_advice,
)
from posterity.checks.summed_error import simulated_sets
from posterity.checks.tails import tail_findings
from posterity.checks.trial_fit import TRIAL_FIT, trial_fit_finding
from posterity.checks.validation import (
    NO_SIMULATOR,
    Validation,
    broken_draws,
    failed_simulations,
    simulate_cases,
    supported,
)
from posterity.errors import InputError, UnsupportedError
from posterity.results import DRAWS, Distribution, Finding, Fit, Pool, Posterior, Subject, Verdict
from posterity.results.distributions import sample_up_to
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.datasets import Datasets
from posterity.simulation.missing import as_observed

_DRAWS = 1000
"""For the predictive checks and the notes on parameters."""
_identities = WeakKeyDictionary[ProblemSpec, str]()


def judge(
    fit: Fit,
    runner: Runner,
    seed: Seed = 0,
    draws: int = RANKS.draws,
    *,
    interim: bool = False,
    cross_validates: bool = False,
) -> Verdict:
    """The verdict on a fit to `runner.problem`, within `runner.remaining` simulations.

    Likelihoods count as simulations here. Whatever could not be tested is said so. An `interim`
    verdict only decides whether a fit goes on, so it spends nothing on notes. With
    `cross_validates`, a fit that can be repeated takes its test cases from its own simulations.
    """
    problem, rng = runner.problem, generator(seed, "checks")
    theta = sample_up_to(fit.distribution, _DRAWS, rng)
    if theta.shape[1] != problem.prior.dim:
        raise InputError(f"the posterior has {theta.shape[1]} parameters, unlike {problem.prior}")
    if not np.isfinite(theta).all():
        return Verdict((*fit.findings, broken_draws("for the observation")))
    of_density = [] if interim else density_findings(runner, theta, generator(seed, "density"))
    is_learned = not fit.exact and problem.groups is None
    is_wide = is_learned and is_nearly_the_prior(theta, problem.prior)
    shares = Allocation.of(fit, runner, is_wide and fit.learning.held_out is None)
    importance = _importance(fit, runner, shares.weights, generator(seed, "importance"))
    # The likelihood measures at the observation what the search could only estimate.
    searches = is_learned and (importance is None or importance.status == "note")
    is_testable = fit.conditional is not None or fit.learning.held_out is not None
    searches &= is_wide or is_testable or has_surrogate(fit.learning, problem)
    cross_validates &= can_cross_validate(fit.conditional, fit.learning)
    if cross_validates and fit.conditional is not None:
        validation = cross_validated(
            fit.conditional,
            fit.learning,
            problem,
            rng,
            source=fit.region,
            observed=problem.x_observed,
        )
    else:
        validation = _validation(fit, runner, shares.cases, draws, rng, searches)
    validation = _with_simulated(validation, fit, problem)
    tails = tail_findings(theta, fit, problem.prior, generator(seed, "tails")) if searches else []
    tested = supported((*fit.findings, *validation.findings, *tails, *filter(None, [importance])))
    found = overruled([*tested, *validation.at(problem.x_observed[None])[0]], importance)
    found = with_one_advice(found + finding_for_answer(validation.search, theta, fit, problem))
    found += [] if interim else earlier_posterior_findings(theta, problem.prior, problem.observed)
    found += of_density
    suspect = _suspect(fit, found, importance)
    predicting = theta[: shares.predictive // PREDICTIVE.repeats]
    found += (
        [NO_SIMULATOR]
        if cross_validates
        else _predictive(fit, runner, predicting, suspect, interim)
    )
    if interim:
        return Verdict(tuple(found))
    prior = problem.prior.population
    notes = parameter_notes(theta[:, : prior.dim], prior, rng)
    found += [
        *mode_notes(_more_draws(fit.distribution, theta, seed)[:, : prior.dim], prior),
        *supported_claims(notes, found, fit.exact, problem.summary is not None),
        *outlying_group_notes(theta, problem.prior),
        *failed_simulations(runner),
        *_untested(fit, importance),
    ]
    return Verdict(tuple(found), stamp(problem))


def with_notes(posterior: Posterior, theta: Floats, quick: bool = False) -> Posterior:
    """The posterior with `judge`'s notes on its draws `theta`, which need no simulator.

    For many datasets, `quick` looks only for modes, and in one parameter at a time.
    """
    prior, verdict = posterior.prior, posterior.verdict
    assert prior is not None
    if verdict.checked is not None:  # `judge` has added them already.
        return posterior
    notes = mode_notes(theta, prior, jointly=not quick)
    notes += earlier_posterior_findings(theta, prior, posterior.observed)
    if not quick:
        claims = parameter_notes(theta, prior, generator(0, "checks"))
        notes += supported_claims(claims, verdict.findings, posterior.scope.exact)
    return dataclasses.replace(posterior, verdict=Verdict((*verdict.findings, *notes)))


def stamp(problem: ProblemSpec) -> str:
    """A text that only this very object gives, and only for as long as it does not change.

    The fingerprint alone is not enough: a stated version, or a file that the simulator reads, can
    hide a difference between two problems.
    """
    return _identities.setdefault(problem, uuid4().hex) + problem.fingerprint()


def _suspect(fit: Fit, found: list[Finding], importance: Finding | None) -> Subject:
    """What a misfit would show to be wrong. Only the likelihood can clear the computation."""
    if any(f.subject == "time" or (f.is_fault and f.subject == "computation") for f in found):
        return "computation"
    is_cleared = fit.exact or (importance is not None and importance.status == "passed")
    return "model" if is_cleared else "either"


def _more_draws(distribution: Distribution, theta: Floats, seed: Seed) -> Floats:
    """As many as stand behind a summary, unless those would cost more likelihoods."""
    count = min(len(distribution.theta), DRAWS) if isinstance(distribution, Pool) else DRAWS
    return distribution.sample(count, generator(seed, "modes")) if count > len(theta) else theta


def _validation(
    fit: Fit, runner: Runner, cases: int, draws: int, rng: np.random.Generator, searches: bool
) -> Validation:
    problem = runner.problem
    source = problem.prior if fit.region is None else fit.region
    theta, x = simulate_cases(Datasets(runner), source, cases, rng)
    if fit.near is not None and len(x):
        near = np.asarray(fit.near(x), bool)
        theta, x = theta[near], x[near]
    learning = fit.learning if searches else None
    return Validation.of(
        fit.conditional, theta, x, problem, rng, draws=draws, learning=learning, source=source
    )


def _with_simulated(validation: Validation, fit: Fit, problem: ProblemSpec) -> Validation:
    """Typicality is judged by the test cases, or if they are few, by the fit's own simulations."""
    typicality, simulated = validation.typicality, fit.simulated
    if simulated is not None and simulated.shape[1:] == problem.x_observed.shape:
        simulated = simulated[~failed_rows(simulated)]
        held = 0 if typicality is None else len(typicality.null)
        if held < BUDGET.cases // 2 and len(simulated) >= max(held, TYPICALITY.fewest_simulations):
            simulated = as_observed(simulated[-BUDGET.cases :], problem.x_observed)
            typicality = Typicality.of(as_rows(simulated, problem.replicates))
    return dataclasses.replace(validation, typicality=typicality)


def _importance(fit: Fit, runner: Runner, n: int, rng: np.random.Generator) -> Finding | None:
    if n == 0:
        return None
    theta = sample_up_to(fit.distribution, n, rng)
    try:
        log_weights = importance_weights(fit.distribution, theta, runner)
    except UnsupportedError:
        return None
    finding = importance_finding(theta, log_weights, runner.problem.prior.names)
    if runner.problem.summary is None or finding.status == "passed":
        return finding
    advice = "The likelihood sees all the data, so the summary may be what loses the information."
    return dataclasses.replace(finding, status="note", advice=advice)


def _predictive(
    fit: Fit, runner: Runner, theta: Floats, suspect: Subject, interim: bool
) -> list[Finding]:
    def simulate_more(n: int) -> Floats:
        rows = np.arange(min(n, runner.remaining - runner.evaluations)) % len(theta)
        return runner.simulate(theta[rows]) if len(rows) else x[:0]

    problem = runner.problem
    if given := problem.covariate_count:
        datasets, rows = Datasets(runner), problem.x_observed[~failed_rows(problem.x_observed)]
        if (
            count := min(TRIAL_FIT.sets, datasets.affordable(), len(theta))
        ) >= TRIAL_FIT.fewest_sets:
            sets = simulated_sets(datasets, theta[:count])
            return [trial_fit_finding(sets, rows, problem.value_names, given, suspect)]
    elif len(theta):
        x = runner.simulate(np.repeat(theta, PREDICTIVE.repeats, axis=0))
        return predictive_findings(
            x, problem, fit.exact, suspect, None if interim else simulate_more
        )
    message = "Too few check simulations were left to test whether the model reproduces the data."
    if fit.exact:
        return [Finding("untested", "note", message)]
    return [Finding("power", "doubtful", message, "Raise check_simulations.", basis="none")]


def _untested(fit: Fit, importance: Finding | None) -> list[Finding]:
    """What a pass does not mean."""
    if fit.exact or importance:
        return []
    message = (
        "No likelihood was consulted: calibration holds on average over similar datasets, and "
        "information that no rival estimator finds may yet be lost."
    )
    if fit.conditional is None:
        message = "This posterior was not calibrated on test cases: each would need a new run."
    return [Finding("untested", "note", message)]
