"""A classifier of successful against failed simulations (Lueckmann et al. 2017).

It estimates P(success | θ) by logistic loss. A likelihood that is learned from the successful
simulations alone lacks this factor: p(x | θ) = P(success | θ) · q(x | θ, success).
"""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Training, train
from posterity.estimators.batches import Rows
from posterity.estimators.layers import Weights
from posterity.estimators.perceptron import Perceptron, outputs, untrained
from posterity.estimators.scaling import Scaling
from posterity.methods.base import Context
from posterity.priors import Prior


@dataclass(frozen=True)
class SuccessSettings:
    """The classifier's network and training."""

    width: int = 32
    depth: int = 2
    steps: int = 3000
    """All three are small beside the emulator's, since the input is only θ and the output a bit."""
    held_out_every: int = 5
    """Twice the usual share is held out, so that it has some failures even where they are rare."""
    fewest_of_a_class: int = 3
    """With fewer failures, or successes, the chance is taken as constant."""


SETTINGS = SuccessSettings()


@storable("survival")
@dataclass(frozen=True, eq=False)
class SuccessClassifier:
    """P(success | θ). Without a network it is constant, and left out."""

    prior: Prior
    scaling: Scaling | None = None
    network: Perceptron | None = None

    @classmethod
    def fit(
        cls, theta: Floats, succeeded: np.ndarray, context: Context, rng: np.random.Generator
    ) -> "SuccessClassifier":
        prior, successes, failures = context.problem.prior, succeeded.sum(), (~succeeded).sum()
        if min(successes, failures) < SETTINGS.fewest_of_a_class:
            return cls(prior)
        u = prior.to_real(theta)
        scaling = Scaling.fit(u)
        every = {"u": scaling.forward(u), "sign": np.where(succeeded, 1.0, -1.0)}
        held = np.arange(len(u)) % SETTINGS.held_out_every == 0
        rows, held_out = ({key: every[key][part] for key in every} for part in (~held, held))
        log_odds = np.log([successes / failures])
        start = untrained(rng, prior.dim, SETTINGS.width, SETTINGS.depth, log_odds)
        training = Training(max_steps=SETTINGS.steps)
        weights, _ = train(
            start, _loss, rows, held_out, training, seed=rng, deadline=context.deadline
        )
        return cls(prior, scaling, Perceptron(weights))

    def log_prob(self, theta: Floats) -> Floats:
        """ln P(success | θ) for each row."""
        if self.scaling is None or self.network is None:
            return np.zeros(len(theta))
        logits = self.network.predict(self.scaling.forward(self.prior.to_real(theta)))
        return special.log_expit(logits[:, 0])


def _loss(weights: Weights, batch: Rows, key: Array) -> Array:
    return -jax.nn.log_sigmoid(batch["sign"] * outputs(weights, batch["u"])[:, 0])
