"""Sequential neural likelihood estimation (Papamakarios et al. 2019).

Rounds close in on the posterior (`sequential/search.py`). An emulator q(x | θ) is fitted to the
last of them, and the answer is π(θ) q(xₒ | θ).
"""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context, Method
from posterity.methods.options import check_count, check_estimator
from posterity.methods.sequential import population_learner, search, trial_learner
from posterity.methods.sequential.likelihood_learner import LikelihoodLearner
from posterity.results import Fit
from posterity.simulation import ProblemSpec

_MOST_DEFAULT = 200_000
"""An emulator has a link for each column of the data, so training on more would take long."""


@storable("method.snle")
@dataclass(frozen=True)
class Snle(Method):
    """`nle` in rounds that close in on the observation (Papamakarios et al. 2019).

    The emulator is believed only where the last rounds simulated. `rounds` counts the last one
    too; by default they end when the proposal has settled. With `replicates`, the last simulations
    measure the error of the likelihood's sum over them, and take its shift out.
    """

    estimator: Estimator | None = None
    rounds: int | None = None

    name = "snle"

    def __post_init__(self) -> None:
        check_estimator(self)
        check_count(self, "rounds", 2)

    def default_simulations(self, problem: ProblemSpec) -> int:
        if problem.member is not None and self.estimator is None:
            return population_learner.default_simulations(problem)
        if trial_learner.has_trials(problem):
            return trial_learner.default_simulations(problem)
        return min(search.default_simulations(problem), _MOST_DEFAULT)

    def run(self, context: Context) -> Fit:
        if context.problem.member is not None and self.estimator is None:
            if self.rounds is not None:
                raise InputError("rounds: with groups they end when they settle, so leave it out")
            return population_learner.population_fit(context, context.runner.remaining)
        if trial_learner.has_trials(context.problem):
            trials = trial_learner.TrialLearner(context, self.estimator)
            fit = trials.fit(context.runner.remaining, self.rounds)
            return dataclasses.replace(fit, details=fit.details | trials.details)
        learner = LikelihoodLearner(context, self.estimator)
        fit = learner.fit(learner.focus(context.runner.remaining, self.rounds))
        return dataclasses.replace(fit, details=fit.details | learner.details)
