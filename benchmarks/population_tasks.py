"""Populations with known posteriors.

A normal hierarchy's posterior is found by quadrature, with none of Posterity's code. That of the
race model is `exact`'s on the true likelihood, which the learned route never sees.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import integrate, special, stats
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


NONMEM = {
    "cl": (0.004696, 0.00021),
    "v": (0.984, 0.027),
    "apgar": (0.159, 0.084),
    "cl_sd": (0.0294, 0.0134),
    "v_sd": (0.0279, 0.0075),
    "noise": (0.0132, 0.0023),
}
"""Its estimates for phenobarbital, with standard errors. The last three are variances."""


def phenobarbital(path):
    """The infants of Grasela and Donn (1985), under weak priors."""
    spread = po.priors.Normal(0, 1, bounds=(0, np.inf))
    return po.from_model(
        "A -> ; CL / V * A; CL := cl * WGT; V := v * WGT * (1 + piecewise(apgar, APGR < 5, 0))",
        path,
        priors={
            "cl": po.priors.Varying(po.priors.LogNormal(-4, 2), spread, "log"),
            "v": po.priors.Varying(po.priors.LogNormal(0, 2), spread, "log"),
            "apgar": po.priors.Uniform(-0.9, 2),
            "noise": spread,
        },
        observe={"DV": po.noise.Normal("A / V", sd="noise * A / V")},
        time="TIME",
        group="ID",
        inputs={"WGT": "WGT", "APGR": "APGR"},
        doses={"A": "AMT"},
    )


def saturable_table(subjects, seed=0):
    """An oral dose with Michaelis–Menten elimination, and ten samples at each one's own times."""
    rng, rows = np.random.default_rng([seed, subjects]), []
    for subject in range(subjects):
        ka, vmax, volume = np.exp(rng.normal(np.log([1.2, 25, 30]), [0.4, 0.25, 0.2]))
        times = np.array([0.3, 0.7, 1.5, 3, 5, 8, 12, 16, 20, 24]) * rng.uniform(0.9, 1.1, 10)
        dose, times = rng.choice([200, 400, 600]), np.sort(times).round(3)

        def rates(_, y, ka=ka, vmax=vmax, volume=volume):
            return -ka * y[0], ka * y[0] - vmax * y[1] / (4 * volume + y[1])

        solved = integrate.solve_ivp(rates, (0, 27), [dose, 0], t_eval=times, rtol=1e-8, atol=1e-10)
        values = solved.y[1] / volume * rng.lognormal(0, 0.1, 10)
        rows += [
            (subject, 0, dose, np.nan),
            *zip([subject] * 10, times, [np.nan] * 10, values, strict=True),
        ]
    return pd.DataFrame(rows, columns=["subject", "time", "dose", "conc"])


def saturable(table):
    def varying(centre):
        return po.priors.Varying(po.priors.LogNormal(centre, 1), SPREAD, "log")

    return po.from_model(
        "Gut -> Central; ka * Gut \n Central -> ; vmax * Central / (km * V + Central)",
        table,
        priors={
            "ka": varying(0),
            "vmax": varying(3),
            "V": varying(3),
            "km": po.priors.LogNormal(1, 1),
            "noise": SPREAD,
        },
        observe={"conc": po.noise.LogNormal("Central / V", sd="noise")},
        group="subject",
        doses={"Gut": "dose"},
    )
