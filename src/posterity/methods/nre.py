"""Neural ratio estimation, in one round from the prior."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.ratio_classifier import RatioClassifier, check_classifier
from posterity.methods.learning.ratios import LearnedRatio
from posterity.methods.learning.surrogates import held_out_count
from posterity.results import Fit
from posterity.simulation.datasets import Pairs


@storable("method.nre")
@dataclass(frozen=True)
class Nre(Amortised):
    """Learn the likelihood-to-evidence ratio by classification (Hermans et al. 2020), and sample.

    It takes any number of `replicates`, and data too many or too odd for an emulator. The ratio's
    error adds up over the replicates. An `estimator` needs the density "ratio" and the score
    "logistic".
    """

    estimator: Estimator | None = None

    name = "nre"

    def __post_init__(self) -> None:
        check_classifier(self)

    single = True

    def fit(self, pairs: Pairs, context: Context) -> LearnedRatio:
        return self._learn(context, pairs.theta, pairs.x)

    def condition(
        self, model: LearnedRatio, x: Floats, seed: int, deadline: float | None = None
    ) -> Fit:
        return model.posterior(x, seed, deadline)

    def fit_ratio(
        self, context: Context, theta: Floats, x: Floats, rng: np.random.Generator
    ) -> LearnedRatio:
        """The ratio for these single simulations, before it is tested."""
        # A classifier of single simulations has no use for the `set` mapping.
        estimator = pairs.posterior_estimator(context, self.estimator or Estimator("ratio"))
        return LearnedRatio(RatioClassifier.fit(context, estimator, theta, x, rng, masked=False))

    def _learn(self, context: Context, theta: Floats, x: Floats) -> LearnedRatio:
        rng, cut = context.rng(self.name), len(x) - held_out_count(x)
        return self.fit_ratio(context, theta[:cut], x[:cut], rng).tested(theta[cut:], x[cut:], rng)
