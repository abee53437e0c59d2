"""Problems of verdicts.py in which means, quantiles and autocorrelations do not suffice."""

import numpy as np
from known_posteriors import independent_rows, markov, normal_noise, poisson_counts
from scipy import special, stats

from posterity.priors import LogUniform, Normal, Uniform

TICKS = np.arange(50.0)


def pulse(theta):
    time, height = theta.T[:, :, None]
    return height * np.exp(-np.square(TICKS - time) / 3), 1.0


def outburst(theta):
    """Counts that jump at some time, and then decay to their background."""
    onset, height, background = theta.T[:, :, None]
    since = TICKS - onset
    return background + height * special.expit(4 * since) * np.exp(-np.abs(since) / 8)


def beat(theta):
    frequency, height = theta.T[:, :, None]
    return height * np.sin(frequency * TICKS), 1.0


def population(theta, state, last):
    """The logarithm of a Ricker map."""
    return None, (last + theta[0] * (1 - np.exp(last)), theta[1])


def leverage(theta, state, last):
    """The steps are larger after a fall."""
    return None, (theta[0] * last, np.exp(-theta[1] * np.tanh(last)))


def bent_pairs(rng, bend, noise):
    first = rng.standard_normal(len(bend))
    return np.column_stack([first, rng.normal(bend * (first**2 - 1), noise)])


def bent_density(x, bend, noise):
    return stats.norm.logpdf(x[:, 1], bend * (x[:, 0] ** 2 - 1), noise)


PROBLEMS = {
    "pulse": normal_noise("flat", {"time": Uniform(10, 40), "height": Uniform(3, 6)}, pulse),
    "outburst": poisson_counts(
        "flat",
        {"onset": Uniform(10, 35), "height": Uniform(5, 15), "background": Uniform(1, 4)},
        outburst,
    ),
    "beat": normal_noise("flat", {"frequency": Uniform(0.5, 1), "height": Uniform(0.8, 2)}, beat),
    "ricker": markov(
        {"growth": Uniform(0.5, 2.2), "noise": Uniform(0.1, 0.4)}, 100, None, population
    ),
    "leverage": markov({"memory": Uniform(0, 0.7), "effect": Uniform(0, 0.6)}, 150, None, leverage),
    "near-unit-root": markov(
        {"memory": Uniform(0.8, 1), "drift": Normal(0, 0.3), "noise": Uniform(0.5, 2)},
        120,
        None,
        lambda theta, state, last: (None, (theta[0] * last + theta[1], theta[2])),
    ),
    "sine-map": markov(
        {"height": Uniform(0.5, 2.5), "frequency": Uniform(1, 2)},
        80,
        None,
        lambda theta, state, last: (None, (theta[0] * np.sin(theta[1] * last), 0.6)),
    ),
    "wild-steps": markov(
        {"memory": Uniform(-0.8, 0.8), "scale": Uniform(0.5, 2)},
        100,
        None,
        lambda theta, state, last: (None, (theta[0] * last, theta[1])),
        lambda rng, mean, scale: mean + scale * rng.standard_t(2, len(scale)),
        lambda x, mean, scale: stats.t.logpdf(x, 2, mean, scale),
    ),
    "bent-pairs": independent_rows(
        {"bend": Uniform(-1, 1), "noise": Uniform(0.5, 1.5)}, 50, bent_pairs, bent_density, True
    ),
    "heavy-tails": independent_rows(
        {"freedom": LogUniform(1, 8), "scale": Uniform(0.5, 2)},
        100,
        lambda rng, freedom, scale: scale * rng.standard_t(freedom),
        lambda x, freedom, scale: stats.t.logpdf(x, freedom, 0, scale),
        as_replicates=True,
    ),
    "proportions": independent_rows(
        {"a": Uniform(0.2, 1), "b": Uniform(1, 4)},
        50,
        lambda rng, a, b: rng.beta(a, b),
        lambda x, a, b: stats.beta.logpdf(x, a, b),
        as_replicates=True,
    ),
    "largest": independent_rows(
        {"top": Uniform(1, 3), "power": Uniform(0.5, 2)},
        40,
        lambda rng, top, power: top * rng.power(power),
        lambda x, top, power: stats.powerlaw.logpdf(x, power, 0, top),
        as_replicates=True,
    ),
}
