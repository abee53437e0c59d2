"""The geometry of Hamiltonian trajectories: their coordinates, a dense metric, and the walls.

Along the metric's axes the draws have unit variance, and the gradients are uncorrelated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.target import Target
from posterity.samplers.transport_map import TransportMap
from posterity.samplers.warp import fit_warp

_MOST_BOUNCES = 24
_HOPELESS_MOMENTUM = 1000.0
_WORTH_WARPING = 9.0
"""With less stiffness in every direction, a trajectory takes a few steps anyway."""
_GRADIENTS_PER_PARAMETER = 4
"""The fewest that a warp is fitted to."""


@dataclass(frozen=True, eq=False)
class Metric:
    """`axes` in the coordinates of the `box`, and the gradients' rising variances along them."""

    box: TransportMap
    axes: Floats
    stiffness: Floats

    @classmethod
    def fit(
        cls, u: Floats, box: TransportMap, target: Target, count: int, warped: bool = False
    ) -> "Metric":
        """To shuffled draws, and the gradients at the first `count`. It may warp the box."""
        x = box.forward(u)
        gradients = target.gradient(x[:count], box)
        plain, weights = cls.of(box, x, gradients)
        is_enough = len(gradients) >= _GRADIENTS_PER_PARAMETER * x.shape[1]
        if not (warped and is_enough and plain.stiffness[-1] > _WORTH_WARPING):
            return plain
        warp = fit_warp(x[:count], gradients, weights)
        _, log_slopes, bends = warp.inverse((w := warp.forward(x))[:count])
        return cls.of(replace(box, warp=warp), w, (gradients - bends) * np.exp(-log_slopes))[0]

    @classmethod
    def of(cls, box: TransportMap, w: Floats, gradients: Floats) -> tuple["Metric", Floats]:
        """Also the weight that each gradient has had."""
        covariance = np.atleast_2d(np.cov(w.T))
        shrinkage = 1e-9 + (w.shape[1] / len(w)) ** 4
        root = np.linalg.cholesky(covariance + np.diag(shrinkage * np.diag(covariance) + 1e-30))
        white = gradients @ root
        # A few gradients from a funnel's neck would set the metric for all.
        lengths = np.linalg.norm(white, axis=1, keepdims=True) + 1e-300
        white *= (weights := np.minimum(np.quantile(lengths, 0.8) / lengths, 1))
        stiffness, axes = np.linalg.eigh(white.T @ white / len(white))
        # The one stands for the walls, which confine without a gradient.
        return cls(box, root @ axes, np.maximum(stiffness, 1)), weights

    @np.errstate(invalid="ignore", over="ignore")
    def leapfrog(
        self,
        w: Floats,
        gradient: Floats,
        gradient_at: Callable[[Floats], Floats],
        sizes: Floats,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """The ends of trajectories with fresh momenta, and the kinetic energy that they have lost.

        `sizes` has the step size of each row along each axis.
        """
        w, momentum = w.copy(), rng.standard_normal(w.shape)
        kick, before = gradient @ self.axes * sizes / 2, np.square(momentum).sum(axis=1)
        for _ in range(steps):
            momentum += kick
            self._drift(w, momentum, sizes)
            kick = gradient_at(w) @ self.axes * sizes / 2
            momentum += kick
            # One that has diverged costs nothing further.
            w[np.abs(momentum).max(axis=1) > _HOPELESS_MOMENTUM] = np.nan
        return w, (before - np.square(momentum).sum(axis=1)) / 2

    @np.errstate(divide="ignore", invalid="ignore")
    def _drift(self, w: Floats, momentum: Floats, sizes: Floats) -> None:
        """Straight flight, with elastic bounces. A chain that bounces too often becomes NaN."""
        (low, high), rows, times = self.box.walls, np.arange(len(w)), np.ones(len(w))
        for _ in range(_MOST_BOUNCES):
            at, velocity = w[rows], (sizes * momentum[rows]) @ self.axes.T
            until = np.abs((np.where(velocity > 0, high, low) - at) / velocity)
            wall, flown = until.argmin(axis=1), np.fmin(until.min(axis=1), times)
            w[rows] = at + flown[:, None] * velocity
            hit = flown < times
            if not hit.any():
                return
            rows, times, sizes = rows[hit], (times - flown)[hit], sizes[hit]
            normals, own = self.axes[wall[hit]] * sizes, momentum[rows]
            along = (own * normals).sum(axis=1) / np.square(normals).sum(axis=1)
            momentum[rows] = own - 2 * along[:, None] * normals
        w[rows] = np.nan
