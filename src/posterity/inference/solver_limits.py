"""Whether the solver's own limits cut a posterior off.

A θ at which the solver gives up counts as impossible, though the model has a solution there. That
is harmless only if the posterior has faded before the failures begin. So posterior draws take
Metropolis steps: short ones along the posterior's spread, and redraws of one parameter from its
prior. A step that fails is weighed by the density at the last point on its way that can be solved.
"""

from collections import Counter

import numpy as np

from posterity.arrays import Floats
from posterity.results import Distribution, Finding
from posterity.simulation import Problem, Runner

CHECK = "solver-limits"
ADVICE = "Raise max_steps (--max-steps), or narrow the prior to where the model can be solved."

_WORK = 1e6
"""The nominal microseconds to spend on the steps."""
_FEWEST_STEPS, _MOST_STEPS = 32, 200  # for each parameter
_SHORT_STEP = 0.5  # posterior standard deviations
_FOLLOWED = 32
"""Failures are dear, so only this many are followed to the edge."""
_HALVINGS = 10
_LEAK, _FEWEST_LEAKS = 0.02, 3
"""Of the steps of one kind. A wall 1.6 sds out takes that many short ones, and 2.9 sds redraws."""


def limit_findings(problem: Problem, fit: Distribution, rng: np.random.Generator) -> list[Finding]:
    """A doubt, if the solver gives up where the posterior has not yet faded."""
    prior = problem.prior
    kinds = 1 + prior.population.dim * problem.has_likelihood
    n = int(np.clip(_WORK / ((problem.work or 1) * kinds), _FEWEST_STEPS, _MOST_STEPS))
    draws = prior.to_real(fit.sample(n, rng))
    starts = np.tile(draws, (kinds, 1, 1))
    ends = starts.copy()
    ends[0] += _SHORT_STEP * (rng.permutation(draws) - rng.permutation(draws)) / np.sqrt(2)
    redrawn = prior.to_real(prior.sample(n, rng))
    for column in range(kinds - 1):
        ends[1 + column, :, column] = redrawn[:, column]
    starts, ends = starts.reshape(-1, prior.dim), ends.reshape(-1, prior.dim)
    reasons = problem.unsolved(prior.from_real(ends), rng)

    failed = np.flatnonzero(reasons != "")
    counts = np.bincount(failed // n, minlength=kinds)
    enough = max(_FEWEST_LEAKS, _LEAK * n)
    suspects = [kind for kind in np.argsort(-counts)[:4] if counts[kind] >= enough]
    for kind in suspects:
        steps = failed[failed // n == kind][:_FOLLOWED]
        leak = counts[kind] * _acceptance(problem, starts[steps], ends[steps]).mean()
        if leak >= enough:
            # A short step has no one parameter, so name the one whose redraws fail most.
            named = kind or (1 + int(np.argmax(counts[1:])) if counts[1:].any() else 0)
            reason = Counter(reasons[steps]).most_common(1)[0][0]
            where = _where(problem, starts, ends, failed, n, named - 1) if named else ""
            message = (
                f"The solver gives up at the edge of the posterior{where}: {reason}. "
                "The posterior may go on beyond that edge."
            )
            return [Finding(CHECK, "doubtful", message, ADVICE, {"share": leak / n})]
    return []


def training_findings(runner: Runner, rng: np.random.Generator) -> list[Finding]:
    """An estimator serves any dataset, so the solver must reach nearly all of the prior."""
    failures = runner.failures
    if failures.failed < _LEAK * failures.calls or not failures.records:
        return []
    theta = np.array([each.theta for each in failures.records[:_FOLLOWED]])
    reasons = [reason for reason in runner.problem.unsolved(theta, rng) if reason]
    share = len(reasons) / len(theta) * failures.failed / failures.calls
    if share < _LEAK:
        return []
    reason = Counter(reasons).most_common(1)[0][0]
    message = (
        f"The solver gives up on {share:.0%} of the prior: {reason}. "
        "The estimator takes those parameters for impossible, whatever the data."
    )
    return [Finding(CHECK, "doubtful", message, ADVICE, {"share": share})]


def _acceptance(problem: Problem, starts: Floats, ends: Floats) -> Floats:
    """The Metropolis probability of each step, had it stopped just short of the failures."""
    if not problem.has_likelihood:
        return np.ones(len(starts))

    def log_likelihood(u: Floats) -> Floats:
        return problem.log_likelihood(problem.prior.from_real(u))

    inside, outside = starts.copy(), ends.copy()
    first = log_likelihood(starts)
    last = first.copy()
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        values = log_likelihood(middle)
        solved = np.isfinite(values)
        inside[solved], outside[~solved] = middle[solved], middle[~solved]
        last[solved] = values[solved]
    return np.exp(np.minimum(last - np.where(np.isfinite(first), first, 0), 0))


def _where(
    problem: Problem, starts: Floats, ends: Floats, failed: np.ndarray, n: int, column: int
) -> str:
    steps = failed[failed // n == column + 1]
    is_above = np.median(ends[steps, column] - starts[steps, column]) > 0
    values = problem.prior.from_real(ends[steps])[:, column]
    side, value = ("above", values.min()) if is_above else ("below", values.max())
    return f", with {problem.prior.names[column]} {side} about {value:.2g}"
