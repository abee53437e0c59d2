"""Arbitrary marginal neural ratio estimation (Rozet and Louppe 2021).

One classifier sees (θ ⊙ b, x, b) for a random mask b, and tells true pairs from those with θ drawn
from the prior. Its logit estimates ln p(θ_b | x) − ln π(θ_b), for any subset b of the parameters.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_unlabelled, generator, with_last_axis
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import Estimator, RatioClassifier
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import posterior_estimator
from posterity.methods.nre import check_ratio_estimator, fit_classifier
from posterity.methods.surrogates import sample_surrogate
from posterity.priors import Prior
from posterity.results import Distribution, Finding, Pool, Posterior, Verdict
from posterity.simulation.datasets import Pairs

_PROJECTED_DRAWS = 10_000
"""Those that a saved marginal keeps, if it was sampled along with the other parameters."""


@final
@storable("method.amnre")
@dataclass(frozen=True)
class Amnre(Amortised):
    """One ratio network for the joint posterior and for every marginal of it.

    Marginal ratios do not multiply over replicates, so it learns from whole sets of them.

    Args:
        estimator: One with the density "ratio", and the score "logistic" or "generalized-kl".
    """

    estimator: Estimator | None = None

    name = "amnre"
    surrogate = True

    def __post_init__(self) -> None:
        check_ratio_estimator(self)

    def fit(self, pairs: Pairs, context: Context) -> "MarginalRatios":
        estimator = posterior_estimator(context, self.estimator, density="ratio", score="logistic")
        task = estimator, pairs.theta, pairs.x, context, context.rng(self.name)
        return MarginalRatios(fit_classifier(*task, masked=True))


@final
@storable("method.amnre.model")
@dataclass(frozen=True, eq=False)
class MarginalRatios:
    """What `amnre` learns. θ holds the parameters in `names`, in that order; by default all."""

    classifier: RatioClassifier
    findings: tuple[Finding, ...] = ()
    """The calibration of the joint ratio on held-out pairs."""
    held_out: tuple[Floats, Floats] | None = None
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

    def log_likelihood(self, theta: Floats, x: ArrayLike) -> Floats:
        """The joint `log_ratio` of each row of θ, for one dataset."""
        return self.log_ratio(theta, as_unlabelled(x, "x")[None])

    def terms(self, x: Floats) -> int:
        return 1

    def tested(self, pairs: Pairs, rng: np.random.Generator) -> Self:
        held_out = pairs.theta, self.classifier.answerable(pairs.x)
        finding = checks.ratio_calibration(self.log_ratio, *held_out, rng, self.prior.names)
        return dataclasses.replace(self, findings=(finding,), held_out=held_out)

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
        fit = sample_surrogate(prior or self.prior, log_ratio, seed, tested)
        found = fit.distribution
        if prior is None:
            draw = partial(_projected, fit.distribution, columns)
            found = Pool(draw(_PROJECTED_DRAWS, generator(seed, "marginal")), draw)
        chosen = tuple(self.prior.names[column] for column in columns)
        return Posterior(found, chosen, prior, x, Verdict(fit.findings), "amnre")

    def _calibration(self, columns: list[int], seed: Seed) -> tuple[Finding, ...]:
        """Of the ratio of these parameters, which a right joint ratio does not vouch for."""
        if len(columns) == self.prior.dim:
            return self.findings
        if self.held_out is None:
            message = "This file holds no pairs on which to test a marginal."
            return (Finding("ratio", "doubtful", message, "Train it again."),)
        theta, x = self.held_out
        names = [self.prior.names[column] for column in columns]
        log_ratio = partial(self.log_ratio, names=names)
        return (checks.ratio_calibration(log_ratio, theta[:, columns], x, seed, names),)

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
