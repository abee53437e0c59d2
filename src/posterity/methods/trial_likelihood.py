"""The learned likelihood of trials: ln p(x | θ) = Σᵢ ln q(xᵢ | θ, cᵢ), with q a `TrialDensity`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, failed_rows
from posterity.estimators.trials import TrialDensity, fit_trial_density
from posterity.methods.base import Context
from posterity.priors import Prior
from posterity.results import Distribution, Finding
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import Pairs, require_successes, simulations_per_dataset
from posterity.simulation.missing import Mask


@dataclass(frozen=True)
class TrialSettings:
    most_columns: int = 8
    """Each has a network of its own. A wider trial gets the emulator of `likelihood.py`."""
    least: int = 10_000
    per_value: int = 1000
    most: int = 2_000_000
    """`train` simulates the first, and the second for each value of a dataset, up to the third."""
    masked_share: float = 0.1
    """Of the simulations lack one value, if the datasets to come may."""
    sets: int = 100
    surprise: float = 5.0
    """A trial is unlike the simulations if its ln q is this far below that of all in such sets."""


SETTINGS = TrialSettings()


def trial_width(problem: ProblemSpec) -> int:
    """The values in a trial, without its covariates."""
    return math.prod(problem.x_shape) - problem.covariate_count


def suits(problem: ProblemSpec, estimator: Any) -> bool:
    """Whether a method that has this estimator of the user's, or None, learns a `TrialDensity`.

    Its one test is on simulated sets, so it needs a simulator.
    """
    is_narrow = trial_width(problem) <= SETTINGS.most_columns
    return problem.replicates and estimator is None and is_narrow and bool(problem.simulator)


def training_simulations(problem: ProblemSpec) -> int:
    values = simulations_per_dataset(problem) * trial_width(problem)
    return min(SETTINGS.least + SETTINGS.per_value * values, SETTINGS.most)


@storable("likelihood.trials")
@dataclass(frozen=True, eq=False)
class TrialLikelihood:
    """A `Surrogate` for any number of trials. Each row of x ends in that trial's covariates."""

    density: TrialDensity
    prior: Prior
    findings: tuple[Finding, ...] = ()

    @classmethod
    def fit(
        cls,
        theta: Floats,
        x: Floats,
        covariates: Floats | None,
        context: Context,
        rng: np.random.Generator,
        missing: Mask,
        effort: float = 1.0,
    ) -> "TrialLikelihood":
        """From single trials, for data that lack the `missing` values.

        A failed trial is NaN throughout, so its `covariates` come apart from x.
        """
        require_successes(x)
        width = trial_width(context.problem)
        masks = missing.reshape(-1, x[0].size)[:, :width]
        masks = masks[~masks.all(axis=1)]
        if context.missing and width > 1:
            whole = round(width / SETTINGS.masked_share) - width
            masks = np.eye(width + whole, width, dtype=bool)
        density = fit_trial_density(
            theta,
            x.reshape(len(x), -1)[:, :width],
            covariates,
            seed=rng,
            masks=masks if masks.any() else None,
            effort=effort,
            deadline=context.deadline,
        )
        return cls(density, context.problem.prior)

    def given(self, x: ArrayLike) -> Callable[[Floats], Floats]:
        """The log likelihood of one dataset, as a function of rows of θ."""
        sums = self.density.sums(*self._parts(x))
        return lambda theta: sums(np.asarray(theta, np.float64)[..., None, :])[..., 0]

    def log_likelihood(self, theta: Floats, x: ArrayLike) -> Floats:
        """ln p(x | θ) for each row of θ."""
        return self.given(x)(theta)

    def terms(self, x: Floats) -> int:
        return self.density.sums(*self._parts(x)).cost

    def tested(self, pairs: Pairs, rng: np.random.Generator) -> "TrialLikelihood":
        """Itself: single trials cannot show what matters, which is the error of their sum."""
        return self

    def of_sets(self, covariates: Floats | None) -> checks.SetsLikelihood:
        """For simulated sets that all have these covariates. A failure is one more outcome."""

        def prepared(sets: Floats) -> Callable[[Floats], Floats]:
            count, trials = sets.shape[:2]
            values = sets.reshape(count * trials, -1)[:, : self.density.width]
            given = (
                None
                if covariates is None
                else np.tile(covariates, (len(values) // len(covariates), 1))
            )
            return self.density.sums(values, given, np.repeat(np.arange(count), trials), True)

        return prepared

    def simulated_sets(self, theta: Floats, x: Floats, rng: np.random.Generator) -> Floats:
        """For each θ, a set of trials from q with the covariates of x, as flat rows."""
        values, covariates = self._parts(x)
        given = None if covariates is None else np.tile(covariates, (len(theta), 1))
        rows = self.density.simulate(np.repeat(theta, len(values), axis=0), rng, given)
        rows = rows if given is None else np.hstack([rows, given])
        return rows.reshape(len(theta), len(values), -1)

    def stray_findings(
        self, posterior: Distribution, x: Floats, rng: np.random.Generator
    ) -> tuple[Finding, ...]:
        """A doubt if a trial lies where there were no simulations to learn q from."""
        present, theta = np.flatnonzero(~failed_rows(x)), posterior.sample(SETTINGS.sets, rng)
        each = np.broadcast_to(theta[:, None], (len(theta), len(present), theta.shape[1]))
        return self.stray_rows(each, x[present], present + 1, rng)

    def stray_rows(
        self, theta: Floats, x: Floats, numbers: np.ndarray, rng: np.random.Generator
    ) -> tuple[Finding, ...]:
        """The same for trials with these numbers, each with its own draws: (draws, trials, d)."""
        values, covariates = self._parts(x)
        stray, what = self.density.unknown(values).any(axis=1), "a value that no simulation had"
        if not stray.any():
            rows = np.concatenate(theta)
            given = None if covariates is None else np.tile(covariates, (len(theta), 1))
            simulated = self.density.simulate(rows, rng, given)
            # A value that is missing for no simulated reason has no term, in either.
            simulated[np.tile(np.isnan(values), (len(theta), 1))] = np.nan
            least = self.density.log_prob(simulated, rows, given).min()
            own = self.density.log_prob(values, theta[:8], covariates).max(axis=0)
            stray, what = own < least - SETTINGS.surprise, "values far from all simulations"
        if not stray.any():
            return ()
        others = f" (as do {stray.sum() - 1:,} more)" * bool(stray.sum() > 1)
        message = (
            f"Row {numbers[stray][0]} has {what}{others}, so the learned likelihood is a guess "
            "there, and one such trial can move the whole posterior."
        )
        advice = "Check that row; if it is right, let the simulator produce such trials too."
        return (Finding("stray-trials", "doubtful", message, advice, subject="both"),)

    def _parts(self, x: ArrayLike) -> tuple[Floats, Floats | None]:
        """The values and the covariates of the trials that are not missing."""
        width, given = self.density.width, self.density.covariates
        rows = np.reshape(
            np.asarray(x, np.float64), (-1, width + (len(given.positive) if given else 0))
        )
        rows = rows[~failed_rows(rows[:, :width])]
        return rows[:, :width], rows[:, width:] if given else None


def sets_likelihood(model: Any, problem: ProblemSpec) -> checks.SetsLikelihood:
    """Any surrogate, for simulated sets of the problem's design."""
    if not isinstance(model, TrialLikelihood):
        return checks.set_by_set(model.log_likelihood)
    table = problem.covariates
    return model.of_sets(None if table is None else table[~failed_rows(problem.x_observed)])
