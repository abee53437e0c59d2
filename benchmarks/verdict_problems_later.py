"""Further problems of verdicts.py, of every kind."""

import numpy as np
from known_posteriors import (
    independent_rows,
    known,
    markov,
    normal_noise,
    normal_terms,
    periodic_field,
    poisson_counts,
)
from scipy import special, stats
from verdict_problems_more import enumerated

from posterity.priors import Integer, LogUniform, Normal, Uniform

KELVINS = np.linspace(280, 340, 7)
ANGLES = np.linspace(0, np.pi, 9, endpoint=False)
WAVELENGTHS = np.linspace(-3, 3, 80)
CYCLES = np.arange(1.0, 7)
SIGHTINGS = np.cumsum(np.random.default_rng(8).lognormal(-0.5, 1, 140))
ROW, COLUMN = np.mgrid[:16, :16] - 7.5


def arrhenius(theta):
    log_rate, energy = theta.T[:, :, None]
    return log_rate - 120 * energy * (1 / KELVINS - 1 / 310), 0.3


def polariser(theta):
    flux, degree, angle = theta.T[:, :, None]
    return flux * (1 + degree * np.cos(2 * (ANGLES - angle)))


def spectral_line(theta):
    depth, centre, width = theta.T[:, :, None]
    return 1 - depth / (1 + ((WAVELENGTHS - centre) / width) ** 2), 0.1


def amplification(theta):
    """From a whole number of copies."""
    copies, efficiency = theta.T[:, :, None]
    return np.log(copies) + CYCLES * np.log1p(efficiency), 0.3


def interest_rate(theta, state, last):
    """Its steps grow with its distance from zero."""
    return None, (theta[0] * last, np.sqrt(0.5 + theta[1] * np.abs(last)))


def seasonal(theta, phase, last):
    return phase + 0.5, (theta[0] * last + theta[1] * np.sin(phase), 1.0)


def wandering(theta, rng):
    """Brownian motion with a drift, at irregular times. A row is (time, place)."""
    steps = rng.normal(*wandering_steps(theta))
    return np.stack(np.broadcast_arrays(SIGHTINGS, steps.cumsum(axis=1)), axis=2)


def wandering_steps(theta):
    (drift, spread), intervals = theta.T[:, :, None], np.diff(SIGHTINGS, prepend=0)
    return drift * intervals, spread * np.sqrt(intervals)


def edge(theta):
    place, contrast = theta.T[:, :, None, None]
    return contrast * np.tanh((ROW + 0.5 * COLUMN - place) / 2), 1.0


def survival_rows(rng, hazard, effect):
    """A row is (treated, time, whether the event was seen before the study ended)."""
    treated = rng.integers(2, size=len(hazard))
    time = rng.exponential(1 / (hazard * np.exp(effect * treated)))
    return np.column_stack([treated, np.minimum(time, 2), time < 2])


def survival_density(x, hazard, effect):
    rate = hazard * np.exp(effect * x[:, 0])
    return x[:, 2] * np.log(rate) - rate * x[:, 1]


PROBLEMS = {
    "arrhenius": normal_noise(
        "flat", {"log_rate": Normal(0, 1), "energy": Uniform(10, 80)}, arrhenius
    ),
    "polariser": poisson_counts(
        "flat",
        {"flux": Uniform(10, 40), "degree": Uniform(0.2, 0.9), "angle": Uniform(0.5, 2.5)},
        polariser,
    ),
    "spectral-line": normal_noise(
        "flat",
        {"depth": Uniform(0.3, 0.8), "centre": Uniform(-1, 1), "width": Uniform(0.3, 1)},
        spectral_line,
    ),
    "copies": enumerated(
        normal_noise(
            "flat", {"copies": Integer(1, 8), "efficiency": Uniform(0.5, 1)}, amplification
        ),
        range(1, 9),
        np.linspace(0.5, 1, 400),
    ),
    "interest-rate": markov(
        {"memory": Uniform(0, 0.8), "growth": Uniform(0, 1)}, 300, None, interest_rate
    ),
    "seasonal": markov({"memory": Uniform(-0.5, 0.7), "swing": Uniform(0, 1)}, 130, 0.0, seasonal),
    "wandering": known(
        "series",
        {"drift": Normal(0, 0.3), "spread": LogUniform(0.5, 2)},
        wandering,
        lambda theta, x: normal_terms(np.diff(x[:, 1], prepend=0), *wandering_steps(theta)),
    ),
    "ripples": periodic_field(
        {"frequency": Uniform(2, 7), "power": Uniform(1, 6)},
        20,
        lambda theta, kx, ky: 1 + theta[1] * np.exp(-((np.hypot(kx, ky) - theta[0]) ** 2) / 3),
    ),
    "edge": normal_noise("image", {"place": Uniform(-4, 4), "contrast": Uniform(0.3, 1)}, edge),
    "headings": independent_rows(
        {"direction": Uniform(-1, 1), "concentration": Uniform(0.5, 4)},
        110,
        lambda rng, direction, concentration: rng.vonmises(direction, concentration),
        lambda x, direction, k: k * np.cos(x - direction) - np.log(special.i0(k)),
    ),
    "survival": independent_rows(
        {"hazard": LogUniform(0.2, 2), "effect": Normal(0, 0.7)},
        90,
        survival_rows,
        survival_density,
    ),
    "waiting-times": independent_rows(
        {"mean": Uniform(0.5, 2), "shape": Uniform(1, 6)},
        60,
        lambda rng, mean, shape: rng.wald(mean, shape),
        lambda x, mean, shape: (np.log(shape) - shape * (x - mean) ** 2 / (mean**2 * x)) / 2,
        as_replicates=True,
    ),
    "litters": independent_rows(
        {"mean": Uniform(2, 8), "size": LogUniform(1, 10)},
        45,
        lambda rng, mean, size: rng.negative_binomial(size, size / (size + mean)),
        lambda x, mean, size: stats.nbinom.logpmf(x, size, size / (size + mean)),
        as_replicates=True,
    ),
}
