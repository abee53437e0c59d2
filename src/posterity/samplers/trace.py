"""The trace of chains that seldom move: each state once, weighted by how long it was held."""

from collections.abc import Callable

import numpy as np

from posterity.samplers.mcmc import DensityT, mcmc
from posterity.samplers.particles import Particles, WeightedParticles

_MOST_SWEEPS = 20_000


class SparseTrace:
    """What the numbered chains of some particles have visited."""

    def __init__(self, start: Particles) -> None:
        self.moves = np.zeros(len(start), dtype=int)
        """How often each chain has moved."""
        self._held, self._stays = start[:], np.ones(len(start))
        self._left: list[WeightedParticles] = []
        self._steps, self._total = 1, start.u.copy()

    def record(self, particles: Particles) -> None:
        moved = np.flatnonzero((particles.u != self._held.u).any(axis=1))
        self._left.append(WeightedParticles(self._held[moved], np.log(self._stays[moved])))
        self._held[moved], self._stays[moved] = particles[moved], 0
        self.moves[moved] += 1
        self._stays += 1
        self._steps += 1
        self._total += particles.u

    def visits(self) -> tuple[WeightedParticles, float]:
        """The distinct states, chain after chain, and the share of their effective size that
        correlation leaves. That is found from the variance between the chains' means.
        """
        held = WeightedParticles(self._held, np.log(self._stays))
        visits = WeightedParticles.join([*self._left, held])
        visits = visits[np.argsort(visits.particles.chain, kind="stable")].distinct()
        weights, size = visits.weights, visits.effective
        variance = weights @ np.square(visits.u - weights @ visits.u)
        between = (self._total / self._steps).var(axis=0, ddof=1)
        effective = len(held) * np.min(variance / np.maximum(between, 1e-300))
        return visits, float(np.clip(effective, 1, size) / size)


def traced(
    particles: Particles,
    density: DensityT,
    kernel: Callable[[Particles, DensityT, np.random.Generator], None],
    until: Callable[[SparseTrace], bool],
    rng: np.random.Generator,
) -> SparseTrace:
    """Move the particles in place by `mcmc`, until their trace meets the condition."""
    trace = SparseTrace(particles)
    for _ in mcmc(particles, density, [kernel], 0 if until(trace) else _MOST_SWEEPS, rng):
        trace.record(particles)
        if until(trace):
            break
    return trace
