"""Problems of verdicts.py that were written after the last change to the checks."""

import numpy as np
from known_posteriors import (
    independent_rows,
    known,
    markov,
    normal_noise,
    periodic_field,
    poisson_counts,
)
from scipy import special, stats
from verdict_problems_more import enumerated

from posterity.priors import Integer, LogUniform, Normal, Uniform

PH = np.linspace(3, 9, 10)
ANNEALS = np.array([0.5, 1, 2, 3, 5, 8, 12])
SENSORS = np.array([[0, 0], [4, 0], [0, 4], [4, 4], [2, 5]])
DILUTIONS = 2.0 ** -np.arange(8)
CHANNELS = np.arange(40.0)
LIGANDS = np.geomspace(0.2, 5, 8)
ROW, COLUMN = np.mgrid[:14, :14] - 6.5


def titration(theta):
    pk, span = theta.T[:, :, None]
    return span / (1 + 10 ** (pk - PH)), 0.08


def crystallisation(theta):
    """Avrami's law, with noise in proportion."""
    rate, exponent, noise = theta.T[:, :, None]
    share = 1 - np.exp(-((rate * ANNEALS) ** exponent))
    return share, noise * (0.3 + share)


def arrivals(theta):
    """At five sensors, from a source at an unknown place and time."""
    return theta[:, 2:] + np.linalg.norm(theta[:, None, :2] - SENSORS, axis=2), 0.15


def infected_wells(theta):
    return 1 - np.exp(-theta[:, :1] * DILUTIONS ** theta[:, 1:])


def two_lifetimes(theta):
    fast, share = theta.T[:, :, None]
    return 2 + 60 * (share * np.exp(-CHANNELS / fast) + (1 - share) * np.exp(-CHANNELS / 15))


def binding(theta):
    """To a whole number of sites."""
    sites, constant = theta.T[:, :, None]
    return special.expit(sites * np.log(LIGANDS / constant)), 0.08


def harmonic(theta):
    order, size = theta.T[:, :, None]
    return size * np.cos(order * np.linspace(0, 3, 12)), 1.0


def double_well(theta, state, last):
    return None, (last + 0.2 * (theta[0] * last - np.clip(last, -2.5, 2.5) ** 3), theta[1])


def smoothed_level(theta, level, last):
    level = level + theta[0] * (last - level)
    return level, (0.9 * level, theta[1])


def switching_chance(theta, state, last):
    return None, (np.where(last > 0, theta[0], theta[1]) + 0 * theta[0],)


def ramping_noise(theta, step, last):
    return step + 1, (theta[0] * last, np.exp(theta[1] * step / 160))


def ring(theta):
    radius, height = theta.T[:, :, None, None]
    return height * np.exp(-np.square(np.hypot(ROW, COLUMN) - radius) / 2), 0.5


def slope(theta):
    across, down = theta.T[:, :, None, None]
    return 3 * np.exp(across * COLUMN / 7 + down * ROW / 7)


def logistic_rows(rng, intercept, effect):
    dose = rng.standard_normal(len(effect))
    return np.column_stack([dose, rng.random(len(dose)) < special.expit(intercept + effect * dose)])


def logistic_density(x, intercept, effect):
    return special.log_expit((2 * x[:, 1] - 1) * (intercept + effect * x[:, 0]))


def inflated_density(x, mean, empty):
    return np.log(empty * (x == 0) + (1 - empty) * stats.poisson.pmf(x, mean))


PROBLEMS = {
    "titration": normal_noise("flat", {"pk": Uniform(4, 8), "span": Uniform(0.5, 2)}, titration),
    "crystallisation": normal_noise(
        "flat",
        {"rate": LogUniform(0.1, 1), "exponent": Uniform(1, 3), "noise": Uniform(0.03, 0.1)},
        crystallisation,
    ),
    "epicentre": normal_noise(
        "flat", {"east": Uniform(0, 4), "north": Uniform(0, 4), "time": Normal(0, 1)}, arrivals
    ),
    "dilutions": known(
        "flat",
        {"dose": LogUniform(1, 50), "power": Uniform(0.7, 1.5)},
        lambda theta, rng: rng.binomial(12, infected_wells(theta)),
        lambda theta, x: stats.binom.logpmf(x, 12, infected_wells(theta)).sum(axis=1),
    ),
    "two-lifetimes": poisson_counts(
        "flat", {"fast": Uniform(1, 6), "share": Uniform(0.3, 0.9)}, two_lifetimes
    ),
    "binding-sites": enumerated(
        normal_noise("flat", {"sites": Integer(1, 4), "constant": Uniform(0.5, 2)}, binding),
        range(1, 5),
        np.linspace(0.5, 2, 400),
    ),
    "harmonic": enumerated(
        normal_noise("flat", {"order": Integer(1, 5), "size": Uniform(0.3, 1.2)}, harmonic),
        range(1, 6),
        np.linspace(0.3, 1.2, 400),
    ),
    "double-well": markov(
        {"depth": Uniform(0, 2), "noise": Uniform(0.3, 0.6)}, 250, None, double_well
    ),
    "smoothed-level": markov(
        {"weight": Uniform(0.1, 0.9), "noise": LogUniform(0.5, 2)}, 180, 0.0, smoothed_level
    ),
    "wet-days": markov(
        {"after_wet": Uniform(0.3, 0.9), "after_dry": Uniform(0.1, 0.5)},
        365,
        None,
        switching_chance,
        lambda rng, chance: (rng.random(len(chance)) < chance) * 1.0,
        lambda x, chance: np.log(chance if x else 1 - chance),
    ),
    "ramping-noise": markov(
        {"memory": Uniform(-0.6, 0.6), "ramp": Uniform(-1, 1)}, 160, 0, ramping_noise
    ),
    "ring": normal_noise("image", {"radius": Uniform(2, 5), "height": Uniform(0.3, 1)}, ring),
    "photon-slope": poisson_counts(
        "image", {"across": Normal(0, 0.3), "down": Normal(0, 0.3)}, slope
    ),
    "blurred-field": periodic_field(
        {"length": Uniform(0.5, 2), "floor": LogUniform(0.05, 0.5)},
        24,
        lambda theta, kx, ky: theta[1] + 4 * np.exp(-(kx**2 + ky**2) * theta[0] ** 2 / 30),
    ),
    "floods": independent_rows(
        {"place": Normal(0, 1), "scale": LogUniform(0.5, 2)},
        70,
        lambda rng, place, scale: rng.gumbel(place, scale),
        stats.gumbel_r.logpdf,
    ),
    "logistic-rows": independent_rows(
        {"intercept": Normal(0, 1), "effect": Normal(0, 1)}, 120, logistic_rows, logistic_density
    ),
    "wind-speeds": independent_rows(
        {"shape": Uniform(1, 4), "scale": Uniform(3, 10)},
        100,
        lambda rng, shape, scale: scale * rng.weibull(shape),
        lambda x, shape, scale: stats.weibull_min.logpdf(x, shape, scale=scale),
    ),
    "empty-traps": independent_rows(
        {"mean": Uniform(1, 6), "empty": Uniform(0.1, 0.6)},
        80,
        lambda rng, mean, empty: rng.poisson(mean) * (rng.random(len(mean)) > empty),
        inflated_density,
        as_replicates=True,
    ),
    "saccades": independent_rows(
        {"onset": Uniform(0.1, 0.3), "spread": Uniform(0.02, 0.06), "tail": Uniform(0.04, 0.2)},
        150,
        lambda rng, onset, spread, tail: rng.normal(onset, spread) + rng.exponential(tail),
        lambda x, onset, spread, tail: stats.exponnorm.logpdf(x, tail / spread, onset, spread),
        as_replicates=True,
    ),
    "residuals": independent_rows(
        {"centre": Normal(0, 1), "scale": LogUniform(0.3, 3)},
        50,
        lambda rng, centre, scale: rng.laplace(centre, scale),
        stats.laplace.logpdf,
        as_replicates=True,
    ),
}
