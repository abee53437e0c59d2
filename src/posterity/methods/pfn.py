"""Prior-data fitted networks (Müller et al. 2021): inference in one forward pass of a transformer.

`Pfn` gives a problem's parameter posterior. `train_predictor` does the paper's other job: the
posterior predictive at new inputs, for any prior over regression tasks.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.densities import Factor, Riemann
from posterity.estimators.layers import bounded
from posterity.estimators.mappings import MLP, Transformer
from posterity.methods import pairs
from posterity.methods.base import Context
from posterity.methods.from_pairs import FromPairs
from posterity.methods.pfn_predictor import Prediction, Predictor, train_predictor
from posterity.methods.pfn_tasks import GaussianProcessTasks, NeuralNetworkTasks
from posterity.simulation import Problem

__all__ = [
    "GaussianProcessTasks",
    "NeuralNetworkTasks",
    "Pfn",
    "Prediction",
    "Predictor",
    "train_predictor",
]


@storable("method.pfn")
@dataclass(frozen=True)
class Pfn(FromPairs):
    """A transformer reads the observations, and gives a Riemann density for each parameter.

    With `replicates`, each observation is a token and their order cannot matter. A dataset that is
    a table has a token for each row, in order. A flat dataset is a single token, for which
    attention has nothing to do, so it passes through the dense layers alone.

    Args:
        estimator: One in place of that.
    """

    estimator: Estimator | None = None

    name = "pfn"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> Fitted:
        estimator = pairs.posterior_estimator(
            context, self.estimator or _estimator(context.problem)
        )
        prior, rng = context.problem.prior, context.rng("pfn")
        return estimator.fit(theta, x, prior, rng, deadline=context.deadline)


def _estimator(problem: Problem) -> Estimator:
    if problem.x_observed.ndim == 1:
        return Estimator(_Tilted(), MLP())
    # A transformer gains little in its first few hundred steps.
    transformer = Transformer(ordered=not problem.replicates)
    return Estimator(_Tilted(), transformer, training=Training(patience=4))


@storable("method.pfn.density")
class _Tilted(Riemann):
    """Two more outputs move and narrow the whole histogram, which free logits learn slowly."""

    def outputs(self) -> int:
        return self.bins + 2

    def factor(self, raw: Array, own: Array) -> Factor:
        middles = (own[1:] + own[:-1]) / 2
        logits = raw[0] * middles - jnp.expm1(bounded(raw[1], 4.0)) * middles**2 / 2 + 0.3 * raw[2:]
        return super().factor(logits - logits.max(), own)
