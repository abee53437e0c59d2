"""The chance that a simulation gives usable data, as a function of θ."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Training, train
from posterity.estimators.compiled import compiled, over_grid
from posterity.estimators.layers import Weights, affine, deep, matrix, perceptron
from posterity.estimators.scaling import Scaling
from posterity.estimators.training import Rows
from posterity.priors import Prior

_WIDTH, _DEPTH, _BLOCK = 32, 2, 2048
_FEWEST_FAILURES = 3


@storable("survival")
@dataclass(frozen=True, eq=False)
class Survival:
    """A classifier of θ. A likelihood learned from the surviving simulations lacks this factor."""

    prior: Prior
    scaling: Scaling | None = None
    weights: Weights = None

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
        scaling, out = Scaling.fit(u), matrix(rng, _WIDTH, 1, gain=0)
        out[-1] = np.log(survived.sum() / (~survived).sum())
        every = {"u": scaling.forward(u), "sign": np.where(survived, 1.0, -1.0)}
        held = np.arange(len(u)) % 5 == 0
        rows, held_out = ({key: every[key][part] for key in every} for part in (~held, held))
        start = (perceptron(rng, prior.dim, _WIDTH, _DEPTH), out)
        training = Training(max_steps=3000)
        weights, _ = train(start, _loss, rows, held_out, training, seed=rng, deadline=deadline)
        return cls(prior, scaling, weights)

    def log_prob(self, theta: Floats) -> Floats:
        """ln P(survives | θ) for each row."""
        if self.scaling is None:
            return np.zeros(len(theta))
        u = self.scaling.forward(self.prior.to_real(theta)).astype(np.float32)
        ask = partial(_log_survival, self.weights)
        return over_grid(lambda rows, _: ask(rows), u, np.zeros((len(u), 1)), _BLOCK)[:, 0]


def _logits(weights: Weights, u: Array) -> Array:
    return affine(weights[1], deep(weights[0], u))


def _loss(weights: Weights, batch: Rows, key: Array) -> Array:
    return -jax.nn.log_sigmoid(batch["sign"] * _logits(weights, batch["u"])[:, 0])


@compiled
def _log_survival(weights: Weights, u: Array) -> Array:
    return jax.nn.log_sigmoid(_logits(weights, u))
