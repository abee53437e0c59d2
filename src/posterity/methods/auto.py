"""The default method: the best one that the problem allows."""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.methods.base import Context, Method
from posterity.methods.exact import Exact
from posterity.results import Fit
from posterity.simulation import Problem

_HEADROOM = 4


@storable("method.auto")
@dataclass(frozen=True)
class Auto(Method):
    """`exact` where the problem has a likelihood, and otherwise the best sequential method.

    Without a likelihood it focuses as `snpe` does, fits a posterior and a likelihood estimator to
    the same simulations, and keeps what predicts held-out ones best. With `replicates` it is
    `snle`. A stated number of simulations is spent at once. With the default, it starts on a
    quarter, and goes on only if its checks ask for more.
    """

    name = "auto"

    def default_simulations(self, problem: Problem) -> int:
        if problem.has_likelihood:
            return Exact().default_simulations(problem)
        from posterity.methods.sequential import rounds  # Only this path needs JAX.

        return _HEADROOM * rounds.default_simulations(problem)

    def run(self, context: Context) -> Fit:
        if context.problem.has_likelihood:
            fit = Exact().run(context)
            return dataclasses.replace(fit, details={"method": Exact.name, **fit.details})
        from posterity.methods.sequential.likelihood_free import likelihood_free_fit

        budget = context.runner.remaining
        return likelihood_free_fit(
            context, budget if context.stated_budget else budget // _HEADROOM
        )
