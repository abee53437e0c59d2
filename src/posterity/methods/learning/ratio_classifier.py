"""A classifier of true pairs (θ, x) against θ from the prior, for `nre`, `carl` and `amnre`.

It reads each parameter on its own scale, not through the prior's map to ℝᵈ. That map stretches a
bound out to infinity, where a ratio is poorly learned; and a joint prior's map may mix parameters.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows, with_last_axis
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, Network, train
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.densities import Ratio, Sizes
from posterity.estimators.inputs import Inputs
from posterity.estimators.layers import Fixed, Weights
from posterity.estimators.scores import Logistic
from posterity.estimators.training import Rows
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.options import check_estimator
from posterity.priors import Prior

_CONTRAST_POOL = 32_768
_SMALL_BLOCK = 64


def check_classifier(method: Any) -> None:
    """For the `__post_init__` of a method whose `estimator` is such a classifier."""
    check_estimator(method)
    estimator = method.estimator
    if estimator and not (type(estimator.density) is Ratio and type(estimator.score) is Logistic):
        raise InputError(
            "estimator: this method needs the density 'ratio' and the score 'logistic'"
        )


@storable("method.classifier")
@dataclass(frozen=True, eq=False)
class RatioClassifier:
    """Its logit is ln p(θ | x) − ln π(θ), which counts in the chance that a simulation fails."""

    fitted: Fitted
    """The network and its scalings. Its own `sample` and `log_prob` do not apply."""
    prior: Prior

    @classmethod
    def fit(
        cls,
        context: Context,
        estimator: Estimator,
        theta: Floats,
        x: Floats,
        rng: np.random.Generator,
        masked: bool,
    ) -> "RatioClassifier":
        """If `masked`, it learns the ratio of every subset of the parameters too."""
        prior, score = context.problem.prior, estimator.score
        assert isinstance(estimator.density, Ratio) and isinstance(score, Logistic)
        pairs.require_survivors(x)
        density = _Classifier(estimator.density.width, estimator.density.depth, masked)
        estimator = dataclasses.replace(estimator, density=density)
        start, rows, held_out = estimator.prepare(
            prior.to_scale(theta), x, None, rng, names=prior.names
        )
        pool = start.targets.encode(prior.to_scale(prior.sample(_CONTRAST_POOL, rng)))
        loss, training = _CrossEntropy(pool, score.draws, score.odds), estimator.training
        found = train(
            start.network, loss, rows, held_out, training, seed=rng, deadline=context.deadline
        )
        return cls(start.trained(*found), prior)

    @property
    def inputs(self) -> Inputs:
        return self.fitted.inputs

    def answerable(self, x: Floats) -> Floats:
        """Simulations in which those with gaps that training never saw count as failed."""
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
        grid, block = self.fitted.targets.encode(grid), 512
        if grid[..., 0].size <= 2 * _SMALL_BLOCK:
            # An optimiser asks for a few points at a time, and would mostly pay for padding.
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


@storable("method.classifier.density")
class _Classifier(Ratio):
    """A ratio network that is also told which parameters it sees."""

    masked: bool = False

    @property
    def whitens(self) -> bool:
        """Whitening would let a masked parameter leak, so each subset is whitened on its own."""
        return not self.masked

    def _ends(self, dim: int) -> tuple[int, int]:
        return 3 * dim, 1

    def init(self, rng: np.random.Generator, sizes: Sizes) -> Weights:
        trust = len(sizes.z) / (len(sizes.z) + sizes.dim)
        correlation = trust * np.corrcoef(sizes.z.T) + (1 - trust) * np.eye(sizes.dim)
        return super().init(rng, sizes) | {"correlation": Fixed(correlation.astype(np.float32))}


def _logits(network: Network, x: Array, theta: Array, mask: Array) -> Array:
    """For rows of encoded θ. The network corrects a ratio of normals."""
    field = network.law(x).p  # type: ignore[attr-defined]
    y = (network.whiten(theta, x) - field.location) * jnp.exp(-field.log_scale)
    stretch = jnp.log(jnp.diagonal(network.whitening.whiten)) - field.log_scale
    if network.density.masked and len(mask) > 1:  # type: ignore[attr-defined]
        correlation = field.weights["correlation"].value
        root = jnp.linalg.cholesky(correlation * jnp.outer(mask, mask) + jnp.diag(1 - mask))
        y = y * mask @ jax.scipy.linalg.solve_triangular(root, jnp.eye(len(mask)), lower=True).T
        stretch -= jnp.log(jnp.diagonal(root))
    start = (0.5 * (theta**2 - y**2) + stretch) @ mask
    near = [values * jax.lax.rsqrt(1 + (values / 8) ** 2) * mask for values in (y, theta)]
    seen = jnp.concatenate([*near, jnp.broadcast_to(2 * mask - 1, y.shape)], axis=1)
    return start + field(seen)[:, 0]


@compiled
def _log_ratios(packed: Packed, mask: Array, x: Array, theta: Array) -> Array:
    return jax.vmap(lambda one, rows: _logits(packed.unpack(), one, rows, mask))(x, theta)


class _CrossEntropy(eqx.Module):
    """Each true θ stands against prior draws that together weigh `odds` times as much."""

    prior_draws: np.ndarray
    contrasts: int = eqx.field(static=True)
    odds: float = eqx.field(static=True)

    def __call__(self, network: Network, batch: Rows, key: Array) -> Array:
        (count, dim), (for_masks, for_draws) = batch["theta"].shape, jax.random.split(key)
        chosen = jax.random.randint(for_draws, (count, self.contrasts), 0, len(self.prior_draws))
        theta = jnp.concatenate([batch["theta"][:, None], self.prior_draws[chosen]], axis=1)
        is_masked = dim > 1 and network.density.masked  # type: ignore[attr-defined]
        masks = random_masks(for_masks, count, dim) if is_masked else jnp.ones((count, dim))
        logits = jax.vmap(partial(_logits, network))(batch["x"], theta, masks) - np.log(self.odds)
        against = jax.nn.softplus(logits[:, 1:]).mean(axis=1)
        return jax.nn.softplus(-logits[:, 0]) + self.odds * against


def random_masks(key: Array, count: int, dim: int) -> Array:
    """Never empty. Small subsets and the whole are the ones most asked for, so they come often."""
    chances = 1 / np.arange(1, dim + 1)
    chances[-1] = max(chances[-1], chances.sum() / 3)
    noise = jax.random.uniform(key, (count, dim + 1))
    sizes = 1 + (noise[:, :1] > np.cumsum(chances)[:-1] / chances.sum()).sum(axis=1, keepdims=True)
    ranks = (noise[:, 1:, None] > noise[:, None, 1:]).sum(axis=2)
    return (ranks < sizes).astype(jnp.float32)
