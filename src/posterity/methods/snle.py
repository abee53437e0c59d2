"""Sequential neural likelihood estimation."""

import dataclasses
from dataclasses import dataclass
from functools import partial

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.base import Context, Method
from posterity.methods.learning import pairs
from posterity.methods.learning.likelihoods import (
    Likelihood,
    learned_and_tested,
    likelihood_estimator,
)
from posterity.methods.learning.surrogates import learned_from, rough_draws
from posterity.methods.sequential import rounds
from posterity.methods.sequential.rounds import Batch, Rounds
from posterity.results import Fit
from posterity.simulation import Problem

_MOST_DEFAULT = 200_000
_POWER = 0.4
"""Nothing is divided out of a likelihood, so its last region can be closer than `snpe`'s."""


@storable("method.snle")
@dataclass(frozen=True)
class Snle(Method):
    """`nle` in rounds that close in on the observation (Papamakarios et al. 2019).

    The emulator is believed only in the region that the last rounds simulated. `rounds` counts
    the last one too; by default they end when the region has settled.
    """

    estimator: Estimator | None = None
    rounds: int | None = None

    name = "snle"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)
        rounds.check_rounds(self.rounds)

    def default_simulations(self, problem: Problem) -> int:
        return min(rounds.default_simulations(problem), _MOST_DEFAULT)

    def run(self, context: Context) -> Fit:
        learner = LikelihoodLearner(context, self.estimator)
        fit = learner.fit(learner.focus(context.runner.remaining, self.rounds))
        return dataclasses.replace(fit, details=fit.details | learner.rounds.details)


class LikelihoodLearner:
    """The rounds, with a quick emulator for each that starts from the one before."""

    def __init__(self, context: Context, own: Estimator | None) -> None:
        self._context, self._own, self._rng = context, own, context.rng("search")
        self._model: Likelihood | None = None
        self.rounds = Rounds(context, whole=False)

    def focus(self, simulations: int, count: int | None = None) -> Batch:
        """Spend `simulations` in `count` rounds, and return what the final fit is to learn from."""
        runner = self._context.runner
        end = runner.spent + simulations
        region = self.rounds.search(self._search_round, _POWER, simulations, count)
        return self.rounds.simulate(region, end - runner.spent)

    def fit(self, batch: Batch) -> Fit:
        """The posterior of a likelihood that is learned afresh from this batch."""
        context, observed = self._context, self._context.problem.x_observed
        model = learned_and_tested(context, self._own, batch.theta, batch.x, observed)
        fit = model.posterior(batch.region, observed, context.seed, context.deadline)
        return learned_from(fit, batch.x, context.problem)

    def _search_round(self, batch: Batch) -> Floats:
        estimator = rounds.hurried(likelihood_estimator(self._own, batch.x))
        observed = self._context.problem.x_observed
        self._model = Likelihood.fit(
            self._context, estimator, batch.theta, batch.x, self._rng, observed, self._model
        )
        log_likelihood = partial(self._model.log_likelihood, x=observed)
        return rough_draws(batch.region, log_likelihood, rounds.DRAWS, self._rng)
