"""The problems of verdicts.py that were written after the last change to the checks."""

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

WEEKS = np.arange(8.0)
SENSORS = np.array([[-2.0, -2.0], [2.0, -2.0], [0.0, 2.5], [3.0, 1.0]])
DILUTIONS = 2.0 ** -np.arange(6)
VISITS = np.cumsum(np.random.default_rng(4).gamma(0.7, 1.0, 120))
RADIUS = np.hypot(*(np.mgrid[:14, :14] - 6.5))


def outbreak(theta):
    peak, week, length = theta.T[:, :, None]
    return 1 + peak * np.exp(-0.5 * ((WEEKS - week) / length) ** 2)


def ranging(theta):
    return np.linalg.norm(theta[:, None] - SENSORS, axis=2), 0.4


def binding(theta):
    """Hill's curve, with a whole number of sites."""
    sites, half = theta.T[:, :, None]
    return 1 / (1 + (half / DILUTIONS) ** sites), 0.12


def logistic_growth(theta, state, last):
    """Ricker's map, for the logarithm of a population that is counted exactly."""
    return None, (last + theta[0] * (1 - np.exp(last)), theta[1])


def heavy_steps(theta, state, last):
    return None, (theta[0] * last, theta[1])


def relaxing(theta):
    """For each visit, the factor on the last value and the spread that is added."""
    rate, spread = theta.T[:, :, None]
    kept = np.exp(-rate * np.diff(VISITS, prepend=-np.inf))
    return kept, spread * np.sqrt(1 - kept**2)


def visits(theta, rng):
    kept, added = relaxing(theta)
    x = rng.normal(0, added)
    for t in range(1, len(VISITS)):
        x[:, t] += kept[:, t] * x[:, t - 1]
    return np.stack(np.broadcast_arrays(VISITS, x), axis=2)


def visits_density(theta, x):
    kept, added = relaxing(theta)
    return normal_terms(x[:, 1], kept * np.r_[0, x[:-1, 1]], added)


def ring(theta):
    radius, height = theta.T[:, :, None, None]
    return 2 + height * np.exp(-((RADIUS - radius) ** 2) / 2)


def regression_rows(rng, slope, noise):
    dose = rng.uniform(-1, 1, len(slope))
    return np.column_stack([dose, rng.normal(slope * dose, noise)])


PROBLEMS = {
    "outbreak": poisson_counts(
        "flat",
        {"peak": Uniform(10, 60), "week": Uniform(2, 5), "length": Uniform(1, 2.5)},
        outbreak,
    ),
    "ranging": normal_noise("flat", {"east": Normal(0, 1), "north": Normal(0, 1)}, ranging),
    "binding": enumerated(
        normal_noise("flat", {"sites": Integer(1, 4), "half": Uniform(0.1, 0.4)}, binding),
        range(1, 5),
        np.linspace(0.1, 0.4, 400),
    ),
    "ricker": markov(
        {"rate": Uniform(0.3, 1.5), "noise": Uniform(0.1, 0.4)}, 120, None, logistic_growth
    ),
    "laplace-steps": markov(
        {"memory": Uniform(0, 0.8), "scale": LogUniform(0.5, 2)},
        180,
        None,
        heavy_steps,
        lambda rng, centre, scale: rng.laplace(centre, scale),
        lambda x, centre, scale: -np.abs(x - centre) / scale - np.log(scale),
    ),
    "visits": known(
        "series", {"rate": Uniform(0.2, 2), "spread": Uniform(0.5, 2)}, visits, visits_density
    ),
    "blurred-field": periodic_field(
        {"blur": Uniform(0.05, 0.4), "grain": Uniform(0.05, 0.3)},
        18,
        lambda theta, kx, ky: 4 * np.exp(-theta[0] * (kx**2 + ky**2)) + theta[1],
    ),
    "ring": poisson_counts("image", {"radius": Uniform(2, 5), "height": Uniform(1, 5)}, ring),
    "proportions": independent_rows(
        {"a": Uniform(0.7, 4), "b": Uniform(0.7, 4)},
        90,
        lambda rng, a, b: rng.beta(a, b),
        lambda x, a, b: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b),
    ),
    "scatter": independent_rows(
        {"slope": Normal(0, 1), "noise": Uniform(0.3, 1.5)},
        70,
        regression_rows,
        lambda x, slope, noise: stats.norm.logpdf(x[:, 1], slope * x[:, 0], noise),
    ),
    "maxima": independent_rows(
        {"centre": Normal(0, 1), "scale": Uniform(0.5, 2)},
        50,
        lambda rng, centre, scale: rng.gumbel(centre, scale),
        stats.gumbel_r.logpdf,
        as_replicates=True,
    ),
}
