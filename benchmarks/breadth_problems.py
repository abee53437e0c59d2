"""The Python problems of breadth.py. No default was chosen with them in view."""

import numpy as np

import posterity as po

DAYS = np.array([1.0, 2.0, 4.0, 7.0, 11.0])
SECONDS = np.linspace(0.1, 5.0, 50)
NOISE = 0.2


def growth(theta):
    """The logarithm of a logistic curve that starts at 1, on five days."""
    rate, capacity = theta[..., :1], theta[..., 1:]
    return np.log(capacity / (1 + (capacity - 1) * np.exp(-rate * DAYS)))


def ringing(theta):
    """Four damped oscillators at 50 times. Each channel also hears a third of its neighbour."""
    height, decay, frequency = np.moveaxis(theta.reshape(*theta.shape[:-1], 4, 3, 1), -2, 0)
    waves = height * np.exp(-decay * SECONDS) * np.cos(frequency * SECONDS)
    return (waves + np.roll(waves, 1, axis=-2) / 3).reshape(*theta.shape[:-1], -1)


GROWTH = {"rate": po.priors.LogUniform(0.1, 2), "capacity": po.priors.Uniform(5, 50)}
OSCILLATOR = {
    "height": po.priors.Normal(2, 0.5),
    "decay": po.priors.LogUniform(0.1, 2),
    "frequency": po.priors.Uniform(1, 4),
}
RINGING = {f"{name}{index}": each for index in range(4) for name, each in OSCILLATOR.items()}
MODELS = {"small": (GROWTH, growth), "large": (RINGING, ringing)}


def problem(size, with_likelihood=False):
    """2 parameters and 5 values, or 12 and 200, with normal noise."""
    marginals, curve = MODELS[size]
    prior, rng = po.Prior(marginals), np.random.default_rng(1)

    def simulator(theta, rng):
        return rng.normal(curve(theta), NOISE)

    def log_likelihood(theta):
        return -0.5 * np.sum(((observed - curve(theta)) / NOISE) ** 2, axis=-1)

    observed = simulator(prior.sample(1, rng)[0], rng)
    likelihood = log_likelihood if with_likelihood else None
    return po.Problem(prior, simulator, observed, batched=True, log_likelihood=likelihood)
