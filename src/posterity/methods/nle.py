"""Neural likelihood estimation (Papamakarios et al. 2019), in one round from the prior.

It minimises −E ln q(x | θ) over the pairs, and samples π(θ) · q(xₒ | θ). See `likelihood.py`.
"""

import math
from dataclasses import dataclass
from typing import final

from posterity.archive import storable
from posterity.estimators import Estimator
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.likelihood import NeuralLikelihood, likelihood_estimator
from posterity.methods.options import check_estimator
from posterity.simulation.datasets import Pairs


@final
@storable("method.nle")
@dataclass(frozen=True)
class Nle(Amortised):
    """Fit an emulator q(x | θ), and sample with it as the likelihood (Papamakarios et al. 2019).

    It suits few data columns with a complicated posterior, and any number of `replicates`. The
    `estimator` models x given θ. An emulator's error adds up over the replicates.
    """

    estimator: Estimator | None = None

    name = "nle"
    surrogate = single = True

    def __post_init__(self) -> None:
        check_estimator(self)

    def fit(self, pairs: Pairs, context: Context) -> NeuralLikelihood:
        estimator = likelihood_estimator(self.estimator, math.prod(context.problem.x_shape))
        return NeuralLikelihood.fit(estimator, pairs, context, context.rng("likelihood"))
