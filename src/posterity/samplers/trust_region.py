"""A trust-region method within bounds, for many searches in lock step.

Where the objective has a Gauss–Newton matrix, that is the model's curvature. A search that slows
down adds a secant estimate of the rest whenever that predicts its steps better (Dennis, Gay and
Welsch 1981). Where that matrix is dear, BFGS updates of it serve for several steps in between.
Other objectives use BFGS throughout. Derivatives cost many values, so each step tries several
radii at once and keeps the best.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posterity.arrays import Floats
from posterity.differences import central_differences
from posterity.samplers import quadratic_model as model

TOLERANCE = 1e-4
"""A search has converged once its last steps together gain less."""

_PATIENCE = 8
"""How many steps that is."""
_SLOW_GAIN = 20.0
"""Over as many steps. A faster search moves too far for a secant estimate to hold."""
BFGS_STEPS = 8
"""Between two Gauss–Newton steps. They pay only if the matrix costs at least as many gradients."""
_NO_GAIN = 1e-8
_DIFFERENCE, _SECOND_DIFFERENCE = 1e-4, 1e-3
_FIRST_RADIUS, _LEAST_RADIUS, _MOST_RADIUS = 1.0, 1e-9, 8.0
_SHRINKAGE = 20.0
"""Of the radius, after all the lengths have failed."""
_STALE = 1000.0
"""A BFGS estimate is begun afresh once a large value has fallen by this factor."""
_HOPELESS = 1e100
"""A value whose derivatives could not be squared."""


@dataclass(frozen=True, eq=False)
class Objective:
    """A batched function to minimise, on the scale of a negative log density.

    `value` maps (n, d) points to n values, and is NaN or infinite where it fails. `box` is (d, 2),
    and one unit of any coordinate should be a long step. `derivatives` gives the gradients, and
    the Gauss–Newton matrices or None. Without it, central differences stand in. Give the
    `gradient` alone as well where the matrices are much dearer. `counterparts` are sets of
    coordinates that have the same role in different experiments.
    """

    value: Callable[[Floats], Floats]
    box: Floats
    derivatives: Callable[[Floats], tuple[Floats, Floats | None]] | None = None
    gradient: Callable[[Floats], Floats] | None = None
    counterparts: Sequence[Sequence[int]] = ()

    def __call__(self, points: Floats) -> Floats:
        """The values, with +∞ for a failure."""
        values = np.asarray(self.value(points), np.float64)
        return np.where(np.abs(values) < _HOPELESS, values, np.inf)

    def differentiate(self, points: Floats) -> tuple[Floats, Floats | None]:
        """The derivatives, with zeros where they fail."""
        if self.derivatives is None:
            return model.finite(central_differences(self, points, _DIFFERENCE, self.box)[1]), None
        gradients, matrices = self.derivatives(points)
        return model.finite(gradients), None if matrices is None else model.finite(matrices)

    def curvature(self, point: Floats) -> Floats:
        """The Gauss–Newton matrix, or else the Hessian by differences, less any negative part."""
        gradient, matrices = self.differentiate(point[None])
        if matrices is not None:
            return matrices[0]
        steps = _SECOND_DIFFERENCE * np.where(point + _SECOND_DIFFERENCE > self.box[:, 1], -1, 1)
        shifted = np.clip(point + np.diag(steps), *self.box.T)
        hessian = (self.differentiate(shifted)[0] - gradient) / steps[:, None]
        strengths, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        return (axes * np.maximum(strengths, 0)) @ axes.T


@dataclass(frozen=True, eq=False)
class Minima:
    """Where searches ended. A start at which the objective fails has the value +∞."""

    points: Floats
    values: Floats
    converged: np.ndarray
    curvatures: Floats | None = None


@dataclass(eq=False)
class Rows:
    """A dataclass of arrays that each have a row for every search."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Any) -> Self:
        return type(self)(**{name: each[rows] for name, each in vars(self).items()})

    def joined(self, *others: Self) -> Self:
        parts = [vars(each) for each in (self, *others)]
        return type(self)(**{name: np.concatenate([p[name] for p in parts]) for name in parts[0]})


@dataclass(eq=False)
class Searches(Rows):
    """Local searches in progress."""

    points: Floats
    labels: np.ndarray
    """The caller's own."""
    history: Floats
    """The values after each of the last steps, the latest first."""
    radii: Floats
    moves: Floats
    """The step since the derivatives were computed; NaN before the first ones."""
    gradients: Floats
    matrices: Floats
    corrections: Floats
    """The secant estimate of what a Gauss–Newton matrix lacks."""
    is_corrected: np.ndarray
    is_bfgs: np.ndarray
    restarted_at: Floats
    """The value at which the BFGS estimate was last begun afresh."""
    steps: np.ndarray
    converged: np.ndarray

    @classmethod
    def at(cls, points: Floats, values: Floats, labels: np.ndarray) -> "Searches":
        """New searches from those points that have a value."""
        n, d = points.shape
        return cls(
            points=points,
            labels=labels,
            history=np.column_stack([values, np.full((n, _PATIENCE), np.inf)]),
            radii=np.full(n, _FIRST_RADIUS),
            moves=np.full((n, d), np.nan),
            gradients=np.zeros((n, d)),
            matrices=np.zeros((n, d, d)),
            corrections=np.zeros((n, d, d)),
            is_corrected=np.zeros(n, bool),
            is_bfgs=np.zeros(n, bool),
            restarted_at=values,
            steps=np.zeros(n, int),
            converged=np.zeros(n, bool),
        ).take(values < np.inf)

    @property
    def values(self) -> Floats:
        return self.history[:, 0]

    @property
    def gains(self) -> Floats:
        """What the last few steps have gained together; +∞ before there were that many."""
        return self.history[:, -1] - self.values

    def moved(self, points: Floats, values: Floats) -> "Searches":
        """New searches from nearby points, which keep what these have learned of the curvature."""
        new = self.take(np.arange(len(self)))
        new.moves += points - self.points
        new.points, new.restarted_at = points, values.copy()
        new.history[:, 0], new.history[:, 1:] = values, np.inf
        new.radii[:], new.steps[:], new.converged[:] = _FIRST_RADIUS, 0, False
        return new

    def advanced(
        self, objective: Objective, tolerance: float = TOLERANCE, held: np.ndarray | None = None
    ) -> "Searches":
        """A copy, one step further. `held` marks the coordinates of each that must not move."""
        new = self.take(np.arange(len(self)))
        held = np.zeros(self.points.shape, bool) if held is None else held
        new.history = np.column_stack([new.values, new.history[:, :-1]])
        new.steps += 1
        new._differentiate(objective)
        is_stuck = new._step(objective, held)
        if objective.gradient is not None:
            new._take_bfgs_steps(objective, objective.gradient, held)
        new.converged = is_stuck | (new.gains < tolerance + 1e-10 * np.abs(new.values))
        # A BFGS estimate that has gone stale stops a search too, which a fresh one reveals.
        fallen, size = new.restarted_at - new.values, np.abs(new.values) + 1
        is_stale = (fallen > _STALE * size) & (size > _STALE)
        again = new.is_bfgs & (is_stale | (new.converged & (fallen > tolerance)))
        new.matrices[again], new.history[again, 1:], new.converged[again] = 0, np.inf, False
        new.restarted_at[again] = new.values[again]
        new.radii[again] = np.maximum(new.radii[again], _SECOND_DIFFERENCE)
        return new

    def _differentiate(self, objective: Objective) -> None:
        """A rejected step leaves the derivatives as they are."""
        rows = np.flatnonzero((self.moves != 0).any(axis=1))
        if not len(rows):
            return
        gradients, matrices = objective.differentiate(self.points[rows])
        moves, changes = self.moves[rows], gradients - self.gradients[rows]
        self.is_bfgs[rows] = matrices is None
        if matrices is None:
            matrices = model.bfgs(self.matrices[rows], moves, changes)
        else:
            changes -= model.times((matrices + self.matrices[rows]) / 2, moves)
            self.corrections[rows] = model.structured_secant(self.corrections[rows], moves, changes)
        self.gradients[rows], self.matrices[rows] = gradients, matrices

    def _take_bfgs_steps(
        self, objective: Objective, gradient: Callable[[Floats], Floats], held: np.ndarray
    ) -> None:
        """They go on from a Gauss–Newton step that succeeded, and leave its radius as it is."""
        rows = np.flatnonzero((self.moves != 0).any(axis=1))
        if not len(rows):
            return
        own = self.take(rows)
        for _ in range(BFGS_STEPS):
            moved = np.flatnonzero((own.moves != 0).any(axis=1))
            if len(moved):
                changes = model.finite(gradient(own.points[moved])) - own.gradients[moved]
                own.matrices[moved] = model.bfgs(own.matrices[moved], own.moves[moved], changes)
                own.gradients[moved] += changes
            own.is_corrected[:] = False
            if own._step(objective, held[rows]).all():
                break
        self.points[rows], self.history[rows], self.moves[rows] = own.points, own.history, np.nan

    def _step(self, objective: Objective, held: np.ndarray) -> np.ndarray:
        """Move to the best trial that is an improvement. Returns which searches cannot go on."""
        low, high = (np.where(held, self.points, side) for side in objective.box.T)
        matrices = self.matrices + self.corrections * self.is_corrected[:, None, None]
        steps = model.best_steps(
            self.gradients, matrices, self.radii, low - self.points, high - self.points
        )
        trials = np.clip(self.points[:, None] + steps, low[:, None], high[:, None])
        # Rounding must not leave a point just short of the bound that its step went to.
        trials = np.where(steps == (low - self.points)[:, None], low[:, None], trials)
        trials = np.where(steps == (high - self.points)[:, None], high[:, None], trials)
        values = objective(trials.reshape(-1, low.shape[1])).reshape(len(self), -1)
        best = np.arange(len(self)), values.argmin(axis=1)
        gained = self.values - values[best]
        is_better = gained > 0

        plain = model.predicted_gains(self.gradients, self.matrices, steps)
        corrected = model.predicted_gains(self.gradients, self.matrices + self.corrections, steps)
        is_flat = (np.maximum(plain, corrected).max(axis=1) < _NO_GAIN) & (gained < _NO_GAIN)
        helps = np.abs(corrected[best] - gained) < np.abs(plain[best] - gained)
        self.is_corrected = helps & (is_better | ~self.is_corrected) & (self.gains < _SLOW_GAIN)

        lengths = np.linalg.norm(steps, axis=2)
        # A short Newton step says nothing against a longer step from the next point.
        kept = np.where(best[1] > 0, np.maximum(lengths[best], self.radii), lengths[best])
        self.radii = np.minimum(np.where(is_better, kept, lengths[:, 1] / _SHRINKAGE), _MOST_RADIUS)
        points = np.where(is_better[:, None], trials[best], self.points)
        self.moves, self.points = points - self.points, points
        self.history[:, 0] = np.minimum(values[best], self.values)
        return is_flat | (self.radii < _LEAST_RADIUS)


def minimise(
    objective: Objective,
    starts: Floats,
    *,
    iterations: int = 1_000,
    tolerance: float = TOLERANCE,
    until: Callable[[], bool] = lambda: False,
) -> Minima:
    """A local minimum from each row of `starts`, in their order. `until` may end it sooner."""
    points = np.clip(np.asarray(starts, np.float64), *objective.box.T)
    values, converged = objective(points), np.zeros(len(points), bool)
    searches = Searches.at(points, values, np.arange(len(points)))
    for _ in range(iterations):
        if not len(searches) or until():
            break
        searches = searches.advanced(objective, tolerance)
        rows = searches.labels
        points[rows], values[rows] = searches.points, searches.values
        converged[rows] = searches.converged
        searches = searches.take(~searches.converged)
    return Minima(points, values, converged)
