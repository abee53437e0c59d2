"""Neural ratio estimation (Hermans et al. 2020), in one round from the prior.

The `ratio` density, scored against the prior, learns r(θ, x) = p(x | θ) / p(x) for single
simulations. The posterior is π(θ) ∏ᵢ r(θ, xᵢ), over the replicates i.
"""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, failed_rows, with_last_axis
from posterity.errors import InputError
from posterity.estimators import Estimator, RatioClassifier
from posterity.estimators.inputs import as_simulations
from posterity.estimators.ratio_classifier import check_classifier
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import posterior_estimator
from posterity.methods.options import check_estimator
from posterity.priors import Prior
from posterity.results import Finding
from posterity.simulation.datasets import Pairs, require_successes

_PAIRS_AT_ONCE = 2**18
"""Bounds the memory."""


@final
@storable("method.nre")
@dataclass(frozen=True)
class Nre(Amortised):
    """Learn the likelihood-to-evidence ratio by classification (Hermans et al. 2020), and sample.

    It takes any number of `replicates`, and data too many or too odd for an emulator. The ratio's
    error adds up over the replicates. An `estimator` needs the density "ratio", and the score
    "logistic" or "generalized-kl".
    """

    estimator: Estimator | None = None

    name = "nre"
    surrogate = single = True

    def __post_init__(self) -> None:
        check_ratio_estimator(self)

    def fit(self, pairs: Pairs, context: Context) -> "LearnedRatio":
        return self.fit_ratio(context, pairs.theta, pairs.x, context.rng(self.name))

    def fit_ratio(
        self, context: Context, theta: Floats, x: Floats, rng: np.random.Generator
    ) -> "LearnedRatio":
        """The ratio for these single simulations, before it is tested."""
        estimator = self.estimator or Estimator("ratio", score="logistic")
        return LearnedRatio(fit_classifier(estimator, theta, x, context, rng))


def check_ratio_estimator(method: Amortised) -> None:
    """For the `__post_init__` of a method whose `estimator` learns a ratio to the prior."""
    check_estimator(method)
    if estimator := vars(method)["estimator"]:
        check_classifier(estimator)


def fit_classifier(
    estimator: Estimator,
    theta: Floats,
    x: Floats,
    context: Context,
    rng: np.random.Generator,
    masked: bool = False,
) -> RatioClassifier:
    require_successes(x)
    task = posterior_estimator(context, estimator), theta, x, context.problem.prior
    return RatioClassifier.fit(*task, rng, masked=masked, deadline=context.deadline)


@dataclass(frozen=True, eq=False)
class SummedRatio(ABC):
    """A `Surrogate` that sums a classifier's log ratios over the rows of x.

    The ratio is to the prior, not to the θ whose simulations succeeded, so it counts failures in.
    """

    classifier: RatioClassifier
    findings: tuple[Finding, ...] = ()
    """Its calibration on held-out pairs."""

    @property
    def prior(self) -> Prior:
        return self.classifier.prior

    def log_ratio(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln p(x | θ) − ln p(x), for paired rows."""
        theta = self._points(theta)
        logits = self.classifier.log_ratio(theta, x)
        return self._total(logits[:, None], np.broadcast_to(theta, (len(logits), self.prior.dim)))

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The sum of `log_ratio` over the rows of x, for each row of θ."""
        theta, rows = self._points(theta), self._rows(x)
        total, parts = np.zeros(len(theta)), 1 + len(rows) * len(theta) // _PAIRS_AT_ONCE
        for part in np.array_split(rows, min(len(rows), parts)):
            grid = np.broadcast_to(theta, (len(part), *theta.shape))
            total += self._total(self.classifier.log_ratio(grid, part).T, theta)
        return total

    def terms(self, x: Floats) -> int:
        return len(self._rows(x))

    def tested(self, pairs: Pairs, rng: np.random.Generator) -> Self:
        x = self.classifier.answerable(pairs.x)
        finding = checks.ratio_calibration(self.log_ratio, pairs.theta, x, rng, self.prior.names)
        return dataclasses.replace(self, findings=(finding,))

    @abstractmethod
    def _total(self, logits: Floats, theta: Floats) -> Floats:
        """The log likelihood of each θ, from its row of the classifier's logits."""

    def _points(self, theta: ArrayLike) -> Floats:
        return with_last_axis(theta, self.prior.names).reshape(-1, self.prior.dim)

    def _rows(self, x: ArrayLike) -> Floats:
        rows = as_simulations(x, self.classifier.inputs.shape, "x")
        if failed_rows(rows).all():
            raise InputError("x holds no values")
        return rows[~failed_rows(rows)]


@final
@storable("learned-ratio")
@dataclass(frozen=True, eq=False)
class LearnedRatio(SummedRatio):
    """What `nre` learns. Data x are one summarised simulation, or rows of independent ones."""

    def _total(self, logits: Floats, theta: Floats) -> Floats:
        return logits.sum(axis=1)
