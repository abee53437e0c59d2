"""Whether the best value is the model's own, or an effect of the solver or of a wrong gradient."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from posterity.differences import central_differences
from posterity.inference.fitting.objective import FitObjective
from posterity.samplers.global_search import SAME_VALUE, Ends
from posterity.samplers.trust_region import Objective, minimise
from posterity.simulation import ProblemSpec

_POLISHED, _POLISHED_WITHIN, _POLISHING_STEPS = 8, 2.0, 200
"""So many lineages, this close to the best, go on for at most so many steps."""
_HARMLESS_SHIFT = 0.01
_MISLEADING_SHIFT = 1.0
"""Enough to have changed which optimum the search preferred."""
_PROBES = 1e-3 * 4.0 ** np.arange(5)
"""The distances from the optimum at which the solver is tried, along each coordinate."""
_WRONG_GRADIENT = 0.01
"""Of the gradient's norm."""


def refined(
    ends: Ends,
    own: FitObjective,
    remake: Callable[[ProblemSpec], FitObjective],
    until: Callable[[], bool],
) -> tuple[Ends, list[str]]:
    """The ends with the best of them polished, and any reasons for doubt.

    All are solved again at tighter tolerances, until still tighter ones leave the best as it is.
    """
    tighter = own.problem.tightened()
    if tighter is None:
        return _polished(ends, own.objective, until), []
    first, objective = ends.values[0], remake(tighter).objective
    doubts: list[str] = []
    # Each round tightens the tolerances, which end at the limits of double precision.
    while tighter is not None:
        values = objective(ends.points)
        if values[0] == np.inf:
            causes = tighter.failures(own.theta(ends.points[:1])).most_common(1)
            why = "".join(f", as {cause}" for cause, _ in causes)
            return ends, [
                f"The best value could not be confirmed: at tighter tolerances it fails{why}. "
                "Raise max_steps (--max-steps)."
            ]
        if abs(values[0] - first) > _MISLEADING_SHIFT and not doubts:
            doubts.append(
                f"Tighter solver tolerances moved the best value by {abs(values[0] - first):.2g}. "
                "It has been corrected, but the search may have been misled: lower rtol (--rtol)."
            )
        values = np.where(values < np.inf, values, np.maximum(ends.values, values[0] + SAME_VALUE))
        ends = Ends(ends.points, values, ends.converged, ends.lineages).ranked()
        ends = _polished(ends, objective, until)
        if (tighter := tighter.tightened()) is not None:
            objective = remake(tighter).objective
            check = objective(ends.points[:1])[0]
            # Tolerances near the limit may fail where two looser ones have agreed.
            reference = first if check == np.inf else check
            if abs(reference - ends.values[0]) < (
                SAME_VALUE if check == np.inf else _HARMLESS_SHIFT
            ):
                break
    return ends, doubts


def limit_warnings(own: FitObjective, best: np.ndarray) -> list[str]:
    """A warning if the solver gives up beside the optimum, before the objective has risen."""
    if not own.problem.compiled:
        return []
    d = len(best)
    rays = np.vstack([np.eye(d), -np.eye(d)])
    probes = np.clip(best + rays[:, None] * _PROBES[:, None], *own.objective.box.T)
    reasons = own.problem.unsolved(own.theta(probes.reshape(-1, d))).reshape(2 * d, -1)
    blocked = np.flatnonzero((reasons != "").any(axis=1))
    if not len(blocked):
        return []
    edges = (reasons[blocked] != "").argmax(axis=1)
    last_solved = np.where(edges[:, None] > 0, probes[blocked, edges - 1], best)
    values = own.objective(np.vstack([best, last_solved]))
    is_open = values[1:] < values[0] + SAME_VALUE
    if not is_open.any():
        return []
    blocked, edges = blocked[is_open], edges[is_open]
    ray = blocked[edges.argmin()]
    column, side = own.free[ray % d], "above" if ray < d else "below"
    value = own.theta(probes[ray, edges.min()][None])[0, column]
    reason = Counter(reasons[blocked, edges]).most_common(1)[0][0]
    return [
        f"The solver gives up beside the best fit, with {own.problem.prior.names[column]} {side} "
        f"about {value:.3g}: {reason}. A better fit may lie beyond. Raise max_steps (--max-steps)."
    ]


def gradient_warnings(own: FitObjective, points: np.ndarray) -> list[str]:
    """A warning if the user's gradient has failed, or differs from differences at all `points`."""
    problem, failures = own.problem, own.runner.gradient_failures
    if problem.likelihood_gradient is None:
        return []
    if failures.failed:
        return [f"Searches may have stopped short: {failures.describe('gradient', problem)}"]
    _, expected = central_differences(own.objective, points, 1e-4, own.objective.box)
    rows = np.isfinite(expected).all(axis=1)
    errors = np.abs(own.objective.differentiate(points[rows])[0] - expected[rows])
    shares = errors / (np.linalg.norm(expected[rows], axis=1, keepdims=True) + 1e-6)
    if not rows.any() or shares.max(axis=1).min() < _WRONG_GRADIENT:
        return []
    name = problem.prior.names[own.free[shares.sum(axis=0).argmax()]]
    return [
        f"gradient disagrees with differences of log_likelihood, most of all for {name}, so the "
        "searches may have stopped short. It must be by θ itself, and leave out the prior."
    ]


def _polished(ends: Ends, objective: Objective, until: Callable[[], bool]) -> Ends:
    rows = ends.leaders()[:_POLISHED]
    rows = rows[ends.values[rows] < ends.values[0] + _POLISHED_WITHIN]
    minima = minimise(objective, ends.points[rows], iterations=_POLISHING_STEPS, until=until)
    ends, solved = ends.take(np.arange(len(ends))), minima.values < np.inf
    rows = rows[solved]
    ends.converged[rows] &= minima.values[solved] > ends.values[rows] - SAME_VALUE
    ends.converged[rows] |= minima.converged[solved]
    ends.points[rows], ends.values[rows] = minima.points[solved], minima.values[solved]
    return ends.ranked()
