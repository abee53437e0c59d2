"""The chance that a simulation gives usable data, as a function of θ."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Training, train
from posterity.estimators.layers import Weights
from posterity.estimators.scaling import Scaling
from posterity.estimators.training import Rows
from posterity.methods.learning.perceptron import Perceptron, outputs, untrained
from posterity.priors import Prior

_WIDTH, _DEPTH = 32, 2
_FEWEST_FAILURES = 3


@storable("survival")
@dataclass(frozen=True, eq=False)
class Survival:
    """A classifier of θ. A likelihood learned from the surviving simulations lacks this factor."""

    prior: Prior
    scaling: Scaling | None = None
    network: Perceptron | None = None

    @classmethod
    def fit(
        cls,
        prior: Prior,
        theta: Floats,
        survived: np.ndarray,
        rng: np.random.Generator,
        deadline: float | None = None,
    ) -> "Survival":
        if min(survived.sum(), (~survived).sum()) < _FEWEST_FAILURES:
            return cls(prior)
        u = prior.to_real(theta)
        scaling, log_odds = Scaling.fit(u), np.log([survived.sum() / (~survived).sum()])
        every = {"u": scaling.forward(u), "sign": np.where(survived, 1.0, -1.0)}
        held = np.arange(len(u)) % 5 == 0
        rows, held_out = ({key: every[key][part] for key in every} for part in (~held, held))
        start = untrained(rng, prior.dim, _WIDTH, _DEPTH, log_odds)
        training = Training(max_steps=3000)
        weights, _ = train(start, _loss, rows, held_out, training, seed=rng, deadline=deadline)
        return cls(prior, scaling, Perceptron(weights))

    def log_prob(self, theta: Floats) -> Floats:
        """ln P(survives | θ) for each row."""
        if self.scaling is None or self.network is None:
            return np.zeros(len(theta))
        logits = self.network.predict(self.scaling.forward(self.prior.to_real(theta)))
        return special.log_expit(logits[:, 0])


def _loss(weights: Weights, batch: Rows, key: Array) -> Array:
    return -jax.nn.log_sigmoid(batch["sign"] * outputs(weights, batch["u"])[:, 0])
