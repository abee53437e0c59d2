"""A triangular transport map (Parno and Marzouk 2018) that straightens thin, curved ridges.

It has two steps. The prior's map bends a ridge that is straight between a parameter's bounds, so
some coordinates first go back to the prior's CDF. Then some have a cubic polynomial of the others
taken off them, one after another, which is triangular and keeps volume.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.priors.laws import standard_normal_log_pdf
from posterity.samplers.warp import Warp

_MOST_SHEARS = 10
_LEAST_GAIN = 0.1
"""In nats: what a step must add to the fit of one normal, to be worth its cost."""
_POINTS_PER_TERM = 8
_REACH = 8.0
"""In standard deviations: beyond this, a polynomial goes on as a straight line."""


@dataclass(frozen=True, eq=False)
class Shear:
    column: int
    linear: Floats
    quadratic: Floats
    cubic: Floats

    def __call__(self, s: Floats) -> Floats:
        near = np.clip(s, -_REACH, _REACH)
        curved = near @ self.quadratic + near * near * self.cubic
        return s @ self.linear + np.einsum("ni,ni->n", near, curved)


@dataclass(frozen=True, eq=False)
class TransportMap:
    """An invertible map from u to w. A w that no u maps to comes back as NaN."""

    boxed: NDArray[np.bool_]
    centre: Floats
    spread: Floats
    shears: tuple[Shear, ...] = ()
    warp: Warp | None = None
    """In place of shears."""

    @classmethod
    def identity(cls, dim: int) -> "TransportMap":
        return cls(np.zeros(dim, dtype=bool), np.zeros(dim), np.ones(dim))

    @property
    def is_linear(self) -> bool:
        return not (self.shears or self.boxed.any())

    @cached_property
    def walls(self) -> Floats:
        """The (2, d) bounds of w, for no shears only."""
        walls = (np.array([[0], [1]]) - self.centre) / self.spread
        walls = np.where(self.boxed, walls, [[-np.inf], [np.inf]])
        return self.warp.forward(walls) if self.warp else walls

    def forward(self, u: Floats) -> Floats:
        w = u.copy()
        w[:, self.boxed] = special.ndtr(u[:, self.boxed])
        w = (w - self.centre) / self.spread
        for shear in self.shears:
            w[:, shear.column] -= shear(w)
        return self.warp.forward(w) if self.warp else w

    def inverse(self, w: Floats) -> Floats:
        u = self.warp.inverse(w)[0] if self.warp else w.copy()
        for shear in reversed(self.shears):
            u[:, shear.column] += shear(u)
        u = self.centre + self.spread * u
        u[:, self.boxed] = special.ndtri(u[:, self.boxed])
        return u

    def log_jacobian(self, u: Floats) -> Floats:
        """ln |dw/du|."""
        plain = standard_normal_log_pdf(u[:, self.boxed]).sum(axis=1) - np.log(self.spread).sum()
        return plain + self.warp.inverse(self.forward(u))[1].sum(axis=1) if self.warp else plain

    def slopes(self, u: Floats) -> Floats:
        """Each du/dw, for no shears or warp only."""
        return self.spread * np.exp(-standard_normal_log_pdf(u * self.boxed) * self.boxed)


def box_map(prior: Prior) -> TransportMap:
    """The map closest to each parameter's own scale, with the prior's spread as its unit."""
    grid = np.outer(np.arange(-2.0, 3), np.ones(prior.dim))
    gaps = np.diff(prior.to_scale(prior.from_real(grid)), axis=0)
    # Equal steps in u shrink towards both ends of a prior that is flat between two bounds.
    boxed = (gaps[0] < 0.7 * gaps[1]) & (gaps[3] < 0.7 * gaps[2])
    return TransportMap(boxed, 0.5 * boxed, np.where(boxed, 12**-0.5, 1))


def fit_transport_map(u: Floats, weights: Floats, sheared: bool = True) -> TransportMap:
    """The map under which these points, with weights that sum to one, look most like a normal."""
    n, dim = 1 / np.square(weights).sum(), u.shape[1]
    if dim == 1 or n < _POINTS_PER_TERM * 3 * dim:
        return TransportMap.identity(dim)
    boxed = _choose_boxed(u, weights)
    w = np.where(boxed, special.ndtr(u), u)
    centre = weights @ w
    spread = np.maximum(np.sqrt(weights @ np.square(w - centre)), 1e-12)
    shears = _fit_shears((w - centre) / spread, weights, n) if sheared else ()
    return TransportMap(boxed, centre, spread, shears)


def _covariance(columns: Floats, weights: Floats) -> Floats:
    centred = columns - weights @ columns
    return (centred.T * weights) @ centred


def _choose_boxed(u: Floats, weights: Floats) -> NDArray[np.bool_]:
    dim = u.shape[1]
    covariance = _covariance(np.hstack([u, special.ndtr(u)]), weights)
    # Far out, the CDF has too few digits left to be a coordinate.
    allowed = np.abs(u).max(axis=0) < 5.5
    slopes = weights @ standard_normal_log_pdf(u) - _LEAST_GAIN / 4

    def merit(boxed: NDArray[np.bool_]) -> float:
        chosen = np.arange(dim) + dim * boxed
        sign, volume = np.linalg.slogdet(covariance[np.ix_(chosen, chosen)])
        return float(slopes @ boxed - volume / 2) if sign > 0 else -np.inf

    # A ridge is straight only once all of its coordinates are boxed, so start from all.
    boxed = allowed.copy()
    for column in [*np.flatnonzero(allowed)] * 2:
        flipped = boxed ^ (np.arange(dim) == column)
        boxed = max(boxed, flipped, key=merit)
    none = np.zeros(dim, dtype=bool)
    return boxed if merit(boxed) > merit(none) + _LEAST_GAIN else none


def _fit_shears(s: Floats, weights: Floats, n: float) -> tuple[Shear, ...]:
    """Greedily take out the coordinate that curved terms in the others explain best."""
    dim = s.shape[1]
    own = np.arange(dim)
    with_products = n > _POINTS_PER_TERM * dim * (dim + 5) / 2 and dim <= 24
    left, right = np.triu_indices(dim) if with_products else (own, own)
    near = np.clip(s, -_REACH, _REACH)
    gram = _covariance(np.hstack([s, near[:, left] * near[:, right], near**3]), weights)
    gram[np.diag_indices_from(gram)] *= 1 + 1e-10
    gram[np.diag_indices_from(gram)] += 1e-14
    firsts, seconds = np.concatenate([own, left, own]), np.concatenate([own, right, own])

    def regress(column: int, terms: NDArray[np.intp]) -> tuple[Floats, float]:
        slopes = np.linalg.solve(gram[np.ix_(terms, terms)], gram[terms, column])
        return slopes, max(gram[column, column] - slopes @ gram[terms, column], 1e-14)

    def terms_for(column: int) -> NDArray[np.intp]:
        return np.flatnonzero(free & (firsts != column) & (seconds != column))

    def gain(column: int) -> float:
        terms = terms_for(column)
        ratio = regress(column, terms[terms < dim])[1] / regress(column, terms)[1]
        return float(np.log(ratio) / 2 - 2 * len(terms) / n)

    shears: list[Shear] = []
    free = np.ones(len(gram), dtype=bool)
    gains = np.array([gain(k) for k in range(dim)])
    is_current = np.ones(dim, dtype=bool)
    while gains.max() >= _LEAST_GAIN and len(shears) < min(_MOST_SHEARS, dim - 1):
        column = int(gains.argmax())
        # Gains seldom rise as terms are taken away, so only the best is measured again.
        if not is_current[column]:
            gains[column], is_current[column] = gain(column), True
            continue
        slopes, quadratic, terms = np.zeros(len(gram)), np.zeros((dim, dim)), terms_for(column)
        slopes[terms] = regress(column, terms)[0]
        quadratic[left, right] = slopes[dim:-dim]
        shears.append(Shear(column, slopes[:dim], quadratic, slopes[-dim:]))
        free &= (firsts != column) & (seconds != column)
        gains[column], is_current[:] = -np.inf, False
    return tuple(shears)
