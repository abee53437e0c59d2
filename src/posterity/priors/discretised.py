"""A mixture of normals on ℝᵈ as an exact distribution over a θ that has discrete parameters.

A normal's mass in a box has no closed form. So each component is taken as a chain, with the
continuous columns first. A discrete column takes the value in whose cell it falls, and later
columns see only the median of that cell. The mass is then a product of differences of Φ, as in the
GHK simulator (Geweke 1989) with one point. The free column of a simplex is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture, joined
from posterity.priors.dequantisation import log_cell_masses, log_mass_and_median, within
from posterity.priors.discrete import Discrete
from posterity.priors.laws import standard_normal_log_pdf
from posterity.priors.ordered import Ordered
from posterity.priors.prior import Prior

_MOST_VALUES = 2**20
"""In one array, which bounds the memory."""
_FEW_VALUES = 32
"""A posterior over more values is smooth enough to be treated as continuous."""
_FEWEST_POINTS = 20
"""For each continuous column, in a set of discrete values that gets a fit of its own."""
_MOST_RARE = 200
"""More rare sets than this are smoothed together, and lose their exact weights."""
_PIN = 1e-14


@dataclass(frozen=True, eq=False)
class Discretised:
    prior: Prior
    mixture: StudentMixture

    @cached_property
    def _chain(self) -> tuple[np.ndarray, Floats, Floats]:
        """The columns in their order, and each component's mean and triangular factor."""
        prior = self.prior
        order = np.append(np.flatnonzero(~prior.dequantised), np.flatnonzero(prior.discrete))
        upper = np.asarray(np.linalg.qr(self.mixture.factors[:, order].mT, mode="r"))
        signs = np.sign(np.diagonal(upper, axis1=1, axis2=2))
        return order, self.mixture.means[:, order], upper.mT * signs[:, None]

    @property
    def _continuous(self) -> int:
        return int(np.sum(~self.prior.dequantised))

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        order, means, factors = self._chain
        drawn = rng.choice(len(means), n, p=self.mixture.weights)
        u, centres = np.zeros((n, self.prior.dim)), means[drawn]
        for place, column in enumerate(order):
            z, scale = rng.standard_normal(n), factors[drawn, place, place]
            u[:, column] = centres[:, place] + scale * z
            if place >= self._continuous and place + 1 < len(order):
                cell = np.array(self.prior.cells(self.prior.from_real(u)))[:, :, column]
                low, high = (cell - centres[:, place]) / scale
                z = within(low, high, 0.5)
            centres += z[:, None] * factors[drawn, :, place]
        return self.prior.from_real(u)

    def log_ratio(self, theta: Floats) -> Floats:
        """ln of its density over the prior's, for rows of θ in the prior's support."""
        blocks = np.array_split(theta, 1 + len(theta) * self.mixture.means.size // _MOST_VALUES)
        return np.concatenate([self._log_ratio(block) for block in blocks])

    @np.errstate(all="ignore")
    def _log_ratio(self, theta: Floats) -> Floats:
        (order, means, factors), count = self._chain, self._continuous
        lower, upper = self.prior.cells(theta)
        u, scales = within(lower, upper, 0.5), np.diagonal(factors, axis1=1, axis2=2)
        z = np.zeros((len(means), len(order), len(theta)))
        offsets = u[:, order[:count]].T - means[:, :count, None]
        z[:, :count] = np.linalg.inv(factors[:, :count, :count]) @ offsets
        terms = standard_normal_log_pdf(z[:, :count]).sum(axis=1)
        terms += (np.log(self.mixture.weights) - np.log(scales[:, :count]).sum(axis=1))[:, None]
        for place, column in enumerate(order[count:], count):
            centres = means[:, [place]] + (factors[:, [place], :place] @ z[:, :place])[:, 0]
            low, high = ((end[:, column] - centres) / scales[:, [place]] for end in (lower, upper))
            log_mass, z[:, place] = log_mass_and_median(low, high)
            terms += log_mass
        own = self.prior.log_prob_real(u) + log_cell_masses(lower, upper, u, self.prior.dequantised)
        return special.logsumexp(terms, axis=0) - own


def discrete_groups(prior: Prior) -> list[tuple[slice, Discrete]]:
    """The columns that share a discrete prior's values: one alone, or an ordered block."""
    groups = []
    for entry, own in prior.placed_entries:
        if isinstance(entry, Ordered):
            groups.append((own, entry.marginal))
        else:
            marginals = enumerate(getattr(entry, "marginals", [entry]), own.start)
            groups += [(slice(column, column + 1), each) for column, each in marginals]
    return [(own, marginal) for own, marginal in groups if isinstance(marginal, Discrete)]


def strata(prior: Prior, u: Floats) -> tuple[np.ndarray, Floats]:
    """The discrete columns in which these points have few values, and their cells' middles."""
    middles = prior.to_real(prior.from_real(u))
    is_few = [len(np.unique(column)) <= _FEW_VALUES for column in middles.T]
    chosen = prior.discrete & is_few
    return chosen, middles[:, chosen]


def stratified_mixture(
    prior: Prior,
    u: Floats,
    weights: Floats,
    fit: Callable[[np.ndarray, np.ndarray], StudentMixture],
) -> StudentMixture:
    """A mixture for weighted points that gives each set of discrete values their exact weight.

    `fit(rows, columns)` fits a part of u. Sets with few points share one fit.
    """
    every, every_column = np.arange(len(u)), np.ones(prior.dim, bool)
    if not prior.discrete.any() or not (found := strata(prior, u))[0].any():
        return fit(every, every_column)
    pinned, (places, labels) = found[0], np.unique(found[1], axis=0, return_inverse=True)
    masses, counts = np.bincount(labels, weights), np.bincount(labels)
    is_rare = counts < _FEWEST_POINTS * (~pinned).sum()

    def free_part(rows: np.ndarray) -> StudentMixture:
        if pinned.all():
            return StudentMixture(np.ones(1), np.empty((1, 0)), np.empty((1, 0, 0)))
        return fit(rows, ~pinned)

    parts = [
        (masses[each], _pinned(free_part(every[labels == each]), pinned, places[each]))
        for each in np.flatnonzero(~is_rare)
    ]
    rare = every[is_rare[labels]]
    if is_rare.sum() > _MOST_RARE:
        parts.append((masses[is_rare].sum(), fit(rare, every_column)))
    elif is_rare.any():
        rows = rare if len(rare) >= _FEWEST_POINTS * (~pinned).sum() else every
        log_weights = np.log(weights[rows] + 1e-300)
        rng = np.random.default_rng(0)  # One component needs no random start.
        shared = fit_mixture(u[rows][:, ~pinned], rng, log_weights=log_weights, components=1)
        parts += [(masses[k], _pinned(shared, pinned, places[k])) for k in np.flatnonzero(is_rare)]
    shares, mixtures = zip(*(part for part in parts if part[0] > 0), strict=True)
    return joined(list(mixtures), list(shares))


def _pinned(free: StudentMixture, pinned: np.ndarray, place: Floats) -> StudentMixture:
    """With more columns, in which every component is so narrow that it lies in one cell."""
    count, others = len(free.weights), np.flatnonzero(~pinned)
    means, factors = np.empty((count, len(pinned))), np.tile(np.diag(_PIN * pinned), (count, 1, 1))
    means[:, pinned], means[:, others] = place, free.means
    factors[:, others[:, None], others] = free.factors
    return StudentMixture(free.weights, means, factors)
