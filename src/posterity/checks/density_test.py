"""Whether `log_density` is the simulator's own density, by the contrasts of `contrasts.py`.

If it is, then among draws of the posterior the one that a dataset was simulated at has the chance
wⱼ ∝ exp ℓⱼ. A density with a wrong scale or a factor is caught by the power β that fits best in
wⱼ ∝ exp β ℓⱼ, and one with a wrong location by the shift.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special

from posterity.arrays import Floats, failed_rows
from posterity.checks.contrasts import Contrasts
from posterity.checks.summed_error import SummedError
from posterity.results import Finding
from posterity.simulation import Problem, ProblemSpec, Runner
from posterity.simulation.failures import FailureLog
from posterity.simulation.jobs.chunks import Chunk, Grid
from posterity.simulation.missing import as_observed


@dataclass(frozen=True)
class DensityTestSettings:
    members: int = 8
    cases: int = 200
    fewest_cases: int = 30
    """These show a likelihood that is off by a factor of four, or by a standard deviation."""
    most_simulations: int = 100_000
    """With many trials there are fewer cases, down to twice the fewest."""
    most_rows: int = 100
    """Of a population's group."""
    budget_share: float = 0.5
    false_alarms: float = 1e-4
    power: float = 1.25
    shift: float = 0.25
    """A β within this factor of one, and a shift of so many standard deviations, are harmless."""


DENSITY_TEST = DensityTestSettings()
_CHECK = "likelihood"
_ADVICE = "Mend whichever is wrong: compare their parameters' meanings, scales and constants."
_ON_TRUST = Finding(
    "untested",
    "note",
    "The log_likelihood is taken on trust: it holds for the observed data alone, so it cannot be "
    "tested against the simulator. A log_density can.",
)


def density_findings(runner: Runner, draws: Floats, rng: np.random.Generator) -> list[Finding]:
    """On the likelihood of `runner.problem`, around the posterior that has these draws."""
    problem = runner.problem
    if problem.compiled or problem.simulator is None or not problem.has_likelihood:
        return []
    if problem.groups is not None:
        return _of_one_group(runner, draws, rng)
    if problem.log_density is None:
        return [_ON_TRUST]
    rows = problem.observed if problem.replicates else problem.observed[None]
    present = ~failed_rows(rows)
    covariates = None if problem.covariates is None else problem.covariates[present]
    size, settings = int(present.sum()), DENSITY_TEST
    count = min(settings.cases, max(settings.most_simulations // size, 2 * settings.fewest_cases))
    count = min(count, int(settings.budget_share * runner.remaining) // (size + settings.members))
    if count < settings.fewest_cases:
        return [_untested("too few check simulations were left")]

    def simulate(theta: Floats) -> Floats:
        given = None if covariates is None else np.tile(covariates, (len(theta), 1))
        x = runner.simulate_raw(np.repeat(theta, size, axis=0), given)
        return as_observed(x.reshape(len(theta), size, *x.shape[1:]), rows[present])

    likelihood = partial(_of_sets, problem, covariates)
    cases = Contrasts.around(
        draws, problem.prior, simulate, likelihood, count, rng, settings.members
    )
    if len(cases) < settings.fewest_cases:
        return [_untested("too few simulations succeeded")]
    return [_two_likelihoods(runner, draws) or _finding(cases, problem, size)]


def _of_one_group(runner: Runner, draws: Floats, rng: np.random.Generator) -> list[Finding]:
    """Of a population, on the first rows of its largest group. They count as whole datasets."""
    problem, member = runner.problem, runner.problem.member
    assert isinstance(member, Problem)
    assert problem.groups is not None
    assert problem.prior.hierarchy is not None
    present = ~failed_rows(member.observed)
    group = int(np.bincount(problem.groups.index[present]).argmax())
    rows = np.flatnonzero(present & (problem.groups.index == group))[: DENSITY_TEST.most_rows]
    given = None if member.covariates is None else member.covariates[rows]
    own = runner.for_member(member.observing(member.observed[rows], given))
    own.failures, own.likelihood_failures = FailureLog(), FailureLog()
    own.limit = runner.remaining * len(present)
    findings = density_findings(own, draws[:, problem.prior.hierarchy.group_columns[group]], rng)
    runner.failures.calls += -(-own.spent // len(present))
    return findings


def _values(problem: ProblemSpec, data: Floats, covariates: Floats | None, theta: Floats) -> Floats:
    """In this process, since each dataset is asked about only a few θ."""
    function = problem.dataset_likelihood(data, covariates)
    job = dataclasses.replace(problem.likelihood_job(), function=function)
    values = job.run(Chunk((0, 0), Grid(problem.batch_size), 0, theta)).values
    return np.where(np.isnan(values), -np.inf, values)


def _of_sets(
    problem: ProblemSpec, covariates: Floats | None, sets: Floats
) -> Callable[[Floats], Floats]:
    def evaluate(theta: Floats) -> Floats:
        values = np.full(theta.shape[:2], np.nan)
        for index, rows in enumerate(sets):
            if not failed_rows(rows).any():
                data = rows if problem.replicates else rows[0]
                values[:, index] = _values(problem, data, covariates, theta[:, index])
        return values

    return evaluate


def _two_likelihoods(runner: Runner, draws: Floats) -> Finding | None:
    """A `log_likelihood` beside the density is the one in use, so the two must agree."""
    problem, theta = runner.problem, draws[: DENSITY_TEST.members]
    given = runner.log_likelihood(theta)
    of_density = _values(problem, problem.observed, problem.covariates, theta)
    # An approximate posterior may have draws that both rule out.
    possible = (given > -np.inf) | (of_density > -np.inf)
    gaps = given[possible] - of_density[possible]
    if not len(gaps) or (np.isfinite(gaps).all() and np.ptp(gaps) < 0.1):
        return None
    message = "At the posterior, log_likelihood and log_density differ by more than a constant."
    return Finding(_CHECK, "failed", message, _ADVICE)


def _finding(cases: Contrasts, problem: ProblemSpec, size: int) -> Finding:
    values, lead = cases.log_likelihoods, "The log_density disagrees with the simulator"
    if impossible := int(np.isneginf(values[:, 0]).sum()):
        how = f"it gives no chance to {impossible} of {len(cases)} datasets at their own θ"
        return Finding(_CHECK, "failed", f"{lead}: {how}.", _ADVICE)
    error, names = SummedError.of([cases], size, problem.prior.dim), problem.prior.names
    shifts, errors = np.abs(error.shifts[0, : len(names)]), error.errors[0, : len(names)]
    power, deviance = _best_power(values)
    found = {"power": power, "shifts": shifts, "cases": len(cases)}
    is_clear = special.chdtrc(1, deviance) < DENSITY_TEST.false_alarms / 2
    if is_clear and abs(np.log(power)) > np.log(DENSITY_TEST.power):
        how = f"the posterior is about {power**0.5:.2g} times as wide as the simulator's would be"
        return Finding(_CHECK, "failed", f"{lead}: {how}.", _ADVICE, found)
    limit = -special.ndtri(DENSITY_TEST.false_alarms / 4 / len(names))
    if (is_off := (shifts > limit * errors) & (shifts > DENSITY_TEST.shift)).any():
        worst = int(np.argmax(shifts * is_off))
        how = f"it moves {names[worst]} by {shifts[worst]:.1f} standard deviations or more"
        return Finding(_CHECK, "failed", f"{lead}: {how}.", _ADVICE, found)
    if limit * errors.max() > 2:
        return _untested("the simulated datasets said too little")
    message = (
        f"The log_density agrees with the simulator on {len(cases)} datasets, which would show a "
        f"shift of {limit * errors.max():.1f} standard deviations."
    )
    return Finding(_CHECK, "passed", message, values=found)


def _best_power(values: Floats) -> tuple[float, float]:
    """β, and twice the log likelihood ratio of it against one."""
    gaps = np.clip(values - values[:, :1], -1e6, 1e6)

    def loss(log_power: float) -> float:
        return float(special.logsumexp(np.exp(log_power) * gaps, axis=1).sum())

    best = optimize.minimize_scalar(loss, bounds=(-9, 9), method="bounded")
    return float(np.exp(best.x)), max(2 * (loss(0) - best.fun), 0)


def _untested(why: str) -> Finding:
    message = f"The log_density is taken on trust: {why} to test it against the simulator."
    return Finding("untested", "note", message)
