"""Problems of verdicts.py that were at hand while the checks were designed."""

import discrete_tasks
import numpy as np
import structured_tasks
from known_posteriors import (
    independent_rows,
    known,
    markov,
    normal_noise,
    normal_terms,
    poisson_counts,
)
from scipy import special, stats

from posterity.priors import LogUniform, Normal, Uniform

MIXING = np.random.default_rng(0).standard_normal((4, 8))
DOSES = np.linspace(-2, 2, 40)
DAYS = np.array([1.0, 2.0, 4.0, 7.0, 11.0])
SECONDS = np.linspace(0.1, 5.0, 50)
ROW, COLUMN = np.mgrid[:12, :12]


def growth(theta):
    rate, capacity = theta.T[:, :, None]
    return np.log(capacity / (1 + (capacity - 1) * np.exp(-rate * DAYS))), 0.2


def decay(theta):
    height, rate, noise = theta.T[:, :, None]
    return height * np.exp(-rate * SECONDS[::3]), noise


def ringing(theta):
    height, rate, frequency = theta.T[:, :, None]
    return height * np.exp(-rate * SECONDS) * np.cos(frequency * SECONDS), 0.3


def distracted(theta):
    """Four informative values among 60, of which two show only their spread."""
    mean, sd = np.zeros((len(theta), 60)), np.ones((len(theta), 60))
    mean[:, [7, 31]] = theta[:, :1] * [2, -1]
    sd[:, [12, 45]] = np.exp(theta[:, 1:])
    return mean, sd


def response(theta):
    middle, slope, lapse = theta.T[:, :, None]
    return lapse + (1 - 2 * lapse) * special.expit(slope * (DOSES - middle))


def response_density(theta, x):
    return np.log(np.where(x, response(theta), 1 - response(theta))).sum(axis=1)


def moving_average(theta, mean, last):
    mean = theta[0] * (last - mean)
    return mean, (mean, theta[1])


def contagion(theta, rate, last):
    rate = theta[0] + theta[1] * last + 0.3 * rate
    return rate, (rate,)


def coupled(theta, rng):
    """Two channels, of which the first drives the second."""
    x = rng.standard_normal((len(theta), 150, 2))
    for t in range(1, 150):
        x[:, t] += coupled_mean(theta, x[:, t - 1 : t])[:, 0]
    return x


def coupled_mean(theta, last):
    memory, drive = theta.T[:, :, None]
    return np.stack([memory * last[..., 0], drive * last[..., 0] + 0.3 * last[..., 1]], axis=-1)


def spot(theta):
    row, column, height = theta.T[:, :, None, None]
    return 1 + height * np.exp(-((ROW - row) ** 2 + (COLUMN - column) ** 2) / 6)


def correlated(rng, rho, scale):
    first, second = rng.standard_normal((2, len(rho)))
    return np.column_stack([first, scale * (rho * first + np.sqrt(1 - rho**2) * second)])


def correlated_density(x, rho, scale):
    return stats.norm.logpdf(x[:, 1], scale * rho * x[:, 0], scale * np.sqrt(1 - rho**2))


def of_discrete(name):
    task = discrete_tasks.TASKS[name]

    def moments(x):
        draws = task.reference(x, 50_000, np.random.default_rng(0))
        return draws.mean(axis=0), draws.std(axis=0)

    parts = dict(task.prior.marginals), task.simulator, task.log_likelihood, task.truth
    return structured_tasks.Task("flat", *parts, exact_moments=moments)


PROBLEMS = {
    "linear": normal_noise(
        "flat", {name: Normal(0, 1) for name in "abcd"}, lambda theta: (theta @ MIXING, 1.0)
    ),
    "growth": normal_noise(
        "flat", {"rate": LogUniform(0.1, 2), "capacity": Uniform(5, 50)}, growth
    ),
    "decay": normal_noise(
        "flat",
        {"height": Uniform(1, 3), "rate": Uniform(0.2, 2), "noise": Uniform(0.1, 0.4)},
        decay,
    ),
    "ringing": normal_noise(
        "flat",
        {"height": Normal(2, 0.5), "rate": Uniform(0.1, 1), "frequency": Uniform(1, 4)},
        ringing,
    ),
    "distracted": normal_noise("flat", {"mean": Normal(0, 1), "spread": Normal(0, 1)}, distracted),
    "dose-response": known(
        "flat",
        {"middle": Uniform(-1, 1), "slope": Uniform(0.5, 4), "lapse": Uniform(0, 0.05)},
        lambda theta, rng: rng.binomial(1, response(theta)),
        response_density,
    ),
    "ma1": markov({"psi": Uniform(-0.8, 0.8), "sigma": Uniform(0.5, 2)}, 150, 0.0, moving_average),
    "contagion": markov(
        {"base": Uniform(0.5, 3), "spread": Uniform(0, 0.6)},
        150,
        0.0,
        contagion,
        lambda rng, rate: rng.poisson(rate),
        lambda x, rate: x * np.log(rate) - rate,
    ),
    "coupled": known(
        "series",
        {"memory": Uniform(0, 0.8), "drive": Uniform(-0.6, 0.6)},
        coupled,
        lambda theta, x: normal_terms(x[1:], coupled_mean(theta, x[None, :-1]), 1.0),
    ),
    "spot": poisson_counts(
        "image", {"row": Uniform(3, 8), "column": Uniform(3, 8), "height": Uniform(3, 10)}, spot
    ),
    "gamma-sample": independent_rows(
        {"shape": Uniform(1, 5), "scale": Uniform(0.5, 2)},
        100,
        lambda rng, shape, scale: rng.gamma(shape, scale),
        lambda x, k, scale: (
            (k - 1) * np.log(x) - x / scale - k * np.log(scale) - special.gammaln(k)
        ),
    ),
    "correlated-pairs": independent_rows(
        {"rho": Uniform(-0.8, 0.8), "scale": Uniform(0.5, 2)}, 80, correlated, correlated_density
    ),
    "race": structured_tasks.race(trials=60),
    "change-point": structured_tasks.change_point(),
    "population-size": of_discrete("population size"),
}
