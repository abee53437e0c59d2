"""Arbitrary marginal neural ratio estimation (Rozet and Louppe 2021).

One classifier sees (θ ⊙ b, x, b) for a random mask b, and tells true pairs from those with θ drawn
from the prior. Its logit estimates ln p(θ_b | x) − ln π(θ_b), for any subset b of the parameters.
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

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_floats, as_parameters, generator
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import Estimator, Fitted, Network, Training
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.densities import Ratio
from posterity.estimators.mappings.own import as_mapping
from posterity.estimators.training import Rows
from posterity.methods import pairs
from posterity.methods.abc.options import check_count
from posterity.methods.base import Context
from posterity.methods.from_pairs import FromPairs
from posterity.methods.regions import Region
from posterity.methods.surrogates import held_out_count, surrogate_fit
from posterity.priors import Prior
from posterity.results import Finding, Fit, Pool, Posterior, Verdict

_CONTRAST_POOL = 32_768
_PROJECTED_DRAWS = 10_000


@storable("method.amnre")
@dataclass(frozen=True)
class Amnre(FromPairs):
    """One ratio network for the joint posterior and for every marginal of it.

    Marginal ratios do not multiply over replicates, so it learns from whole sets of them.

    Args:
        mapping: How the network reads x; by default "mlp", or "set" for replicates.
        contrasts: How many prior draws stand against each true θ. Together they weigh as much.
        training: The options of the training loop.
    """

    mapping: Any = None
    contrasts: int = 6
    training: Training | None = None

    name = "amnre"

    def __post_init__(self) -> None:
        object.__setattr__(self, "contrasts", self.contrasts or 0)
        check_count(self, "contrasts", 1)
        if self.mapping is not None:
            object.__setattr__(self, "mapping", as_mapping(self.mapping))
        Estimator(training=self.training)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> "MarginalRatios":
        prior, rng, cut = context.problem.prior, context.rng("amnre"), len(x) - held_out_count(x)
        mapping = self.mapping or ("set" if context.problem.replicates else "mlp")
        own = Estimator(_Masked(depth=3), mapping, training=self.training)
        estimator = pairs.posterior_estimator(context, own)
        start = estimator.prepare(theta[:cut], x[:cut], prior, rng).fitted
        loss = _Classifying(start.targets.encode(prior.sample(_CONTRAST_POOL, rng)), self.contrasts)
        options: dict[str, Any] = {"start": start, "loss": loss, "deadline": context.deadline}
        model = MarginalRatios(estimator.fit(theta[:cut], x[:cut], prior, rng, **options))
        refused = ~model.fitted.accepts(x[cut:]).reshape(-1, *[1] * (x.ndim - 1))
        tests = theta[cut:], pairs.without(x[cut:], refused)
        finding = checks.ratio_calibration(model.log_ratio, *tests, rng, prior.names)
        return dataclasses.replace(model, findings=(finding,))

    def condition(self, model: "MarginalRatios", x: Floats, seed: int) -> Fit:
        log_ratio = partial(model.log_ratio, x=x[None])
        return surrogate_fit(Region(model.prior), log_ratio, seed, model.findings)


@storable("method.amnre.model")
@dataclass(frozen=True, eq=False)
class MarginalRatios:
    """What `amnre` learns. θ holds the parameters in `names`, in that order; by default all."""

    fitted: Fitted
    """The network and its scalings. Its own `sample` and `log_prob` do not apply."""
    findings: tuple[Finding, ...] = ()
    """The calibration of the joint ratio on held-out pairs."""

    @property
    def prior(self) -> Prior:
        assert self.fitted.prior is not None
        return self.fitted.prior

    def log_ratio(
        self, theta: ArrayLike, x: ArrayLike, names: Sequence[str] | None = None
    ) -> Floats:
        """ln p(θ | x) − ln π(θ), for paired rows or for many θ and one dataset."""
        columns, theta = self._chosen(theta, names)
        if len(columns) < self.prior.dim and hasattr(
            getattr(self.prior.structure, "source", 0), "to_real"
        ):
            raise UnsupportedError(
                "a prior's own map may mix the parameters, so it has no marginals"
            )
        whole = np.tile(self._filler, (*theta.shape[:-1], 1))
        whole[..., columns] = theta
        grid, encoded, shape = self.fitted._paired(whole, x)
        mask = np.isin(np.arange(self.prior.dim), columns).astype(np.float32)
        ask = partial(_log_ratios, self._packed, mask)
        found = over_grid(ask, encoded, self.fitted.targets.encode(grid), 512).reshape(shape)
        low, high = self.prior.bounds[columns].T
        return np.where(((low <= theta) & (theta <= high)).all(axis=-1), found, -np.inf)

    def log_prob(
        self, theta: ArrayLike, x: ArrayLike, names: Sequence[str] | None = None
    ) -> Floats:
        """The ratio times the marginal prior: a density, as nearly normalised as the fit is good."""
        columns, theta = self._chosen(theta, names)
        prior = self._marginal_prior(columns)
        if prior is None:
            raise UnsupportedError("a joint prior's marginal density is unknown; use marginal()")
        return self.log_ratio(theta, x, names) + prior.log_prob(theta)

    def marginal(self, x: ArrayLike, names: Sequence[str], seed: Seed = 0) -> Posterior:
        """The posterior of the named parameters alone, for one dataset.

        With independent priors, the sampler never sees the other parameters.
        """
        columns, x = self._columns(names), as_floats(x, "x")
        if len(self.fitted.inputs.checked(x)[0]) > 1:
            raise InputError("x holds several datasets; a posterior is for one")
        chosen, prior = tuple(self.prior.names[i] for i in columns), self._marginal_prior(columns)

        def log_ratio(theta: Floats) -> Floats:
            return self.log_ratio(theta[:, columns] if prior is None else theta, x, chosen)

        fit = surrogate_fit(Region(prior or self.prior), log_ratio, seed, self.findings)
        found = fit.distribution
        if prior is None:
            draw = partial(_projected, fit.distribution, columns)
            found = Pool(draw(_PROJECTED_DRAWS, generator(seed, "marginal")), draw)
        return Posterior(found, chosen, prior, x, Verdict(fit.findings), "amnre")

    @cached_property
    def _packed(self) -> Packed:
        return Packed.of(self.fitted.network)

    @cached_property
    def _filler(self) -> Floats:
        """A value for the masked parameters, which the network never reads."""
        return self.prior.sample(1)[0]

    def _columns(self, names: Sequence[str] | None) -> list[int]:
        known = self.prior.names
        names = known if names is None else [names] if isinstance(names, str) else list(names)
        if not names or len(set(names)) < len(names) or not set(names) <= set(known):
            raise InputError(f"names is {names}; choose different ones of {', '.join(known)}")
        return [known.index(name) for name in names]

    def _chosen(self, theta: ArrayLike, names: Sequence[str] | None) -> tuple[list[int], Floats]:
        columns, theta = self._columns(names), as_floats(theta, "theta")
        if len(columns) == 1 and theta.shape[-1:] != (1,):
            theta = theta[..., None]
        return columns, as_parameters(theta, len(columns))

    def _marginal_prior(self, columns: list[int]) -> Prior | None:
        if columns == list(range(self.prior.dim)):
            return self.prior
        each = list(self.prior.marginals.items())
        return Prior(dict(each[column] for column in columns)) if each else None


def _projected(distribution: Any, columns: list[int], n: int, rng: np.random.Generator) -> Floats:
    return distribution.sample(n, rng)[:, columns]


@storable("method.amnre.density")
class _Masked(Ratio):
    """A ratio network that is also told which parameters it sees."""

    @property
    def whitens(self) -> bool:
        """Whitening would let a masked parameter leak into the others."""
        return False

    def _ends(self, dim: int) -> tuple[int, int]:
        return 3 * dim, 1


def _logits(network: Network, x: Array, theta: Array, mask: Array) -> Array:
    """For rows of encoded θ. The network corrects a ratio of independent normals."""
    field = network.law(x).p  # type: ignore[attr-defined]
    y = (network.inside(theta, x) - field.location) * jnp.exp(-field.log_scale)
    stretch = jnp.log(jnp.diagonal(network.frame.whiten)) - field.log_scale
    start = (0.5 * (theta**2 - y**2) + stretch) @ mask
    near = [values * jax.lax.rsqrt(1 + (values / 8) ** 2) * mask for values in (y, theta)]
    seen = jnp.concatenate([*near, jnp.broadcast_to(2 * mask - 1, y.shape)], axis=1)
    return start + field(seen)[:, 0]


@compiled
def _log_ratios(packed: Packed, mask: Array, x: Array, theta: Array) -> Array:
    return jax.vmap(lambda one, rows: _logits(packed.unpack(), one, rows, mask))(x, theta)


class _Classifying(eqx.Module):
    """The cross-entropy under a random mask, which is the same for both classes."""

    prior_draws: np.ndarray
    contrasts: int = eqx.field(static=True)

    def __call__(self, network: Network, batch: Rows, key: Array) -> Array:
        (count, dim), (for_masks, for_contrasts) = batch["theta"].shape, jax.random.split(key)
        chosen = jax.random.randint(
            for_contrasts, (count, self.contrasts), 0, len(self.prior_draws)
        )
        theta = jnp.concatenate([batch["theta"][:, None], self.prior_draws[chosen]], axis=1)
        logits = jax.vmap(partial(_logits, network))(
            batch["x"], theta, _masks(for_masks, count, dim)
        )
        return jax.nn.softplus(-logits[:, 0]) + jax.nn.softplus(logits[:, 1:]).mean(axis=1)


def _masks(key: Array, count: int, dim: int) -> Array:
    """Never empty. Small subsets and the whole are the ones most asked for, so they come often."""
    chances = 1 / np.arange(1, dim + 1)
    chances[-1] = max(chances[-1], chances.sum() / 3)
    noise = jax.random.uniform(key, (count, dim + 1))
    sizes = 1 + (noise[:, :1] > np.cumsum(chances)[:-1] / chances.sum()).sum(axis=1, keepdims=True)
    ranks = (noise[:, 1:, None] > noise[:, None, 1:]).sum(axis=2)
    return (ranks < sizes).astype(jnp.float32)
