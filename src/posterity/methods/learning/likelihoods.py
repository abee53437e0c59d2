"""A likelihood learned from simulations: an emulator of the data, times the chance of data."""

import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.arrays import Floats, Seed
from posterity.errors import InputError
from posterity.estimators import Emulator, Estimator, Training
from posterity.estimators.densities import Autoregressive
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.regions import Region
from posterity.methods.learning.surrogates import held_out_count, surrogate_fit
from posterity.methods.learning.survival import Survival
from posterity.priors import Prior
from posterity.results import Finding, Fit
from posterity.simulation.gaps import as_observed

_MOST_PATTERNS = 8
_TRAINING_VALUES = 40_000_000


def likelihood_estimator(own: Estimator | None, x: Floats) -> Estimator:
    """The user's `own` estimator, or a chain whose cost grows no faster than the data's columns."""
    if own is not None:
        return own
    columns = x[0].size
    density = Autoregressive() if columns <= 12 else Autoregressive(3, width=24)
    steps = int(np.clip(_TRAINING_VALUES / (256 * columns), 1500, 10_000))
    return Estimator(density, training=Training(max_steps=steps, batch_size=256))


@dataclass(frozen=True, eq=False)
class Part:
    """The likelihood of the replicates that lack the same values."""

    lacking: np.ndarray
    emulator: Emulator
    survival: Survival

    def log_likelihood(self, theta: Floats, rows: Floats) -> Floats:
        distinct, counts = np.unique(np.nan_to_num(rows), axis=0, return_counts=True)
        total = len(rows) * self.survival.log_prob(theta)
        for count in np.unique(counts):
            total += count * self.emulator.log_likelihood(theta, distinct[counts == count])
        return total


@dataclass(frozen=True, eq=False)
class Likelihood:
    """p(x | θ), failures included, for datasets with the gaps of the one it was fitted for."""

    parts: tuple[Part, ...]
    findings: tuple[Finding, ...] = ()

    @classmethod
    def fit(
        cls,
        context: Context,
        estimator: Estimator,
        theta: Floats,
        x: Floats,
        rng: np.random.Generator,
        observed: Floats | None = None,
        start: "Likelihood | None" = None,
    ) -> "Likelihood":
        """Learn from single simulations. Only the gaps of `observed` are looked at."""
        pairs.require_survivors(x)
        prior, deadline, parts = context.problem.prior, context.deadline, []
        for index, lacking in enumerate(_patterns(observed, x.shape[1:])):
            like = np.where(lacking, np.nan, 0.0)
            matches = pairs.lack_just(as_observed(x, like), lacking)
            if matches.sum() < pairs.FEWEST_PAIRS:
                raise InputError(
                    f"only {matches.sum()} simulations lack just the values that the data lack, "
                    "which is too few to learn a likelihood from; use 'npe' or 'snpe'"
                )
            earlier = None if start is None else start.parts[index].emulator
            options = {"rescale": earlier is not None, "deadline": deadline}
            emulator = Emulator.fit(
                estimator,
                theta[matches],
                x[matches],
                prior,
                rng,
                observed=like,
                start=earlier,
                **options,
            )
            survival = Survival.fit(prior, theta, matches, rng, deadline)
            parts.append(Part(lacking, emulator, survival))
        return cls(tuple(parts))

    def tested(self, theta: Floats, x: Floats, rng: np.random.Generator) -> "Likelihood":
        """With the findings of calibration on pairs that it has not seen."""
        findings = []
        for part in self.parts:
            emulator, kept = part.emulator, part.emulator.complete(x)
            names = [f"value {index + 1}" for index in np.flatnonzero(emulator.columns)]
            values = x[kept][:, emulator.columns]
            # The network models counts as spread over their cells.
            values += emulator.fitted.targets.steps * rng.uniform(-0.5, 0.5, values.shape)
            real = emulator.prior.to_real(theta[kept])
            findings.append(checks.emulator_calibration(emulator.fitted, real, values, rng, names))
        return dataclasses.replace(self, findings=tuple(findings))

    def log_likelihood(self, theta: Floats, x: ArrayLike) -> Floats:
        """ln p(x | θ) for each row of θ, where x is one dataset or several independent ones."""
        rows = pairs.present_rows(x, self.parts[0].lacking.shape)
        total, left = np.zeros(len(theta)), np.ones(len(rows), bool)
        for part in self.parts:
            own = pairs.lack_just(rows, part.lacking)
            if own.any():
                total += part.log_likelihood(theta, rows[own])
            left &= ~own
        if left.any():
            raise InputError(
                "these data lack other values than the likelihood was learned for; "
                "run infer on them, or train 'npe' or 'nre', which take missing values"
            )
        return total

    @property
    def prior(self) -> Prior:
        return self.parts[0].emulator.prior

    def posterior(
        self, region: Region, x: Floats, seed: Seed, deadline: float | None = None
    ) -> Fit:
        """The posterior for the dataset x, within the region that the simulations came from."""
        rows = len(
            np.unique(np.nan_to_num(pairs.present_rows(x, self.parts[0].lacking.shape)), axis=0)
        )
        log_likelihood = partial(self.log_likelihood, x=x)
        return surrogate_fit(region, log_likelihood, seed, self.findings, rows, deadline)


def learned_and_tested(
    context: Context, own: Estimator | None, theta: Floats, x: Floats, observed: Floats | None
) -> Likelihood:
    """A likelihood from all but the last few pairs, on which it is calibrated."""
    rng, cut = context.rng("likelihood"), len(x) - held_out_count(x)
    estimator = likelihood_estimator(own, x)
    model = Likelihood.fit(context, estimator, theta[:cut], x[:cut], rng, observed)
    return model.tested(theta[cut:], x[cut:], rng)


def _patterns(observed: Floats | None, shape: tuple[int, ...]) -> np.ndarray:
    """The different sets of values that the observed rows lack."""
    if observed is None:
        return np.zeros((1, *shape), bool)
    patterns = np.unique(np.isnan(pairs.present_rows(observed, shape)), axis=0)
    if len(patterns) > _MOST_PATTERNS:
        raise InputError(
            f"the replicates have {len(patterns)} patterns of missing values, and a learned "
            f"likelihood takes {_MOST_PATTERNS}; use 'nre'"
        )
    return patterns
