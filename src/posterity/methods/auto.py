"""The default method: the best one that the problem allows."""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.methods import method_class
from posterity.methods.base import Context, Method
from posterity.results import Fit
from posterity.simulation import Problem


@storable("method.auto")
@dataclass(frozen=True)
class Auto(Method):
    """`exact` where the problem has a likelihood, and otherwise `snpe`."""

    name = "auto"

    def default_simulations(self, problem: Problem) -> int:
        return self._chosen(problem).default_simulations(problem)

    def run(self, context: Context) -> Fit:
        chosen = self._chosen(context.problem)
        fit = chosen.run(context)
        return dataclasses.replace(fit, details={"method": chosen.name, **fit.details})

    def _chosen(self, problem: Problem) -> Method:
        return method_class("exact" if problem.has_likelihood else "snpe")()
