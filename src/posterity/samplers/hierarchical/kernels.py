"""Metropolis within Gibbs for a hierarchy, with centred and non-centred moves interwoven.

Given the population, all groups move at once, and each is accepted by itself. The population moves
twice (Yu and Meng 2011): with every group's z held, which takes the groups along, and with their φ
held, which needs no likelihood. So a sweep costs two likelihoods, however many groups there are.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from posterity.archive import TRANSIENT
from posterity.arrays import Floats
from posterity.priors.hierarchy import Hierarchy
from posterity.samplers.hierarchical.group_modes import GroupModes
from posterity.samplers.hierarchical.surrogate import (
    GroupSurrogate,
    Pair,
    fit_surrogate,
    term_count,
)
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.hierarchical.transport import GroupTransport, squares
from posterity.samplers.mcmc import TransitionKernel
from posterity.samplers.particles import Particles, Tempered

_ACCEPTANCE = 0.35
"""Of a group's random walk."""
_REACH = 30.0
"""Of a surrogate, as a squared z. It grows by 3 for each varying parameter."""
_JUMPS = 0.4
"""The share of a group's proposals that are from its modes, if it has several."""


@dataclass(eq=False)
class GroupChains:
    """Chains in lock step, with what their moves of the groups have learned."""

    u: Floats
    """The population in ℝᵈ."""
    population: Floats
    phi: Floats
    log_likelihood: Floats
    """Of each group."""
    surrogate: GroupSurrogate
    step: Floats
    """Of each group's random walk in z."""
    independent_share: Floats
    """Of each group's proposals."""
    modes: GroupModes
    pairs: list[Pair] = field(default_factory=list, metadata=TRANSIENT)
    _known: tuple[Floats, GroupSurrogate, GroupTransport] | None = field(
        default=None, metadata=TRANSIENT
    )

    def transport(self, hierarchy: Hierarchy) -> GroupTransport:
        """Kept for as long as the population and the surrogate stay."""
        known = self._known
        if known is None or known[0] is not self.u or known[1] is not self.surrogate:
            made = GroupTransport.of(hierarchy, self.surrogate, self.u, self.population)
            self._known = known = self.u, self.surrogate, made
        return known[2]

    @property
    def sweeps_per_fit(self) -> int:
        """So many give the regression a few pairs for each of its terms."""
        terms = term_count(self.phi.shape[1], len(self.surrogate.origin))
        return -(-(20 + 3 * terms) // len(self.u))

    def refit(self) -> None:
        self.surrogate = fit_surrogate(self.pairs, self.surrogate)
        self.step = np.sqrt(self.step)

    @np.errstate(all="ignore")
    def move_groups(self, target: GroupedTarget, gain: float, rng: np.random.Generator) -> None:
        """An independent draw, a step or a jump for each. `gain` is how fast those are tuned."""
        transport, (n, _, groups) = self.transport(target.hierarchy), self.phi.shape
        law = transport.law
        eta, choices = law.standardised(self.phi), rng.random((2, n, groups))
        is_jump, several = np.zeros((n, groups), bool), self.modes.groups
        is_jump[:, several] = choices[0][:, several] < _JUMPS
        is_fresh = ~is_jump & (choices[1] < self.independent_share)
        lengths = self.step * np.exp(0.7 * rng.standard_normal((n, 1, groups)))
        new = transport.inverse(transport.forward(eta) + lengths * rng.standard_normal(eta.shape))
        new = np.where(is_fresh[:, None], transport.propose(n, rng), new)
        phi = law.values(new)
        if len(several):
            drawn = self.modes.propose(n, rng)
            phi[..., several] = np.where(is_jump[:, None, several], drawn, phi[..., several])
            new = law.standardised(phi)

        found = target(self.population, phi)
        rise = found - self.log_likelihood
        surprise = rise + (squares(eta) - squares(new)) / 2
        weights = transport.log_prior_ratio(new) - transport.log_prior_ratio(eta)
        log_odds = np.where(is_fresh, rise + weights, surprise)
        if len(several):
            back, forth = (self.modes.log_prob(each[..., several]) for each in (self.phi, phi))
            log_odds[:, several] += np.where(is_jump[:, several], back - forth, 0)
        accepted = -rng.exponential(size=rise.shape) < log_odds
        pair = Pair(self.u[:, target.hierarchy.shared], self.phi, phi, rise, surprise)
        self.pairs = [*self.pairs[-8 * self.sweeps_per_fit :], pair]
        self.phi = np.where(accepted[:, None], phi, self.phi)
        self.log_likelihood = np.where(accepted, found, self.log_likelihood)

        def rate(among: np.ndarray, otherwise: Floats | float) -> Floats:
            return ((accepted & among).sum(axis=0) + otherwise) / (among.sum(axis=0) + 1)

        walked = rate(~is_fresh & ~is_jump, _ACCEPTANCE)
        self.step = np.clip(self.step * np.exp(3 * gain * (walked - _ACCEPTANCE)), 1e-12, 4)
        share = np.clip(1.5 * rate(is_fresh, self.independent_share), 0.2, 0.95)
        self.independent_share += gain * (share - self.independent_share)

    def move_population(
        self, target: GroupedTarget, kernel: TransitionKernel, rng: np.random.Generator
    ) -> None:
        """With z held."""
        density = GivenResiduals.of(self, target)
        particles = density.particles(self)
        kernel(particles, density, rng)
        self.take(particles)

    def take(self, particles: Particles) -> None:
        ends = np.cumsum([self.u.shape[1], self.phi[0].size])
        self.population, phi, self.log_likelihood = np.split(particles.x, ends, axis=1)
        self.u, self.phi = particles.u, phi.reshape(self.phi.shape)


@dataclass(frozen=True)
class GivenResiduals(Tempered):
    """The density of the population in ℝᵈ, for each chain's z, or for a single z.

    A particle's `x` holds the population itself, its φ, and its groups' log likelihoods. A group
    beyond its surrogate's reach, as in another mode, keeps its φ instead, and must stay beyond.
    """

    grouped: GroupedTarget = field(kw_only=True)
    surrogate: GroupSurrogate = field(kw_only=True)
    start: GroupTransport = field(kw_only=True)
    eta: Floats = field(kw_only=True)
    phi: Floats = field(kw_only=True)

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, chains: GroupChains, target: GroupedTarget) -> "GivenResiduals":
        start = chains.transport(target.hierarchy)
        eta = start.law.standardised(chains.phi)
        return cls(
            target.whole,
            grouped=target,
            surrogate=chains.surrogate,
            start=start,
            eta=eta,
            phi=chains.phi,
        )

    @cached_property
    def z(self) -> Floats:
        return self.start.forward(self.eta)

    @cached_property
    def _is_far(self) -> np.ndarray:
        return _is_beyond(self.z)

    def particles(self, chains: GroupChains) -> Particles:
        """As they stand."""
        values = chains.population, chains.phi, chains.log_likelihood
        return self._particles(chains.u.copy(), self.start, self.eta, self._is_far, *values)

    @np.errstate(all="ignore")
    def at(self, u: Floats, z: Floats | None = None) -> Particles:
        hierarchy, is_lost = self.grouped.hierarchy, ~np.isfinite(u).all(axis=1, keepdims=True)
        population = hierarchy.population.from_real(np.where(is_lost, 0, u))
        transport = GroupTransport.of(hierarchy, self.surrogate, u, population)
        eta = transport.inverse(self.z if z is None else z)
        phi = transport.law.values(eta)
        is_far = self._is_far if z is None else np.zeros((1, z.shape[2]), bool)
        if is_far.any():
            phi = np.where(is_far[:, None], self.phi, phi)
            eta = transport.law.standardised(phi)
        found = self.grouped(population, phi)
        if is_far.any():
            found[is_far & ~_is_beyond(transport.forward(eta))] = -np.inf
        return self._particles(u, transport, eta, is_far, population, phi, found)

    def _particles(
        self,
        u: Floats,
        transport: GroupTransport,
        eta: Floats,
        is_far: np.ndarray,
        population: Floats,
        phi: Floats,
        log_likelihood: Floats,
    ) -> Particles:
        volume = np.log(np.einsum("njj->nj", transport.law.factor)).sum(axis=1, keepdims=True)
        groups = log_likelihood - squares(eta) / 2
        groups -= np.where(is_far, volume, transport.log_determinant)
        density = self.grouped.log_prior(u) + groups.sum(axis=1)
        x = np.hstack([population, phi.reshape(len(u), -1), log_likelihood])
        return Particles(u, np.fmax(density, -np.inf), np.zeros(len(u)), x)


def _is_beyond(z: Floats) -> np.ndarray:
    return squares(z) > _REACH + 3 * z.shape[1]
