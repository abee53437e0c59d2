"""Neural ratio estimation, in one round from the prior."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.ratio_classifier import RatioClassifier, check_classifier
from posterity.methods.learning.ratios import LearnedRatio
from posterity.methods.learning.surrogates import held_out_count, learned_from
from posterity.results import Fit
from posterity.simulation.gaps import hidden_values, without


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

    def train(self, context: Context) -> LearnedRatio:
        theta, x = context.runner.from_prior(pairs.affordable_datasets(context, each=1))
        return self._learn(context, theta, x)

    def condition(self, model: LearnedRatio, x: Floats, seed: int) -> Fit:
        return model.posterior(x, seed)

    def run(self, context: Context) -> Fit:
        observed = context.problem.x_observed
        theta, x = context.runner.from_prior(pairs.affordable_datasets(context, each=1))
        lacking = np.isnan(pairs.present_rows(observed, x.shape[1:]))
        # Each simulation stands for one of the observed rows, and lacks what that row lacks.
        turn = context.rng("gaps").integers(len(lacking), size=len(x))
        often_missing = ~hidden_values(x, np.full(x.shape[1:], np.nan))
        x = without(x, lacking[turn] & ~often_missing)
        fit = self._learn(context, theta, x).posterior(observed, context.seed, context.deadline)
        return learned_from(fit, x, context)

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
