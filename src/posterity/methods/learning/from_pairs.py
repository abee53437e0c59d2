"""What methods share that learn from whole datasets drawn from the prior."""

import dataclasses
from abc import abstractmethod
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Scored, train
from posterity.estimators.training import Loss, Rows
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.results import Fit
from posterity.simulation.gaps import as_observed


class FromPairs(Amortised):
    """`run` trains for the size and the gaps of the observation, and `train` for any."""

    @abstractmethod
    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> Any:
        """The model for these pairs, among which the failed ones are NaN."""

    def train(self, context: Context) -> Any:
        theta, x = pairs.prior_pairs(context, any_size=True)
        pairs.require_survivors(x)
        return self.fit_pairs(context, theta, x)

    def run(self, context: Context) -> Fit:
        observed = context.problem.x_observed
        theta, x = pairs.prior_pairs(context)
        pairs.require_survivors(x)
        model = self.fit_pairs(context, theta, as_observed(x, observed))
        return with_simulations(self.condition(model, observed, context.seed), context, x)


def fit_keeping_rows(
    context: Context,
    estimator: Estimator,
    theta: Floats,
    x: Floats,
    rng: np.random.Generator,
    loss: Loss | None = None,
) -> tuple[Fitted, Rows, Rows]:
    """`estimator.fit`, with the encoded pairs that it trained on and those that it held out."""
    fitted, rows, held_out = estimator.prepare(theta, x, context.problem.prior, rng)
    loss, training = loss or Scored(estimator.score), estimator.training
    found = train(
        fitted.network, loss, rows, held_out, training, seed=rng, deadline=context.deadline
    )
    return fitted.trained(*found), rows, held_out


def fields_of(fitted: Fitted) -> dict[str, Any]:
    """The arguments from which a subclass of `Fitted` is built around it."""
    return {field.name: getattr(fitted, field.name) for field in dataclasses.fields(Fitted)}
