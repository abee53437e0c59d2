"""Sequential neural posterior estimation, on a softly truncated prior."""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.estimators import Estimator
from posterity.methods.base import Context, Method
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.options import check_count, check_estimator
from posterity.methods.sequential import rounds
from posterity.methods.sequential.posterior_learner import PosteriorLearner, posterior_fit
from posterity.results import Fit
from posterity.simulation import Problem


@storable("method.snpe")
@dataclass(frozen=True)
class Snpe(Method):
    """`npe` in rounds that close in on the observation, after Deistler et al. (2022).

    Each round draws from the prior truncated softly around the last posterior, and trains with
    the plain score. The fit is valid near the observation only, and a mode that the first rounds
    miss stays lost. `rounds` counts the last one too; by default they end when the region has
    settled.
    """

    estimator: Estimator | None = None
    rounds: int | None = None

    name = "snpe"

    def __post_init__(self) -> None:
        check_estimator(self)
        check_count(self, "rounds", 2)

    def default_simulations(self, problem: Problem) -> int:
        return rounds.default_simulations(problem)

    def run(self, context: Context) -> Fit:
        simulations = context.runner.remaining
        learner = PosteriorLearner(context, self.estimator, simulations)
        batch = learner.focus(simulations, self.rounds)
        fit = posterior_fit(context, learner.final(batch.theta, batch.x), batch)
        fit = with_simulations(fit, context, batch.x)
        return dataclasses.replace(fit, details=learner.rounds.details)
