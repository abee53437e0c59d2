"""SNPE-B: rounds that draw from the last posterior, with a loss weighted back to the prior."""

from dataclasses import dataclass

from posterity.archive import storable
from posterity.arrays import as_count
from posterity.errors import InputError
from posterity.estimators import Estimator, Training
from posterity.estimators.densities import Mixture
from posterity.estimators.mappings import MLP, Sequence
from posterity.methods.base import Context, Method
from posterity.methods.learning import pairs
from posterity.methods.options import check_choice, check_estimator, check_positive
from posterity.methods.sequential.weighted_rounds import WeightedRounds
from posterity.results import Fit


@storable("method.snpe-b")
@dataclass(frozen=True)
class SnpeB(Method):
    """Sequential neural posterior estimation with importance weights (Lueckmann et al. 2017).

    The weights' variance grows quickly with the number of parameters, and the first round fixes
    the scaling. So it suits a few parameters whose posterior is not far narrower than the prior.

    Args:
        estimator: In place of a small mixture density network.
        rounds: How many rounds share the simulations equally.
        prior_share: The part of each later round that is drawn from the prior.
        bandwidth: Of the Gaussian calibration kernel, in robust standard deviations of the round's
            data; None for no kernel.
        weight_sd: Of the first prior over the network's weights; each later round's prior is the
            posterior of the round before. None trains plain weights on all rounds together.
        avoid_failures: Whether a classifier thins out proposals that are likely to fail.
        recurrent: Whether a gated recurrent unit summarises the data, as a series in their first
            axis.
    """

    estimator: Estimator | None = None
    rounds: int = 3
    prior_share: float = 0.2
    bandwidth: float | None = 2.0
    weight_sd: float | None = 1.0
    avoid_failures: bool = True
    recurrent: bool = False

    name = "snpe-b"

    def __post_init__(self) -> None:
        check_estimator(self)
        object.__setattr__(self, "rounds", as_count(self.rounds, "rounds"))
        check_choice(self, "avoid_failures", True, False)
        check_choice(self, "recurrent", True, False)
        check_positive(self, "prior_share", below=1)
        for option in ("bandwidth", "weight_sd"):
            if getattr(self, option) is not None:
                check_positive(self, option)
        if self.recurrent and self.estimator is not None:
            raise InputError(
                "recurrent is for the default estimator; give yours a Sequence mapping"
            )

    def run(self, context: Context) -> Fit:
        size = pairs.affordable_datasets(context) // self.rounds
        if size < pairs.FEWEST_PAIRS:
            raise InputError(f"rounds is {self.rounds}, which leaves a round {size} simulations")
        run = WeightedRounds(self, context, self._estimator(context), context.rng("snpe-b"))
        for _ in range(self.rounds):
            run.add_round(size)
            if context.out_of_time:
                break
        return run.fit()

    def _estimator(self, context: Context) -> Estimator:
        if self.recurrent and context.problem.replicates:
            raise InputError("recurrent is for a series, and replicates have no order")
        mapping = Sequence(recurrent=True, window=1) if self.recurrent else MLP(32, depth=2)
        training = Training(max_steps=4000)
        return pairs.posterior_estimator(
            context, self.estimator, density=Mixture(), mapping=mapping, training=training
        )
