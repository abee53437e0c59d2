"""A joint prior, given the values of some of its parameters.

Its density is the joint one there, divided by its integral. Population Monte Carlo with clipped
weights (Koblents and Míguez 2015) finds the integral, and a proposal from which independence
Metropolis chains then draw.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.mixture import StudentMixture, fit_mixture
from posterity.priors.block import Block
from posterity.priors.joint import BoxMap
from posterity.weighting import effective_share


@dataclass(frozen=True)
class ConditionalSettings:
    draws: int = 20_000
    clipped: int = 400
    """So many of the largest weights are made equal, for fitting the next proposal."""
    rounds: int = 12
    enough: float = 0.7
    """The effective share of the draws at which the proposal is left as it is."""
    least: float = 0.1
    steps: float = 12.0
    """Of each chain, divided by the effective share."""
    components: int = 6
    df: float = 8.0


CONDITIONAL = ConditionalSettings()


@final
@storable("prior.conditional")
@dataclass(frozen=True, eq=False)
class ConditionalPrior:
    """The source of a `Joint`. `template` has the given values, and NaN for the others."""

    whole: Block
    template: Floats
    proposal: StudentMixture
    log_integral: float = 0.0
    steps: int = 0

    @classmethod
    def of(cls, whole: Block, template: Floats) -> "ConditionalPrior":
        rng, free = np.random.default_rng(0), np.isnan(template)
        u = BoxMap(*whole.bounds[free].T).to_real(whole.sample(CONDITIONAL.draws, rng)[:, free])
        log_weights, share = np.zeros(len(u)), 0.0
        for _ in range(CONDITIONAL.rounds):
            proposal = fit_mixture(
                u,
                rng,
                log_weights=log_weights,
                components=CONDITIONAL.components,
                df=CONDITIONAL.df,
            )
            found = cls(whole, template, proposal)
            log_weights = found._log_weights(u := proposal.sample(CONDITIONAL.draws, rng))
            if np.isfinite(log_weights).sum() <= 2 * u.shape[1]:
                raise InputError("the joint prior has no mass there")
            log_integral = float(special.logsumexp(log_weights) - np.log(len(u)))
            if (share := effective_share(log_weights)) > CONDITIONAL.enough:
                break
            largest = np.sort(log_weights[np.isfinite(log_weights)])[-CONDITIONAL.clipped :]
            log_weights = np.minimum(log_weights, largest[0])
        if share < CONDITIONAL.least:
            raise InputError("no way was found to draw from the joint prior there")
        return replace(found, log_integral=log_integral, steps=math.ceil(CONDITIONAL.steps / share))

    @property
    def bounds(self) -> Floats:
        return self.whole.bounds[np.isnan(self.template)]

    def log_prob(self, free: Floats) -> Floats:
        theta = np.tile(self.template, (len(free), 1))
        theta[:, np.isnan(self.template)] = free
        return self.whole.log_prob(theta) - self.log_integral

    def sample(self, n: int, seed: np.random.Generator) -> Floats:
        """The last state of a chain for each draw."""
        u, log_weights = np.zeros((n, len(self.bounds))), np.full(n, -np.inf)
        for _ in range(self.steps):
            proposed = self.proposal.sample(n, seed)
            new = self._log_weights(proposed)
            moves = new > log_weights - seed.standard_exponential(n)
            u[moves], log_weights[moves] = proposed[moves], new[moves]
        return self._map.from_real(u)

    @cached_property
    def _map(self) -> BoxMap:
        return BoxMap(*self.bounds.T)

    def _log_weights(self, u: Floats) -> Floats:
        theta = self._map.from_real(u)
        with np.errstate(invalid="ignore"):
            density = self.log_prob(theta) - self._map.log_jacobian(theta)
        return np.fmax(density, -np.inf) - self.proposal.log_prob(u)
