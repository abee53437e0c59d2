"""Prior-data fitted networks (Müller et al. 2021): inference in one forward pass of a transformer.

`Pfn` gives a problem's parameter posterior. `train_predictor` does the paper's other job: the
posterior predictive at new inputs, for any prior over regression tasks.
"""

from dataclasses import dataclass

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted
from posterity.estimators.densities import Riemann
from posterity.estimators.mappings import MLP, Transformer
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs
from posterity.methods.models.pfn_prediction import Prediction
from posterity.methods.models.pfn_predictor import Predictor, train_predictor
from posterity.methods.models.pfn_tasks import GaussianProcessTasks, NeuralNetworkTasks
from posterity.methods.options import check_estimator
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
        check_estimator(self)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> Fitted:
        estimator = pairs.posterior_estimator(
            context, self.estimator or _estimator(context.problem, len(x))
        )
        prior, rng = context.problem.prior, context.rng("pfn")
        return estimator.fit(theta, x, prior, rng, deadline=context.deadline)


def _estimator(problem: Problem, datasets: int) -> Estimator:
    if problem.x_observed.ndim == 1:
        return Estimator(Riemann(), MLP())
    # Sets are few for their cost, and the noise of many bins would hide what there is to learn.
    bins = min(max(int(datasets**0.5 / 4), 16), Riemann.bins)
    return Estimator(Riemann(bins), Transformer(ordered=not problem.replicates))
