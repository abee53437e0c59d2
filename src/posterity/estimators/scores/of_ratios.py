"""Scores for unnormalised densities, which contrast θ with draws of a reference distribution.

They take that from `Law.reference`: the linear-Gaussian start in a plain fit, and the prior in a
`RatioClassifier`. Both scores teach the normalising constant too.
"""

from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jax import Array

from posterity.estimators.law import UNNORMALISED, Law
from posterity.estimators.scores.base import Score


class _Contrasted(Score):
    draws: int = 4
    needs: ClassVar[frozenset[str]] = frozenset({UNNORMALISED})
    strictly_proper: ClassVar[bool] = True

    def _log_ratios(self, q: Law, z: Array, key: Array) -> tuple[Array, Array, Array]:
        """ln q(z); ln(q / reference) at z; and the same at draws of the reference."""
        noise, log_reference = q.reference(key, q.draws_for(self.draws))
        points = jnp.concatenate([z[None], noise])
        log_probs = jax.vmap(q.log_prob)(points)
        ratios = log_probs - jax.vmap(log_reference)(points)
        return log_probs[0], ratios[0], ratios[1:]


@final
class Logistic(_Contrasted, name="logistic"):
    """The cross-entropy of telling θ from `draws` of a reference (Gutmann and Hyvärinen 2010).

    Those draws together weigh `odds` times as much as θ. As `odds` grows this becomes
    `generalized-kl`.
    """

    odds: float = 1.0

    def __post_init__(self) -> None:
        self._check_counts(draws=1)
        self._check(0 < self.odds < float("inf"), "odds must be positive")

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        _, at_z, at_noise = self._log_ratios(q, z, key)
        shift = jnp.log(self.odds)
        return jax.nn.softplus(shift - at_z) + self.odds * jax.nn.softplus(at_noise - shift).mean()


@final
class GeneralizedKL(_Contrasted, name="generalized-kl"):
    """−ln q(θ) + ∫q (Miller et al. 2023), with the integral estimated from `draws` of a reference.

    That estimate is noisy where q is much narrower than the reference.
    """

    draws: int = 16

    def __post_init__(self) -> None:
        self._check_counts(draws=1)

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        log_prob, _, at_noise = self._log_ratios(q, z, key)
        return jnp.exp(jnp.minimum(at_noise, 30)).mean() - log_prob
