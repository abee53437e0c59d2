"""Tasks with many trials, each with a likelihood that gives its true posterior.

`task.problem(seed)` has the simulator alone. `task.reference(problem)` draws from the true
posterior by importance sampling, with none of Posterity's samplers, and `grade` compares the two.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

import posterity as po

CONTRASTS = np.array([0, 0.1, 0.2, 0.4, 0.8])


def race(theta, rng, covariates):
    """The choice and the time of a race between two inverse Gaussian times."""
    v, k, a, t0 = theta.T
    first, second = (rng.wald(a / drift, a**2) for drift in (v + k * covariates[..., 0], v))
    return np.stack([second < first, t0 + np.minimum(first, second)], axis=-1)


def race_density(theta, x, covariates):
    v, k, a, t0 = theta.T
    choice, t, fast = x[..., 0], x[..., 1] - t0, v + k * covariates[..., 0]
    won, lost = np.where(choice == 0, fast, v), np.where(choice == 0, v, fast)
    s = np.maximum(t, 1e-9)
    arrives = np.log(a) - 0.5 * np.log(2 * np.pi * s**3) - (a - won * s) ** 2 / (2 * s)
    below = special.log_ndtr((a - lost * s) / np.sqrt(s))
    mirrored = 2 * a * lost + special.log_ndtr(-(a + lost * s) / np.sqrt(s))
    waits = below + np.log1p(-np.exp(np.minimum(mirrored - below, -1e-15)))
    return np.where(t > 0, arrives + waits, -np.inf)


def response_time(theta, rng):
    mu, sigma, t0 = theta.T
    return t0 + rng.lognormal(mu, sigma)


def response_time_density(theta, x):
    mu, sigma, t0 = theta.T
    t = x[..., 0] - t0
    logged = np.log(np.maximum(t, 1e-300))
    return np.where(t > 0, stats.norm.logpdf(logged, mu, sigma) - logged, -np.inf)


def normal(theta, rng):
    return rng.normal(*theta.T)


def normal_density(theta, x):
    return stats.norm.logpdf(x[..., 0], *theta.T)


def subject(theta, rng):
    """Six values of one subject, who has a random effect."""
    mu, omega, sigma = (each[..., None] for each in theta.T)
    return mu + omega * rng.normal(size=mu.shape) + sigma * rng.normal(size=(*mu.shape[:-1], 6))


def subject_density(theta, x):
    mu, omega, sigma = theta.T
    mean = x.mean(axis=-1)
    within = np.square(x - mean[..., None]).sum(axis=-1) / sigma**2
    between = stats.norm.logpdf(mean, mu, np.sqrt(omega**2 + sigma**2 / 6))
    return between - 0.5 * (within + 5 * np.log(2 * np.pi * sigma**2) + np.log(6))


def lapsing(theta, rng, covariates):
    """A yes or no by a psychometric function, and a count of spikes, for any stimulus."""
    threshold, slope, lapse, rate = theta.T
    drive = special.expit(slope * (covariates[..., 0] - threshold))
    yes = rng.random(np.shape(drive)) < lapse + (1 - 2 * lapse) * drive
    return np.stack([yes, rng.poisson(rate * (0.5 + drive))], axis=-1)


def lapsing_density(theta, x, covariates):
    threshold, slope, lapse, rate = theta.T
    drive = special.expit(slope * (covariates[..., 0] - threshold))
    chance = lapse + (1 - 2 * lapse) * drive
    spikes = stats.poisson.logpmf(x[..., 1], rate * (0.5 + drive))
    return np.log(np.where(x[..., 0] == 1, chance, 1 - chance)) + spikes


@dataclass(frozen=True)
class Task:
    """Uniform priors, and functions that work both batched and for one θ."""

    bounds: dict[str, tuple[float, float]]
    simulator: Callable
    log_density: Callable
    trials: int
    truth: tuple[float, ...] | None = None
    """None for a new draw from the prior with each seed."""
    design: Callable | None = None
    """`design(trials, rng)` gives the covariates."""

    @property
    def prior(self):
        return po.Prior({name: po.priors.Uniform(*ends) for name, ends in self.bounds.items()})

    def data(self, seed, theta=None, trials=None, covariates=None):
        """The trials of one subject, and their covariates or None."""
        rng, trials = np.random.default_rng([seed, 2027]), trials or self.trials
        drawn = rng.uniform(*np.transpose(list(self.bounds.values())))
        theta = (self.truth or drawn) if theta is None else theta
        if covariates is None and self.design is not None:
            covariates = self.design(trials, rng)
        given = () if covariates is None else (covariates,)
        rows = np.tile(np.asarray(theta, float), (len(covariates) if given else trials, 1))
        return self.simulator(rows, rng, *given).reshape(len(rows), -1), covariates

    def problem(self, seed, batched=True, likelihood=False, **subject):
        x, covariates = self.data(seed, **subject)
        return po.Problem(
            self.prior,
            self.simulator,
            x,
            batched=batched,
            replicates=True,
            covariates=covariates,
            log_density=self.log_density if likelihood else None,
        )

    def log_likelihood(self, theta, x, covariates=None):
        """Of all the trials, for each row of θ."""
        given = [each[:, None] for each in (x, covariates) if each is not None]
        parts = np.array_split(theta, 1 + len(theta) * len(x) // 50_000)
        return np.concatenate([self.log_density(part, *given).sum(axis=0) for part in parts])

    def reference(self, problem, n=4000):
        """Draws of the true posterior, by tempered importance sampling from Student's t."""
        rng, size = np.random.default_rng(0), 4000
        low, high = np.transpose(list(self.bounds.values()))
        proposal, power = stats.multivariate_t(0 * low, 3 * np.eye(len(low)), df=5), 0.0
        for _ in range(30):
            u = proposal.rvs(size, random_state=rng)
            theta = low + (high - low) * special.expit(u)
            base = stats.logistic.logpdf(u).sum(axis=1) - proposal.logpdf(u)
            values = self.log_likelihood(theta, problem.observed, problem.covariates)
            values = np.nan_to_num(values, nan=-1e30, neginf=-1e30)
            if size > 4000 and _effective(base + values) > 1000:
                return theta[rng.choice(size, n, p=special.softmax(base + values))]
            size = min(4 * size, 250_000) if power == 1 else size
            power = _next_power(base, values, power)
            weights = special.softmax(base + power * values)
            spread = np.cov(u.T, aweights=weights)
            proposal = stats.multivariate_t(weights @ u, 1.2 * spread, df=5)
        raise RuntimeError("the reference did not converge")


def _effective(log_weights):
    return 1 / np.square(special.softmax(log_weights)).sum()


def _next_power(base, values, power):
    wanted = 0.15 * _effective(base + max(power, 1e-12) * values)
    if _effective(base + values) > wanted:
        return 1.0
    return optimize.brentq(lambda p: _effective(base + p * values) - wanted, max(power, 1e-12), 1)


def grade(draws, reference):
    """The grade, the errors of the means in true sds, and the sds over the true ones."""
    sd = reference.std(axis=0)
    shift, width = (draws.mean(axis=0) - reference.mean(axis=0)) / sd, draws.std(axis=0) / sd
    worst, least, most = np.abs(shift).max(), width.min(), width.max()
    if worst <= 0.5 and least >= 0.85 and most <= 1.35:
        return "right", shift, width
    return "wrong" if worst > 0.75 or least < 0.8 or most > 1.6 else "near", shift, width


TASKS = {
    "race": Task(
        {"v": (0.5, 4), "k": (0, 5), "a": (0.5, 2.5), "t0": (0.1, 0.5)},
        race,
        race_density,
        300,
        (1.5, 2.5, 1.2, 0.3),
        lambda trials, rng: rng.permutation(np.resize(CONTRASTS, trials))[:, None],
    ),
    "response_times": Task(
        {"mu": (-1.5, 0.5), "sigma": (0.2, 1), "t0": (0.1, 0.5)},
        response_time,
        response_time_density,
        500,
    ),
    "normal": Task({"mu": (-3, 3), "sigma": (0.3, 3)}, normal, normal_density, 300, (0.7, 1.2)),
    "subjects": Task(
        {"mu": (-2, 2), "omega": (0, 1), "sigma": (0.1, 1)},
        subject,
        subject_density,
        12,
        (0.3, 0.2, 0.35),
    ),
    "psychometric": Task(
        {"threshold": (-1, 1), "slope": (0.5, 6), "lapse": (0.001, 0.2), "rate": (1, 30)},
        lapsing,
        lapsing_density,
        200,
        design=lambda trials, rng: rng.uniform(-2, 2, (trials, 1)),
    ),
}
