"""A likelihood ratio for single simulations, which adds up over replicates."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, with_last_axis
from posterity.errors import InputError
from posterity.methods.learning import pairs
from posterity.methods.learning.ratio_classifier import RatioClassifier
from posterity.methods.learning.regions import Region
from posterity.methods.learning.surrogates import surrogate_fit
from posterity.priors import Prior
from posterity.results import Finding, Fit

_PAIRS_AT_ONCE = 2**18


@storable("learned-ratio")
@dataclass(frozen=True, eq=False)
class LearnedRatio:
    """What `nre` learns. Data x are one summarised simulation, or rows of independent ones.

    It is taken against the prior, not against the θ that survived, so it counts failures in.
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
        scores = self.classifier.log_ratio(theta, x)
        return self._total(scores[:, None], np.broadcast_to(theta, (len(scores), self.prior.dim)))

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The sum of `log_ratio` over the rows of x, for each row of θ."""
        theta, rows = self._points(theta), self._rows(x)
        total, parts = np.zeros(len(theta)), 1 + len(rows) * len(theta) // _PAIRS_AT_ONCE
        for part in np.array_split(rows, min(len(rows), parts)):
            grid = np.broadcast_to(theta, (len(part), *theta.shape))
            total += self._total(self.classifier.log_ratio(grid, part).T, theta)
        return total

    def posterior(self, x: Floats, seed: Seed, deadline: float | None = None) -> Fit:
        region, rows = Region(self.prior), self._rows(x)
        log_likelihood = partial(self.log_likelihood, x=rows)
        return surrogate_fit(region, log_likelihood, seed, self.findings, len(rows), deadline)

    def tested(self, theta: Floats, x: Floats, rng: np.random.Generator) -> Self:
        """With the finding of calibration on pairs that it has not seen."""
        x = self.classifier.answerable(x)
        finding = checks.ratio_calibration(self.log_ratio, theta, x, rng, self.prior.names)
        return dataclasses.replace(self, findings=(finding,))

    def _total(self, scores: Floats, theta: Floats) -> Floats:
        """The log likelihood of each θ, from its row of the classifier's scores."""
        return scores.sum(axis=1)

    def _points(self, theta: ArrayLike) -> Floats:
        return with_last_axis(theta, self.prior.names).reshape(-1, self.prior.dim)

    def _rows(self, x: ArrayLike) -> Floats:
        if not len(rows := pairs.present_rows(x, self.classifier.inputs.shape)):
            raise InputError("x holds no values")
        return rows
