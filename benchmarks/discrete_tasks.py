"""Tasks with discrete, simplex, ordered and vector priors, each with its exact posterior.

A task's `reference` gives independent draws by a closed form or a grid, and uses nothing of
Posterity. `problem` hides the likelihood unless it is asked for.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import posterity as po
from posterity.priors import Categorical, Dirichlet, Gamma, Integer, Normal, Ordered, Uniform


@dataclass(frozen=True)
class Task:
    prior: po.Prior
    simulator: Callable
    """Batched."""
    log_likelihood: Callable
    """Of rows of θ and one dataset."""
    reference: Callable
    """(x, n, rng) to n posterior draws."""
    truth: tuple

    def observed(self, index):
        return self.simulator(np.array([self.truth], float), np.random.default_rng([7, index]))[0]

    def problem(self, index=0, likelihood=False):
        x = self.observed(index)
        own = {"log_likelihood": lambda theta: self.log_likelihood(theta, x)} if likelihood else {}
        return po.Problem(self.prior, self.simulator, x, batched=True, **own)

    def draws(self, index=0, n=200_000):
        return self.reference(self.observed(index), n, np.random.default_rng(index))


def chosen(log_weights, n, rng):
    return rng.choice(len(log_weights), n, p=special.softmax(log_weights))


def change_points(changes, truth, length=30):
    """Poisson counts, whose gamma rate changes after each of the sorted times."""
    time = Integer(1, length - 1)
    prior = {"tau": time if changes == 1 else Ordered(time, changes)}
    prior["rate"] = Gamma(3, 2, shape=changes + 1)

    def rates(theta):
        regime = (np.arange(length) >= theta[:, :changes, None]).sum(axis=1)
        return np.take_along_axis(theta[:, changes:], regime, axis=1)

    def log_likelihood(theta, x):
        mean = rates(theta)
        return (special.xlogy(x, mean) - mean - special.gammaln(x + 1)).sum(axis=1)

    def reference(x, n, rng):
        times = np.sort(list(itertools.product(range(1, length), repeat=changes)))
        edges = np.pad(times, [(0, 0), (1, 1)], constant_values=(0, length))
        shape, rate = 3 + np.diff(np.append(0, x.cumsum())[edges]), 0.5 + np.diff(edges)
        rows = chosen((special.gammaln(shape) - shape * np.log(rate)).sum(axis=1), n, rng)
        return np.column_stack([times[rows], rng.gamma(shape[rows], 1 / rate[rows])])

    def simulator(theta, rng):
        return rng.poisson(rates(theta)).astype(float)

    return Task(po.Prior(prior), simulator, log_likelihood, reference, truth)


def linear_models(prior, masks, log_masses, design, truth):
    """y = X (m ∘ β) + noise, for a standard normal β. `masks` maps each discrete θ to its m."""
    keys, table = np.array(list(masks), float), np.array(list(masks.values()), float)
    width, places = keys.shape[1], 2.0 ** np.arange(keys.shape[1])
    order = np.argsort(keys @ places)

    def mean(theta):
        rows = order[np.searchsorted((keys @ places)[order], theta[:, :width] @ places)]
        return (table[rows] * theta[:, width:]) @ design.T

    def reference(x, n, rng):
        used = design * table[:, None]
        covariances = np.linalg.inv(np.eye(design.shape[1]) + used.mT @ used)
        means = np.einsum("kij,kj->ki", covariances, x @ used)
        fits = (np.linalg.slogdet(covariances)[1] + (means * (x @ used)).sum(axis=1)) / 2
        rows, factors = chosen(log_masses + fits, n, rng), np.linalg.cholesky(covariances)
        noise = np.einsum("nij,nj->ni", factors[rows], rng.standard_normal(means[rows].shape))
        return np.column_stack([keys[rows], means[rows] + noise])

    return Task(
        po.Prior(prior),
        lambda theta, rng: rng.normal(mean(theta)),
        lambda theta, x: stats.norm.logpdf(x, mean(theta)).sum(axis=1),
        reference,
        truth,
    )


def model_choice():
    """Eight noisy values of a constant, a line or a parabola."""
    times, masses = np.linspace(-1, 1, 8), [0.5, 0.2, 0.3]
    design = np.column_stack([np.ones(8), 2 * times, 3 * times**2 - 1])
    prior = {"model": Categorical(masses), "beta": Normal(0, 1, shape=3)}
    masks = {(0,): [1, 0, 0], (1,): [1, 1, 0], (2,): [1, 1, 1]}
    return linear_models(prior, masks, np.log(masses), design, (1, 0.5, 0.7, 0))


def variable_selection(count=4, rows=10):
    """A regression in which each coefficient is switched on with probability 0.4."""
    design = np.random.default_rng(0).standard_normal((rows, count))
    prior = {"on": stats.bernoulli([0.4] * count), "beta": Normal(0, 1, shape=count)}
    masks = {each: each for each in itertools.product([0, 1], repeat=count)}
    log_masses = stats.bernoulli(0.4).logpmf(list(masks)).sum(axis=1)
    truth = (*np.resize([1, 0, 0, 1], count), *np.resize([1.2, 0, 0, -0.6], count))
    return linear_models(prior, masks, log_masses, design, truth)


def population_size():
    """Five binomial counts of a population whose size and chance of being seen are both unknown."""

    def reference(x, n, rng):
        sizes = np.arange(x.max(), 3000)
        a, b = 6 + x.sum(), 4 + len(x) * sizes - x.sum()
        ways = np.log(special.comb(sizes[:, None], x)).sum(axis=1)
        rows = chosen(size.logpmf(sizes) + ways + special.betaln(a, b), n, rng)
        return np.column_stack([sizes[rows], rng.beta(a, b[rows])])

    def simulator(theta, rng):
        return rng.binomial(theta[:, :1].astype(int), theta[:, 1:], (len(theta), 5)).astype(float)

    def log_likelihood(theta, x):
        return stats.binom.logpmf(x, theta[:, :1], theta[:, 1:]).sum(axis=1)

    size = stats.nbinom(4, 0.04)
    prior = po.Prior({"size": size, "p": stats.beta(6, 4)})
    return Task(prior, simulator, log_likelihood, reference, (80, 0.6))


def shares():
    """The counts of 60 draws among four kinds."""
    alpha = np.array([1, 2, 0.5, 1])
    return Task(
        po.Prior({"w": Dirichlet(alpha)}),
        lambda theta, rng: rng.multinomial(60, theta).astype(float),
        lambda theta, x: stats.multinomial.logpmf(x, 60, theta),
        lambda x, n, rng: rng.dirichlet(alpha + x, n),
        (0.3, 0.45, 0.05, 0.2),
    )


def ordered_means():
    """Three noisy values of increasing means."""

    def reference(x, n, rng):
        draws = rng.normal(0.8 * x, 0.2**0.5, (50 * n, 3))
        return draws[(np.diff(draws) > 0).all(axis=1)][:n]

    return Task(
        po.Prior({"mu": Ordered(Normal(0, 1), 3)}),
        lambda theta, rng: rng.normal(theta, 0.5),
        lambda theta, x: stats.norm.logpdf(x, theta, 0.5).sum(axis=1),
        reference,
        (-0.5, 0.2, 0.4),
    )


def floored_change_point():
    """The change point with a continuous time, which the simulator rounds down."""
    whole = TASKS["change point"]

    def floored(theta):
        return np.column_stack([np.floor(theta[:, 0]), theta[:, 1:]])

    return Task(
        po.Prior({"tau": Uniform(1, 30), "rate": Gamma(3, 2, shape=2)}),
        lambda theta, rng: whole.simulator(floored(theta), rng),
        lambda theta, x: whole.log_likelihood(floored(theta), x),
        lambda x, n, rng: whole.reference(x, n, rng) + rng.random((n, 1)) * [1, 0, 0],
        whole.truth,
    )


TASKS = {
    "change point": change_points(1, (12, 3, 8)),
    "two change points": change_points(2, (5, 10, 3, 10, 4), length=15),
    "model choice": model_choice(),
    "variable selection": variable_selection(),
    "population size": population_size(),
    "shares": shares(),
    "ordered means": ordered_means(),
}
TASKS["floored change point"] = floored_change_point()


def errors(draws, reference, discrete):
    """The worst shift in sds, the least and the greatest ratio of sds, and the worst mass error."""
    sd = reference.std(axis=0)
    shifts, ratios = (
        np.abs(draws.mean(axis=0) - reference.mean(axis=0)) / sd,
        draws.std(axis=0) / sd,
    )
    gaps = [0.0]
    for column in np.flatnonzero(discrete):
        both = [np.floor(each[:, column]).astype(int) for each in (draws, reference)]
        size = max(map(max, both)) + 1
        ours, theirs = (np.bincount(each, minlength=size) / len(each) for each in both)
        gaps.append(np.abs(ours - theirs).max())
    return shifts.max(), ratios.min(), ratios.max(), max(gaps)
