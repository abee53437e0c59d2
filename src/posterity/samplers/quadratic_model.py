"""The model g·s + s·H·s/2 of a trust-region method: its best steps, and secant updates of H.

Every array has a row for each search. See Nocedal and Wright (2006), chapters 4, 6 and 10.
"""

import numpy as np

from posterity.arrays import Floats

RADII = np.array([1 / 3, 1, 2.5])
"""The lengths that are tried at once, as multiples of the radius."""
_NEWTON_ITERATIONS = 8
_ACTIVE_SET_ROUNDS = 3
_LARGEST = 1e140
"""Anything larger could not be squared."""


def best_steps(
    gradients: Floats, matrices: Floats, radii: Floats, low: Floats, high: Floats
) -> Floats:
    """The model's best step between `low` and `high`, for each of `RADII`: shaped (n, 3, d)."""
    is_free = (low < high) & ~(((low == 0) & (gradients > 0)) | ((high == 0) & (gradients < 0)))
    size = np.abs(gradients * is_free).max(axis=1, keepdims=True) + 1e-20
    gradients, matrices = gradients / size, matrices / size[:, :, None]
    strengths, axes = np.linalg.eigh(matrices * is_free[:, None] * is_free[:, :, None])
    slopes = (gradients * is_free)[:, None] @ axes
    # The least damping makes the matrix positive, and keeps its rounding errors out of the step.
    least = 1e-14 * np.abs(strengths[:, -1:]) + 1e-12 - 1.001 * np.minimum(strengths[:, :1], 0)
    strengths = (strengths + least)[:, None]
    newton = np.linalg.norm(slopes / strengths, axis=2)
    damping = _damping(slopes, strengths, np.minimum(radii[:, None], newton) * RADII + 1e-100)
    steps = -(slopes / (strengths + damping[..., None])) @ axes.mT * is_free[:, None]
    steps = _within(steps, gradients, matrices, damping + least, low, high, is_free)
    # Where the model overrates the curvature, the best step goes past its minimum.
    steps[:, -1] *= np.where(newton <= radii[:, None], RADII[-1], 1)
    return np.clip(steps, low[:, None], high[:, None])


def predicted_gains(gradients: Floats, matrices: Floats, steps: Floats) -> Floats:
    """How far the model falls over each of the (n, k, d) steps."""
    return -np.einsum("nki,nki->nk", steps, gradients[:, None] + steps @ matrices / 2)


@np.errstate(all="ignore")
def bfgs(matrices: Floats, moves: Floats, changes: Floats) -> Floats:
    """The estimates after these moves and changes of the gradient, with Powell's damping.

    A matrix of zeros begins as the curvature along the move, in every direction.
    """
    found = _dot(moves, changes)
    first = np.maximum(found / _dot(moves, moves), 0)[:, :, None] * np.eye(moves.shape[1])
    matrices = np.where(matrices.any(axis=(1, 2), keepdims=True), matrices, first)
    expected = times(matrices, moves)
    assumed = _dot(moves, expected)
    share = np.where(found < 0.2 * assumed, 0.8 * assumed / (assumed - found), 1)
    changes = share * changes + (1 - share) * expected
    added = _outer(changes / _dot(moves, changes), changes)
    return finite(matrices - _outer(expected / assumed, expected) + added)


@np.errstate(all="ignore")
def structured_secant(corrections: Floats, moves: Floats, unexplained: Floats) -> Floats:
    """What the Gauss–Newton matrix lacks, from the change of the gradient that it left out.

    This is Powell's symmetric update, sized as by Dennis, Gay and Welsch (1981).
    """
    ratio = np.abs(_dot(moves, unexplained) / _dot(moves, times(corrections, moves)))
    corrections = corrections * np.fmin(ratio, 1)[:, :, None]
    error, along = unexplained - times(corrections, moves), moves / _dot(moves, moves)
    half = _outer(error - _dot(error, moves) * along / 2, along)
    return finite(corrections + half + half.mT)


def times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def finite(array: Floats) -> Floats:
    """With zeros for whatever is NaN or too large to work with."""
    return np.where(np.abs(array) < _LARGEST, array, 0.0)


def _damping(slopes: Floats, strengths: Floats, radii: Floats) -> Floats:
    """The λ ≥ 0 at which ‖(H + λ)⁻¹g‖ is each radius (Moré and Sorensen 1983)."""
    damping = np.zeros_like(radii)
    for _ in range(_NEWTON_ITERATIONS):
        shifted = strengths + damping[..., None]
        squares = np.square(slopes / shifted)
        length = squares.sum(axis=2)
        rate = (squares / shifted).sum(axis=2) + 1e-300
        damping = np.maximum(damping + (np.sqrt(length) / radii - 1) * length / rate, 0)
    return damping


def _within(
    steps: Floats,
    gradients: Floats,
    matrices: Floats,
    damping: Floats,
    low: Floats,
    high: Floats,
    is_free: np.ndarray,
) -> Floats:
    """Hold each coordinate that crosses a bound there, and solve again for the others."""
    is_free, identity = np.repeat(is_free[:, None], len(RADII), axis=1), np.eye(low.shape[1])
    for _ in range(_ACTIVE_SET_ROUNDS):
        clipped = np.clip(steps, low[:, None], high[:, None])
        crosses = clipped != steps
        steps, is_free = clipped, is_free & ~crosses
        search, radius = rows = np.nonzero(crosses.any(axis=2))
        if not len(search):
            break
        free = is_free[rows]
        system = matrices[search] + damping[search, radius, None, None] * identity
        held = np.where(free, 0, steps[rows])
        right = np.where(free, -gradients[search] - times(system, held), held)
        system = np.where(free[:, None] & free[:, :, None], system, identity)
        steps[rows] = np.linalg.solve(system, right[..., None])[..., 0]
    return steps


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ni,ni->n", first, second)[:, None]


def _outer(first: Floats, second: Floats) -> Floats:
    return first[:, :, None] * second[:, None]
