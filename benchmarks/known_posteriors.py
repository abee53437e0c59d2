"""Ways to build a small task whose likelihood is known, for the problems of verdicts.py."""

import numpy as np
from structured_tasks import Task


def known(structure, priors, simulate, log_likelihood, trials=0, moments=None):
    """`simulate(theta, rng)` is batched, and `log_likelihood(theta, x)` is of one whole dataset."""
    return Task(structure, priors, simulate, log_likelihood, (), trials, exact_moments=moments)


def normal_terms(x, mean, sd):
    """The log density of normal values, summed for each row of `mean` and `sd`. NaN is a gap."""
    terms = -0.5 * np.square((x - mean) / sd) - np.log(sd)
    return np.nansum(terms.reshape(len(terms), -1), axis=1)


def normal_noise(kind, priors, mean_and_sd):
    """Data that are independent normals, given θ."""
    return known(
        kind,
        priors,
        lambda theta, rng: rng.normal(*mean_and_sd(theta)),
        lambda theta, x: normal_terms(x, *mean_and_sd(theta)),
    )


def poisson_counts(kind, priors, rates):
    def log_density(theta, x):
        rate = rates(theta)
        return (x * np.log(rate) - rate).reshape(len(theta), -1).sum(axis=1)

    return known(kind, priors, lambda theta, rng: rng.poisson(rates(theta)), log_density)


def markov(priors, steps, start, step, draw=None, density=None):
    """A series in which `step(theta, state, last)` gives the next state and law, from `start`.

    The law is a normal's mean and sd, unless `draw(rng, *law)` and `density(x, *law)` are given.
    """
    draw = draw or (lambda rng, mean, sd: rng.normal(mean, sd))
    density = density or (lambda x, mean, sd: -0.5 * ((x - mean) / sd) ** 2 - np.log(sd))

    def simulate(theta, rng):
        state, series = start, [np.zeros(len(theta))]
        for _ in range(steps):
            state, law = step(theta.T, state, series[-1])
            series.append(draw(rng, *law))
        return np.column_stack(series[1:])

    def log_density(theta, x):
        state, total = start, np.zeros(len(theta))
        for last, value in zip([0, *x], x, strict=False):
            state, law = step(theta.T, state, last)
            total += density(value, *law)
        return total

    return known("series", priors, simulate, log_density)


def periodic_field(priors, size, power):
    """A Gaussian image with the spectrum `power(theta, kx, ky)`. Whittle's likelihood is exact."""
    kx, ky = np.meshgrid(*[np.fft.fftfreq(size, 1 / size)] * 2)

    def spectrum(theta):
        return power(theta.T[:, :, None, None], kx, ky)

    def simulate(theta, rng):
        white = np.fft.fft2(rng.standard_normal((len(theta), size, size)))
        return np.fft.ifft2(white * np.sqrt(spectrum(theta))).real

    def log_density(theta, x):
        variances = spectrum(theta)
        periodogram = np.abs(np.fft.fft2(x) / size) ** 2
        return -0.5 * (periodogram / variances + np.log(variances)).sum(axis=(1, 2))

    return known("image", priors, simulate, log_density)


def independent_rows(priors, count, draw, density, as_replicates=False):
    """`count` rows of `draw(rng, *columns of θ)`: replicates, or one array that hides it."""

    def simulate(theta, rng):
        if as_replicates:
            return draw(rng, *theta.T)
        rows = draw(rng, *np.repeat(theta, count, axis=0).T)
        return rows.reshape(len(theta), count, *rows.shape[1:])

    def log_density(theta, x):
        return density(x, *theta.T[:, :, None]).sum(axis=1)

    return known("set", priors, simulate, log_density, count * as_replicates)
