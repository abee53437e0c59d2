"""Arbitrary marginal neural ratio estimation (Rozet and Louppe 2021).

One classifier sees (θ ⊙ b, x, b) for a random mask b, and tells true pairs from those with θ drawn
from the prior. Its logit estimates ln p(θ_b | x) − ln π(θ_b), for any subset b of the parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_floats, generator
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs
from posterity.methods.learning.ratio_classifier import (
    RatioClassifier,
    check_classifier,
    with_last_axis,
)
from posterity.methods.learning.surrogates import held_out_count, surrogate_fit
from posterity.methods.sequential.regions import Region
from posterity.priors import Prior
from posterity.results import Distribution, Finding, Fit, Pool, Posterior, Verdict

_PROJECTED_DRAWS = 10_000


@storable("method.amnre")
@dataclass(frozen=True)
class Amnre(FromPairs):
    """One ratio network for the joint posterior and for every marginal of it.

    Marginal ratios do not multiply over replicates, so it learns from whole sets of them.

    Args:
        estimator: One with the density "ratio" and the score "logistic".
    """

    estimator: Estimator | None = None

    name = "amnre"

    def __post_init__(self) -> None:
        check_classifier(self.estimator)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> "MarginalRatios":
        rng, cut = context.rng("amnre"), len(x) - held_out_count(x)
        estimator = pairs.posterior_estimator(context, self.estimator, density="ratio")
        ratios = RatioClassifier.fit(context, estimator, theta[:cut], x[:cut], rng, masked=True)
        tests = theta[cut:], ratios.answerable(x[cut:])
        finding = checks.ratio_calibration(ratios.log_ratio, *tests, rng, ratios.prior.names)
        return MarginalRatios(ratios, finding)

    def condition(self, model: "MarginalRatios", x: Floats, seed: int) -> Fit:
        log_ratio = partial(model.log_ratio, x=x[None])
        return surrogate_fit(Region(model.prior), log_ratio, seed, [model.finding])


@storable("method.amnre.model")
@dataclass(frozen=True, eq=False)
class MarginalRatios:
    """What `amnre` learns. θ holds the parameters in `names`, in that order; by default all."""

    classifier: RatioClassifier
    finding: Finding
    """The calibration of the joint ratio on held-out pairs."""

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
        return self.log_ratio(theta, x, names) + prior.log_prob(with_last_axis(theta, prior.dim))

    def marginal(self, x: ArrayLike, names: Sequence[str], seed: Seed = 0) -> Posterior:
        """The posterior of the named parameters alone, for one dataset.

        With independent priors, the sampler never sees the other parameters.
        """
        columns, x = self._columns(names), as_floats(x, "x")
        if len(self.classifier.inputs.checked(x)[0]) > 1:
            raise InputError("x holds several datasets; a posterior is for one")
        prior = self._marginal_prior(columns)

        def log_ratio(theta: Floats) -> Floats:
            return self.classifier.log_ratio(theta if prior else theta[:, columns], x, columns)

        fit = surrogate_fit(Region(prior or self.prior), log_ratio, seed, [self.finding])
        found = fit.distribution
        if prior is None:
            draw = partial(_projected, fit.distribution, columns)
            found = Pool(draw(_PROJECTED_DRAWS, generator(seed, "marginal")), draw)
        chosen = tuple(self.prior.names[column] for column in columns)
        return Posterior(found, chosen, prior, x, Verdict(fit.findings), "amnre")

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
