"""The neural likelihood (Papamakarios et al. 2019) of `nle`, `snle`, `auto` and `jana`.

ln p(x | θ) = Σᵢ [ln P(success | θ) + ln q(xᵢ | θ)] over the replicates xᵢ, where the emulator q is
a conditional density fitted to single simulations. Each pattern of missing values has its own.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.estimators import Emulator, Estimator, Training
from posterity.estimators.densities import Autoregressive
from posterity.estimators.inputs import as_simulations
from posterity.methods.base import Context
from posterity.methods.success import SuccessClassifier
from posterity.priors import Prior
from posterity.results import Finding
from posterity.simulation.datasets import FEWEST_PAIRS, Pairs, require_successes
from posterity.simulation.missing import Mask, has_pattern, informative_missing, masked


@dataclass(frozen=True)
class LikelihoodSettings:
    """The default emulator. Its chain has a link for each column, and its cost grows with them."""

    few_columns: int = 12
    """Beyond this many, each link gets the lighter `components` and `width`."""
    components: int = 3
    width: int = 24
    batch_size: int = 256
    training_values: int = 40_000_000
    """Rows times columns over all of training, which keeps its time about constant."""
    steps: tuple[int, int] = (1500, 10_000)
    """The bounds on the steps that this gives."""
    most_patterns: int = 8
    """Each pattern of missing values takes a whole training of its own."""


SETTINGS = LikelihoodSettings()


def likelihood_estimator(own: Estimator | None, columns: int) -> Estimator:
    """The user's `own` estimator, or the default for simulations of this many values."""
    if own is not None:
        return own
    density = Autoregressive()
    if columns > SETTINGS.few_columns:
        density = Autoregressive(SETTINGS.components, width=SETTINGS.width)
    steps = np.clip(SETTINGS.training_values / (SETTINGS.batch_size * columns), *SETTINGS.steps)
    training = Training(max_steps=int(steps), batch_size=SETTINGS.batch_size)
    return Estimator(density, training=training)


def with_pattern(x: Floats, missing: Mask, informative: Mask) -> Mask:
    """Which simulations stand for data that lack these values.

    They must have all the others, and lack those of them whose absence is `informative`.
    """
    return has_pattern(masked(x, missing & ~informative), missing)


def require_pattern(matches: Mask) -> None:
    if matches.sum() < FEWEST_PAIRS:
        raise InputError(
            f"only {matches.sum()} simulations lack just the values that the data lack, "
            "which is too few to learn a likelihood from; use 'npe' or 'snpe'"
        )


@storable("likelihood.part")
@dataclass(frozen=True, eq=False)
class PatternLikelihood:
    """The likelihood of the replicates that lack the same values."""

    missing: Mask
    emulator: Emulator
    success: SuccessClassifier
    """The chance that a simulation succeeds, and has this pattern."""

    def log_likelihood(self, theta: Floats, rows: Floats) -> Floats:
        # Counts repeat often, and each distinct row needs the network only once.
        distinct, counts = np.unique(np.nan_to_num(rows), axis=0, return_counts=True)
        total = len(rows) * self.success.log_prob(theta)
        for count in np.unique(counts):
            total += count * self.emulator.log_likelihood(theta, distinct[counts == count])
        return total

    def calibration(self, theta: Floats, x: Floats, rng: np.random.Generator) -> Finding:
        """The emulator's, on single simulations that it has not seen."""
        emulator, kept = self.emulator, self.emulator.complete(x)
        names = [f"value {index + 1}" for index in np.flatnonzero(emulator.columns)]
        values = x[kept][:, emulator.columns]
        # The network models counts as spread over their cells.
        values += emulator.fitted.targets.steps * rng.uniform(-0.5, 0.5, values.shape)
        given = emulator.features(theta[kept])
        return checks.emulator_calibration(emulator.fitted, given, values, rng, names)


@storable("likelihood")
@dataclass(frozen=True, eq=False)
class NeuralLikelihood:
    """A `Surrogate` p(x | θ), for the patterns of missing values that it was fitted for."""

    parts: tuple[PatternLikelihood, ...]
    findings: tuple[Finding, ...] = ()

    @classmethod
    def fit(
        cls,
        estimator: Estimator,
        pairs: Pairs,
        context: Context,
        rng: np.random.Generator,
        start: "NeuralLikelihood | None" = None,
    ) -> "NeuralLikelihood":
        """Learn from `pairs.singles`, for each pattern among the rows of `pairs.missing`."""
        (theta, x), prior, parts = pairs.singles, context.problem.prior, []
        require_successes(x)
        informative = informative_missing(x)
        for index, missing in enumerate(_patterns(pairs.missing, x.shape[1:])):
            require_pattern(matches := with_pattern(x, missing, informative))
            earlier = None if start is None else start.parts[index].emulator
            emulator = Emulator.fit(
                estimator,
                theta[matches],
                x[matches],
                prior,
                rng,
                observed=np.where(missing, np.nan, 0.0),
                start=earlier,
                rescale=earlier is not None,
                deadline=context.deadline,
            )
            success = SuccessClassifier.fit(theta, matches, context, rng)
            parts.append(PatternLikelihood(missing, emulator, success))
        return cls(tuple(parts))

    @property
    def prior(self) -> Prior:
        return self.parts[0].emulator.prior

    def tested(self, pairs: Pairs, rng: np.random.Generator) -> "NeuralLikelihood":
        """With the findings of calibration on pairs that it has not seen."""
        findings = tuple(part.calibration(*pairs.singles, rng) for part in self.parts)
        return dataclasses.replace(self, findings=findings)

    def log_likelihood(self, theta: Floats, x: ArrayLike) -> Floats:
        """ln p(x | θ) for each row of θ, where x is one simulation or rows of independent ones."""
        if not self.accepts(rows := self._rows(x)):
            raise InputError(
                "these data lack other values than the likelihood was learned for; "
                "run infer on them, or train 'npe' or 'nre', which take missing values"
            )
        total = np.zeros(len(theta))
        for part in self.parts:
            if (own := has_pattern(rows, part.missing)).any():
                total += part.log_likelihood(theta, rows[own])
        return total

    def accepts(self, x: ArrayLike) -> bool:
        """Whether each row of x has a pattern of missing values that it was fitted for."""
        rows = self._rows(x)
        return bool(np.any([has_pattern(rows, part.missing) for part in self.parts], axis=0).all())

    def terms(self, x: Floats) -> int:
        """The distinct rows of x."""
        return len(np.unique(np.nan_to_num(self._rows(x)), axis=0))

    def _rows(self, x: ArrayLike) -> Floats:
        rows = as_simulations(x, self.parts[0].missing.shape, "x")
        return rows[~failed_rows(rows)]


def _patterns(missing: Mask, shape: tuple[int, ...]) -> Mask:
    """The distinct ones among the rows that have any value."""
    rows = missing.reshape(-1, *shape)
    patterns = np.unique(rows[~rows.reshape(len(rows), -1).all(axis=1)], axis=0)
    if not len(patterns):
        raise InputError("observed: every value is missing")
    if len(patterns) > SETTINGS.most_patterns:
        raise InputError(
            f"the replicates have {len(patterns)} patterns of missing values, and a learned "
            f"likelihood takes {SETTINGS.most_patterns}; use 'nre'"
        )
    return patterns
