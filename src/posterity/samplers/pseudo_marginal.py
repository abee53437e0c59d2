"""Pseudo-marginal Metropolis–Hastings (Andrieu and Roberts 2009), for an estimated likelihood.

A proposal u′ gets a fresh estimate L̂′, and is accepted with probability

    min(1, π(u′) L̂′ k(u | u′) / π(u) L̂ k(u′ | u)).

A chain keeps its estimate until it moves. If the estimate is unbiased, the exact posterior is then
invariant. ABC-MCMC is the case in which L̂ is one if the simulated data are accepted, and else zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.samplers.particles import Particles, metropolis

_STEP = 1.7
"""Over √d. Noise in the likelihood aside, 2.38 is best for a normal; our shapes are widened."""
_STEP_SPREAD = 0.6
"""Of the step's log length, since no one length suits every part of a posterior."""


@dataclass(frozen=True)
class PseudoMarginal:
    """The prior times an estimated likelihood. The prior is its particles' source."""

    log_prior: Callable[[Floats], Floats]
    estimate: Callable[[Floats], tuple[Floats, Any]]
    """For rows of u, the log likelihoods, and any data to keep with them."""
    affordable: Callable[[], int]
    """How many more estimates the budget allows."""
    ceiling: float = np.inf
    """A known bound on the log likelihood."""

    def holding(self, particles: Particles, log_likelihood: Floats | float) -> Particles:
        """The particles as states of this density, with these estimates."""
        log_prior = self.log_prior(particles.u)
        return replace(particles, log_target=log_prior + log_likelihood, log_source=log_prior)


@dataclass(frozen=True)
class IndependenceOrWalk:
    """With probability `jumps`, a fresh draw of a mixture; otherwise a random-walk step.

    Chain c uses the mixture c mod their number, and steps are shaped as its components. A proposal
    that the ceiling could not save is rejected early, without an estimate.
    """

    mixtures: Sequence[StudentMixture]
    jumps: float

    @np.errstate(invalid="ignore")
    def __call__(
        self, particles: Particles, density: PseudoMarginal, rng: np.random.Generator
    ) -> None:
        n = len(particles)
        u, log_hastings = self._propose(particles, rng)
        log_prior, log_uniforms = density.log_prior(u), -rng.exponential(size=n)
        known_odds = log_prior + log_hastings - particles.log_target
        is_affordable = rng.permutation(n) < density.affordable()
        rows = np.flatnonzero((log_uniforms < known_odds + density.ceiling) & is_affordable)
        if len(rows):
            log_likelihood, x = density.estimate(u[rows])
            proposed = Particles(u[rows], log_prior[rows] + log_likelihood, log_prior[rows], x)
            states = particles[rows]
            metropolis(states, proposed, known_odds[rows] + log_likelihood, log_uniforms[rows])
            particles[rows] = states

    def _propose(self, particles: Particles, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Candidates, and ln k(u | u′) − ln k(u′ | u)."""
        here = particles.u
        u, log_hastings = here.copy(), np.zeros(len(here))
        jumping = rng.random(len(here)) < self.jumps
        for index, mixture in enumerate(self.mixtures):
            members = particles.chain % len(self.mixtures) == index
            jump, walk = np.flatnonzero(members & jumping), np.flatnonzero(members & ~jumping)
            u[jump] = mixture.sample(len(jump), rng)
            back, forth = np.split(mixture.log_prob(np.concatenate([here[jump], u[jump]])), 2)
            log_hastings[jump] = back - forth
            # Neither the step's shape nor its length depends on the state, so it is symmetric.
            shapes = rng.choice(len(mixture.weights), len(walk), p=mixture.weights)
            factors = np.exp(_STEP_SPREAD * rng.standard_normal((len(walk), 1)))
            u[walk] += _STEP / np.sqrt(mixture.dim) * factors * mixture.noise(shapes, rng)
        return u, log_hastings
