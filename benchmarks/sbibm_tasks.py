"""The ten tasks of the sbibm benchmark (Lueckmann et al. 2021) as problems, with their references.

    task = Task("two_moons")
    posterior = posterity.infer(task.problem(3), method="npe")
    print(task.c2st(posterior.sample(10_000), 3))

Observations and reference draws are read from the folder that POSTERITY_SUITES names. Simulators
are batched, and a problem is given no likelihood.
"""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

import posterity as po
from posterity.priors import LogNormal, Normal, Uniform

SUITES = Path(os.environ.get("POSTERITY_SUITES", Path(__file__).parents[2] / "shared" / "suites"))
FOLDER = SUITES / "sbibm"


def gaussian_linear(theta, rng):
    return theta + np.sqrt(0.1) * rng.standard_normal(theta.shape)


def gaussian_mixture(theta, rng):
    return theta + rng.choice([1.0, 0.1], (len(theta), 1)) * rng.standard_normal(theta.shape)


def two_moons(theta, rng):
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius = rng.normal(0.1, 0.01, len(theta))
    along, across = np.abs(theta.sum(axis=1)), theta[:, 1] - theta[:, 0]
    first = radius * np.cos(angle) + 0.25 - along / np.sqrt(2)
    return np.column_stack([first, radius * np.sin(angle) + across / np.sqrt(2)])


def slcp(theta, rng):
    sds = theta[:, 2:4] ** 2
    covariance = sds[:, :, None] * sds[:, None]
    covariance[:, [0, 1], [1, 0]] *= np.tanh(theta[:, 4:])
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(2))
    noise = rng.standard_normal((len(theta), 4, 2))
    return (theta[:, None, :2] + noise @ root.mT).reshape(-1, 8)


@functools.cache
def _distractors():
    return dict(np.load(FOLDER / "slcp" / "distractors.npz"))


def slcp_distractors(theta, rng):
    informative, mixture, count = slcp(theta, rng), _distractors(), len(theta)
    component = rng.integers(len(mixture["loc"]), size=count)
    noise = rng.standard_normal((count, 92)) / np.sqrt(rng.chisquare(2, (count, 1)) / 2)
    for index, (centre, root) in enumerate(zip(mixture["loc"], mixture["scale_tril"], strict=True)):
        noise[component == index] = centre + noise[component == index] @ root.T
    return np.hstack([informative, noise])[:, mixture["permutation"]]


@functools.cache
def _design():
    return np.loadtxt(FOLDER / "bernoulli_glm" / "design_matrix.csv", delimiter=",")


def bernoulli_glm_raw(theta, rng):
    chances = special.expit(theta @ _design().T)
    return (rng.random(chances.shape) < chances).astype(float)


def bernoulli_glm(theta, rng):
    return bernoulli_glm_raw(theta, rng) @ _design()


def _ten_readings(rate, state, spacing, steps):
    """Classical Runge-Kutta, on logarithms, where both models are smooth and not stiff."""
    readings, h = [state], spacing / steps
    for _ in range(9):
        for _ in range(steps):
            first = rate(state)
            second = rate(state + h / 2 * first)
            third = rate(state + h / 2 * second)
            state = state + h / 6 * (first + 2 * second + 2 * third + rate(state + h * third))
        readings.append(state)
    return np.exp(np.stack(readings, axis=-1))


def sir(theta, rng):
    beta, gamma = theta.T

    def rate(logs):
        susceptible, infected = np.exp(logs)
        return np.stack([-beta * infected, beta * susceptible - gamma])

    start = np.log([[1 - 1e-6], [1e-6]]) + np.zeros(len(theta))
    infected = _ten_readings(rate, start, 17.0, steps=68)[1]
    return rng.binomial(1000, np.clip(infected, 0, 1)).astype(float)


def lotka_volterra(theta, rng):
    alpha, beta, gamma, delta = theta.T

    def rate(logs):
        prey, predators = np.exp(logs)
        return np.stack([alpha - beta * predators, delta * prey - gamma])

    start = np.log([[30.0], [1.0]]) + np.zeros(len(theta))
    values = np.hstack(list(_ten_readings(rate, start, 2.1, steps=105)))
    return np.clip(values, 1e-10, 1e4) * rng.lognormal(0, 0.1, values.shape)


def _alike(family, dim):
    return po.Prior({f"theta{index + 1}": family for index in range(dim)})


def _glm_prior():
    from scipy import stats

    difference = np.eye(9) - np.eye(9, k=-1)
    factor = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.zeros((10, 10))
    precision[0, 0], precision[1:, 1:] = 0.5, factor.T @ factor
    joint = stats.multivariate_normal(np.zeros(10), np.linalg.inv(precision))
    return po.Prior(joint, names=[f"theta{index + 1}" for index in range(10)])


def _sir_prior():
    return po.Prior({"beta": LogNormal(np.log(0.4), 0.5), "gamma": LogNormal(np.log(0.125), 0.2)})


def _lotka_volterra_prior():
    means = {"alpha": -0.125, "beta": -3, "gamma": -0.125, "delta": -3}
    return po.Prior({name: LogNormal(mean, 0.5) for name, mean in means.items()})


_DEFINITIONS = {
    "gaussian_linear": (lambda: _alike(Normal(0, np.sqrt(0.1)), 10), gaussian_linear),
    "gaussian_linear_uniform": (lambda: _alike(Uniform(-1, 1), 10), gaussian_linear),
    "gaussian_mixture": (lambda: _alike(Uniform(-10, 10), 2), gaussian_mixture),
    "two_moons": (lambda: _alike(Uniform(-1, 1), 2), two_moons),
    "slcp": (lambda: _alike(Uniform(-3, 3), 5), slcp),
    "slcp_distractors": (lambda: _alike(Uniform(-3, 3), 5), slcp_distractors),
    "bernoulli_glm": (_glm_prior, bernoulli_glm),
    "bernoulli_glm_raw": (_glm_prior, bernoulli_glm_raw),
    "sir": (_sir_prior, sir),
    "lotka_volterra": (_lotka_volterra_prior, lotka_volterra),
}
_VARIANTS = {
    "slcp_distractors": ("slcp", "observation_distractors.csv"),
    "bernoulli_glm_raw": ("bernoulli_glm", "observation_raw.csv"),
}
NAMES = tuple(_DEFINITIONS)


@dataclass(frozen=True)
class Task:
    """One task. Its observations are numbered 1 to 5."""

    name: str

    @functools.cached_property
    def prior(self):
        return _DEFINITIONS[self.name][0]()

    @property
    def simulator(self):
        return _DEFINITIONS[self.name][1]

    def pairs(self, count, seed=0):
        rng = np.random.default_rng(seed)
        theta = self.prior.sample(count, rng)
        return theta, self.simulator(theta, rng)

    def problem(self, number):
        return po.Problem(self.prior, self.simulator, self.observation(number), batched=True)

    def observation(self, number):
        return self._read(number, _VARIANTS.get(self.name, ("", "observation.csv"))[1])

    def true_parameters(self, number):
        return self._read(number, "true_parameters.csv")

    def reference(self, number):
        """10,000 draws of the true posterior."""
        return self._read(number, "reference_posterior_samples.csv.bz2")

    def c2st(self, draws, number, classifier="mlp", seed=0):
        """How well "mlp", as in the paper, or "forest" tells the draws from the reference."""
        reference = self.reference(number)[: len(draws)]
        return po.checks.c2st(reference, draws, classifier=classifier, seed=seed)

    def _read(self, number, file):
        folder = _VARIANTS.get(self.name, (self.name,))[0]
        return np.loadtxt(FOLDER / folder / str(number) / file, delimiter=",", skiprows=1)
