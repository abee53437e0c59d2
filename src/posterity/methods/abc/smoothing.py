"""From weighted particles to a distribution that gives any number of distinct draws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.errors import InputError
from posterity.methods.abc.mixtures import fit_normals, joined, modes
from posterity.priors import Prior
from posterity.samplers.metropolis import Particles
from posterity.samplers.mixture import StudentMixture

_COUNTS = (1, 2, 3, 5, 8, 12, 18)
_MOST_PARTICLES = 6000
_MASS_DRAWS = 20_000
_MOST_ATTEMPTS = 100


@storable("smoothed-particles")
@dataclass(frozen=True, eq=False)
class Smoothed:
    """A normal mixture on ℝᵈ, of which the share `mass` maps into the prior's support."""

    mixture: StudentMixture
    prior: Prior
    mass: float = 1.0

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, parts = generator(seed), []
        if self.prior.map_is_exact:
            return self.prior.from_real(self.mixture.sample(n, rng))
        for _ in range(_MOST_ATTEMPTS):
            theta = self.prior.from_real(
                self.mixture.sample(int(n / max(self.mass, 0.01)) + 9, rng)
            )
            parts.append(theta[np.isfinite(self.prior.log_prob(theta))])
            if sum(map(len, parts)) >= n:
                return np.concatenate(parts)[:n]
        raise InputError(
            "the prior's support is too thin to draw from by rejection; give the joint prior "
            "its own to_real, from_real and log_jacobian"
        )

    def log_prob(self, theta: ArrayLike) -> Floats:
        theta = np.asarray(theta, dtype=np.float64)
        inside = np.isfinite(self.prior.log_prob(theta))
        density = np.full(len(theta), -np.inf)
        density[inside] = self.mixture.log_prob(self.prior.to_real(theta[inside]))
        density[inside] += self.prior.log_jacobian(theta[inside]) - np.log(self.mass)
        return density


def smooth(particles: Particles, prior: Prior, rng: np.random.Generator) -> Smoothed:
    """Fit mixtures by EM, which keeps each mode's weight, mean and covariance exactly.

    A kernel density would add its bandwidth to the spread.
    """
    parts = [particles[rows] for rows in modes(particles.u)]
    masses = [part.weight.sum() for part in parts]
    mixture = joined([_smooth_mode(part, rng) for part in parts], masses)
    if prior.map_is_exact:
        return Smoothed(mixture, prior)
    inside = np.isfinite(prior.log_prob_real(mixture.sample(_MASS_DRAWS, rng)))
    return Smoothed(mixture, prior, max(inside.mean(), 1 / _MASS_DRAWS))


def _smooth_mode(particles: Particles, rng: np.random.Generator) -> StudentMixture:
    """An average of three fits, near the size at which one run best predicts the other."""
    particles = particles[rng.permutation(len(particles))[:_MOST_PARTICLES]]
    fewer, more = sorted(particles.by_run(), key=len)
    scores = []
    for count in _COUNTS if len(fewer) > 10 else ():
        held_out = fit_normals(more, count, rng).log_prob(fewer.u)
        scores.append(np.average(held_out, weights=fewer.weight))
        if len(scores) - np.argmax(scores) > 2:
            break
    best = _COUNTS[np.argmax(scores)] if scores else 1
    counts = (best, round(1.4 * best), 2 * best)
    return joined([fit_normals(particles, count, rng) for count in counts], [1, 1, 1])
