"""Dense metrics for Hamiltonian trajectories: one for the whole posterior, and one for each region.

Along a metric's axes the draws have unit variance, and the gradients are uncorrelated. One metric
must serve the thinnest ridge everywhere, which slows all chains for the sake of a few. So each
trajectory first draws a region k, with the probability p(k | w) that a mixture gives it, and its
acceptance ratio gains p(k | w′) / p(k | w) (Pompe, Holmes and Łatuszyński 2020).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Target
from posterity.samplers.transport_map import TransportMap

_WHOLE_SHARE = 0.3
"""Of trajectories, which may cross from region to region."""
_DRAWS_PER_PARAMETER = 3
"""A region with fewer uses the whole's metric."""
_MOST_BOUNCES = 24
_HOPELESS_MOMENTUM = 1000.0


@dataclass(frozen=True, eq=False)
class Metric:
    """`axes` and the gradients' variances along them, for the whole and then for each region."""

    box: TransportMap
    axes: Floats
    stiffness: Floats
    regions: Proposal | None = None

    @classmethod
    def fit(
        cls,
        u: Floats,
        box: TransportMap,
        target: Target,
        count: int,
        rng: np.random.Generator,
        regions: Proposal | None = None,
    ) -> "Metric":
        """To these draws, and to the gradients at `count` of those in each region."""
        w = box.forward(u := rng.permutation(u))
        fits = [_axes(w, target.gradient(w[:count], box))]
        if regions is not None:
            shares = _shares(regions, u)
            for own in (w[shares.argmax(axis=0) == k] for k in range(len(shares))):
                is_enough = len(own) >= _DRAWS_PER_PARAMETER * w.shape[1]
                fits.append(_axes(own, target.gradient(own[:count], box)) if is_enough else fits[0])
        axes, stiffness = map(np.array, zip(*fits, strict=True))
        return cls(box, axes, stiffness, regions)

    def choose(self, w: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
        """A metric for each row."""
        return (np.cumsum(self._odds(w)[:-1], axis=0) < rng.random(len(w))).sum(axis=0)

    @np.errstate(invalid="ignore", divide="ignore")
    def log_hastings(self, start: Floats, end: Floats, chosen: NDArray[np.intp]) -> Floats:
        """ln p(k | end) − ln p(k | start)."""
        rows = np.arange(len(start))
        return np.log(self._odds(end)[chosen, rows] / self._odds(start)[chosen, rows])

    @np.errstate(invalid="ignore", over="ignore")
    def leapfrog(
        self,
        w: Floats,
        gradient: Floats,
        gradient_at: Callable[[Floats], Floats],
        chosen: NDArray[np.intp],
        sizes: Floats,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """The ends of trajectories with fresh momenta, and the kinetic energy that they have lost.

        `sizes` has the step size of each row along each axis of its `chosen` metric.
        """
        w, momentum = w.copy(), rng.standard_normal(w.shape)
        factors, before = self.axes[chosen] * sizes[:, None], np.square(momentum).sum(axis=1)
        kick = (gradient[:, None] @ factors)[:, 0] / 2
        for _ in range(steps):
            momentum += kick
            self._drift(w, momentum, factors)
            kick = (gradient_at(w)[:, None] @ factors)[:, 0] / 2
            momentum += kick
            # One that has diverged costs nothing further.
            w[np.abs(momentum).max(axis=1) > _HOPELESS_MOMENTUM] = np.nan
        return w, (before - np.square(momentum).sum(axis=1)) / 2

    @np.errstate(invalid="ignore")
    def _odds(self, w: Floats) -> Floats:
        if self.regions is None:
            return np.ones((1, len(w)))
        shares = _shares(self.regions, self.box.inverse(w))
        return np.vstack([np.full(len(w), _WHOLE_SHARE), (1 - _WHOLE_SHARE) * shares])

    @np.errstate(divide="ignore", invalid="ignore")
    def _drift(self, w: Floats, momentum: Floats, factors: Floats) -> None:
        """Straight flight, with elastic bounces. A chain that bounces too often becomes NaN."""
        (low, high), rows, times = self.box.walls, np.arange(len(w)), np.ones(len(w))
        for _ in range(_MOST_BOUNCES):
            at, velocity = w[rows], (factors @ momentum[rows, :, None])[..., 0]
            until = np.abs((np.where(velocity > 0, high, low) - at) / velocity)
            wall, flown = until.argmin(axis=1), np.fmin(until.min(axis=1), times)
            w[rows] = at + flown[:, None] * velocity
            hit = flown < times
            if not hit.any():
                return
            rows, times, factors = rows[hit], (times - flown)[hit], factors[hit]
            normals, own = factors[np.arange(len(rows)), wall[hit]], momentum[rows]
            along = (own * normals).sum(axis=1) / np.square(normals).sum(axis=1)
            momentum[rows] = own - 2 * along[:, None] * normals
        w[rows] = np.nan


def _shares(regions: Proposal, u: Floats) -> Floats:
    mixture = regions.mixture
    return mixture.memberships(mixture.squared_distances(regions.transport.forward(u)))[0]


def _axes(w: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    covariance = np.atleast_2d(np.cov(w.T))
    shrinkage = 1e-9 + (w.shape[1] / len(w)) ** 4
    root = np.linalg.cholesky(covariance + np.diag(shrinkage * np.diag(covariance) + 1e-30))
    white = gradients @ root
    # A few gradients from a funnel's neck would set the metric for all.
    lengths = np.linalg.norm(white, axis=1, keepdims=True) + 1e-300
    white *= np.minimum(np.quantile(lengths, 0.8) / lengths, 1)
    stiffness, axes = np.linalg.eigh(white.T @ white / len(white))
    # The one stands for the walls, which confine without a gradient.
    return root @ axes, np.maximum(stiffness, 1)
