"""Neural likelihood estimation, in one round from the prior."""

from dataclasses import dataclass

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.likelihoods import Likelihood, learned_and_tested
from posterity.methods.learning.regions import Region
from posterity.methods.learning.surrogates import learned_from
from posterity.methods.options import check_estimator
from posterity.results import Fit


@storable("method.nle")
@dataclass(frozen=True)
class Nle(Amortised):
    """Fit an emulator q(x | θ), and sample with it as the likelihood (Papamakarios et al. 2019).

    It suits few data columns with a complicated posterior, and any number of `replicates`. The
    `estimator` models x given θ. An emulator's error adds up over the replicates.
    """

    estimator: Estimator | None = None

    name = "nle"

    def __post_init__(self) -> None:
        check_estimator(self)

    def train(self, context: Context) -> Likelihood:
        return self._learn(context, None)[0]

    def condition(self, model: Likelihood, x: Floats, seed: int) -> Fit:
        return model.posterior(Region(model.prior), x, seed)

    def run(self, context: Context) -> Fit:
        problem = context.problem
        model, x = self._learn(context, problem.x_observed)
        fit = model.posterior(
            Region(problem.prior), problem.x_observed, context.seed, context.deadline
        )
        return learned_from(fit, x, context)

    def _learn(self, context: Context, observed: Floats | None) -> tuple[Likelihood, Floats]:
        theta, x = context.runner.from_prior(pairs.affordable_datasets(context, each=1))
        model = learned_and_tested(context, self.estimator, theta, x, observed)
        return model, x
