"""The set of draws that every sampler works on, and the Metropolis–Hastings rule that moves it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.target import Source, Target


@dataclass(eq=False)
class Particles:
    """Points of ℝᵈ, with their log densities under the target and under the source, if any."""

    u: Floats
    log_target: Floats
    log_source: Floats

    @classmethod
    def join(cls, parts: Sequence["Particles"]) -> "Particles":
        columns = zip(*((each.u, each.log_target, each.log_source) for each in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: Any) -> "Particles":
        return Particles(
            self.u[rows].copy(), self.log_target[rows].copy(), self.log_source[rows].copy()
        )

    def __setitem__(self, rows: Any, other: "Particles") -> None:
        self.u[rows] = other.u
        self.log_target[rows], self.log_source[rows] = other.log_target, other.log_source

    @property
    def log_ratio(self) -> Floats:
        """ln(target / source): the importance weights of draws from the source."""
        with np.errstate(invalid="ignore"):
            return np.where(self.log_target > -np.inf, self.log_target - self.log_source, -np.inf)


@dataclass(frozen=True)
class Tempered:
    """The density source^(1−β) · target^β. Without a source it is the target."""

    target: Target
    source: Source | None = None
    beta: float = 1.0

    def at(self, u: Floats) -> Particles:
        """The source is asked only where the target lives, so never about rows of NaN."""
        log_target, log_source = self.target(u), np.zeros(len(u))
        alive = log_target > -np.inf
        if self.source is not None and alive.any():
            log_source[alive] = self.source.log_prob(u[alive])
        return Particles(u, log_target, log_source)

    def log_density(self, particles: Particles) -> Floats:
        return particles.log_source + self.beta * particles.log_ratio

    def to_power(self, beta: float) -> "Tempered":
        return replace(self, beta=beta)

    @np.errstate(invalid="ignore")
    def accept(
        self,
        particles: Particles,
        proposed: Particles,
        log_hastings: Floats,
        rng: np.random.Generator,
    ) -> NDArray[np.bool_]:
        """Move each particle with probability π(u′) k(u | u′) / π(u) k(u′ | u), and say which did.

        `log_hastings` is ln k(u | u′) − ln k(u′ | u). A ratio that is NaN rejects.
        """
        log_odds = self.log_density(proposed) - self.log_density(particles) + log_hastings
        accepted = -rng.exponential(size=len(particles)) < log_odds
        particles[accepted] = proposed[accepted]
        return accepted
