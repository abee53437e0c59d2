"""Neural posterior estimation (Papamakarios and Murray 2016), in one round from the prior.

It minimises −E ln q(θ | x), or another proper score, over pairs with θ ~ π and x ~ p(x | θ). The
minimum is the posterior p(θ | x), for every x at once.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.mappings.structured import Reduced
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import fit_posterior, posterior_estimator
from posterity.methods.options import check_estimator
from posterity.methods.structure import estimator_for, with_structure
from posterity.results import Fit
from posterity.simulation.datasets import Datasets, Pairs

_SIMULATIONS_PER_STEP, _STEPS = 50, (6000, 40_000)
"""More simulations are overfitted later, so the limit on training's steps grows with them."""


@final
@storable("method.npe")
@dataclass(frozen=True)
class Npe(Amortised):
    """Fit q(θ | x) to pairs from the prior (Papamakarios and Murray 2016).

    One fit serves any observation. Where the posterior is a tiny part of the prior, few
    simulations land near the observation and the answer is too wide: use `snpe` there.
    """

    estimator: Estimator | None = None

    name = "npe"

    def __post_init__(self) -> None:
        check_estimator(self)

    def simulate(self, datasets: Datasets, rng: np.random.Generator) -> Pairs:
        return datasets.sharded(rng)

    def fit(self, pairs: Pairs, context: Context) -> Fitted:
        steps = int(np.clip(context.runner.spent / _SIMULATIONS_PER_STEP, *_STEPS))
        estimator = posterior_estimator(context, self.estimator, training=Training(max_steps=steps))
        estimator = estimator_for(estimator, self.estimator is not None, pairs, context)
        return fit_posterior(estimator, pairs, context, context.rng("npe"))

    def extended(self, fit: Fit, model: Fitted, x: Floats, seed: int) -> Fit:
        if not isinstance(mapping := model.inputs.mapping, Reduced):
            return fit
        return with_structure(fit, mapping.structure, mapping.gains)
