"""Metropolis moves for a whole population, guided by a mixture fitted to it.

Each proposal is reversible for the mixture: either a fresh draw, which jumps between modes, or a
Crank–Nicolson step within the particle's own t component (Grumitt, Karamanis and Seljak 2024),
which follows a ridge. The better the mixture fits, the longer the steps that are accepted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.proposals import Guide
from posterity.samplers.target import Source, Target

_ACCEPTANCE = 0.3
_DECORRELATED = 0.35


@dataclass
class Population:
    """Particles on the path source^(1−β) · target^β."""

    u: Floats
    log_source: Floats
    log_target: Floats

    @classmethod
    def at(cls, u: Floats, source: Source, target: Target) -> "Population":
        """The source is asked only where the target lives, so never about rows of NaN."""
        log_target, log_source = target(u), np.full(len(u), -np.inf)
        alive = log_target > -np.inf
        if alive.any():
            log_source[alive] = source.log_prob(u[alive])
        return cls(u, log_source, log_target)

    @property
    def log_ratio(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.where(self.log_target > -np.inf, self.log_target - self.log_source, -np.inf)

    def log_density(self, beta: float) -> Floats:
        return self.log_source + beta * self.log_ratio

    def take(self, indices: NDArray[np.intp]) -> "Population":
        return Population(self.u[indices], self.log_source[indices], self.log_target[indices])

    def adopt(self, other: "Population", where: NDArray[np.bool_]) -> None:
        self.u[where] = other.u[where]
        self.log_source[where] = other.log_source[where]
        self.log_target[where] = other.log_target[where]


class _Place(NamedTuple):
    """Where particles stand in a guide. They run along the last axis."""

    w: Floats
    distances: Floats
    shares: Floats
    log_guide: Floats

    @classmethod
    def of(cls, u: Floats, w: Floats, guide: Guide) -> "_Place":
        distances = guide.mixture.squared_distances(w)
        shares, density = guide.mixture.memberships(distances)
        return cls(w.T, distances, shares, density + guide.chart.log_jacobian(u))


@dataclass
class Mover:
    """Moves particles in place, and carries its tuning from one temperature to the next."""

    source: Source
    target: Target
    rng: np.random.Generator
    step: float = 0.5
    jump_share: float = 0.3
    least_jump_share: float = 0.1

    def move(
        self, particles: Population, guide: Guide, beta: float, most: int, least: int = 1
    ) -> bool:
        """Sweep until the particles forget their start, or `most` times. Says if they forgot."""
        start = np.column_stack([particles.u, particles.log_ratio])
        place = _Place.of(particles.u, guide.chart.forward(particles.u), guide)
        for sweep in range(1, most + 1):
            self._sweep(particles, guide, beta, place)
            now = np.column_stack([particles.u, particles.log_ratio])
            if sweep >= least and _memory(start, now) < _DECORRELATED + 2 / np.sqrt(len(now)):
                return True
        return False

    def wander(
        self, particles: Population, guide: Guide, sweeps: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """After each sweep on the target, ln(target/guide) of the particles and of the jumps."""
        place = _Place.of(particles.u, guide.chart.forward(particles.u), guide)
        for _ in range(sweeps):
            jumped = self._sweep(particles, guide, 1.0, place)
            yield particles.log_target - place.log_guide, jumped

    @np.errstate(invalid="ignore")
    def _sweep(self, particles: Population, guide: Guide, beta: float, place: _Place) -> Floats:
        jumps = self.rng.random(len(particles.u)) < max(self.jump_share, self.least_jump_share)
        w = self._step_within(guide.mixture, place)
        w[jumps] = guide.mixture.sample(int(jumps.sum()), self.rng)
        proposed = Population.at(guide.chart.inverse(w), self.source, self.target)
        new_place = _Place.of(proposed.u, w, guide)
        gain = proposed.log_density(beta) - particles.log_density(beta)
        # A NaN, from a proposal off the chart, compares false and so is rejected.
        accepted = -self.rng.exponential(size=len(w)) < gain + place.log_guide - new_place.log_guide
        particles.adopt(proposed, accepted)
        for old, new in zip(place, new_place, strict=True):
            np.copyto(old, new, where=accepted)
        self._tune(accepted[~jumps], accepted[jumps])
        return np.fmax(proposed.log_target - new_place.log_guide, -np.inf)[jumps]

    def _step_within(self, guide: StudentMixture, place: _Place) -> Floats:
        w, distances, shares = place.w.T, place.distances, place.shares
        n = len(w)
        own = (np.cumsum(shares[:-1], axis=0) < self.rng.random(n)).sum(axis=0)
        precision = self.rng.chisquare(guide.df + guide.dim, n)
        spread = np.sqrt((guide.df + distances[own, np.arange(n)]) / precision)
        # Steps of many lengths, since no one length suits both a funnel's neck and its mouth.
        step = np.minimum(self.step * np.exp(0.7 * self.rng.standard_normal(n)), 1)
        centre = guide.means[own]
        kept = np.sqrt(1 - step**2)[:, None] * (w - centre)
        return centre + kept + (step * spread)[:, None] * guide.noise(own, self.rng)

    def _tune(self, steps_taken: NDArray[np.bool_], jumps_taken: NDArray[np.bool_]) -> None:
        if len(steps_taken):
            self.step = min(self.step * np.exp(1.5 * (steps_taken.mean() - _ACCEPTANCE)), 2.0)
        if len(jumps_taken):
            self.jump_share = min(2 * float(jumps_taken.mean()), 0.6)


def _memory(before: Floats, after: Floats) -> float:
    """The largest correlation of any column with its earlier self."""
    before, after = (np.clip(a, -1e100, 1e100) for a in (before, after))
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    scale = np.linalg.norm(before, axis=0) * np.linalg.norm(after, axis=0)
    return float(np.max(np.einsum("ni,ni->i", before, after) / np.maximum(scale, 1e-12)))
