"""More problems of verdicts.py that were at hand while the checks were designed."""

import numpy as np
from known_posteriors import independent_rows, known, markov, normal_noise, periodic_field
from scipy import special, stats

from posterity.priors import Categorical, Integer, LogUniform, Normal, Uniform

SUBSTRATE = np.geomspace(0.1, 10, 6)
HOURS = np.linspace(0.2, 12, 60)
ROW, COLUMN = np.mgrid[:10, :10] - 4.5
GAPS = np.random.default_rng(2).random(160) < 0.25
SHAPES = np.array([[1, 1, 1, 1], [0, 1, 2, 1], [2, 1, 0, 1]])


def saturation(theta):
    most, half = theta.T[:, :, None]
    rate = most * SUBSTRATE / (half + SUBSTRATE)
    return rate, 0.05 + 0.1 * rate


def absorption(theta):
    uptake, clearance = theta.T[:, :, None]
    return 3 * (np.exp(-clearance * HOURS) - np.exp(-(clearance + uptake) * HOURS)), 0.4


def threshold(theta, state, last):
    return None, (np.where(last > 0, theta[0], theta[1]) * last, 1.0)


def sticky(theta, state, last):
    return None, (np.where(last > 0, theta[0], theta[1]),)


def gapped(theta, rng):
    """A stationary autoregression about an unknown level, of which a quarter is missing."""
    (level, memory), x = theta.T, rng.standard_normal((len(GAPS), len(theta)))
    for t in range(1, len(GAPS)):
        x[t] = memory * x[t - 1] + np.sqrt(1 - memory**2) * x[t]
    return np.where(GAPS, np.nan, (x + level).T)


def gapped_density(theta, x):
    times, (level, memory) = np.flatnonzero(~GAPS), theta.T[:, :, None]
    z, kept = x[times] - level, memory ** np.diff(times)
    steps = stats.norm.logpdf(z[:, 1:], kept * z[:, :-1], np.sqrt(1 - kept**2))
    return steps.sum(axis=1) - z[:, 0] ** 2 / 2


def vignette(theta):
    """A tilted plane, whose noise grows away from the centre."""
    tilt, growth = theta.T[:, :, None, None]
    return tilt * ROW, np.exp(growth * np.hypot(ROW, COLUMN))


def contaminated(rng, share, shift):
    return rng.normal(shift * (rng.random(len(share)) < share))


def contaminated_density(x, share, shift):
    return np.log((1 - share) * np.exp(-(x**2) / 2) + share * np.exp(-((x - shift) ** 2) / 2))


def lifetime_density(x, shape, scale):
    return np.log(shape / x) + shape * np.log(x / scale) - (x / scale) ** shape


def enumerated(task, values, grid):
    """For a discrete first parameter and a continuous second, both uniform, by a grid."""
    theta = np.reshape(np.meshgrid(values, grid), (2, -1)).T

    def moments(x):
        weights = special.softmax(task.log_likelihood(theta, x))
        return weights @ theta, np.sqrt(weights @ np.square(theta - weights @ theta))

    return known(task.structure, task.priors, task.simulate, task.log_likelihood, moments=moments)


def delayed_echo(theta, rng):
    x, lag = rng.standard_normal((len(theta), 104)), theta[:, 0].astype(int)
    x[:, :4] = 0
    for t in range(4, 104):
        x[:, t] += theta[:, 1] * x[np.arange(len(x)), t - lag]
    return x[:, 4:]


def echo_density(theta, x):
    earlier = np.r_[np.zeros(4), x][np.arange(4, 104) - theta[:, :1].astype(int)]
    return -0.5 * np.square(x - theta[:, 1:] * earlier).sum(axis=1)


PROBLEMS = {
    "saturation": normal_noise(
        "flat", {"most": Uniform(0.5, 3), "half": LogUniform(0.3, 5)}, saturation
    ),
    "absorption": normal_noise(
        "flat", {"uptake": Uniform(0.5, 3), "clearance": Uniform(0.1, 0.6)}, absorption
    ),
    "which-shape": enumerated(
        normal_noise(
            "flat",
            {"shape": Categorical([1 / 3] * 3), "height": Uniform(0.3, 1.5)},
            lambda theta: (SHAPES[theta[:, 0].astype(int)] * theta[:, 1:], 0.7),
        ),
        range(3),
        np.linspace(0.3, 1.5, 400),
    ),
    "echo": enumerated(
        known(
            "series", {"lag": Integer(1, 4), "gain": Uniform(0, 0.3)}, delayed_echo, echo_density
        ),
        range(1, 5),
        np.linspace(0, 0.3, 300),
    ),
    "threshold": markov(
        {"above": Uniform(-0.7, 0.7), "below": Uniform(-0.7, 0.7)}, 200, None, threshold
    ),
    "telegraph": markov(
        {"stays": Uniform(0.3, 0.9), "starts": Uniform(0.1, 0.6)},
        250,
        None,
        sticky,
        lambda rng, chance: rng.binomial(1, chance),
        lambda x, chance: np.log(chance if x else 1 - chance),
    ),
    "gapped": known(
        "series", {"level": Normal(0, 1), "memory": Uniform(0, 0.9)}, gapped, gapped_density
    ),
    "stretched-field": periodic_field(
        {"along": Uniform(0, 0.5), "across": Uniform(0, 0.5)},
        14,
        lambda theta, kx, ky: 1 / (1 + theta[0] * kx**2 + theta[1] * ky**2),
    ),
    "vignette": normal_noise(
        "image", {"tilt": Normal(0, 0.2), "growth": Uniform(0, 0.2)}, vignette
    ),
    "contaminated": independent_rows(
        {"share": Uniform(0.05, 0.5), "shift": Uniform(1.5, 5)},
        120,
        contaminated,
        contaminated_density,
    ),
    "lifetimes": independent_rows(
        {"shape": Uniform(0.8, 3), "scale": Uniform(1, 4)},
        40,
        lambda rng, shape, scale: scale * rng.weibull(shape),
        lifetime_density,
        as_replicates=True,
    ),
}
