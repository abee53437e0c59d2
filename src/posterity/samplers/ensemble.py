"""Adaptive MCMC (Roberts and Rosenthal 2009) for an ensemble of chains that share their tuning.

The mass of a sloppy model can lie far from its mode, down long and thin ridges. So the chains' pCN
mixture is refitted, after rounds of growing length, to the latest half of their trace: it follows
them out, and adapts ever more slowly. A mixture that was fitted to a chain's own past hurries it
out of rare places, so older chains move under the mixture of another ensemble.

Chains are slow to fill a place where the mixture is thin, and the mixture slow to follow them. So
each round also tries draws of a wider one, which join the fit by their importance weights, as in
population Monte Carlo (Cappé et al. 2008).
"""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.agreement import Run
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.diagnostics import between_chains
from posterity.samplers.gauss_newton import GaussNewton
from posterity.samplers.hit_and_run import HitAndRun
from posterity.samplers.importance import LEAST_EFFICIENCY, truncated
from posterity.samplers.mcmc import TransitionKernel, mcmc
from posterity.samplers.modes import Modes
from posterity.samplers.multiple_try import multiple_try
from posterity.samplers.particles import Particles, Tempered, WeightedParticles
from posterity.samplers.pcn import CrankNicolson, Independence
from posterity.samplers.proposals import Blend, Proposal, component_count, refit_proposal, widened
from posterity.samplers.single_site import single_site, single_site_moves
from posterity.samplers.target import Target
from posterity.samplers.transport_map import box_map
from posterity.samplers.weights import bridged_evidence, effective_size, resample


@dataclass(frozen=True)
class EnsembleSettings:
    shortest_round: int = 20
    """Sweeps between refits. Fewer would spend more on fitting than on likelihoods."""
    growth: float = 0.08
    """A round is this share of the sweeps so far, so that the adaptation diminishes."""
    longest_round: int = 400
    """Checkpoints and tests come only between rounds."""
    local_sweeps: int = 20
    """Before any independent draw, so that each mode's chains can show how wide its basin is."""
    least_independent_share: float = 0.25
    """Of the proposals. They give the evidence, even where they are seldom accepted."""
    snapshots: int = 80
    """About so many states of each chain are kept, which bounds the memory."""
    burn_in: float = 0.35
    """The share of the trace that no test uses."""
    fit_burn_in: float = 0.5
    """The share that no fit uses. It is larger, so that the mixture follows chains that spread."""
    most_components: int = 32
    """Each costs a matrix product for every proposal."""
    sweeps_per_point: int = 250
    """For the mixture's size, a chain counts as one more point after so many sweeps."""
    sweeps_before_long_steps: int = 60
    """Independent draws must first empty the light modes, whose chains hit-and-run would
    scatter."""
    sweeps_before_block_jumps: int = 400
    """Where the mixture fits, the run is over by then, and is spared their cost."""
    sweeps_under_own_mixture: int = 120
    """Two ensembles stay independent up to their first test, where most runs end."""
    hit_and_run_share: float = 0.3
    """Its sweeps for each of pCN's, which do most of the work."""
    try_share: float = 0.5
    """Wider draws for each of pCN's steps; and so many of them for each state in a fit."""
    least_fit: float = 0.05
    """The share of independent draws below which the mixture is too poor for wider ones to help."""
    most_tried: int = 2**21
    """Coordinates in a round, which bounds the memory."""


SETTINGS = EnsembleSettings()


@dataclass(frozen=True, eq=False)
class Snapshot:
    sweep: int
    u: Floats
    log_weights: Floats
    """ln(target / proposal) of the chains."""
    proposed: Floats
    """The same of the independent draws that were proposed since the last snapshot."""


@dataclass(frozen=True, eq=False)
class TraceSegment:
    """A part of the chains' history, and the evidence by bridge sampling."""

    u: Floats
    """Shaped (chains, draws, parameters)."""
    log_evidence: float

    @property
    def run(self) -> Run:
        chains, draws, _ = self.u.shape
        effective = chains / max(between_chains(self.u).max(), 1 / draws)
        return Run(np.concatenate(self.u), None, effective, self.log_evidence)


@dataclass(eq=False)
class Ensemble:
    """The chains' present states and kernels, and snapshots of their latest two thirds."""

    particles: Particles
    modes: Modes
    pcn: CrankNicolson
    rng: np.random.Generator
    jumps: BlockJumps | None = None
    sweeps: int = 0
    history: list[Snapshot] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        particles: Particles,
        proposal: Proposal,
        modes: Modes,
        rng: np.random.Generator,
        components: int,
    ) -> "Ensemble":
        """Chains from these particles, whose first mixture is made from `proposal`."""
        ensemble = cls(particles, modes, CrankNicolson(proposal, 0.2, 0, 0), rng)
        ensemble._refit(particles.u, components, sheared=False)
        return ensemble

    def branch(self, rng: np.random.Generator) -> "Ensemble":
        """A copy without the history."""
        return replace(deepcopy(replace(self, history=[])), rng=rng)

    def adapt(self, target: Target, others: Proposal) -> None:
        """One round of moves, after which the kernels are fitted anew."""
        growth = int(SETTINGS.growth * self.sweeps)
        sweeps = int(np.clip(growth, SETTINGS.shortest_round, SETTINGS.longest_round))
        if self.sweeps >= SETTINGS.local_sweeps:
            self.pcn.least_independent_share = SETTINGS.least_independent_share
        if self.sweeps >= SETTINGS.sweeps_before_long_steps:
            self._take_long_steps(target, int(SETTINGS.hit_and_run_share * sweeps))
        if self.sweeps >= SETTINGS.sweeps_before_block_jumps:
            self._jump_in_blocks(target, sweeps)
        self.pcn.travel.fade(0.5)
        is_young = self.sweeps < SETTINGS.sweeps_under_own_mixture
        spacing = max(2, self.sweeps // SETTINGS.snapshots)
        proposal = self.pcn.proposal if is_young else others
        self.move(target, proposal, sweeps, spacing)
        self.history = [
            each for each in self.history if each.sweep > SETTINGS.burn_in * self.sweeps
        ]
        u = self.recent()
        if self.pcn.independent_share > SETTINGS.least_fit:
            u = np.vstack([u, self._try_wider_draws(target, proposal, sweeps, len(u))])
        # A longer history supports more components. Too many would fit single chains.
        points = len(self.particles) * (1 + self.sweeps / SETTINGS.sweeps_per_point)
        count = component_count(points, target.prior.dim, SETTINGS.most_components, correlated=True)
        # Hit-and-run follows curved ridges where there are residuals, and shears only slow it.
        self._refit(u, count, sheared=target.gauss_newton is None)

    def move(self, target: Target, proposal: Proposal, sweeps: int, spacing: int) -> None:
        """Under this mixture, with a snapshot at the end and every `spacing` sweeps before it."""
        own, self.pcn.proposal = self.pcn.proposal, proposal
        try:
            self._move(target, sweeps, spacing)
        finally:
            self.pcn.proposal = own

    def _move(self, target: Target, sweeps: int, spacing: int) -> None:
        particles, proposed = self.particles, []
        kernels: list[TransitionKernel] = [single_site] * single_site_moves(target.prior)
        for left in mcmc(particles, Tempered(target), [*kernels, self.pcn], sweeps, self.rng):
            self.sweeps += 1
            proposed.append(self.pcn.log_weights)
            if left % spacing == 0:
                own = particles.log_target - self.pcn.log_proposal(particles)
                snapshot = Snapshot(self.sweeps, particles.u.copy(), own, np.concatenate(proposed))
                self.history.append(snapshot)
                proposed = []

    def trace(self, after: float, until: float = np.inf) -> TraceSegment:
        """The history between two counts of sweeps."""
        chosen = [each for each in self.history if after < each.sweep <= until]
        own = np.concatenate([each.log_weights for each in chosen])
        proposed = np.concatenate([each.proposed for each in chosen])
        return TraceSegment(
            np.stack([each.u for each in chosen], axis=1), bridged_evidence(own, proposed)
        )

    def early(self) -> TraceSegment:
        return self.trace(0, max(self.sweeps / 2, self.history[0].sweep))

    def late(self) -> TraceSegment:
        return self.trace(min(0.7 * self.sweeps, self.history[-1].sweep - 1))

    def efficiency(self) -> float:
        """About how many effective draws of the slowest parameter a pCN step makes."""
        variances = np.maximum(self.recent().var(axis=0), 1e-300)
        return float(self.pcn.travel.efficiency(variances).min())

    def recent(self) -> Floats:
        recent = [
            each.u for each in self.history if each.sweep > SETTINGS.fit_burn_in * self.sweeps
        ]
        return np.concatenate(recent)

    def _refit(self, u: Floats, count: int, sheared: bool) -> None:
        fitted = refit_proposal(self.pcn.proposal, u, count, sheared, self.rng)
        self.pcn.proposal = self.modes.better_of(fitted, u)

    def _try_wider_draws(
        self, target: Target, proposal: Proposal, sweeps: int, states: int
    ) -> Floats:
        """Gives them resampled, or none if few have any weight."""
        particles, rng = self.particles, self.rng
        tries = 1 + int(min(SETTINGS.try_share * sweeps, SETTINGS.most_tried / particles.u.size))
        drawn = multiple_try(particles, Tempered(target), [widened(proposal)], tries, rng).drawn
        if not np.isfinite(drawn.log_target).any():
            return drawn.u[:0]
        log_weights = truncated(WeightedParticles.of(drawn))
        if effective_size(log_weights) < LEAST_EFFICIENCY / 2 * len(drawn):
            return drawn.u[:0]
        return drawn.u[resample(log_weights, int(SETTINGS.try_share * states), rng)]

    def _jump_in_blocks(self, target: Target, sweeps: int) -> None:
        """A few parameters' mixture can follow a corner that the mixture of all cuts off."""
        trace = self.trace(SETTINGS.fit_burn_in * self.sweeps).u
        others = [np.concatenate(trace[1 - fold :: 2]) for fold in range(2)]
        between = between_chains(trace)
        self.jumps = self.jumps or BlockJumps(box_map(target.prior))
        self.jumps.refit(others, between / between.sum(), self.rng)
        deque(mcmc(self.particles, Tempered(target), [self.jumps], sweeps // 2, self.rng), 0)

    def _take_long_steps(self, target: Target, sweeps: int) -> None:
        """Along the ridges, and once towards the modes, lest one that lost its chains stay so."""
        density, rng = Tempered(target), self.rng
        if target.gauss_newton is not None:
            fit = GaussNewton(target)
            kernels: list[TransitionKernel] = [HitAndRun.through(self.particles.u, fit, rng)]
            deque(mcmc(self.particles, density, kernels, sweeps, rng), 0)
        if len(self.modes):
            either = Blend((self.pcn.proposal, self.modes.proposal()), np.full(2, 0.5))
            Independence(either)(self.particles, density, rng)
