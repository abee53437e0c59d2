"""Arbitrary marginal neural ratio estimation (Rozet and Louppe 2021).

One classifier sees (θ ⊙ b, x, b) for a random mask b, and tells true pairs from those with θ drawn
from the prior. Its logit estimates ln p(θ_b | x) − ln π(θ_b), for any subset b of the parameters.
"""

from dataclasses import dataclass
from functools import partial

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs
from posterity.methods.learning.ratio_classifier import (
    RatioClassifier,
    check_classifier,
)
from posterity.methods.learning.regions import Region
from posterity.methods.learning.surrogates import held_out_count, surrogate_fit
from posterity.methods.models.amnre_model import MarginalRatios
from posterity.results import Fit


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
        check_classifier(self)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> MarginalRatios:
        rng, cut = context.rng("amnre"), len(x) - held_out_count(x)
        estimator = pairs.posterior_estimator(context, self.estimator, density="ratio")
        ratios = RatioClassifier.fit(context, estimator, theta[:cut], x[:cut], rng, masked=True)
        tests = theta[cut:], ratios.answerable(x[cut:])
        finding = checks.ratio_calibration(ratios.log_ratio, *tests, rng, ratios.prior.names)
        return MarginalRatios(ratios, finding, tests)

    def condition(
        self, model: MarginalRatios, x: Floats, seed: int, deadline: float | None = None
    ) -> Fit:
        log_ratio = partial(model.log_ratio, x=x[None])
        return surrogate_fit(Region(model.prior), log_ratio, seed, [model.finding])
