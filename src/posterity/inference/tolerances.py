"""Whether the solver's tolerances move the likelihood where the posterior lies."""

import dataclasses

import numpy as np

from posterity.arrays import generator
from posterity.inference.setup import Options
from posterity.inference.solver_limits import ADVICE, limit_findings
from posterity.methods import Context, Method
from posterity.results import Distribution, Finding, Fit
from posterity.simulation import Problem
from posterity.simulation.problem import checked_problem

_DRAWS = 48
_HARMLESS_SHIFT = 0.05
_MOST_LOST = 4
_MOST_TIGHTENINGS = 2


def tolerance_finding(problem: Problem, tighter: Problem, fit: Distribution, seed: int) -> Finding:
    """Solve a few posterior draws again, more tightly, and compare."""
    theta = fit.sample(_DRAWS, generator(seed, "tolerances"))
    before, after = problem.log_likelihood(theta), tighter.log_likelihood(theta)
    solved = np.isfinite(before) & np.isfinite(after)
    if (lost := np.sum(np.isfinite(before) & ~solved)) > _MOST_LOST or not solved.any():
        causes = [cause for cause, _ in tighter.failures(theta[~solved]).most_common(1)]
        message = (
            f"The solver's accuracy could not be confirmed: at tighter tolerances "
            f"{np.sum(~solved)} of {_DRAWS} posterior draws fail"
            f"{''.join(f', as {cause}' for cause in causes)}."
        )
        return Finding("tolerances", "doubtful", message, ADVICE, {"lost": int(lost)})
    # Far from the fit the log likelihood is huge, and only its relative error means anything.
    shifts = np.abs(after[solved] - before[solved]) - 1e-5 * np.abs(after[solved])
    shift = max(float(np.quantile(shifts, 0.9)), 0.0)
    values = {"shift": shift}
    if shift <= _HARMLESS_SHIFT:
        message = "Tighter solver tolerances leave the likelihood of posterior draws as it is."
        return Finding("tolerances", "note", message, values=values)
    message = f"Tighter solver tolerances move the log likelihood by {shift:.2g}."
    return Finding("tolerances", "doubtful", message, "Lower rtol (--rtol).", values)


def fit_accurately(method: Method, context: Context, options: Options) -> tuple[Fit, list[Context]]:
    """Fit, and fit again with tighter tolerances for as long as they move the likelihood."""
    contexts = [context]
    while True:
        fit, problem, runner = method.run(context), checked_problem(context.problem), context.runner
        findings = []
        if problem.compiled:
            findings += limit_findings(problem, fit.distribution, generator(options.seed, "limits"))
        if (tighter := problem.tightened()) is not None:
            findings.append(tolerance_finding(problem, tighter, fit.distribution, options.seed))
        spent = runner.evaluations + runner.spent
        left = runner.remaining - runner.evaluations
        can_repeat = left > spent and not context.out_of_time and len(contexts) <= _MOST_TIGHTENINGS
        faults = [finding for finding in findings if finding.is_fault]
        # Only a shift is mended by tighter tolerances; failures get worse.
        if not (can_repeat and faults and all("shift" in fault.values for fault in faults)):
            return dataclasses.replace(fit, findings=(*fit.findings, *findings)), contexts
        assert tighter is not None
        again = dataclasses.replace(options, simulations=left).context(tighter, method)
        again.runner.deadline = runner.deadline
        context = dataclasses.replace(again, deadline=context.deadline)
        contexts.append(context)
