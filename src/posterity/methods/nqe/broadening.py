"""Broadening (Jia 2024): each mode is stretched about its median until coverage is nominal.

The credible level of θ is χ²_d(Σ Φ⁻¹(Fᵢ)²), where Fᵢ is the conditional CDF of θᵢ within its mode.
It is uniform for a calibrated posterior, and needs no draws.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Fitted, Fixed, ScaledDensity, Wrapper, queries
from posterity.estimators.batches import Rows
from posterity.estimators.densities import Factor
from posterity.estimators.densities.factors import normal_cdf
from posterity.estimators.densities.quantile import QuantileChain


@dataclass(frozen=True)
class BroadeningSettings:
    """The search for the factor."""

    levels: tuple[float, ...] = (0.5, 0.7, 0.9)
    """The credible regions that must cover. Held-out pairs say too little of higher ones."""
    step: float = 1.02
    """Between the factors that are tried: about what the cases can resolve."""
    most: float = 4.0
    """A fit that needs more is wrong, and should fail its checks."""
    most_cases: int = 2048
    """They give each coverage to about 1%."""
    depth_of_a_gap: float = 5.0
    """How much denser than the stretch between them two modes must be. Saved models rest on it."""


SETTINGS = BroadeningSettings()


@final
@storable("method.nqe.model")
@dataclass(frozen=True, eq=False, repr=False)
class QuantileModel(Wrapper):
    """A fitted estimator that also knows its broadening and its credible levels."""

    @property
    def scaled(self) -> ScaledDensity:
        return self.fitted.scaled

    @property
    def broadening(self) -> float:
        """The factor by which each mode was stretched; 1 if the fit needed none."""
        return float(self.network.weights["density"]["own"].value[0])

    def credible_level(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The level of the smallest credible region that holds θ, without drawing.

        It is the χ² CDF of θ's squared normal scores, each taken within its own mode.
        """
        grid, encoded, shape = self.paired(theta, x)
        return _levels(self, encoded, self.targets.encode(grid)).reshape(shape)


def least_broadening(fitted: Fitted, held_out: Rows) -> float:
    """The least factor that brings the coverage of encoded pairs up to nominal, or else nearest."""
    theta, x = (held_out[name][: SETTINGS.most_cases] for name in ("theta", "x"))
    nominal = np.array(SETTINGS.levels)
    wanted = nominal - np.sqrt(nominal * (1 - nominal) / len(x))
    factors = SETTINGS.step ** np.arange(np.log(SETTINGS.most) / np.log(SETTINGS.step))
    shortfalls = []
    for factor in factors:
        levels = _levels(broadened(fitted, factor), x, theta[:, None])
        shortfalls.append((wanted - (levels <= nominal).mean(axis=0)).max())
        if shortfalls[-1] <= 0:
            break
    return float(factors[np.argmin(shortfalls)])


def broadened(fitted: Fitted, factor: float) -> QuantileModel:
    """A fit of quantiles, with each mode stretched by `factor`."""
    network = fitted.network
    own = {**network.weights["density"], "own": Fixed(np.full(network.dim, factor, np.float32))}
    density = _Broadened(**dataclasses.asdict(network.density))  # type: ignore[call-overload]
    weights = {**network.weights, "density": own}
    network = dataclasses.replace(network, density=density, weights=weights)
    return QuantileModel(dataclasses.replace(fitted, network=network))


@final
@storable("method.nqe.density")
class _Broadened(QuantileChain):
    """Its own weights are the factors. They are not options, so changing them compiles nothing."""

    def factor(self, raw: Array, own: Array) -> Factor:
        return self.through(stretched(self.knots(raw), own))


def stretched(knots: Array, factor: Array) -> Array:
    """Quantiles, with each mode stretched about its own median."""
    modes = jnp.concatenate([jnp.zeros(1), jnp.cumsum(_gaps(knots))])
    together = modes[:, None] == modes
    middles = together @ np.arange(len(knots), dtype=np.float32) / together.sum(axis=1)
    medians = jnp.interp(middles, jnp.arange(len(knots)), knots)
    return jnp.sort(medians + factor * (knots - medians))


def _gaps(knots: Array) -> Array:
    """Which bins between quantiles separate two modes."""
    # A mode's density is judged over three bins, as one alone may be narrow by chance.
    runs = (knots[3:] - knots[:-3]) / 3
    before = jnp.pad(jax.lax.cummin(runs), (3, 0), constant_values=jnp.inf)[:-1]
    after = jnp.pad(jax.lax.cummin(runs, reverse=True), (0, 3), constant_values=jnp.inf)[1:]
    return jnp.diff(knots) > SETTINGS.depth_of_a_gap * jnp.maximum(before, after)


def _levels(model: QuantileModel, x: np.ndarray, theta: np.ndarray) -> Floats:
    scores = special.ndtri(np.clip(model.ask(_within_modes, x, theta), 1e-7, 1 - 1e-7))
    return special.chdtr(model.network.dim, np.square(scores).sum(axis=-1))


@queries.query
def _within_modes(network: Any, x: Array, theta: Array) -> Array:
    """Each conditional CDF value, rescaled to run from 0 to 1 across its mode."""
    levels = np.array(network.density.probabilities, np.float32)
    middles, p = (levels[1:] + levels[:-1]) / 2, network.law(x).p

    def of_factor(factor: Any, z: Array) -> Array:
        level, gaps = normal_cdf(factor.to_normal(z)), _gaps(factor.base.knots)
        low = jnp.where(gaps & (middles <= level), middles, 0).max()
        high = jnp.where(gaps & (middles > level), middles, 1).min()
        return (level - low) / (high - low)

    each = jax.vmap(lambda z: jax.vmap(of_factor)(network.density.factors(p, z), z))
    return each(network.inside(theta, x))
