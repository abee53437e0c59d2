"""The default method: the best one that the problem allows."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from posterity.archive import storable
from posterity.methods.base import Context, Method
from posterity.methods.exact import Exact
from posterity.methods.options import check_estimator
from posterity.results import Fit
from posterity.simulation import ProblemSpec

_HEADROOM = 4
"""The default limit over the first fit's simulations, which allows two doublings."""


@storable("method.auto")
@dataclass(frozen=True)
class Auto(Method):
    """`exact` where the problem has a likelihood, and otherwise the best sequential method.

    Without a likelihood it runs the rounds of `snpe`, fits a posterior and a likelihood estimator
    to the same simulations, and keeps what predicts held-out ones best. With `replicates` or
    `groups` it is `snle`. A stated number of simulations is spent at once. With the default, it
    starts on a quarter, and goes on only if its checks ask for more.

    With an `estimator`, that alone is fitted, to simulations, even where there is a likelihood.
    It learns the posterior. With `replicates` it learns the likelihood of one row instead, unless
    it has no density, or a mapping that is made for a whole dataset.
    """

    estimator: Any = None

    name = "auto"

    def __post_init__(self) -> None:
        check_estimator(self)

    def default_simulations(self, problem: ProblemSpec) -> int:
        if problem.has_likelihood and self.estimator is None:
            return Exact().default_simulations(problem)
        # Only these need JAX.
        from posterity.methods.sequential import population_learner, search, trial_learner

        if problem.member is not None and self.estimator is None:
            return _HEADROOM * population_learner.default_simulations(problem)
        if trial_learner.has_trials(problem) and learns_likelihood(problem, self.estimator):
            return _HEADROOM * trial_learner.default_simulations(problem)
        return _HEADROOM * search.default_simulations(problem)

    def run(self, context: Context) -> Fit:
        if context.problem.has_likelihood and self.estimator is None:
            fit = Exact().run(context)
            return dataclasses.replace(fit, details={"method": Exact.name, **fit.details})
        from posterity.methods.sequential.likelihood_free import likelihood_free_fit
        from posterity.methods.sequential.population_learner import population_fit
        from posterity.methods.sequential.trial_learner import has_trials, trial_fit

        budget = context.runner.remaining
        first = budget if context.stated_budget else budget // _HEADROOM
        if context.problem.member is not None and self.estimator is None:
            return population_fit(context, first)
        of_likelihood = learns_likelihood(context.problem, self.estimator)
        if of_likelihood and has_trials(context.problem):
            return trial_fit(context, first, self.estimator)
        return likelihood_free_fit(context, first, self.estimator, of_likelihood)


def learns_likelihood(problem: ProblemSpec, estimator: Any) -> bool:
    """Whether `auto` trains an estimator of the likelihood, and not one of the posterior."""
    if not problem.replicates or estimator is None:
        return problem.replicates
    from posterity.estimators.mappings import MLP, Additive, Linear

    # Only these mappings can take θ as well as data.
    return estimator.density.has_log_prob and isinstance(estimator.mapping, MLP | Linear | Additive)
