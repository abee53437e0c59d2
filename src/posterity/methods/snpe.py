"""Truncated sequential neural posterior estimation (Deistler et al. 2022), with a soft edge.

Rounds close in on the posterior (`sequential/search.py`). The last draws from a tempered proposal g
and fits q(θ | x) by the plain score, and the answer is q(θ | xₒ) π(θ) / g(θ).
"""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context, Method
from posterity.methods.options import check_choice, check_count, check_estimator, check_number
from posterity.methods.sequential import search
from posterity.methods.sequential.posterior_learner import PosteriorLearner
from posterity.methods.structure import DataReading
from posterity.results import Fit
from posterity.simulation import ProblemSpec

_PLENTY = 200_000
"""From here on, a compiled model's simulations cost far less than training on them."""


@storable("method.snpe")
@dataclass(frozen=True)
class Snpe(Method):
    """`npe` in rounds that close in on the observation, after Deistler et al. (2022).

    The fit is valid near the observation only, and a mode that the first rounds miss stays lost.

    The last three options spend simulations to save training. They suit any fast simulator, with
    some 200,000 simulations or more. By default they are on for a compiled model with that many,
    and otherwise off. The run's details say what was used.

    Args:
        estimator: In place of the default network.
        rounds: How many, the last included. By default they end when the proposal has settled.
        nearest: The share of each round that is trained on, chosen by the distance of its data
            from the observation: 0.25 if on, and 1 if off.
        light: Whether to train a smaller network, for a set number of steps. It also sees learned
            sums of squares, which carry noise scales. It is not for use with `estimator`.
        refine: Whether an extra round, with a longer fit, places the last proposal. It is not for
            use with `rounds`.
    """

    estimator: Estimator | None = None
    rounds: int | None = None
    nearest: float | None = None
    light: bool | None = None
    refine: bool | None = None

    name = "snpe"

    def __post_init__(self) -> None:
        check_estimator(self)
        check_count(self, "rounds", 2)
        check_choice(self, "light", None, True, False)
        check_choice(self, "refine", None, True, False)
        if self.nearest is not None:
            check_number(self, "nearest", 0.01, 1)
        if self.light and self.estimator is not None:
            raise InputError("light and estimator both choose the network; give one")
        if self.refine and self.rounds is not None:
            raise InputError("refine adds a round to those that settle, so leave out rounds")

    def default_simulations(self, problem: ProblemSpec) -> int:
        return search.default_simulations(problem)

    def learner(self, context: Context, simulations: int) -> PosteriorLearner:
        """With the options that were left open chosen for this many simulations."""
        on = context.problem.compiled and simulations >= _PLENTY
        return PosteriorLearner(
            context,
            self.estimator,
            nearest=self.nearest or (0.25 if on else 1.0),
            light=on and self.estimator is None if self.light is None else self.light,
            refine=on and self.rounds is None if self.refine is None else self.refine,
        )

    def run(self, context: Context) -> Fit:
        simulations = context.runner.remaining
        # These choose a flat network, or measure a distance between the values themselves.
        is_flat = self.light or self.nearest is not None
        reading = DataReading.of(context, self.estimator, 0 if is_flat else simulations)
        method = dataclasses.replace(self, estimator=reading.estimator)
        learner = method.learner(reading.context, simulations)
        fit = learner.fit(learner.focus(simulations, self.rounds))
        return reading.restored(dataclasses.replace(fit, details=learner.details))
