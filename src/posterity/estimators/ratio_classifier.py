"""The likelihood-to-evidence ratio, by classification (Hermans et al. 2020).

    r(θ, x) = p(x | θ) / p(x) = p(θ | x) / π(θ)

is the posterior's density relative to the prior. So it is the `ratio` density, trained by a score
whose reference distribution is the prior. Under a random mask b, the same network learns the ratio
of each subset θ_b of the parameters (Rozet and Louppe 2021).

It reads each parameter on its own scale, not through the prior's map to ℝᵈ. That map stretches a
bound out to infinity, where a ratio is poorly learned; and a joint prior's map may mix parameters.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, failed_rows, generator, paired_parameters, with_last_axis
from posterity.errors import InputError
from posterity.estimators import queries
from posterity.estimators.batches import Rows
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.densities import Ratio
from posterity.estimators.estimator import Estimator
from posterity.estimators.fitted import Fitted
from posterity.estimators.inputs import Inputs
from posterity.estimators.law import UNNORMALISED, Law
from posterity.estimators.network import Network
from posterity.estimators.scores import Score
from posterity.estimators.training import train
from posterity.priors import Prior

_PRIOR_DRAWS = 32_768
"""The reference draws are picked from so many, as the prior cannot be called in compiled code."""
_SMALL_BLOCK = 64
"""For an optimiser, which asks for a few points at a time and would mostly pay for padding."""


def check_classifier(estimator: Estimator) -> Ratio:
    """The estimator's density, if the estimator can learn a ratio to the prior."""
    density = estimator.density
    if not (isinstance(density, Ratio) and estimator.score.needs <= {UNNORMALISED}):
        raise InputError(
            "estimator: a ratio to the prior needs the density 'ratio', and a score with a "
            "reference distribution: 'logistic' or 'generalized-kl'"
        )
    return density


@final
@storable("estimator.ratio-classifier")
@dataclass(frozen=True, eq=False)
class RatioClassifier:
    """Its logit is ln p(θ | x) − ln π(θ), which counts in the chance that a simulation fails."""

    fitted: Fitted
    """The network and its scalings."""
    prior: Prior

    @classmethod
    def fit(
        cls,
        estimator: Estimator,
        theta: ArrayLike,
        x: Any,
        prior: Prior,
        seed: Seed = 0,
        *,
        masked: bool = False,
        deadline: float | None = None,
    ) -> "RatioClassifier":
        """Fit `estimator` to pairs from `prior`; if `masked`, for every subset of θ as well."""
        density = check_classifier(estimator)
        density = dataclasses.replace(density, against_prior=True, masked=masked)
        estimator, rng = dataclasses.replace(estimator, density=density), generator(seed, "fit")
        theta = with_last_axis(paired_parameters(theta, x, prior.names), prior.names)
        start, rows, held_out = estimator.prepare(
            prior.to_scale(theta), x, None, rng, names=prior.names
        )
        draws = start.targets.encode_for_training(
            prior.to_scale(prior.sample(_PRIOR_DRAWS, rng)), rng
        )
        loss = _ScoredAgainstPrior(estimator.score, draws, masked)
        task = start.network, loss, rows, held_out, estimator.training
        return cls(start.trained(*train(*task, seed=rng, deadline=deadline)), prior)

    @property
    def inputs(self) -> Inputs:
        return self.fitted.inputs

    def answerable(self, x: Floats) -> Floats:
        """The simulations, failed where they lack a value that training never lacked."""
        return np.where(self.fitted.accepts(x).reshape(-1, *[1] * (x.ndim - 1)), x, np.nan)

    def scores(self, theta: Floats, x: Floats) -> Floats:
        """`log_ratio` for paired rows, and NaN where the simulation failed."""
        scores, living = np.full(len(x), np.nan), ~failed_rows(x)
        if living.any():
            scores[living] = self.log_ratio(theta[living], x[living])
        return scores

    def log_ratio(
        self, theta: ArrayLike, x: ArrayLike, columns: Sequence[int] | None = None
    ) -> Floats:
        """For θ that holds the parameters in `columns`, paired with x as in `Fitted.log_prob`."""
        columns = list(range(self.prior.dim) if columns is None else columns)
        theta = with_last_axis(theta, [self.prior.names[column] for column in columns])
        low, high = self.prior.bounds[columns].T
        outside = ((theta < low) | (theta > high)).any(axis=-1)
        whole = np.tile(self._filler, (*theta.shape[:-1], 1))
        whole[..., columns] = np.where(outside[..., None], self._filler[columns], theta)
        grid, encoded, shape = self.fitted.paired(self.prior.to_scale(whole), x)
        mask = np.isin(np.arange(self.prior.dim), columns).astype(np.float32)
        ask = partial(_log_ratios, self._packed, mask)
        grid, block = self.fitted.targets.encode(grid), queries.BLOCK
        if grid[..., 0].size <= 2 * _SMALL_BLOCK:
            encoded, block = np.repeat(encoded, grid.shape[1], axis=0), _SMALL_BLOCK
            grid = grid.reshape(len(encoded), 1, -1)
        found = over_grid(ask, encoded, grid, block).reshape(shape)
        return np.where(outside, -np.inf, found)

    @cached_property
    def _packed(self) -> Packed:
        return Packed.of(self.fitted.network)

    @cached_property
    def _filler(self) -> Floats:
        """A value for the masked parameters, which the network never reads."""
        return self.prior.sample(1)[0]


@final
class _RelativeLaw(Law):
    """The law of encoded θ at one dataset, by its density relative to the prior."""

    def __init__(self, network: Any, x: Array, mask: Array, prior_draws: Any = None) -> None:
        self.network, self.x, self.mask, self.prior_draws = network, x, mask, prior_draws
        self.dim, self.p = network.dim, network.parameters(x)

    def log_prob(self, z: Array) -> Array:
        white = self.network.inside(z, self.x)
        log_slopes = jnp.log(jnp.diagonal(self.network.whitening.whiten))
        return self.network.density.log_ratio(self.p, white, z, log_slopes, self.mask)

    def reference(self, key: Array, n: int) -> tuple[Array, Callable[[Array], Array]]:
        """The prior, whose density relative to itself is 1."""
        chosen = jax.random.randint(key, (n,), 0, len(self.prior_draws))
        return self.prior_draws[chosen], lambda z: jnp.zeros(())


@compiled
def _log_ratios(packed: Packed, mask: Array, x: Array, theta: Array) -> Array:
    def of_dataset(x: Array, rows: Array) -> Array:
        return jax.vmap(_RelativeLaw(packed.unpack(), x, mask).log_prob)(rows)

    return jax.vmap(of_dataset)(x, theta)


@final
class _ScoredAgainstPrior(eqx.Module):
    """As `Scored`, with the prior as the score's reference."""

    score: Score = eqx.field(static=True)
    prior_draws: np.ndarray
    masked: bool = eqx.field(static=True)

    def __call__(self, network: Network, batch: Rows, key: Array) -> Array:
        def one(theta: Array, x: Array, mask: Array, key: Array) -> Array:
            return self.score.loss(_RelativeLaw(network, x, mask, self.prior_draws), theta, key)

        count, dim = batch["theta"].shape
        keys, masks = jax.random.split(key, count + 1), jnp.ones((count, dim))
        if self.masked and dim > 1:
            masks = random_masks(keys[-1], count, dim)
        return jax.vmap(one)(batch["theta"], batch["x"], masks, keys[:-1])


def random_masks(key: Array, count: int, dim: int) -> Array:
    """Never empty. Small subsets and the whole are the ones most asked for, so they come often."""
    chances = 1 / np.arange(1, dim + 1)
    chances[-1] = max(chances[-1], chances.sum() / 3)
    noise = jax.random.uniform(key, (count, dim + 1))
    sizes = 1 + (noise[:, :1] > np.cumsum(chances)[:-1] / chances.sum()).sum(axis=1, keepdims=True)
    ranks = (noise[:, 1:, None] > noise[:, None, 1:]).sum(axis=2)
    return (ranks < sizes).astype(jnp.float32)
