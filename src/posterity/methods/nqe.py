"""Neural quantile estimation (Jia 2024), with broadening to nominal coverage."""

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
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, Fixed, Network, Scored
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.densities import Factor, Quantile
from posterity.estimators.densities.factors import normal_cdf
from posterity.estimators.law import Law
from posterity.estimators.scores import Pinball, Score
from posterity.estimators.training import Rows
from posterity.methods import pairs
from posterity.methods.abc.options import check_choice, check_number
from posterity.methods.base import Context
from posterity.methods.from_pairs import FromPairs, fields_of, fit_keeping_rows
from posterity.results import Fit

_LEVELS = np.array([0.1, 0.5, 0.9])
_FACTORS = 1.02 ** np.arange(71)
_MOST_CASES = 2048
_DEPTH_OF_A_GAP = 3.0
"""How much denser than the stretch between them two modes must be."""


@storable("method.nqe")
@dataclass(frozen=True)
class Nqe(FromPairs):
    """A chain of quantile regressions, broadened until it covers held-out pairs.

    Args:
        estimator: One with a `quantile` density.
        broaden: Whether to stretch each mode about its median, by the least factor at which the
            10%, 50% and 90% credible regions hold as many held-out pairs, to a standard error.
        smoothing: The weight of the penalty on bins that are much denser than their neighbours.
            It multiplies the pinball loss; the paper uses 0.1.
    """

    estimator: Estimator | None = None
    broaden: bool = True
    smoothing: float = 0.0

    name = "nqe"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)
        check_choice(self, "broaden", True, False)
        check_number(self, "smoothing", 0)
        if self.estimator is None:
            return
        if type(self.estimator.density) is not Quantile:
            raise InputError("estimator: nqe needs the density 'quantile'; npe takes any")
        if self.smoothing and not isinstance(self.estimator.score, Pinball):
            raise InputError("smoothing is for the pinball score, and the estimator has another")

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> "QuantileModel":
        estimator = pairs.posterior_estimator(context, self.estimator, density="quantile")
        loss = Scored(_Smoothed(estimator.score, self.smoothing)) if self.smoothing else None
        rng = context.rng("nqe")
        fitted, _, held_out = fit_keeping_rows(context, estimator, theta, x, rng, loss)
        factor = least_broadening(fitted.network, held_out) if self.broaden else 1.0
        return QuantileModel(**fields_of(fitted) | {"network": broadened(fitted.network, factor)})

    def condition(self, model: "QuantileModel", x: Floats, seed: int) -> Fit:
        fit = super().condition(model, x, seed)
        return dataclasses.replace(fit, details={"broadening": model.broadening})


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
        grid, encoded, shape = self._paired(theta, x)
        return _levels(self.network, encoded, self.targets.encode(grid)).reshape(shape)


def least_broadening(network: Network, held_out: Rows) -> float:
    """The least factor that brings the coverage of encoded pairs up to nominal, up to 4."""
    theta, x = (held_out[name][:_MOST_CASES] for name in ("theta", "x"))
    wanted = _LEVELS - np.sqrt(_LEVELS * (1 - _LEVELS) / len(x))
    for factor in _FACTORS:
        levels = _levels(broadened(network, factor), x, theta[:, None])
        if np.all((levels <= _LEVELS).mean(axis=0) >= wanted):
            break
    return float(factor)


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
    widths = jnp.diff(knots)
    beside = jnp.pad(widths, 1, constant_values=jnp.inf)
    peaks = jnp.maximum(jax.lax.cummin(widths), jax.lax.cummin(widths, reverse=True))
    return (widths > beside[:-2]) & (widths >= beside[2:]) & (widths > _DEPTH_OF_A_GAP * peaks)


def _levels(network: Network, x: np.ndarray, theta: np.ndarray) -> Floats:
    within = over_grid(partial(_within_modes, Packed.of(network)), x, theta, 512)
    scores = special.ndtri(np.clip(within, 1e-7, 1 - 1e-7))
    return special.chdtr(network.dim, np.square(scores).sum(axis=-1))


@compiled
def _within_modes(packed: Packed, x: Array, theta: Array) -> Array:
    """Each conditional CDF value, rescaled to run from 0 to 1 across its mode."""
    network = packed.unpack()
    levels = np.float32(network.density.probabilities)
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


class _Smoothed(Score):
    """A score times 1 + weight · Σ (ln of each bin's density over what its neighbours allow)₊²."""

    score: Score
    weight: float

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        densities = 1 / (jnp.diff(q.quantiles(z, q.levels, key)) + 1e-7)  # type: ignore[arg-type]
        before, after = densities[:, :-2], densities[:, 2:]
        allowed = jnp.maximum(0.55 * (before + after), 0.8 * jnp.maximum(before, after))
        excess = jax.nn.relu(jnp.log(densities[:, 1:-1] / allowed))
        return self.score.loss(q, z, key) * (1 + self.weight * (excess**2).sum() / len(z))
