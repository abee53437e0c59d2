"""Many Markov chains that spread from peaks over a posterior, and learn their guide as they go.

The mass of a sloppy model can lie far from its peak, down long and thin arms. The guide is refitted
to the latest half of the chains' history, so it follows them out, and adapts ever more slowly.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.agreement import Run
from posterity.samplers.least_squares import LeastSquares
from posterity.samplers.moves import Mover, Population
from posterity.samplers.proposals import Blend, Guide, refit_guide
from posterity.samplers.scatter import scattered
from posterity.samplers.target import RealPrior
from posterity.samplers.weights import bridged_evidence

_SHORTEST_ROUND, _GROWTH = 20, 0.08
_SWEEPS_APART = 40
"""Before any jump, so that each peak's chains can show how wide its basin is."""
_LEAST_JUMP_SHARE = 0.25
_SNAPSHOTS = 80
_FORGOTTEN, _UNFITTED = 0.35, 0.5
_MOST_COMPONENTS = 32
_SWEEPS_PER_POINT = 800
_SWEEPS_BEFORE_SLIDES = 100
"""Sooner, slides scatter the chains of light peaks faster than the guide can bring them back."""
_SLIDES_PER_SWEEP = 0.3
_RIDGES, _STIFFEST = 24, 25
_NUDGES = 0.1, 0.01, 1e-3, 1e-4


class _Snapshot(NamedTuple):
    sweep: int
    u: Floats
    log_weights: Floats
    jumps: Floats
    """The log weights of the jumps that were proposed since the last snapshot."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """A part of the chains' history."""

    u: Floats
    """Shaped (snapshots, chains, parameters)."""
    log_evidence: float

    @property
    def memory(self) -> Floats:
        """For each parameter, the share of its variance that lies between the chains."""
        return self.u.mean(axis=0).var(axis=0) / np.maximum(self.u.var(axis=(0, 1)), 1e-300)

    @property
    def run(self) -> Run:
        effective = self.u.shape[1] / max(self.memory.max(), 1 / len(self.u))
        return Run(np.concatenate(self.u), None, effective, self.log_evidence)


@dataclass(eq=False)
class Chains:
    """The chains' present states, and snapshots of their latest two thirds."""

    climber: LeastSquares
    mover: Mover
    peaks: Guide
    guide: Guide
    particles: Population
    sweeps: int = 0
    history: list[_Snapshot] = field(default_factory=list)

    @classmethod
    def around(
        cls, climber: LeastSquares, peaks: Guide, count: int, rng: np.random.Generator
    ) -> "Chains":
        """`count` chains, scattered over the ridges that run through the peaks."""
        source, target = RealPrior(climber.target.prior), climber.target
        particles = scattered(climber, peaks.mixture, count, rng)
        mover = Mover(source, target, rng, step=0.2, jump_share=0, least_jump_share=0)
        return cls(climber, mover, peaks, refit_guide(peaks, particles.u, 1, rng), particles)

    def branch(self, rng: np.random.Generator) -> "Chains":
        """A copy that can move on without a limit."""
        target = replace(self.mover.target, limit=np.inf, deadline=None)
        mover, particles = replace(self.mover, target=target, rng=rng), deepcopy(self.particles)
        return replace(self, mover=mover, particles=particles, history=[])

    def adapt(self) -> None:
        """One round: move, slide and refit."""
        sweeps = max(_SHORTEST_ROUND, int(_GROWTH * self.sweeps))
        if self.sweeps >= _SWEEPS_APART:
            self.mover.least_jump_share = _LEAST_JUMP_SHARE
        if self.sweeps >= _SWEEPS_BEFORE_SLIDES:
            self._slide(int(_SLIDES_PER_SWEEP * sweeps))
            self._revisit_peaks()
        self.move(self.guide, sweeps, spacing=max(2, self.sweeps // _SNAPSHOTS))
        self.history = [each for each in self.history if each.sweep > _FORGOTTEN * self.sweeps]
        self._refit()

    def move(self, guide: Guide, sweeps: int, spacing: int) -> None:
        """Under a fixed guide, with a snapshot at the end and every `spacing` sweeps before it."""
        particles, jumps = self.particles, []
        moves = self.mover.wander(particles, guide, sweeps)
        for left, (own, jumped) in enumerate(moves, 1 - sweeps):
            self.sweeps += 1
            jumps.append(jumped)
            if left % spacing == 0:
                snapshot = _Snapshot(self.sweeps, particles.u.copy(), own, np.concatenate(jumps))
                self.history.append(snapshot)
                jumps = []

    def stretch(self, after: float, until: float) -> Stretch:
        """The history between two counts of sweeps."""
        chosen = [each for each in self.history if after < each.sweep <= until]
        _, u, own, jumps = zip(*chosen, strict=True)
        return Stretch(np.array(u), bridged_evidence(np.concatenate(own), np.concatenate(jumps)))

    def parted(self, u: Floats) -> Floats:
        """States of these chains, with repeats nudged apart.

        Dropping them instead would thin out the places where the chains are slow.
        """
        repeats = np.setdiff1d(np.arange(len(u)), np.unique(u, axis=0, return_index=True)[1])
        particles, u = self._at(u[repeats]), u.copy()
        for step in _NUDGES if len(repeats) else ():
            mover = replace(self.mover, step=step, jump_share=0, least_jump_share=0)
            next(mover.wander(particles, self.guide, 1))
        u[repeats] = particles.u
        return u

    def _refit(self) -> None:
        recent = [each for each in self.history if each.sweep > _UNFITTED * self.sweeps]
        u = np.concatenate([each.u for each in recent])
        # A longer history supports more components. Too many fit single chains, and bias them.
        points = len(self.particles.u) * (1 + self.sweeps / _SWEEPS_PER_POINT)
        count = int(np.clip(points / (u.shape[1] ** 2 / 4 + 30), 1, _MOST_COMPONENTS))
        self.guide = refit_guide(self.guide, u, count, self.mover.rng)

    def _revisit_peaks(self) -> None:
        """One jump that may land on any peak, lest a mode that lost its chains stay lost."""
        source, rng = Blend((self.guide, self.peaks), np.full(2, 0.5)), self.mover.rng
        particles = self.particles
        proposed = self._at(source.sample(len(particles.u), rng))
        self._accept(proposed, source.log_prob(proposed.u), source.log_prob(particles.u))

    def _slide(self, sweeps: int) -> None:
        """Long, straight steps along the ridges that some chains are on, which need no guide.

        Each changes one loosely held parameter, and the others as far as the fit demands.
        """
        particles, chart, rng = self.particles, self.climber.chart, self.mover.rng
        count = len(particles.u)
        stiffness = np.exp(rng.uniform(0, np.log(_STIFFEST), _RIDGES))
        strengths, axes = self.climber.curvature(chart.forward(rng.choice(particles.u, _RIDGES)))
        covariances = axes / (strengths + stiffness[:, None])[:, None] @ axes.mT
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        directions = np.concatenate(covariances / np.sqrt(variances)[:, :, None])
        odds = (variances * stiffness[:, None]).ravel()
        for _ in range(sweeps):
            steps = rng.choice(directions, count, p=odds / odds.sum())
            w = chart.forward(particles.u) + steps * rng.standard_normal((count, 1))
            proposed = self._at(chart.inverse(w))
            self._accept(proposed, chart.log_jacobian(proposed.u), chart.log_jacobian(particles.u))

    def _at(self, u: Floats) -> Population:
        return Population.at(u, self.mover.source, self.mover.target)

    @np.errstate(invalid="ignore")
    def _accept(self, proposed: Population, new: Floats, old: Floats) -> None:
        """Metropolis, for a proposal that is reversible under these log densities."""
        gain = proposed.log_target - new - (self.particles.log_target - old)
        self.particles.adopt(proposed, -self.mover.rng.exponential(size=len(gain)) < gain)
