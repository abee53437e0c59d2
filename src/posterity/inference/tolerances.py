"""Whether the solver's tolerances move the likelihood where the posterior lies."""

import numpy as np

from posterity.arrays import generator
from posterity.results import Distribution, Finding
from posterity.simulation import Problem

_DRAWS = 48
_HARMLESS_SHIFT = 0.05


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
