"""Derivatives of batched functions by finite differences that stay within bounds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats

_MOST_VALUES = 2**22
"""In the shifted points, or their values, that are held at one time."""


class Derivatives(NamedTuple):
    """A log likelihood (n,), its gradient (n, d) and its Gauss–Newton matrix (n, d, d).

    A failure is −∞ and zeros. The `information` is None unless it was asked for and there are
    residuals.
    """

    log_likelihood: Floats
    gradient: Floats
    information: Floats | None = None


def central_differences(
    function: Callable[[Floats], Floats], points: Floats, steps: Floats | float, bounds: Floats
) -> tuple[Floats, Floats]:
    """Values and gradients of a function of rows, for 2d + 1 values each.

    Beside a bound or a failure the difference is one-sided. Where there is none, it is NaN.
    """
    n, d = points.shape
    values, gradients = np.empty(n), np.empty((n, d))
    steps = np.broadcast_to(steps, (n, d))
    low, high = _widened(bounds, points)
    for rows in _blocks(n, 2 * d * d):
        own = points[rows]
        sides = np.stack([own - steps[rows], own + steps[rows]], axis=1)
        sides = np.clip(sides, low[rows, None], high[rows, None])
        shifted = np.where(np.eye(d, dtype=bool), sides[:, :, None], own[:, None, None])
        found = np.asarray(function(np.concatenate([own, shifted.reshape(-1, d)])))
        values[rows], around = found[: len(own)], found[len(own) :].reshape(-1, 2, d)
        failed = ~np.isfinite(around)
        around = np.where(failed, values[rows, None, None], around)
        sides = np.where(failed, own[:, None], sides)
        with np.errstate(all="ignore"):
            gradients[rows] = (around[:, 1] - around[:, 0]) / (sides[:, 1] - sides[:, 0])
    return values, np.where(
        np.isfinite(gradients) & np.isfinite(values)[:, None], gradients, np.nan
    )


def gauss_newton_differences(
    misfit: Callable[[Floats], Floats], width: int, points: Floats, steps: Floats, bounds: Floats
) -> Derivatives:
    """From d + 1 rows each of a `misfit`: `width` values, as `Problem.misfit_job` describes."""
    n, d = points.shape
    values, gradients, information = np.empty(n), np.empty((n, d)), np.empty((n, d, d))
    steps = np.where(points + steps > bounds[:, 1], -steps, steps)
    for rows in _blocks(n, d * max(d, width)):
        shifts = steps[rows, None] * np.eye(d + 1, d, -1)
        terms = misfit((points[rows, None] + shifts).reshape(-1, d)).reshape(-1, d + 1, width)
        values[rows] = terms[:, 0, 0]
        with np.errstate(all="ignore"):
            slopes = (terms[:, 1:] - terms[:, :1]) / steps[rows, :, None]
            slopes[~np.isfinite(slopes[..., 0])] = 0
            information[rows] = slopes[..., 1:] @ slopes[..., 1:].mT
            # A forward difference is the slope half a step on, which the curvature takes back.
            curvature = np.diagonal(information[rows], axis1=1, axis2=2)
            gradients[rows] = slopes[..., 0] + curvature * steps[rows] / 2
    return Derivatives(values, gradients, information)


def _widened(bounds: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Bounds for each point. One that a point has passed already does not hold it."""
    low, high = bounds.T
    return np.where(points < low, -np.inf, low), np.where(points > high, np.inf, high)


def _blocks(n: int, row_values: int) -> Iterator[slice]:
    size = max(_MOST_VALUES // row_values, 1)
    return (slice(start, start + size) for start in range(0, n, size))
