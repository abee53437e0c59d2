"""A mixture of normals on ℝᵈ as an exact distribution over a θ that has discrete parameters.

A normal's mass in a box has no closed form. So each component is taken as a chain, with the
continuous columns first. A discrete column takes the value in whose cell it falls, and later
columns see only the median of that cell. The mass is then a product of differences of Φ, as in the
GHK simulator (Geweke 1989) with one point. The free column of a simplex is left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.priors import Prior
from posterity.priors.dequantisation import log_cell_masses, log_normal_mass, within
from posterity.priors.laws import standard_normal_log_pdf

_MOST_VALUES = 2**20
"""In one array, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class Discretised:
    prior: Prior
    mixture: StudentMixture

    @cached_property
    def _chain(self) -> tuple[np.ndarray, Floats, Floats]:
        """The columns in their order, and each component's mean and triangular factor."""
        prior = self.prior
        order = np.append(np.flatnonzero(~prior.dequantised), np.flatnonzero(prior.discrete))
        upper = np.linalg.qr(self.mixture.factors[:, order].mT, mode="r")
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
                z = within(*(cell - centres[:, place]) / scale, 0.5)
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
            cell = [(end[:, column] - centres) / scales[:, [place]] for end in (lower, upper)]
            terms += log_normal_mass(*cell)
            if place + 1 < len(order):
                z[:, place] = within(*cell, 0.5)
        own = self.prior.log_prob_real(u) + log_cell_masses(lower, upper, u, self.prior.dequantised)
        return special.logsumexp(terms, axis=0) - own
