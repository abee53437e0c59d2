"""Small problems whose posteriors are known."""

import numpy as np
from scipy import linalg

import posterity as po


def gaussian(observed=1.0, **options):
    """θ ~ N(0, 1) and x ~ N(θ, 1): the posterior is N(x/2, 1/2), and the evidence N(0, 2)."""
    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    return po.Problem(prior, add_noise, np.atleast_1d(observed), batched=True, **options)


def add_noise(theta, rng):
    return theta + rng.standard_normal(theta.shape)


def failing():
    """θ ~ U(0, 1) is the chance of failing, and the rest is noise: the posterior is Beta(1, 2)."""

    def simulator(theta, rng):
        return np.where(rng.random(theta.shape) < theta, np.nan, rng.standard_normal(theta.shape))

    return po.Problem(po.Prior({"p": po.priors.Uniform(0, 1)}), simulator, [0.1], batched=True)


class Triangle:
    """Uniform on the triangle where MA(2) is invertible."""

    bounds = ((-2, 2), (-1, 1))

    def sample(self, n, seed):
        return np.random.default_rng(seed).dirichlet([1, 1, 1], n) @ [[-2, 1], [2, 1], [0, -1]]

    def log_prob(self, theta):
        inside = (theta[:, 1] <= 1) & (np.abs(theta[:, 0]) <= 1 + theta[:, 1])
        return np.where(inside, -np.log(4), -np.inf)


def simulate_ma2(theta, rng):
    u = rng.standard_normal((len(theta), 102))
    return u[:, 2:] + theta[:, :1] * u[:, 1:-1] + theta[:, 1:] * u[:, :-2]


def autocovariances(y):
    return np.column_stack([np.sum(y[:, lag:] * y[:, :-lag], axis=1) for lag in (1, 2)])


def ma2(seed=0, **options):
    """The moving average of Marin et al. (2012), with 100 values simulated at (0.6, 0.2)."""
    observed = simulate_ma2(np.array([[0.6, 0.2]]), np.random.default_rng(seed))[0]
    prior = po.Prior(Triangle(), names=["theta1", "theta2"])
    return po.Problem(prior, simulate_ma2, observed, batched=True, **options)


def ma2_bands(first, second):
    return np.array([1 + first**2 + second**2, first + first * second, second])


def ma2_moments(y, points=70):
    """The exact posterior's means and standard deviations, on a grid."""
    centres = (np.arange(points) + 0.5) / points
    grid = np.stack(np.meshgrid(4 * centres - 2, 2 * centres - 1), axis=-1).reshape(-1, 2)
    grid = grid[np.isfinite(Triangle().log_prob(grid))]
    log_likelihood = np.empty(len(grid))
    for index, theta in enumerate(grid):
        factor = linalg.cholesky_banded(np.outer(ma2_bands(*theta), np.ones(len(y))), lower=True)
        squared = y @ linalg.cho_solve_banded((factor, True), y)
        log_likelihood[index] = -np.log(factor[0]).sum() - squared / 2
    return weighted_moments(grid, log_likelihood)


def weighted_moments(grid, log_weights):
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(grid, axis=0, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, axis=0, weights=weights))
