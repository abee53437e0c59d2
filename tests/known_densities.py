"""Normalised densities with their gradients, each as a posterior under a wide normal prior."""

import numpy as np
from scipy import special

from posterity import Prior, priors
from posterity.differences import Derivatives
from posterity.samplers.posterior import sample_posterior
from posterity.samplers.target import Differentiator

SD = 4.0


def log_normal(x, sd):
    return -0.5 * np.square(x / sd) - np.log(sd * np.sqrt(2 * np.pi))


def normal_prior(dim):
    return Prior({f"p{i}": priors.Normal(0, SD) for i in range(dim)})


def as_likelihood(density):
    """The likelihood under which a normalised density, with its gradient, is the posterior."""

    def derivatives(t):
        value, gradient = density(t)
        return Derivatives(value - log_normal(t, SD).sum(axis=1), gradient + t / SD**2)

    return lambda t: derivatives(t).log_likelihood, Differentiator(derivatives, 2)


def run(density, dim, evaluations=4_000_000, **options):
    log_likelihood, gradient = as_likelihood(density)
    options |= {"rng": np.random.default_rng(0), "evaluations": evaluations, "gradient": gradient}
    return sample_posterior(normal_prior(dim), log_likelihood, **options)


def skewed(t):
    """Each is the logarithm of a gamma variable with shape 2."""
    return (2 * t - np.exp(t)).sum(axis=1), 2 - np.exp(t)


def bent(t):
    """The first is standard normal, the second hugs its square, and the rest are skewed."""
    a, off = t[:, 0], t[:, 1] - t[:, 0] ** 2
    value, rest = skewed(t[:, 2:])
    gradient = np.column_stack([2 * a * off / 0.2**2 - a, -off / 0.2**2, rest])
    return value + log_normal(a, 1) + log_normal(off, 0.2), gradient


def two_modes(share):
    """The first three lie at −2 or, with this share and five times narrower, at 2."""

    def density(t):
        means, sds = np.array([-2, 2])[:, None, None], np.array([0.5, 0.1])[:, None, None]
        terms = log_normal(t[:, :3] - means, sds).sum(axis=2) + np.log([[1 - share], [share]])
        pulls = (special.softmax(terms, axis=0)[..., None] * (means - t[:, :3]) / sds**2).sum(
            axis=0
        )
        value, rest = skewed(t[:, 3:])
        return value + special.logsumexp(terms, axis=0), np.hstack([pulls, rest])

    return density


def funnel(t):
    """The first is standard normal, and is the log scale of the rest."""
    scale, z = np.exp(t[:, :1]), t[:, 1:] * np.exp(-t[:, :1])
    value = log_normal(t[:, 0], 1) + log_normal(t[:, 1:], scale).sum(axis=1)
    return value, np.column_stack([(z**2 - 1).sum(axis=1) - t[:, 0], -z / scale])
