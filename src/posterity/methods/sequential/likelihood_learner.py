"""Rounds that learn the likelihood, for `snle` and `auto`."""

from functools import partial

from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning.likelihoods import (
    Likelihood,
    learned_and_tested,
    likelihood_estimator,
)
from posterity.methods.learning.surrogates import learned_from, rough_draws
from posterity.methods.sequential import rounds
from posterity.methods.sequential.rounds import Batch, Rounds
from posterity.results import Fit

_POWER = 0.4
"""Nothing is divided out of a likelihood, so its last region can be closer than `snpe`'s."""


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
        return learned_from(fit, batch.x, context)

    def _search_round(self, batch: Batch) -> Floats:
        estimator = rounds.hurried(likelihood_estimator(self._own, batch.x))
        observed = self._context.problem.x_observed
        self._model = Likelihood.fit(
            self._context, estimator, batch.theta, batch.x, self._rng, observed, self._model
        )
        log_likelihood = partial(self._model.log_likelihood, x=observed)
        return rough_draws(batch.region, log_likelihood, rounds.DRAWS, self._rng)
