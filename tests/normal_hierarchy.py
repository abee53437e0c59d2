"""Groups of normal values around normal means, and their posterior by quadrature."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

import posterity as po

SPREAD = po.priors.Normal(0, 0.5, bounds=(0, np.inf))
PRIORS = {"m": po.priors.Varying(po.priors.Normal(0, 1), sd=SPREAD)}


@dataclass(frozen=True)
class Normals:
    y: np.ndarray
    """A row for each group. One may be NaN throughout."""
    noise: float

    @classmethod
    def drawn(cls, groups, rows, noise):
        rng = np.random.default_rng([groups, rows])
        return cls(rng.normal(rng.normal(0.5, 0.3, (groups, 1)), noise, (groups, rows)), noise)

    def simulator(self, theta, rng):
        return rng.normal(theta, self.noise)

    def log_density(self, theta, x):
        return -np.square((x - theta) / self.noise) / 2 - np.log(self.noise * np.sqrt(2 * np.pi))

    @property
    def labels(self):
        return np.repeat(np.arange(len(self.y)), self.y.shape[1])

    def in_python(self, **changes):
        given = {"log_density": self.log_density, "batched": True, "groups": self.labels} | changes
        return po.Problem(
            po.Prior(PRIORS), self.simulator, self.y.ravel(), replicates=True, **given
        )

    def compiled(self):
        times = np.tile(np.arange(1.0, self.y.shape[1] + 1), len(self.y))
        table = pd.DataFrame({"id": self.labels, "time": times, "y": self.y.ravel()})
        observe = {"y": po.noise.Normal("x / time", sd=self.noise)}
        return po.from_model("-> x; m \n x = 0", table, PRIORS, observe, group="id")

    def truth(self, n=100_000):
        """Draws of θ, and the log evidence."""
        known, rng = ~np.isnan(self.y[:, 0]), np.random.default_rng(0)
        y, grid = self.y[known], np.arange(0.5, 3000) / 1000
        means, within = y.mean(axis=1), self.noise**2 / y.shape[1]
        total = grid**2 + within
        variance = 1 / (1 + len(y) / total)
        centre = variance * means.sum() / total
        log_mass = stats.halfnorm(0, 0.5).logpdf(grid) - len(y) / 2 * np.log(total / within)
        log_mass += (centre**2 / variance - means @ means / total + np.log(variance)) / 2
        rest = stats.norm.logpdf(y, means[:, None], self.noise).sum()
        k = rng.choice(len(grid), n, p=special.softmax(log_mass))
        typical, sd = rng.normal(centre[k], np.sqrt(variance[k]))[:, None], grid[k, None]
        trust = known * sd**2 / total[k, None]
        middle = typical + trust * (np.nan_to_num(self.y.mean(axis=1)) - typical)
        own = rng.normal(middle, sd * np.sqrt(1 - trust))
        return np.hstack([typical, sd, own]), special.logsumexp(log_mass) + rest - np.log(1000)


def assert_matches(posterior, truth, shift=0.1, width=0.05):
    """The population's means, sds and the tails of its spread, and roughly its groups'."""
    assert posterior.verdict.status == "passed", posterior.verdict
    theta = posterior.distribution.theta
    shifts = np.abs(theta.mean(axis=0) - truth.mean(axis=0)) / truth.std(axis=0)
    widths = theta.std(axis=0) / truth.std(axis=0)
    assert shifts.max() < shift
    np.testing.assert_allclose(widths[:2], 1, atol=width)
    np.testing.assert_allclose(widths[2:], 1, atol=2 * width)
    levels = np.mean(theta[:, 1, None] < np.quantile(truth[:, 1], [0.025, 0.975]), axis=0)
    np.testing.assert_allclose(levels, [0.025, 0.975], atol=width / 4)
