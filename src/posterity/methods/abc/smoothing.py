"""From weighted particles to a distribution that gives any number of distinct draws."""

import numpy as np

from posterity.methods.abc.modes import fit_normals, modes
from posterity.methods.mixtures import Supported, joined
from posterity.priors import Prior
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.pseudo_marginal import Particles

_COUNTS = (1, 2, 3, 5, 8, 12, 18)
_MOST_PARTICLES = 6000
_MASS_DRAWS = 20_000


def smooth(particles: Particles, prior: Prior, rng: np.random.Generator) -> Supported:
    """Fit mixtures by EM, which keeps each mode's weight, mean and covariance exactly.

    A kernel density would add its bandwidth to the spread.
    """
    parts = [particles[rows] for rows in modes(particles.u)]
    masses = [part.weight.sum() for part in parts]
    mixture = joined([_smooth_mode(part, rng) for part in parts], masses)
    if prior.map_is_exact:
        return Supported(prior, mixture)
    kept = len(Supported(prior, mixture).trial(_MASS_DRAWS, rng))
    return Supported(prior, mixture, max(kept, 1) / _MASS_DRAWS)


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
