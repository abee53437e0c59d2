"""Multi-start optimisation of any batched objective, on SciPy's L-BFGS-B.

Gradients are central differences. The searches advance in step, so that one call of the objective
serves all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from posterity.arrays import Floats

Objective = Callable[[Floats], Floats]

_SEARCHES_IN_STEP = 64
_DIFFERENCE = 1e-4
_RESTARTS = 5
_SETTLED = 1e-4


@dataclass(frozen=True)
class Minima:
    """Where each search ended, best first. A start at which the objective fails has the value +∞.

    `starts` are the searches' places among the start points. A search has `converged` if starting
    it afresh no longer lowers its value.
    """

    points: Floats
    values: Floats
    starts: np.ndarray
    converged: np.ndarray
    evaluations: int


def minimise(
    objective: Objective,
    starts: Floats,
    bounds: Floats | None = None,
    *,
    iterations: int = 1_000,
    on_finish: Callable[[], object] = lambda: None,
) -> Minima:
    """A local minimum from each row of `starts`, within the (d, 2) `bounds`.

    `objective` maps (n, d) points to n values, on the scale of a negative log density, and gives
    NaN or an infinity where it fails. Coordinates should be scaled so that 1e-4 is a small step.
    Each search computes at most about `iterations` gradients, and then calls `on_finish`.
    """
    starts = np.asarray(starts, dtype=np.float64)
    box = np.tile([-np.inf, np.inf], (starts.shape[1], 1)) if bounds is None else np.asarray(bounds)
    searches = [_Search(np.clip(start, *box.T), box, iterations) for start in starts]
    with threadpool_limits(1, "blas"):
        evaluations = _advance_together(objective, searches, box, on_finish)
    order = np.argsort([search.value for search in searches], kind="stable")
    return Minima(
        points=np.array([search.point for search in searches])[order],
        values=np.array([search.value for search in searches])[order],
        starts=order,
        converged=np.array([search.converged for search in searches])[order],
        evaluations=evaluations,
    )


class _Abandoned(Exception):
    """The caller has stopped answering."""


class _Search(Thread):
    """SciPy calls its objective rather than yielding to it, so each search waits in a thread."""

    def __init__(self, start: Floats, box: Floats, iterations: int) -> None:
        super().__init__(daemon=True)
        self.point, self.value, self.converged = start, np.inf, False
        self.questions: SimpleQueue[Floats | BaseException | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[float, Floats] | None] = SimpleQueue()
        self._bounds, self._left = optimize.Bounds(*box.T), iterations

    def run(self) -> None:
        try:
            self._descend()
            self.questions.put(None)
        except BaseException as error:
            self.questions.put(error)

    def _descend(self) -> None:
        # L-BFGS-B also stops when stale curvature spoils a line search; a fresh start tells.
        for _ in range(_RESTARTS):
            before = self.value
            options = {"maxfun": self._left, "maxiter": self._left, "ftol": 1e-9, "gtol": 1e-8}
            optimize.minimize(
                self._ask,
                self.point,
                jac=True,
                method="L-BFGS-B",
                bounds=self._bounds,
                options=options,
            )
            self.converged = before - self.value < _SETTLED
            if self.converged or self._left <= 0 or self.value == np.inf:
                return

    def _ask(self, point: Floats) -> tuple[float, Floats]:
        """The objective under asinh, which keeps the minima but tames starts that are far off."""
        self._left -= 1
        self.questions.put(point)
        if (answer := self.answers.get()) is None:
            raise _Abandoned
        value, gradient = answer
        if value < self.value:
            self.point, self.value = point.copy(), value
        if value == np.inf:
            # Slightly worse than the best so far, so that the line search steps back gently.
            return float(np.arcsinh(min(self.value, 1e300))) + 1, gradient
        return float(np.arcsinh(value)), gradient / np.hypot(1, value)


def _advance_together(
    objective: Objective, searches: list[_Search], box: Floats, on_finish: Callable[[], object]
) -> int:
    waiting, evaluations = searches[::-1], 0
    running: list[_Search] = []
    try:
        while waiting or running:
            while waiting and len(running) < _SEARCHES_IN_STEP:
                running.append(waiting.pop())
                running[-1].start()
            asked = {}
            for search in running:
                question = search.questions.get()
                if isinstance(question, BaseException):
                    raise question
                if question is None:
                    on_finish()
                else:
                    asked[search] = question
            if running := list(asked):
                points = np.array(list(asked.values()))
                for search, *answer in zip(
                    running, *_with_gradients(objective, points, box), strict=True
                ):
                    search.answers.put((answer[0], answer[1]))
                evaluations += len(points) * (2 * len(box) + 1)
    finally:
        for search in running:
            search.answers.put(None)
    return evaluations


def _with_gradients(objective: Objective, points: Floats, box: Floats) -> tuple[Floats, Floats]:
    """Values and gradients. Beside a bound or a failure the difference is one-sided."""
    n, d = points.shape
    sides = np.clip(points[:, None] + np.array([[-_DIFFERENCE], [_DIFFERENCE]]), *box.T)
    shifted = np.where(np.eye(d, dtype=bool), sides[:, :, None], points[:, None, None])
    values = np.asarray(objective(np.concatenate([points, shifted.reshape(-1, d)])))
    values = np.where(np.isfinite(values), values, np.inf)
    centre, around = values[:n], values[n:].reshape(n, 2, d)
    failed = np.isinf(around)
    around = np.where(failed, centre[:, None, None], around)
    sides = np.where(failed, points[:, None], sides)
    with np.errstate(all="ignore"):
        gradients = (around[:, 1] - around[:, 0]) / (sides[:, 1] - sides[:, 0])
    return centre, np.where(np.isfinite(gradients) & np.isfinite(centre)[:, None], gradients, 0.0)
