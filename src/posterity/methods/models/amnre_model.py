"""What `amnre` learns: the ratio and the posterior of any subset of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_unlabelled, generator, with_last_axis
from posterity.errors import InputError, UnsupportedError
from posterity.methods.learning.ratio_classifier import (
    RatioClassifier,
)
from posterity.methods.learning.regions import Region
from posterity.methods.learning.surrogates import surrogate_fit
from posterity.priors import Prior
from posterity.results import Distribution, Finding, Pool, Posterior, Verdict

_PROJECTED_DRAWS = 10_000


@storable("method.amnre.model")
@dataclass(frozen=True, eq=False)
class MarginalRatios:
    """What `amnre` learns. θ holds the parameters in `names`, in that order; by default all."""

    classifier: RatioClassifier
    finding: Finding
    """The calibration of the joint ratio on held-out pairs."""
    held_out: tuple[Floats, Floats] | None
    """Those pairs, which test each marginal when it is asked for. Format 1 did not keep them."""

    @property
    def prior(self) -> Prior:
        return self.classifier.prior

    def log_ratio(
        self, theta: ArrayLike, x: ArrayLike, names: Sequence[str] | None = None
    ) -> Floats:
        """ln p(θ | x) − ln π(θ), for paired rows or for many θ and one dataset."""
        return self.classifier.log_ratio(theta, x, self._columns(names))

    def log_prob(
        self, theta: ArrayLike, x: ArrayLike, names: Sequence[str] | None = None
    ) -> Floats:
        """The ratio times the marginal prior: a density, as near normalised as the fit allows."""
        prior = self._marginal_prior(self._columns(names))
        if prior is None:
            raise UnsupportedError("a joint prior's marginal density is unknown; use marginal()")
        return self.log_ratio(theta, x, names) + prior.log_prob(with_last_axis(theta, prior.names))

    def marginal(self, x: ArrayLike, names: Sequence[str], seed: Seed = 0) -> Posterior:
        """The posterior of the named parameters alone, for one dataset.

        With independent priors, the sampler never sees the other parameters.
        """
        columns, x = self._columns(names), as_unlabelled(x, "x")
        if len(self.classifier.inputs.checked(x)[0]) > 1:
            raise InputError("x holds several datasets; a posterior is for one")
        prior = self._marginal_prior(columns)

        def log_ratio(theta: Floats) -> Floats:
            return self.classifier.log_ratio(theta if prior else theta[:, columns], x, columns)

        tested = self._calibration(columns, seed)
        fit = surrogate_fit(Region(prior or self.prior), log_ratio, seed, [tested])
        found = fit.distribution
        if prior is None:
            draw = partial(_projected, fit.distribution, columns)
            found = Pool(draw(_PROJECTED_DRAWS, generator(seed, "marginal")), draw)
        chosen = tuple(self.prior.names[column] for column in columns)
        return Posterior(found, chosen, prior, x, Verdict(fit.findings), "amnre")

    def _calibration(self, columns: list[int], seed: Seed) -> Finding:
        """Of the ratio of these parameters, which a right joint ratio does not vouch for."""
        if len(columns) == self.prior.dim:
            return self.finding
        if self.held_out is None:
            message = "This file holds no pairs on which to test a marginal."
            return Finding("ratio", "doubtful", message, "Train it again.")
        theta, x = self.held_out
        names = [self.prior.names[column] for column in columns]
        log_ratio = partial(self.log_ratio, names=names)
        return checks.ratio_calibration(log_ratio, theta[:, columns], x, seed, names)

    def _columns(self, names: Sequence[str] | None) -> list[int]:
        known = self.prior.names
        names = known if names is None else [names] if isinstance(names, str) else list(names)
        if not names or len(set(names)) < len(names) or not set(names) <= set(known):
            raise InputError(f"names is {names}; choose different ones of {', '.join(known)}")
        return [known.index(name) for name in names]

    def _marginal_prior(self, columns: list[int]) -> Prior | None:
        if columns == list(range(self.prior.dim)):
            return self.prior
        each = list(self.prior.marginals.items())
        return Prior(dict(each[column] for column in columns)) if each else None


def _projected(whole: Distribution, columns: list[int], n: int, rng: np.random.Generator) -> Floats:
    return whole.sample(n, rng)[:, columns]
