"""Preconditioned Crank–Nicolson and independence kernels, on a mixture of t distributions.

The t-pCN step (Grumitt, Karamanis and Seljak 2024) within a component with centre μ and scale Σ is

    w′ = μ + √(1 − ρ²) (w − μ) + ρ √Z ξ,    ξ ~ N(0, Σ),

where Z is the t distribution's latent variance, drawn given w. The component is drawn given w too.
So this step and an independent draw (Tierney 1994) are both reversible for the mixture q, and are
accepted with probability π(u′) q(u) / π(u) q(u′). The first follows a ridge, and the second moves
between modes. The better q fits, the longer the steps that are accepted.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.archive import TRANSIENT
from posterity.arrays import Floats
from posterity.samplers.mcmc import Travel
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Source

_ACCEPTANCE = 0.3
_ACROSS = 0.55
"""Minus the correlation of an overrelaxed step. More would slow the mixing of the tails."""


@dataclass(frozen=True)
class Independence:
    """Proposes a fresh draw of the source, wherever the particle is."""

    source: Source

    @np.errstate(invalid="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        proposed = density.at(self.source.sample(len(particles), rng))
        log_hastings = self.source.log_prob(particles.u) - self.source.log_prob(proposed.u)
        density.accept(particles, proposed, log_hastings, rng)


class _Place(NamedTuple):
    """Where particles stand in a mixture. They run along the last axis."""

    u: Floats
    w: Floats
    distances: Floats
    shares: Floats
    log_proposal: Floats

    @classmethod
    def of(cls, u: Floats, w: Floats, proposal: Proposal) -> "_Place":
        distances = proposal.mixture.squared_distances(w)
        shares, density = proposal.mixture.memberships(distances)
        return cls(u.T.copy(), w.T, distances, shares, density + proposal.transport.log_jacobian(u))


@dataclass(eq=False)
class CrankNicolson:
    """A t-pCN step for most particles, and an independent draw for a share of them.

    The step's length ρ and that share follow the acceptance rates.
    """

    proposal: Proposal
    step: float = 0.5
    independent_share: float = 0.3
    least_independent_share: float = 0.1
    most_independent_share: float = 0.6
    gain: float = 1.0
    """How fast both follow. With few chains it must fall, or their own states would bias them."""
    overrelaxed_share: float = 0.0
    """Of the independent draws give way to steps across the component's centre (Adler 1981). Those
    undo the correlation that rejections leave, but make `log_weights` useless."""
    travel: Travel = field(default_factory=Travel)
    log_weights: Floats = field(default_factory=lambda: np.empty(0), metadata=TRANSIENT)
    """ln(target / proposal) of the independent draws that the last sweep proposed."""
    _known: tuple[Proposal, _Place] | None = field(default=None, metadata=TRANSIENT)

    @np.errstate(invalid="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        proposal, place, before = self.proposal, self._place(particles), particles.u.copy()
        share = max(self.independent_share, self.least_independent_share)
        is_fresh = rng.random(len(particles)) < share
        is_across = np.zeros(len(particles), bool)
        if self.overrelaxed_share:
            is_across = is_fresh & (rng.random(len(particles)) < self.overrelaxed_share)
        w, is_drawn = self._step(place, is_across, rng), is_fresh & ~is_across
        w[is_drawn] = proposal.mixture.sample(int(is_drawn.sum()), rng)
        proposed = density.at(proposal.transport.inverse(w))
        new = _Place.of(proposed.u, w, proposal)
        accepted = density.accept(particles, proposed, place.log_proposal - new.log_proposal, rng)
        for kept, found in zip(place, new, strict=True):
            np.copyto(kept, found, where=accepted)
        self._tune(accepted[~is_fresh], accepted[is_fresh])
        self.travel.add(before, particles.u, len(particles))
        self.log_weights = np.fmax(proposed.log_target - new.log_proposal, -np.inf)[is_fresh]

    def log_proposal(self, particles: Particles) -> Floats:
        return self._place(particles).log_proposal

    def _place(self, particles: Particles) -> _Place:
        """Kept from the last sweep, unless the mixture has changed or another kernel has moved."""
        if self._known is not None:
            proposal, place = self._known
            if proposal is self.proposal and np.array_equal(place.u.T, particles.u):
                return place
        w = self.proposal.transport.forward(particles.u)
        self._known = self.proposal, _Place.of(particles.u, w, self.proposal)
        return self._known[1]

    def _step(
        self, place: _Place, is_across: NDArray[np.bool_], rng: np.random.Generator
    ) -> Floats:
        mixture, w = self.proposal.mixture, place.w.T
        n = len(w)
        own = (np.cumsum(place.shares[:-1], axis=0) < rng.random(n)).sum(axis=0)
        precision = rng.chisquare(mixture.df + mixture.dim, n)
        spread = np.sqrt((mixture.df + place.distances[own, np.arange(n)]) / precision)
        # Steps of many lengths, since no one length suits both a funnel's neck and its mouth.
        step = np.minimum(self.step * np.exp(0.7 * rng.standard_normal(n)), 1)
        centre = mixture.means[own]
        step[is_across] = np.sqrt(1 - _ACROSS**2)
        kept = np.where(is_across, -_ACROSS, np.sqrt(1 - step**2))[:, None] * (w - centre)
        return centre + kept + (step * spread)[:, None] * mixture.noise(own, rng)

    def _tune(self, steps_taken: NDArray[np.bool_], draws_taken: NDArray[np.bool_]) -> None:
        if len(steps_taken):
            excess = steps_taken.mean() - _ACCEPTANCE
            self.step = min(self.step * np.exp(1.5 * self.gain * excess), 2.0)
        if len(draws_taken):
            share = min(2 * float(draws_taken.mean()), self.most_independent_share)
            self.independent_share = self.gain * share + (1 - self.gain) * self.independent_share
