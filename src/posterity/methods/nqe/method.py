"""Neural quantile estimation (Jia 2024), with broadening to nominal coverage.

For each parameter, given x and the parameters before it, the quantile Q at the level τ minimises
the pinball loss E (τ − 1[θ < Q]) · (θ − Q). The CDF is interpolated between the quantiles.
"""

import dataclasses
from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Scored
from posterity.estimators.densities import Quantile
from posterity.estimators.law import Law, pinball
from posterity.estimators.scores import Log, Pinball, Score
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import fit_with_rows, posterior_estimator
from posterity.methods.nqe.broadening import QuantileModel, broadened, least_broadening
from posterity.methods.options import check_choice, check_estimator, check_number
from posterity.results import Fit
from posterity.simulation.datasets import Pairs


@final
@storable("method.nqe")
@dataclass(frozen=True)
class Nqe(Amortised):
    """A chain of quantile regressions, broadened until it covers held-out pairs.

    Args:
        estimator: One with a `quantile` density.
        broaden: Whether to stretch each mode about its median, by the least factor at which the
            50%, 70% and 90% credible regions hold as many held-out pairs, to a standard error.
        smoothing: The weight of the penalty on bins that are much denser than their neighbours.
        log_weight: The weight of a log score beside the pinball loss, which alone barely sees the
            shape within a narrow mode, or the tails. The paper has none.
    """

    estimator: Estimator | None = None
    broaden: bool = True
    smoothing: float = 0.1
    log_weight: float = 0.2

    name = "nqe"

    def __post_init__(self) -> None:
        check_estimator(self)
        check_choice(self, "broaden", True, False)
        check_number(self, "smoothing", 0)
        check_number(self, "log_weight", 0)
        if self.estimator is None:
            return
        if type(self.estimator.density) is not Quantile:
            raise InputError("estimator: nqe needs the density 'quantile'; npe takes any")
        is_tuned = (self.smoothing, self.log_weight) != (Nqe.smoothing, Nqe.log_weight)
        if is_tuned and self.estimator.score != Pinball():
            raise InputError("smoothing and log_weight are for an estimator with the pinball score")

    def fit(self, pairs: Pairs, context: Context) -> QuantileModel:
        estimator = posterior_estimator(context, self.estimator, density="quantile")
        score: Score = _RelativePinball(self.smoothing)
        score = score + self.log_weight * Log() if self.log_weight else score
        loss = Scored(score) if estimator.score == Pinball() else None
        fitted, _, held_out = fit_with_rows(estimator, pairs, context, context.rng("nqe"), loss)
        return broadened(fitted, least_broadening(fitted, held_out) if self.broaden else 1.0)

    def extended(self, fit: Fit, model: QuantileModel, x: Floats, seed: int) -> Fit:
        return dataclasses.replace(fit, details={"broadening": model.broadening})


class _RelativePinball(Score):
    """Each factor's pinball loss in units of its own spread, so that a narrow one counts as much.

    No gradient passes through the spread, so the minimum is the plain pinball loss's. Its logarithm
    is added so that held-out losses compare fairly between steps.
    """

    smoothing: float

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        levels = jnp.asarray(q.levels)
        quantiles = q.quantiles(z, q.levels, key)  # type: ignore[arg-type]
        losses = pinball(levels, quantiles, z[:, None]).mean(axis=1)
        if self.smoothing:
            losses *= 1 + self.smoothing * _roughness(quantiles)
        expected = jax.lax.stop_gradient(quantiles @ (levels - 0.5) / len(levels)) + 1e-6
        return (losses / expected + jnp.log(expected)).sum()


def _roughness(quantiles: Array) -> Array:
    """Σ (ln of each bin's density over what its neighbours allow)₊², for each factor."""
    densities = 1 / (jnp.diff(quantiles) + 1e-7)
    before, after = densities[:, :-2], densities[:, 2:]
    # A bin may exceed its neighbours' mean by a tenth, or reach four fifths of the denser one.
    allowed = jnp.maximum(0.55 * (before + after), 0.8 * jnp.maximum(before, after))
    return (jax.nn.relu(jnp.log(densities[:, 1:-1] / allowed)) ** 2).sum(axis=1)
