"""Neural posterior estimation (Papamakarios and Murray 2016), in one round from the prior."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.options import check_estimator
from posterity.results import Fit
from posterity.simulation import Shards
from posterity.simulation.gaps import hidden_values, without

_BLOCK = 50_000
_MOST_PASSES = 20
_PAIRS_A_STEP, _STEPS = 50, (6000, 40_000)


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

    def train(self, context: Context) -> Fitted:
        return self._fit(context, None)[0]

    def run(self, context: Context) -> Fit:
        observed = context.problem.x_observed
        fitted, simulated = self._fit(context, observed)
        return with_simulations(self.condition(fitted, observed, context.seed), context, simulated)

    def _fit(self, context: Context, observed: Floats | None) -> tuple[Fitted, Floats]:
        """The estimator and some of its simulations. Only the gaps of `observed` are looked at."""
        if context.problem.replicates:
            shards = Shards()
            shards.append(*pairs.prior_pairs(context, any_size=observed is None))
        else:
            shards = context.runner.prior_shards(pairs.affordable_datasets(context))
        theta, x = shards[0]
        pairs.require_survivors(x)
        hidden = hidden_values(x, observed)
        steps = int(np.clip(context.runner.spent / _PAIRS_A_STEP, *_STEPS))
        estimator = pairs.posterior_estimator(
            context, self.estimator, training=Training(max_steps=steps)
        )
        prior, rng, deadline = context.problem.prior, context.rng("npe"), context.deadline
        if len(shards) == 1:
            fitted = estimator.fit(theta, without(x, hidden), prior, rng, deadline=deadline)
        else:
            blocks = ((theta, without(x, hidden)) for theta, x in _blocks(shards))
            fitted = estimator.fit_stream(blocks, prior, rng, deadline=deadline)
        return fitted, x


def _blocks(shards: Shards) -> Iterator[tuple[Floats, Floats]]:
    for _ in range(_MOST_PASSES):
        for theta, x in shards:
            for start in range(0, len(x), _BLOCK):
                yield theta[start : start + _BLOCK], x[start : start + _BLOCK]
