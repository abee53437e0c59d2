"""Profile likelihood-ratio intervals (Wilks 1938), from a batched log likelihood ℓ.

The interval for θᵢ holds each value v with 2 [max ℓ − max ℓ(θ | θᵢ = v)] ≤ threshold. The maxima
are found by `samplers/trust_region.py`, from the best points of a scan.
"""

from collections.abc import Callable
from functools import cached_property
from typing import final

import numpy as np
from scipy import optimize

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.methods.carl.settings import CARL
from posterity.priors import Prior
from posterity.samplers.trust_region import Objective, minimise

_FAR = 1e6
"""Stands for an infinite excess, which Brent's method cannot take."""


@final
class ProfileLikelihood:
    """Searches the part of the prior's support that its `draws`, in ℝᵈ, span.

    The prior bounds the search, and has no other say.
    """

    def __init__(
        self, log_likelihood: Callable[[Floats], Floats], prior: Prior, draws: Floats
    ) -> None:
        self.log_likelihood, self.prior = log_likelihood, prior
        self.unit = CARL.stretch * draws.std(axis=0)
        points = draws / self.unit
        self.box = np.column_stack([points.min(axis=0), points.max(axis=0)])
        self.scan = points[: CARL.scan * prior.dim**2]

    @property
    def estimate(self) -> Floats:
        """The θ with the largest likelihood."""
        points, values = self._known
        return self._theta(points[values.argmin()])

    def statistic(self, theta: Floats) -> Floats:
        """2[ℓ(estimate) − ℓ(θ)] for each row."""
        return np.maximum(-2 * (self._known[1].min() + self.log_likelihood(theta)), 0)

    def profile_statistics(self, theta: Floats) -> Floats:
        """The statistic for each parameter of one θ, with the others at their best."""
        point, least = self.prior.to_real(theta) / self.unit, self._known[1].min()
        lowest = [self._profile(index, value, point)[1] for index, value in enumerate(point)]
        return np.maximum(2 * (np.array(lowest) - least), 0)

    def interval(self, index: int, threshold: float) -> Floats:
        """The least and greatest values of one parameter whose profile statistic is within bounds.

        An end that the data do not fix is the prior's bound.
        """
        points, values = self._known
        highest = values.min() + threshold / 2
        inside = points[values <= highest]
        outermost = inside[inside[:, index].argmin()], inside[inside[:, index].argmax()]
        return np.array([self._end(index, side, outermost[side], highest) for side in (0, 1)])

    @cached_property
    def _known(self) -> tuple[Floats, Floats]:
        """The scanned points and the local optima, with their negative log likelihoods."""
        values = self._objective(self.scan)
        if not np.isfinite(values).any():
            raise InputError("these data have no likelihood anywhere in the prior")
        starts = self.scan[np.argsort(values)[: min(2 * self.prior.dim, CARL.most_starts)]]
        objective = Objective(self._objective, self.box)
        optima = minimise(objective, starts, iterations=CARL.iterations * self.prior.dim)
        return np.concatenate([self.scan, optima.points]), np.concatenate([values, optima.values])

    def _theta(self, points: Floats) -> Floats:
        return self.prior.from_real(points * self.unit)

    def _objective(self, points: Floats) -> Floats:
        theta = self._theta(points)
        return np.where(self.prior.log_prob(theta) > -np.inf, -self.log_likelihood(theta), np.inf)

    def _end(self, index: int, side: int, start: Floats, highest: float) -> float:
        """Walk out from a point inside the interval, in doubling steps, and find the crossing."""
        inside, edge = start.copy(), self.box[index, side]

        def excess(value: float) -> float:
            point, lowest = self._profile(index, value, inside)
            if lowest <= highest:
                inside[:] = point
            return min(lowest - highest, _FAR)

        near = start[index]
        for share in 2.0 ** np.arange(-6, 1):
            far = start[index] + share * (edge - start[index])
            if (beyond := excess(far)) > 0:
                # Searches from another start might not repeat the signs at the bracket's ends.
                ends = {near: min(excess(near), 0), far: beyond}
                inside[index] = optimize.brentq(
                    lambda v, ends=ends: ends[v] if v in ends else excess(v), near, far, xtol=1e-5
                )
                return float(self._theta(inside)[index])
            near = far
        return float(self.prior.bounds[index, side])

    def _profile(self, index: int, value: float, start: Floats) -> tuple[Floats, float]:
        """The best point with one coordinate fixed, and its negative log likelihood."""

        def objective(others: Floats) -> Floats:
            return self._objective(np.insert(others, index, value, axis=1))

        others = np.delete(start, index)[None]
        if self.prior.dim == 1:
            return np.array([value]), float(objective(others)[0])
        box = np.delete(self.box, index, axis=0)
        best = minimise(Objective(objective, box), others, iterations=CARL.iterations * len(box))
        return np.insert(best.points[0], index, value), float(best.values[0])
