"""What `nqe` learns: quantiles whose modes are broadened, and their credible levels."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Fitted, Fixed, Network
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.densities import Factor, Quantile
from posterity.estimators.densities.factors import normal_cdf
from posterity.estimators.training import Rows

_LEVELS = np.array([0.5, 0.7, 0.9])
_FACTORS = 1.02 ** np.arange(71)
_MOST_CASES = 2048
_DEPTH_OF_A_GAP = 5.0
"""How much denser than the stretch between them two modes must be."""


@storable("method.nqe.model")
@dataclass(frozen=True, eq=False, repr=False)
class QuantileModel(Fitted):
    """A fitted estimator that also knows its broadening and its credible levels."""

    @property
    def broadening(self) -> float:
        """The factor by which each mode was stretched; 1 if the fit needed none."""
        return float(self.network.weights["density"]["own"].value[0])

    def credible_level(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The level of the smallest credible region that holds θ, without drawing.

        It is the χ² CDF of θ's squared normal scores, each taken within its own mode.
        """
        grid, encoded, shape = self.paired(theta, x)
        return _levels(self.network, encoded, self.targets.encode(grid)).reshape(shape)


def least_broadening(network: Network, held_out: Rows) -> float:
    """The least factor that brings the coverage of encoded pairs up to nominal, or else nearest."""
    theta, x = (held_out[name][:_MOST_CASES] for name in ("theta", "x"))
    wanted = _LEVELS - np.sqrt(_LEVELS * (1 - _LEVELS) / len(x))
    shortfalls = []
    for factor in _FACTORS:
        levels = _levels(broadened(network, factor), x, theta[:, None])
        shortfalls.append((wanted - (levels <= _LEVELS).mean(axis=0)).max())
        if shortfalls[-1] <= 0:
            break
    return float(_FACTORS[np.argmin(shortfalls)])


def broadened(network: Network, factor: float) -> Network:
    """A quantile network with each mode stretched by `factor`."""
    own = {**network.weights["density"], "own": Fixed(np.full(network.dim, factor, np.float32))}
    density = _Broadened(**dataclasses.asdict(network.density))  # type: ignore[call-overload]
    weights = {**network.weights, "density": own}
    return Network(density, network.mapping, weights, network.fixed_frame)


@storable("method.nqe.density")
class _Broadened(Quantile):
    """Its own weights are the factors. They are not options, so changing them compiles nothing."""

    def knots(self, raw: Array) -> Array:
        knots, factor = super().knots(raw[:-1]), raw[-1]
        modes = jnp.concatenate([jnp.zeros(1), jnp.cumsum(_gaps(knots))])
        together = modes[:, None] == modes
        middles = together @ np.arange(len(knots), dtype=np.float32) / together.sum(axis=1)
        medians = jnp.interp(middles, jnp.arange(len(knots)), knots)
        return jnp.sort(medians + factor * (knots - medians))

    def factor(self, raw: Array, own: Any) -> Factor:
        return super().factor(jnp.append(raw, own), None)


def _gaps(knots: Array) -> Array:
    """Which bins between quantiles separate two modes."""
    # A mode's density is judged over three bins, as one alone may be narrow by chance.
    runs = (knots[3:] - knots[:-3]) / 3
    before = jnp.pad(jax.lax.cummin(runs), (3, 0), constant_values=jnp.inf)[:-1]
    after = jnp.pad(jax.lax.cummin(runs, reverse=True), (0, 3), constant_values=jnp.inf)[1:]
    return jnp.diff(knots) > _DEPTH_OF_A_GAP * jnp.maximum(before, after)


def _levels(network: Network, x: np.ndarray, theta: np.ndarray) -> Floats:
    within = over_grid(partial(_within_modes, Packed.of(network)), x, theta, 512)
    scores = special.ndtri(np.clip(within, 1e-7, 1 - 1e-7))
    return special.chdtr(network.dim, np.square(scores).sum(axis=-1))


@compiled
def _within_modes(packed: Packed, x: Array, theta: Array) -> Array:
    """Each conditional CDF value, rescaled to run from 0 to 1 across its mode."""
    network = packed.unpack()
    levels = np.array(network.density.probabilities, np.float32)
    middles = (levels[1:] + levels[:-1]) / 2

    def of_factor(factor: Any, z: Array) -> Array:
        level, gaps = normal_cdf(factor.to_normal(z)), _gaps(factor.base.knots)
        low = jnp.where(gaps & (middles <= level), middles, 0).max()
        high = jnp.where(gaps & (middles > level), middles, 1).min()
        return (level - low) / (high - low)

    def of_dataset(x: Array, theta: Array) -> Array:
        p = network.law(x).p
        each = jax.vmap(lambda z: jax.vmap(of_factor)(network.density.factors(p, z), z))
        return each(network.inside(theta, x))

    return jax.vmap(of_dataset)(x, theta)
