"""An unnormalised density, as a learned ratio to a reference (Hermans et al. 2020).

    ln q(z | x) = ln N(z; μ(x), σ(x)²) + f(z, x).

Against the prior π it gives ln r(θ, x) = ln q(θ | x) − ln π(θ) instead, without ever evaluating π:
a standard normal in θ stands in for it, and f corrects for that too.
"""

from dataclasses import KW_ONLY
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.errors import UnsupportedError
from posterity.estimators.densities.base import Sizes
from posterity.estimators.densities.field import ConditionalField, FieldDensity
from posterity.estimators.densities.smc import tempered_smc
from posterity.estimators.law import SMOOTH, UNNORMALISED
from posterity.estimators.layers import Fixed, Weights, normal_log_pdf, saturated


@final
class Ratio(FieldDensity, name="ratio"):
    """An unnormalised density: a normal one, times a learned ratio (Hermans et al. 2020).

    `logistic` and `generalized-kl` teach it to integrate to about 1; `hyvarinen` leaves its scale
    arbitrary. Draws come from a short tempered SMC, at some 40 evaluations each.

    `RatioClassifier.fit` sets `against_prior`, for the ratio to the prior, and `masked`, for that
    of every subset of the parameters.
    """

    _: KW_ONLY
    against_prior: bool = False
    masked: bool = False

    default_score = "logistic"
    least_draws = 512

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1)
        self._check(self.against_prior or not self.masked, "masked needs against_prior")

    @property
    def offers(self) -> frozenset[str]:
        return frozenset({UNNORMALISED, SMOOTH})

    @property
    def whitens(self) -> bool:
        """Whitening would let a masked parameter leak, so each subset is whitened on its own."""
        return not self.masked

    def _ends(self, dim: int) -> tuple[int, int]:
        """Against the prior, the network also sees θ itself and the mask."""
        return 3 * dim if self.against_prior else dim, 1

    def _more_weights(self, sizes: Sizes) -> dict[str, Weights]:
        if not self.masked:
            return {}
        trust = len(sizes.z) / (len(sizes.z) + sizes.dim)
        correlation = trust * np.corrcoef(sizes.z.T) + (1 - trust) * np.eye(sizes.dim)
        return {"correlation": Fixed(correlation.astype(np.float32))}

    def log_prob(self, p: ConditionalField, z: Array) -> Array:
        if self.against_prior:
            raise UnsupportedError("a ratio against the prior is fitted by RatioClassifier.fit")
        y = (z - p.location) * jnp.exp(-p.log_scale)
        # The learned factor levels off far away, where no reference draw could correct it.
        return (normal_log_pdf(y) - p.log_scale).sum() + p(saturated(y))[0]

    def log_ratio(
        self, p: ConditionalField, z: Array, theta: Array, log_slopes: Array, mask: Array
    ) -> Array:
        """ln r for the entries of θ where `mask` is 1. `log_slopes` holds each ln ∂zᵢ/∂θᵢ."""
        y, log_slopes = (z - p.location) * jnp.exp(-p.log_scale), log_slopes - p.log_scale
        if self.masked and len(mask) > 1:
            correlation = p.weights["correlation"].value
            root = jnp.linalg.cholesky(correlation * jnp.outer(mask, mask) + jnp.diag(1 - mask))
            y = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(mask)), lower=True) @ (y * mask)
            log_slopes -= jnp.log(jnp.diagonal(root))
        of_normals = (0.5 * (theta**2 - y**2) + log_slopes) @ mask
        seen = jnp.concatenate([saturated(y) * mask, saturated(theta) * mask, 2 * mask - 1])
        return of_normals + p(seen)[0]

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def sample(self, p: ConditionalField, noise: Array) -> Array:
        bits = jax.lax.bitcast_convert_type(noise[:2, -1].astype(jnp.float32), jnp.uint32)
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return tempered_smc(jax.vmap(lambda z: self.log_prob(p, z)), noise[:, :-1], key)
