"""Forecast encompassing (Chong and Hendry 1986): do rival estimators predict a posterior's errors?

Let q have the mean m and the sd s for a test case, and let z = (θ − m) / s. If q is the posterior,
nothing in x predicts z or z². Here z is regressed on (r − m) / s for the rivals' means r, with
weights that are not negative (Breiman 1996). The fit δ(x) is the error of q's mean for the dataset
x. Likewise (z − δ)² is regressed on the logarithms of the rivals' sds over s, for q's width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.ranks import Moments
from posterity.checks.rivals import Rival
from posterity.distance import squared_distances


@dataclass(frozen=True)
class EncompassingSettings:
    largest_error: float = 4.0
    """In sds. It bounds z and the rivals' offsets, so that no one case decides."""
    alphas: tuple[float, float] = (0.003, 0.05)
    many_cases: int = 300
    """From so many the looser level holds, since a chance fit is then too small to matter."""
    discrete_floor: float = 0.25
    """On a discrete parameter's mean z². If its value is certain, a stray mass of 3% has so much,
    and less must not count as many times too wide."""
    fewest_neighbours: int = 100
    """A width is also measured on the nearest fifth of the test cases, or on so many."""


ENCOMPASSING = EncompassingSettings()
_CONTINUOUS_SD = 1e-9


@storable("checks.encompassing")
@dataclass(frozen=True, eq=False)
class Encompassing:
    """The two regressions. The last axis of each array is that of the parameters."""

    rivals: tuple[Rival, ...]
    """None are kept if they predict nothing."""
    least_sd: Floats
    """Not zero for a discrete parameter, whose draws may all be equal."""
    weights: Floats
    width_weights: Floats
    usual_widths: Floats
    """The means of the second regression's terms."""
    is_constant: bool
    """Whether q is one distribution for all the cases, so that only δ tells which are alike."""
    places: Floats
    """By which a dataset finds its neighbours among the cases."""
    squares: Floats
    """Of z, and of z − δ, for each case."""
    seen: Floats
    """The root mean square of δ."""
    gains: dict[str, Floats]
    """The mean of δ² that each structure's rival gives alone."""

    @classmethod
    def of(
        cls, rivals: tuple[Rival, ...], theta: Floats, x: Floats, moments: Moments
    ) -> "Encompassing":
        least_sd, is_constant = _least_sd(theta), not np.ptp(moments.mean, axis=0).any()
        z = standard_errors(theta, moments, least_sd)
        offsets, widths = _terms(rivals, x, moments, least_sd)
        weights = _stacked(offsets, z)
        shifts, usual = _fitted(offsets, weights), widths.mean(axis=0)
        left = np.square(z - shifts)
        width_weights = _stacked(widths - usual, (left / (left.mean(axis=0) + 1e-9) - 1) / 2)
        edges = np.cumsum([2 * len(rival.estimators) for rival in rivals])
        gains = {
            rival.features.structure: np.square(_fitted(own, _stacked(own, z))).mean(axis=0)
            for rival, own in zip(rivals, np.split(offsets, edges, axis=1), strict=False)
        }
        return cls(
            rivals if weights.any() or width_weights.any() else (),
            least_sd,
            weights,
            width_weights,
            usual,
            is_constant,
            shifts if is_constant else np.hstack([moments.mean, moments.sd]),
            np.array([np.ones_like(z) if is_constant else z * z, left]),
            np.sqrt(np.square(shifts).mean(axis=0)),
            gains,
        )

    @property
    def widths(self) -> Floats:
        """q's over the true ones, on average."""
        return self._ratio(self.squares.mean(axis=1))

    def at(self, x: Floats, moments: Moments) -> tuple[Floats, Floats, Floats]:
        """For datasets whose q have these moments: δ, width ratios, and the rivals' disagreement.

        The last is the root of the weighted squares of the rivals' offsets, which cannot cancel.
        """
        if not self.rivals:
            return 0 * moments.mean, np.ones(moments.mean.shape), 0 * moments.mean
        offsets, terms = _terms(self.rivals, x, moments, self.least_sd)
        shifts = _fitted(offsets, self.weights)
        places = shifts if self.is_constant else np.hstack([moments.mean, moments.sd])
        count = min(max(len(self.places) // 5, ENCOMPASSING.fewest_neighbours), len(self.places))
        near = np.argpartition(squared_distances(places, self.places), count - 1)[:, :count]
        nearby = np.where(self.seen > 0, self._ratio(self.squares[:, near].mean(axis=2)), 1)
        own = self.widths / np.exp(_fitted(terms - self.usual_widths, self.width_weights))
        disagreement = np.sqrt(_fitted(offsets**2, self.weights))
        return shifts, np.where(self.width_weights.any(axis=0), own, nearby), disagreement

    def _ratio(self, squares: Floats) -> Floats:
        floor = np.where(self.least_sd > _CONTINUOUS_SD, ENCOMPASSING.discrete_floor, 1e-4)
        return np.sqrt(np.maximum((squares[0] + floor) / (squares[1] + floor), 1))


def standard_errors(theta: Floats, moments: Moments, least_sd: Floats) -> Floats:
    """z."""
    limit = ENCOMPASSING.largest_error
    return np.clip((theta - moments.mean) / np.maximum(moments.sd, least_sd), -limit, limit)


def predictable_error(theta: Floats, moments: Moments, means: Floats) -> Floats:
    """The root mean square of δ, for one rival with these `means`."""
    least_sd = _least_sd(theta)
    offset = standard_errors(means, moments, least_sd)
    terms = np.stack([offset, np.tanh(offset)], axis=1)
    shifts = _fitted(terms, _stacked(terms, standard_errors(theta, moments, least_sd)))
    return np.sqrt(np.square(shifts).mean(axis=0))


def _least_sd(theta: Floats) -> Floats:
    """A third of the step between the values of each parameter whose values repeat."""
    steps = [np.diff(np.unique(column)) for column in theta.T]
    return np.array(
        [np.median(s) / 3 if 0 < len(s) < len(theta) / 2 else _CONTINUOUS_SD for s in steps]
    )


def _terms(
    rivals: Sequence[Rival], x: Floats, moments: Moments, least_sd: Floats
) -> tuple[Floats, Floats]:
    """Of each regression, as (datasets, terms, parameters)."""
    offsets, widths = [], []
    for rival in rivals:
        means, sds = rival(x)
        # A rival that is far off may be wild, so the bounded tanh is a term too.
        for mean in means:
            offset = standard_errors(mean, moments, least_sd)
            offsets += [offset, np.tanh(offset)]
        ratios = (np.maximum(sd, least_sd) / np.maximum(moments.sd, least_sd) for sd in sds)
        widths += [np.clip(np.log(ratio), -1.5, 1.5) for ratio in ratios]

    def joined(terms: list[Floats]) -> Floats:
        return np.nan_to_num(np.reshape(terms, (len(terms), *moments.mean.shape)).swapaxes(0, 1))

    return joined(offsets), joined(widths)


def _stacked(terms: Floats, targets: Floats) -> Floats:
    """The weights, less the share that chance explains: all of it, unless a score test rejects."""
    weights = np.zeros(terms.shape[1:])
    alpha = ENCOMPASSING.alphas[len(targets) >= ENCOMPASSING.many_cases]
    for index, target in enumerate(targets.T if terms.size else ()):
        found = optimize.nnls(terms[..., index], target, maxiter=1000)[0]
        products = terms[..., index] @ found * target
        statistic = products.sum() ** 2 / (np.square(products).sum() + 1e-300)
        if found.any() and special.chdtrc(used := np.count_nonzero(found), statistic) < alpha:
            weights[:, index] = found * (1 - used / statistic)
    return weights


def _fitted(terms: Floats, weights: Floats) -> Floats:
    return np.einsum("mkd,kd->md", terms, weights)
