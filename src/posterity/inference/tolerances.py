"""Whether the solver's tolerances move the likelihood where the posterior lies."""

import dataclasses

import numpy as np

from posterity.arrays import generator
from posterity.inference.setup import Options
from posterity.methods import Context, Method
from posterity.results import Distribution, Finding, Fit
from posterity.simulation import Problem

_DRAWS = 48
_HARMLESS_SHIFT = 0.05
_MOST_TIGHTENINGS = 2


def tolerance_finding(problem: Problem, tighter: Problem, fit: Distribution, seed: int) -> Finding:
    """Solve a few posterior draws again, more tightly, and compare."""
    theta = fit.sample(_DRAWS, generator(seed, "tolerances"))
    before, after = problem.log_likelihood(theta), tighter.log_likelihood(theta)
    solved = np.isfinite(before) & np.isfinite(after)
    if not solved.any():
        return Finding("tolerances", "note", "No posterior draw could be solved again tightly.")
    # Far from the fit the log likelihood is huge, and only its relative error means anything.
    shifts = np.abs(after[solved] - before[solved]) - 1e-5 * np.abs(after[solved])
    shift = max(float(np.quantile(shifts, 0.9)), 0.0)
    values = {"shift": shift}
    if shift <= _HARMLESS_SHIFT:
        message = "Tighter solver tolerances leave the likelihood of posterior draws as it is."
        return Finding("tolerances", "note", message, values=values)
    message = f"Tighter solver tolerances move the log likelihood by {shift:.2g}."
    return Finding("tolerances", "doubtful", message, "Lower rtol and atol.", values)


def fit_accurately(method: Method, context: Context, options: Options) -> tuple[Fit, list[Context]]:
    """Fit, and fit again with tighter tolerances for as long as they move the likelihood."""
    contexts = [context]
    while True:
        fit, problem = method.run(context), context.problem
        tighter = problem.tightened() if context.runner.evaluations else None
        if tighter is None:
            return fit, contexts
        finding = tolerance_finding(problem, tighter, fit.distribution, options.seed)
        left = context.runner.remaining - context.runner.evaluations
        can_repeat = left > context.runner.evaluations and not context.out_of_time
        if finding.status == "note" or not can_repeat or len(contexts) > _MOST_TIGHTENINGS:
            return dataclasses.replace(fit, findings=(*fit.findings, finding)), contexts
        again = dataclasses.replace(options, simulations=left).context(tighter, method)
        context = dataclasses.replace(again, deadline=context.deadline)
        contexts.append(context)
