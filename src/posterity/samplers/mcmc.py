"""Markov chain Monte Carlo: many chains in lock step, under any kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.particles import Particles, Tempered

DensityT = TypeVar("DensityT")

_DECORRELATED = 0.35
"""The correlation with the start at which copies count as parted: r² is then about a tenth."""


class TransitionKernel(Protocol):
    """Moves particles in place, and leaves the density invariant. It may tune itself."""

    def __call__(
        self, particles: Particles, density: Tempered, rng: np.random.Generator
    ) -> None: ...


def mcmc(
    particles: Particles,
    density: DensityT,
    kernels: Sequence[Callable[[Particles, DensityT, np.random.Generator], None]],
    sweeps: int,
    rng: np.random.Generator,
) -> Iterator[int]:
    """A sweep applies each kernel in turn. After each, this yields how many are left."""
    for left in reversed(range(sweeps)):
        for kernel in kernels:
            kernel(particles, density, rng)
        yield left


def decorrelate(
    particles: Particles,
    density: Tempered,
    kernel: TransitionKernel,
    most: int,
    rng: np.random.Generator,
) -> None:
    """Sweep until no coordinate, nor the weight, is much correlated with its start."""
    start = _centred(particles)
    for _ in mcmc(particles, density, [kernel], most, rng):
        now = _centred(particles)
        scale = np.linalg.norm(start, axis=0) * np.linalg.norm(now, axis=0)
        correlations = np.einsum("ni,ni->i", start, now) / np.maximum(scale, 1e-12)
        if correlations.max() < _DECORRELATED + 2 / np.sqrt(len(particles)):
            return


def _centred(particles: Particles) -> Floats:
    columns = np.clip(np.column_stack([particles.u, particles.log_ratio]), -1e100, 1e100)
    return columns - columns.mean(axis=0)


@dataclass
class Travel:
    """A kernel's expected squared jump distance (Pasarica and Gelman 2010), for its cost."""

    squares: Floats | float = 0.0
    evaluations: float = 0.0

    def add(self, before: Floats, after: Floats, evaluations: float) -> None:
        self.squares = self.squares + np.square(after - before).sum(axis=0)
        self.evaluations += evaluations

    def fade(self, share: float) -> None:
        """Keep only this share of the past, which older tuning made."""
        self.squares, self.evaluations = share * self.squares, share * self.evaluations

    def efficiency(self, variances: Floats) -> Floats:
        """For each coordinate and likelihood, about the effective draws that a diffusion makes."""
        return self.squares / (4 * variances * max(self.evaluations, 1))
