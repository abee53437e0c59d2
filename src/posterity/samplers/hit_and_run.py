"""Hit-and-run Metropolis (Chen and Schmeiser 1993), along the ridges of a least-squares fit.

With H the Gauss–Newton matrix at some point and λ a ridge penalty, a direction is a column of
(H + λ)⁻¹: it changes one loosely held parameter, and the others as far as the fit demands. The step
along it is normal, so the proposal is symmetric. It can leave a fitted mixture's reach.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.gauss_newton import GaussNewton
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.transport_map import TransportMap

_RIDGES, _LARGEST_PENALTY = 24, 25


@dataclass(frozen=True, eq=False)
class HitAndRun:
    transport: TransportMap
    directions: Floats
    odds: Floats

    @classmethod
    def through(cls, u: Floats, fit: GaussNewton, rng: np.random.Generator) -> "HitAndRun":
        """Along the ridges on which some of these points lie."""
        penalties = np.exp(rng.uniform(0, np.log(_LARGEST_PENALTY), _RIDGES))
        strengths, axes = fit.curvature(rng.choice(u, _RIDGES))
        covariances = axes / (strengths + penalties[:, None])[:, None] @ axes.mT
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        directions = np.concatenate(covariances / np.sqrt(variances)[:, :, None])
        odds = (variances * penalties[:, None]).ravel()
        return cls(fit.box, directions, odds / odds.sum())

    @np.errstate(invalid="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        transport, n = self.transport, len(particles)
        steps = rng.choice(self.directions, n, p=self.odds) * rng.standard_normal((n, 1))
        proposed = density.at(transport.inverse(transport.forward(particles.u) + steps))
        log_hastings = transport.log_jacobian(particles.u) - transport.log_jacobian(proposed.u)
        density.accept(particles, proposed, log_hastings, rng)
