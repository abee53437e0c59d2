"""The set of draws that every sampler works on, and the Metropolis–Hastings rule that moves it.

A proposal u′ from the kernel k replaces u with probability min(1, π(u′) k(u | u′) / π(u) k(u′ | u))
(Hastings 1970).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.target import Source, Target
from posterity.samplers.weights import (
    PARETO_LIMIT,
    effective_size,
    log_mean_exp,
    log_mean_variance,
    normalised,
    pareto_k,
    resample,
)

_HARMLESS_WEIGHT = 0.005
"""If no draw weighs more than this, the tail's shape is too faint to matter."""


@dataclass(eq=False)
class Particles:
    """Points of ℝᵈ, with their log densities under the target and under the source, if any."""

    u: Floats
    log_target: Floats
    log_source: Floats
    x: Any = None
    """None, or a row of the data simulated at each point, where the target is estimated so."""
    chain: Any = None
    """None, or the number of the chain to which each belongs, where chains differ in kernel."""

    @classmethod
    def join(cls, parts: Sequence["Particles"]) -> "Particles":
        columns: Any = zip(*(each._columns for each in parts), strict=True)
        joined: Any = (None if each[0] is None else np.concatenate(each) for each in columns)
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: Any) -> "Particles":
        """A copy, since kernels move particles in place."""
        taken: Any = (None if each is None else _copied(each[rows]) for each in self._columns)
        return Particles(*taken)

    def __setitem__(self, rows: Any, other: "Particles") -> None:
        """Each row stays in its chain."""
        self.u[rows] = other.u
        self.log_target[rows], self.log_source[rows] = other.log_target, other.log_source
        if self.x is not None:
            self.x[rows] = other.x

    @property
    def log_ratio(self) -> Floats:
        """ln(target / source): the importance weights of draws from the source."""
        with np.errstate(invalid="ignore"):
            return np.where(self.log_target > -np.inf, self.log_target - self.log_source, -np.inf)

    @property
    def _columns(self) -> tuple[Any, ...]:
        return self.u, self.log_target, self.log_source, self.x, self.chain


def _copied(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.flags.owndata else values.copy()


@dataclass(frozen=True, eq=False)
class WeightedParticles:
    """Particles that stand for a density, and if it is known, the log of its integral."""

    particles: Particles
    log_weights: Floats
    log_evidence: float = np.nan
    error: float = np.nan
    """Of `log_evidence`, if any moves mixed perfectly."""
    beta: float = 1.0
    """On a path of temperatures, the density is source^(1−β) · target^β."""

    @classmethod
    def of(cls, particles: Particles) -> "WeightedParticles":
        """Independent draws of the source, weighted to stand for the target."""
        log_weights = particles.log_ratio
        error = log_mean_variance(log_weights) ** 0.5
        return cls(particles, log_weights, log_mean_exp(log_weights), error)

    @classmethod
    def equal(cls, particles: Particles) -> "WeightedParticles":
        return cls(particles, np.zeros(len(particles)))

    @classmethod
    def join(cls, parts: Sequence["WeightedParticles"]) -> "WeightedParticles":
        log_weights = np.concatenate([each.log_weights for each in parts])
        return cls(Particles.join([each.particles for each in parts]), log_weights)

    def __len__(self) -> int:
        return len(self.particles)

    def __getitem__(self, rows: Any) -> "WeightedParticles":
        return WeightedParticles(self.particles[rows], self.log_weights[rows])

    @property
    def u(self) -> Floats:
        return self.particles.u

    @property
    def weights(self) -> Floats:
        """They sum to one."""
        return normalised(self.log_weights)

    @property
    def effective(self) -> float:
        return effective_size(self.log_weights)

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.particles)

    @property
    def has_sound_weights(self) -> bool:
        harmless = self.weights.max() < _HARMLESS_WEIGHT
        return bool(harmless or pareto_k(self.log_weights) < PARETO_LIMIT)

    def reweighted(self, log_factors: Floats | float) -> "WeightedParticles":
        return WeightedParticles(self.particles, self.log_weights + log_factors)

    def resampled(self, n: int, rng: np.random.Generator) -> Particles:
        return self.particles[resample(self.log_weights, n, rng)]

    def distinct(self) -> "WeightedParticles":
        """The first of each particle's copies, in their order, with the weight of all."""
        _, first, copy_of = np.unique(self.u, axis=0, return_index=True, return_inverse=True)
        log_weights = np.full(len(first), -np.inf)
        np.logaddexp.at(log_weights, copy_of, self.log_weights)
        order = np.argsort(first)
        return WeightedParticles(self.particles[first[order]], log_weights[order])


def metropolis(
    particles: Particles, proposed: Particles, log_odds: Floats, log_uniforms: Floats
) -> NDArray[np.bool_]:
    """Move the particles whose odds exceed their uniform draws, and say which did. NaN rejects."""
    accepted = log_uniforms < log_odds
    particles[accepted] = proposed[accepted]
    return accepted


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
        """`metropolis` for this density. `log_hastings` is ln k(u | u′) − ln k(u′ | u)."""
        log_odds = self.log_density(proposed) - self.log_density(particles) + log_hastings
        return metropolis(particles, proposed, log_odds, -rng.exponential(size=len(particles)))
