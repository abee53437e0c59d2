"""Populations with known posteriors.

A normal hierarchy's posterior is found by quadrature, with none of Posterity's code. That of the
race model is `exact`'s on the true likelihood, which the learned route never sees.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats
from trial_tasks import CONTRASTS, race, race_density

import posterity as po

SPREAD = po.priors.Normal(0, 0.5, bounds=(0, np.inf))
ROUTES = "compiled", "log_density", "simulator"


@dataclass(frozen=True)
class NormalHierarchy:
    """Each group has `rows` values y ~ N(m, noise²), and its own m ~ N(0.5, 0.3²)."""

    groups: int
    rows: int
    noise: float
    seed: int = 0

    @property
    def data(self):
        rng = np.random.default_rng([self.seed, self.groups, self.rows])
        means = rng.normal(0.5, 0.3, (self.groups, 1))
        return rng.normal(means, self.noise, (self.groups, self.rows))

    def problem(self, route):
        y, labels = self.data.ravel(), np.repeat(np.arange(self.groups), self.rows)
        priors = {"m": po.priors.Varying(po.priors.Normal(0, 1), sd=SPREAD)}
        if route == "compiled":
            times = np.tile(np.arange(1.0, self.rows + 1), self.groups)
            table = pd.DataFrame({"group": labels, "time": times, "y": y})
            observe = {"y": po.noise.Normal("x / time", sd=self.noise)}
            return po.from_model(
                "-> x; m \n x = 0", table, priors=priors, observe=observe, group="group"
            )
        return po.Problem(
            po.Prior(priors),
            lambda theta, rng: rng.normal(theta, self.noise),
            y,
            batched=True,
            replicates=True,
            groups=labels,
            log_density=self._log_density if route == "log_density" else None,
        )

    def _log_density(self, theta, x):
        return -np.square((x - theta) / self.noise) / 2 - np.log(self.noise * np.sqrt(2 * np.pi))

    def reference(self, n=200_000):
        """Draws of θ, by a grid over the spread and closed forms given it, and the log evidence."""
        y, rng = self.data, np.random.default_rng(0)
        means, within, grid = y.mean(axis=1), self.noise**2 / self.rows, np.arange(0.5, 6000) / 2000
        total = grid**2 + within
        variance = 1 / (1 + self.groups / total)
        centre = variance * means.sum() / total
        log_mass = stats.halfnorm(0, 0.5).logpdf(grid) - self.groups / 2 * np.log(total)
        log_mass += (centre**2 / variance - means @ means / total + np.log(variance)) / 2
        rest = stats.norm.logpdf(y, means[:, None], self.noise).sum()
        evidence = special.logsumexp(log_mass) + rest + np.log(within) * self.groups / 2
        k = rng.choice(len(grid), n, p=special.softmax(log_mass))
        typical = rng.normal(centre[k], np.sqrt(variance[k]))[:, None]
        trust = (grid[k] ** 2 / total[k])[:, None]
        own = rng.normal(typical + trust * (means[:30] - typical), np.sqrt(trust * within))
        return np.column_stack([typical, grid[k], own]), evidence - np.log(2000)


def race_population(likelihood, seed=0, subjects=30):
    """Subjects with 200 to 500 trials each, whose four parameters all vary."""
    rng = np.random.default_rng([seed, 30])
    values = np.exp(
        rng.normal(np.log([1.5, 2.5, 1.2, 0.3]), [0.2, 0.25, 0.15, 0.12], (subjects, 4))
    )
    labels = np.repeat(np.arange(subjects), rng.integers(200, 501, subjects))
    covariates = rng.choice(CONTRASTS, (len(labels), 1))
    bounds = {"v": (0.5, 4), "k": (0, 5), "a": (0.5, 2.5), "t0": (0.1, 0.5)}
    priors = {k: po.priors.Varying(po.priors.Uniform(*b), SPREAD, "log") for k, b in bounds.items()}
    return po.Problem(
        po.Prior(priors),
        race,
        race(values[labels], rng, covariates),
        batched=True,
        replicates=True,
        covariates=covariates,
        groups=labels,
        log_density=race_density if likelihood else None,
    )


def differences(draws, reference):
    """For each column, the mean's error in the reference's sds, and the ratio of the sds."""
    own, sds = draws[:, : reference.shape[1]], reference.std(axis=0)
    return (own.mean(axis=0) - reference.mean(axis=0)) / sds, own.std(axis=0) / sds
