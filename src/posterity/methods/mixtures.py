"""Mixtures on ℝᵈ as distributions over θ, for ABC's posteriors and the sequential proposals."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.mixture import StudentMixture
from posterity.priors import Prior
from posterity.priors.discretised import Discretised
from posterity.rejection import rejection_sample

THIN_SUPPORT = (
    "the prior's support is too thin to draw from by rejection; give the joint prior its own "
    "to_real, from_real and log_jacobian"
)


@storable("supported-mixture")
@dataclass(frozen=True, eq=False)
class Supported:
    """A mixture on ℝᵈ, cut to the share `inside` that maps into the prior's support."""

    prior: Prior
    mixture: StudentMixture
    inside: float = 1.0

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        propose = partial(self.trial, rng=generator(seed))
        return rejection_sample(propose, n, THIN_SUPPORT, acceptance=self.inside)

    def log_prob(self, theta: ArrayLike) -> Floats:
        theta, prior = np.asarray(theta, dtype=np.float64), self.prior
        possible = np.isfinite(prior.log_prob(theta))
        density, theta = np.full(possible.shape, -np.inf), theta[possible]
        if prior.dequantised.any():
            density[possible] = self.log_ratio(theta) + prior.log_prob(theta)
            return density
        density[possible] = self.mixture.log_prob(prior.to_real(theta)) + prior.log_jacobian(theta)
        return density - np.log(self.inside)

    def log_prob_real(self, u: Floats) -> Floats:
        """The log density of u in the support, up to a constant."""
        if self.prior.dequantised.any():
            return self.log_ratio(self.prior.from_real(u)) + self.prior.log_prob_real(u)
        return self.mixture.log_prob(u)

    def log_ratio(self, theta: Floats) -> Floats:
        """ln of its density over the prior's, for rows of θ in the prior's support."""
        if self.prior.dequantised.any():
            return self._discretised.log_ratio(theta) - np.log(self.inside)
        u = self.prior.to_real(theta)
        return self.mixture.log_prob(u) - self.prior.log_prob_real(u) - np.log(self.inside)

    @cached_property
    def _discretised(self) -> Discretised:
        return Discretised(self.prior, self.mixture)

    def trial(self, n: int, rng: np.random.Generator) -> Floats:
        """Those of `n` draws of the mixture that lie in the support."""
        if self.prior.dequantised.any():
            theta = self._discretised.sample(n, rng)
        else:
            theta = self.prior.from_real(self.mixture.sample(n, rng))
        theta = theta[np.isfinite(theta).all(axis=1)]
        return theta if self.prior.map_is_exact else theta[self.prior.log_prob(theta) > -np.inf]
