"""What a density is."""

from dataclasses import dataclass
from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators.law import DRAWS, LOG_DENSITY, QUANTILES, UNNORMALISED, Law
from posterity.estimators.layers import Weights, affine, matrix
from posterity.estimators.parts import Part


@final
@dataclass(frozen=True, eq=False)
class Sizes:
    """What a density may know when it makes its weights."""

    dim: int
    features: int
    pairs: int
    interacts: bool
    """False if the mapping asks that its features enter linearly."""
    z: np.ndarray
    """The training points, for placing bins and intervals."""


class Density(Part):
    """How q(z | x) is represented. z is θ after scaling: at the start, near a standard normal.

    A density of your own needs `size`, `log_prob` and `draw`, written with JAX for one z. It then
    gets `size(dim)` unconstrained numbers p, which are zero when training starts. For weights
    of its own it replaces `init` and `condition` instead of `size`.
    """

    kind: ClassVar[str] = "density"
    default_score: ClassVar[str] = "log"
    has_log_prob: ClassVar[bool] = True
    """Whether a fitted estimator can give a log density, even if training cannot use it."""

    least_draws: ClassVar[int] = 1
    """How many draws for one dataset `sample` needs at once, if they interact."""

    @property
    def offers(self) -> frozenset[str]:
        """The capabilities that scores can ask for, as named in `posterity.estimators.law`."""
        return frozenset({LOG_DENSITY, UNNORMALISED, DRAWS})

    @property
    def has_cdf(self) -> bool:
        """Whether a fitted estimator can give conditional CDFs and quantiles."""
        return QUANTILES in self.offers

    @property
    def whitens(self) -> bool:
        """Whether the linear start may mix the coordinates."""
        return True

    @property
    def numbered(self) -> np.ndarray:
        """The columns that hold the numbers of discrete values, which must stay whole."""
        return np.empty(0, int)

    def size(self, dim: int) -> int:
        raise NotImplementedError(f"{self.name} needs size(dim), or init and condition")

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        """The weights before training: a tree of float32 arrays."""
        return matrix(rng, sizes.features, self.size(sizes.dim), gain=0)

    def condition(self, weights: Weights, features: Array, dim: int) -> Any:
        """p, which is all that depends on the dataset but not on z."""
        return affine(weights, features)

    def log_prob(self, p: Any, z: Array) -> Array:
        raise NotImplementedError(f"{self.name} needs log_prob(p, z)")

    def draw(self, p: Any, noise: Array) -> Array:
        """The z that a standard normal vector of length `dim` leads to."""
        raise NotImplementedError(f"{self.name} needs draw(p, noise)")

    def noise_size(self, dim: int) -> int:
        """How many standard normal numbers `sample` takes for each draw."""
        return dim

    def sample(self, p: Any, noise: Array) -> Array:
        """A draw for each row of noise, by the fastest route: it need not be differentiable."""
        return jax.vmap(lambda row: self.draw(p, row))(noise)

    def law(self, p: Any, dim: int) -> Law:
        return DensityLaw(self, p, dim)


class DensityLaw(Law):
    """A density at one dataset."""

    def __init__(self, density: Any, p: Any, dim: int) -> None:
        self.density, self.p, self.dim = density, p, dim

    def log_prob(self, z: Array) -> Array:
        return self.density.log_prob(self.p, z)

    def draws(self, key: Array, n: int) -> tuple[Array, Array]:
        noise = jax.random.normal(key, (n, self.dim))
        return jax.vmap(lambda row: self.density.draw(self.p, row))(noise), jnp.full(n, 1 / n)

    def sample(self, noise: Array) -> Array:
        return self.density.sample(self.p, noise)
