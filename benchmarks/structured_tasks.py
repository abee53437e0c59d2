"""Tasks with raw series, images and trials, each with a likelihood that gives its true posterior.

The method under test never sees the likelihood, and the references use none of Posterity's
samplers. Simulators are batched, and `log_likelihood(theta, x)` is of one whole dataset, up to a
constant. `TASKS[name]()` makes a task.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import fft, special, stats

import posterity as po

DRAWS, FEWEST_EFFECTIVE, MOST_STEPS = 2000, 3000, 80


@dataclass(frozen=True)
class Task:
    structure: str
    priors: dict
    simulate: Callable
    log_likelihood: Callable
    truth: tuple
    trials: int = 0
    """If not zero, a dataset is this many replicates, of which `simulate` gives one."""
    options: dict = field(default_factory=dict)
    exact_moments: Callable | None = None

    @property
    def prior(self):
        return po.Prior(self.priors)

    def observation(self, number):
        """The first is at `truth`, and the others at draws from the middle half of the prior."""
        rng, theta = np.random.default_rng([number, 15]), np.array([self.truth], float)
        if number > 1:
            levels = rng.uniform(0.25, 0.75, len(self.truth))
            theta = np.diag(np.quantile(self.prior.sample(4000, rng), levels, 0, method="lower"))
        theta = np.repeat(theta.reshape(1, -1), self.trials or 1, axis=0)
        x = self.simulate(theta, rng, *self.options.values())
        return x if self.trials else x[0]

    def problem(self, x, **options):
        options |= self.options | {"replicates": self.trials > 0}
        return po.Problem(self.prior, self.simulate, x, batched=True, **options)

    def pairs(self, count, seed):
        rng = np.random.default_rng([seed, 16])
        theta = self.prior.sample(count, rng)
        parts = np.array_split(theta, -(-count // 500))
        return theta, np.concatenate([self.simulate(part, rng).astype("f4") for part in parts])

    def moments(self, x):
        """The true means and standard deviations, by tempered importance sampling from a t."""
        if self.exact_moments:
            return self.exact_moments(x)
        prior, rng = self.prior, np.random.default_rng(0)
        base = proposal = stats.multivariate_normal(np.zeros(prior.dim))
        power, draws, weights = 0.0, [], []
        for _ in range(MOST_STEPS):
            u = proposal.rvs(DRAWS, rng).reshape(DRAWS, -1)
            theta, ratio = prior.from_real(u.clip(-7, 7)), base.logpdf(u) - proposal.logpdf(u)
            with np.errstate(all="ignore"):
                likelihood = np.fmax(self.log_likelihood(theta, x), -1e30)
            if power == 1:
                draws.append(theta)
                weights.append(ratio + likelihood)
                if effective_size(np.concatenate(weights)) > FEWEST_EFFECTIVE:
                    return weighted_moments(np.vstack(draws), np.concatenate(weights))
                continue
            powers = power + (1 - power) * 0.6 ** np.arange(40)
            power = next((p for p in powers if effective_size(ratio + p * likelihood) > 150), power)
            w = special.softmax(ratio + power * likelihood)
            proposal = stats.multivariate_t(w @ u, 1.2 * np.atleast_2d(np.cov(u.T, aweights=w)), 4)
        raise RuntimeError("the reference posterior did not converge")


def effective_size(log_weights):
    return 1 / np.square(special.softmax(log_weights)).sum()


def weighted_moments(theta, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ theta
    return mean, np.sqrt(weights @ np.square(theta - mean))


def grade(draws, mean, sd):
    """The word for a posterior, its worst shift in true sds, and its sds over the true ones."""
    shift, widths = np.abs((draws.mean(axis=0) - mean) / sd).max(), draws.std(axis=0) / sd
    if shift <= 0.5 and widths.min() >= 0.85 and widths.max() <= 1.35:
        return "right", shift, widths
    is_wrong = shift > 0.75 or widths.min() < 0.8 or widths.max() > 1.6
    return "wrong" if is_wrong else "between", shift, widths


def uniform(**ranges):
    return {name: po.priors.Uniform(*ends) for name, ends in ranges.items()}


def garch(steps=1000):
    def simulate(theta, rng):
        (a, b), h = theta.T, np.ones(len(theta))
        x = rng.standard_normal((steps, len(theta)))
        for row in x:
            row *= np.sqrt(h)
            h = 1 - a - b + a * row**2 + b * h
        return x.T

    def log_likelihood(theta, x):
        (a, b), h, total = theta.T, np.ones(len(theta)), 0
        for square in x**2:
            total = total - 0.5 * (np.log(h) + square / h)
            h = 1 - a - b + a * square + b * h
        return total

    priors = uniform(a=(0.05, 0.3), b=(0, 0.65))
    return Task("series", priors, simulate, log_likelihood, (0.25, 0.6))


def ar2(steps=2000):
    def simulate(theta, rng):
        first, second, sd = theta.T
        x = np.vstack([np.zeros((2, len(theta))), sd * rng.standard_normal((steps, len(theta)))])
        for t in range(2, steps + 2):
            x[t] += first * x[t - 1] + second * x[t - 2]
        return x[2:].T

    def log_likelihood(theta, x):
        lagged = np.stack([x, np.r_[0, x[:-1]], np.r_[0, 0, x[:-2]]])
        weights = np.column_stack([np.ones(len(theta)), -theta[:, :2]])
        squares = np.vecdot(weights @ (lagged @ lagged.T), weights)
        return -0.5 * squares / theta[:, 2] ** 2 - steps * np.log(theta[:, 2])

    priors = uniform(phi1=(-0.6, 0.6), phi2=(-0.35, 0.35), sigma=(0.5, 2))
    return Task("series", priors, simulate, log_likelihood, (0.4, -0.2, 1))


def random_field(side=32):
    """Periodic and Gaussian, with the power A·k^−slope in each mode but the mean."""
    k = np.hypot(*np.meshgrid(*[fft.fftfreq(side, 1 / side)] * 2)).ravel()
    log_k, group, counts = np.unique(np.log(k[1:]), return_inverse=True, return_counts=True)
    half = np.r_[0, np.log(k[1:])].reshape(side, side)[:, : side // 2 + 1]

    def simulate(theta, rng):
        modes = fft.rfft2(rng.standard_normal((len(theta), side, side)))
        modes *= np.exp(0.5 * (theta[:, :1, None] - theta[:, 1:, None] * half))
        modes[:, 0, 0] = 0
        return fft.irfft2(modes, (side, side))

    def log_likelihood(theta, x):
        power = np.bincount(group, np.abs(fft.fft2(x, norm="ortho")).ravel()[1:] ** 2)
        log_power = theta[:, :1] - theta[:, 1:] * log_k
        return -0.5 * (log_power @ counts + np.exp(-log_power) @ power)

    priors = uniform(log_amplitude=(-1, 1), slope=(0, 4))
    return Task("image", priors, simulate, log_likelihood, (0.3, 2.0))


def channels(steps=400):
    """A damped, noisy rotation, seen at irregular times in two channels that each have gaps.

    z = x + iy follows dz = (iω − λ) z dt + σ dW, and each part is measured with a noise of 0.1. A
    row is (time, x, y). A tenth of the values are missing, and so is a stretch of each channel.
    """
    design, noise = np.random.default_rng(1), 0.1
    intervals = design.exponential(0.5, steps)
    gaps = design.random((steps, 2)) < 0.1
    gaps[steps // 4 : steps // 3, 0] = gaps[steps // 2 : 3 * steps // 5, 1] = True

    def transitions(theta):
        """For each step, the factor on z and the variance that is added to each part."""
        rate, frequency, sd = theta.T
        for interval in (np.inf, *intervals[1:]):
            decay = np.exp(-rate * interval)
            turn = np.exp(1j * frequency * interval) if interval < np.inf else 0
            yield decay * turn, sd**2 / (2 * rate) * (1 - decay**2)

    def simulate(theta, rng):
        x, z = np.empty((steps, len(theta), 3)), 0
        for row, (factor, variance) in zip(x, transitions(theta), strict=True):
            z = factor * z + np.sqrt(variance) * (rng.standard_normal((len(theta), 2)) @ [1, 1j])
            row[:, 1], row[:, 2] = z.real, z.imag
        x[..., 0] = np.cumsum(intervals)[:, None]
        x[..., 1:] += np.where(gaps[:, None], np.nan, rng.normal(0, noise, (steps, len(theta), 2)))
        return x.swapaxes(0, 1)

    def log_likelihood(theta, x):
        """By the Kalman filter."""
        mean, spread, total = np.zeros((len(theta), 2, 1)), np.zeros((len(theta), 2, 2)), 0
        for row, (factor, variance) in zip(x[:, 1:], transitions(theta), strict=True):
            step = np.stack([factor.real, -factor.imag, factor.imag, factor.real], 1)
            step = step.reshape(-1, 2, 2)
            mean = step @ mean
            spread = step @ spread @ step.mT + variance[:, None, None] * np.eye(2)
            for part in np.flatnonzero(~np.isnan(row)):
                error, size = row[part] - mean[:, part, 0], spread[:, part, part] + noise**2
                total = total - 0.5 * (np.log(size) + error**2 / size)
                gain = spread[:, :, [part]] / size[:, None, None]
                mean, spread = mean + gain * error[:, None, None], spread - gain * spread[:, [part]]
        return total

    priors = uniform(rate=(0.1, 1), frequency=(0, 2), sigma=(0.5, 2))
    return Task("series", priors, simulate, log_likelihood, (0.3, 1.2, 1))


def light_curve(steps=300, own_times=False):
    """A Matérn-3/2 process with noise, seen in bursts between long gaps. A row is (time, value).

    With `own_times`, only the simulator knows the times.
    """
    design = np.random.default_rng(3)
    times = np.cumsum(design.exponential(np.where(design.random(steps) < 0.15, 4.0, 0.3)))

    def transitions(theta):
        """For each step, the matrix on the value and its slope, in units of their spreads."""
        for interval in np.diff(times, prepend=-1e4):
            t = 3**0.5 * interval / theta[:, 0]
            yield (np.exp(-t) * np.array([[1 + t, t], [-t, 1 - t]])).transpose(2, 0, 1)

    def simulate(theta, rng):
        x, state = np.empty((len(theta), steps)), np.zeros((len(theta), 2, 1))
        for at, step in enumerate(transitions(theta)):
            root = np.linalg.cholesky(np.eye(2) * (1 + 1e-12) - step @ step.mT)
            state = step @ state + root @ rng.standard_normal(state.shape)
            x[:, at] = rng.normal(theta[:, 1] * state[:, 0, 0], theta[:, 2])
        return x if own_times else np.stack(np.broadcast_arrays(times, x), axis=2)

    def log_likelihood(theta, x):
        """By the Kalman filter."""
        mean, spread, total = np.zeros((len(theta), 2, 1)), np.eye(2), 0
        _, height, noise = theta.T
        for value, step in zip(x if own_times else x[:, 1], transitions(theta), strict=True):
            mean, spread = step @ mean, np.eye(2) + step @ (spread - np.eye(2)) @ step.mT
            error, size = value / height - mean[:, 0, 0], spread[:, 0, 0] + (noise / height) ** 2
            total = total - 0.5 * (np.log(size * height**2) + error**2 / size)
            gain = spread[:, :, :1] / size[:, None, None]
            mean, spread = mean + gain * error[:, None, None], spread - gain * spread[:, :1]
        return total

    priors = uniform(length=(0.5, 6), height=(0.5, 2), noise=(0.05, 0.5))
    return Task("series", priors, simulate, log_likelihood, (2, 1, 0.15))


def race(trials=300, as_array=False):
    """Two inverse Gaussian times race to a bound. A trial is (choice, time).

    `as_array` makes one simulation a whole table, whose last column is the covariate.
    """
    coherence = np.resize([0, 0.1, 0.2, 0.4, 0.8], (trials, 1))

    def simulate(theta, rng, covariates):
        v, k, a, start = theta.T
        times = rng.wald(a / [v + k * covariates[:, 0], v], a**2)
        return np.column_stack([times[0] < times[1], times.min(axis=0) + start])

    def whole(theta, rng):
        covariates = np.tile(coherence, (len(theta), 1))
        rows = simulate(np.repeat(theta, trials, axis=0), rng, covariates)
        return np.hstack([rows, covariates]).reshape(len(theta), trials, 3)

    def log_likelihood(theta, x):
        v, k, a, start = theta.T[:, :, None]
        t, gain = x[:, 1] - start, k * coherence[:, 0]
        winner, loser, root = v + gain * x[:, 0], v + gain * (1 - x[:, 0]), np.sqrt(t)
        density = np.log(a / t / root) - (a - winner * t) ** 2 / (2 * t)
        mirrored = np.exp(2 * a * loser + special.log_ndtr(-(loser * t + a) / root))
        return (density + np.log(special.ndtr((a - loser * t) / root) - mirrored)).sum(axis=1)

    priors, truth = uniform(v=(0.5, 4), k=(0, 5), a=(0.5, 2.5), t0=(0.1, 0.5)), (1.5, 2.5, 1.2, 0.3)
    if as_array:
        return Task("set", priors, whole, log_likelihood, truth)
    return Task("set", priors, simulate, log_likelihood, truth, trials, {"covariates": coherence})


def response_times(trials=500, as_array=False):
    """A shifted log-normal. `as_array` makes one simulation all the trials."""

    def simulate(theta, rng):
        mu, sd, start = theta.T[:, :, None]
        return start + rng.lognormal(mu, sd, (len(theta), trials if as_array else 1))

    def log_likelihood(theta, x):
        mu, sd, start = theta.T[:, :, None]
        logs = np.log(x.ravel() - start)
        return -(logs + np.log(sd) + 0.5 * ((logs - mu) / sd) ** 2).sum(axis=1)

    priors = uniform(mu=(-1.5, 0.5), sigma=(0.2, 1), t0=(0.1, 0.5))
    return Task(
        "set", priors, simulate, log_likelihood, (-0.5, 0.6, 0.3), 0 if as_array else trials
    )


def change_point(steps=30):
    """Poisson counts whose rate changes after step τ. The rates are conjugate."""
    shape, scale = 3, 2

    def rates(theta):
        return np.where(np.arange(steps) < theta[:, :1], theta[:, 1:2], theta[:, 2:])

    def exact_moments(x):
        tau = np.arange(1, steps)
        shapes = shape + np.stack([np.cumsum(x)[:-1], x.sum() - np.cumsum(x)[:-1]])
        exposures = 1 / scale + np.stack([tau, steps - tau])
        weights = special.softmax((special.gammaln(shapes) - shapes * np.log(exposures)).sum(0))
        mean = np.vstack([tau, shapes / exposures]) @ weights
        squares = np.vstack([tau**2, shapes * (shapes + 1) / exposures**2]) @ weights
        return mean, np.sqrt(squares - mean**2)

    rate = stats.gamma(shape, scale=scale)
    return Task(
        "flat",
        {"tau": po.priors.Integer(1, steps - 1), "before": rate, "after": rate},
        lambda theta, rng: rng.poisson(rates(theta)),
        lambda theta, x: stats.poisson.logpmf(x, rates(theta)).sum(axis=1),
        (12, 3, 8),
        exact_moments=exact_moments,
    )


TASKS = {
    "garch": garch,
    "ar2": ar2,
    "channels": channels,
    "light-curve": light_curve,
    "light-curve-own-times": partial(light_curve, own_times=True),
    "field-32": random_field,
    "field-64": partial(random_field, 64),
    "race": race,
    "race-array": partial(race, as_array=True),
    "response-times": response_times,
    "response-times-array": partial(response_times, as_array=True),
    "change-point": change_point,
    "ar2-10000": partial(ar2, 10_000),
    "field-128": partial(random_field, 128),
}
