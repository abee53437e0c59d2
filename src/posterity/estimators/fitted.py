"""A fitted estimator: NumPy in and out, in the user's units."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity import archive
from posterity.arrays import (
    Floats,
    Seed,
    as_count,
    as_data,
    failed_rows,
    generator,
    paired_parameters,
)
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import held_out, queries
from posterity.estimators.inputs import Inputs, as_pairs
from posterity.estimators.law import QUANTILES
from posterity.estimators.network import Network
from posterity.estimators.queries import NetworkDensity, ScaledDensity
from posterity.estimators.schedule import History
from posterity.estimators.scores import Log, Score
from posterity.estimators.scores.base import as_score
from posterity.estimators.targets import Targets
from posterity.priors import Prior
from posterity.rejection import rejection_sample
from posterity.results import Conditioned, Posterior

_DRAWS_AT_ONCE = 2**17
"""Bounds the memory."""
_MOST_PROPOSALS = 200
"""For each draw. A fit with less of its mass inside the prior's support is not to be believed."""
_MASS_DRAWS = 2048
"""They estimate that mass to about 1%."""


class AbstractFitted(ABC):
    """q(θ | x) in the user's units: the scaling and the prior, around a `ScaledDensity`."""

    if TYPE_CHECKING:  # A dataclass would take real properties for the defaults of its fields.

        @property
        def network(self) -> Network: ...
        @property
        def inputs(self) -> Inputs: ...
        @property
        def targets(self) -> Targets: ...

    @property
    @abstractmethod
    def scaled(self) -> ScaledDensity:
        """The density that every answer comes from."""

    def __repr__(self) -> str:
        mapping = getattr(self.inputs.mapping, "structure", self.network.mapping.name)
        parts = f"{self.network.density.name}, {mapping}"
        return f"<{type(self).__name__} estimator of {', '.join(self.names)} ({parts})>"

    @property
    def prior(self) -> Prior | None:
        return self.targets.prior

    @property
    def names(self) -> tuple[str, ...]:
        return self.targets.names

    def as_data(self, x: Any) -> Floats:
        """Datasets as an array. Any labels are matched to those of the training data."""
        return self.inputs.mapping.encoding.stacked(x, self.inputs.axes)

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """(m, n, d) draws for m datasets, or (n, d) for one without a leading axis."""
        encoded, single = self.inputs.checked(x)
        n, rng = as_count(n, "n"), generator(seed, "estimator")
        theta = self.draw(encoded, n, rng)
        if self.leaks:
            for index in np.flatnonzero(~self.targets.supports(theta).all(axis=1)):
                theta[index] = self._within_support(theta[index], encoded[[index]], rng)
        return theta[0] if single else theta

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln q(θ | x) in the user's units; −∞ outside the prior's support."""
        if not self.network.density.has_log_prob:
            raise UnsupportedError(f"a {self.network.density.name} gives draws, but no density")
        grid, encoded, shape = self.paired(theta, x)
        inside = self.targets.supports(grid)
        if not inside.all():
            grid = np.where(inside[..., None], grid, self.targets.decode(np.zeros(grid.shape[-1])))
        values = self.targets.log_prob(partial(self.scaled.log_prob, encoded), grid)
        if self.leaks:
            distinct, back = np.unique(encoded, axis=0, return_inverse=True)
            values -= np.log([self._supported_mass(one[None]) for one in distinct])[back, None]
        return np.where(inside, values, -np.inf).reshape(shape)

    def log_ratio(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln q(θ | x) − ln π(θ): but for a constant, the log likelihood of success with data x."""
        if self.prior is None:
            raise InputError("log_ratio needs an estimator that was fitted with a prior")
        theta = paired_parameters(theta, x, self.names)
        log_prob = self.log_prob(theta, x)
        rows = np.reshape(theta, (-1, len(self.names)))
        log_prior = np.where(log_prob.ravel() > -np.inf, self.prior.log_prob(rows), 0)
        return log_prob - log_prior.reshape(log_prob.shape)

    def to_normal(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """Φ⁻¹ of `cdf`, precise in both tails: a standard normal vector if θ follows q."""
        self._require_quantiles()
        grid, encoded, shape = self.paired(theta, x)
        return self.scaled.to_normal(encoded, self.targets.encode(grid)).reshape(*shape, -1)

    def from_normal(self, scores: ArrayLike, x: ArrayLike) -> Floats:
        """The inverse of `to_normal`."""
        self._require_quantiles()
        grid, encoded, shape = self.paired(scores, x, "scores")
        scaled = self.scaled.from_normal(encoded, grid.astype(np.float32))
        return self.targets.decode(scaled).reshape(*shape, -1)

    def cdf(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The CDF of each parameter given x and the parameters before it, shaped as θ."""
        return special.ndtr(self.to_normal(theta, x))

    def quantile(self, levels: ArrayLike, x: ArrayLike) -> Floats:
        """The inverse of `cdf`: the θ whose conditional CDFs are `levels`."""
        levels = as_data(levels, "levels", names=self.names)
        if not np.all((levels > 0) & (levels < 1)):
            raise InputError("levels must lie strictly between 0 and 1")
        return self.from_normal(special.ndtri(levels), x)

    def features(self, x: ArrayLike) -> Floats:
        """The summaries that the mapping has learned, one row for each dataset."""
        encoded, single = self.inputs.checked(x)
        found = self.ask(queries.features, encoded, np.zeros((len(encoded), 1, 1), np.float32))
        return found[0, 0] if single else found[:, 0]

    def accepts(self, x: ArrayLike) -> np.ndarray:
        """Which datasets it can answer for: those of a kind that training showed."""
        return self.inputs.accepts(self.inputs.batch(x)[0])

    def posterior(self, x: ArrayLike) -> Posterior:
        """The posterior for one dataset. It is unchecked, so its verdict is "doubtful"."""
        encoded, single = self.inputs.checked(x)
        if len(encoded) > 1:
            raise InputError(f"x holds {len(encoded)} datasets; a posterior is for one")
        observed = np.atleast_1d(self.as_data(x))
        observed = observed if single else observed[0]
        return Posterior(Conditioned(self, observed), self.names, self.prior, observed)

    def score(
        self,
        theta: ArrayLike,
        x: ArrayLike,
        score: Score | str | dict[Any, float] = "log",
        seed: Seed = 0,
    ) -> float:
        """The mean of `scores`. Lower is better."""
        return float(np.mean(self.scores(theta, x, score, seed)))

    def scores(
        self,
        theta: ArrayLike,
        x: ArrayLike,
        score: Score | str | dict[Any, float] = "log",
        seed: Seed = 0,
    ) -> Floats:
        """The score of each held-out pair, leaving out failed simulations.

        `log` is in the user's units. The others are in the prior's coordinates in ℝᵈ, or in the
        user's units if there is no prior, and are estimated from draws. `crps`, `pinball` and
        `interval` are summed over the marginals.
        """
        theta, x = as_pairs(theta, x, self.inputs.mapping, self.names, self.inputs.axes)
        theta, x = theta[~failed_rows(x)], x[~failed_rows(x)]
        total, rng = np.zeros(len(theta)), generator(seed, "scores")
        for weight, term in as_score(score).terms:
            held_out.check_can_score(self.network.density, term)
            check_dimension(term, len(self.names))
            if isinstance(term, Log):
                total -= weight * self.log_prob(theta, x)
            elif not isinstance(self.scaled, NetworkDensity):
                raise UnsupportedError(f"{self!r} has only the log score; use posterity.compare")
            else:
                pairs = self.targets.to_real(theta), self.inputs.checked(x)[0]
                total += weight * held_out.losses(
                    self.network, self.targets.scaling, term, *pairs, rng
                )
        return total

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_estimator`."""
        archive.save(path, "estimator", self)

    @property
    def leaks(self) -> bool:
        """Whether `draw` can leave the prior's support, for want of an exact map to ℝᵈ."""
        return self.prior is not None and not self.prior.map_is_exact

    @abstractmethod
    def ask(self, query: Callable[..., Any], x: np.ndarray, values: np.ndarray) -> Floats:
        """A `queries.query` of the network, for m encoded datasets and (m, n, ·) values."""

    def paired(
        self, theta: ArrayLike, x: ArrayLike, argument: str = "theta"
    ) -> tuple[Floats, np.ndarray, tuple[int, ...]]:
        """θ as (m, n, d), the encoded datasets, and the answer's leading shape."""
        theta, dim = paired_parameters(theta, x, self.names, argument), len(self.names)
        if dim == 1 and (theta.ndim == 0 or theta.shape[-1] != 1):
            theta = theta[..., None]
        if theta.shape[-1:] != (dim,) or theta.size == 0 or np.isnan(theta).any():
            raise InputError(
                f"{argument} must have the {dim} parameters in its last axis, and no NaN; "
                f"it has shape {theta.shape}"
            )
        encoded, _ = self.inputs.checked(x)
        if len(encoded) > 1 and theta.size == dim:
            theta = np.broadcast_to(theta.ravel(), (len(encoded), dim))
        if len(encoded) > 1 and theta.shape[:-1][:1] != (len(encoded),):
            raise InputError(
                f"{argument} has shape {theta.shape}, but x has {len(encoded)} datasets"
            )
        return theta.reshape(len(encoded), -1, dim), encoded, theta.shape[:-1]

    def draw(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        """(m, n, d) draws for m encoded datasets, before any rejection."""
        size, theta = max(1, _DRAWS_AT_ONCE // n), np.empty((len(x), n, len(self.names)))
        for i in range(0, len(x), size):
            theta[i : i + size] = self.targets.decode(self.scaled.sample(x[i : i + size], n, rng))
        return theta

    def _require_quantiles(self) -> None:
        if not self.network.density.has_cdf:
            raise UnsupportedError(f"{self.network.density!r} does not offer {QUANTILES}")

    def _within_support(self, theta: Floats, x: np.ndarray, rng: np.random.Generator) -> Floats:
        def propose(size: int) -> Floats:
            more = self.draw(x, size, rng)[0]
            return more[self.targets.supports(more)]

        kept = theta[self.targets.supports(theta)]
        refusal = (
            "nearly all draws for this dataset fall outside the prior's support, so it is probably "
            "unlike every simulation; giving the prior bounds or its own map avoids rejection"
        )
        most = _MOST_PROPOSALS * max(len(theta), queries.BLOCK)
        more = rejection_sample(propose, len(theta) - len(kept), refusal, most=most)
        return np.concatenate([kept, more])

    def _supported_mass(self, x: np.ndarray) -> float:
        inside = self.targets.supports(self.draw(x, _MASS_DRAWS, generator(0, "mass")))
        return max(inside.mean(), 0.5 / _MASS_DRAWS)


@final
@archive.storable("estimator.fitted")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted(AbstractFitted):
    """q(θ | x), as `Estimator.fit` returns it.

    x is one dataset or a batch of m. Where a method takes θ too, θ has one row for each dataset,
    shape (m, n, d) for n rows each, or any leading shape if there is one dataset. One θ also goes
    with every dataset of a batch.
    """

    network: Network
    inputs: Inputs
    targets: Targets
    salt: int
    """Decides which pairs are held out. A warm start keeps it, so that they stay held out."""
    history: History = dataclasses.field(default_factory=History)

    @cached_property
    def scaled(self) -> NetworkDensity:
        return NetworkDensity(self.network)

    def ask(self, query: Callable[..., Any], x: np.ndarray, values: np.ndarray) -> Floats:
        """A `queries.query` of the network, for m encoded datasets and (m, n, ·) values."""
        return self.scaled.ask(query, x, values)

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone: a copy in another process puts its own arrays on its device."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def trained(self, network: Network, history: History) -> "Fitted":
        """This estimator with a network that `train` returned."""
        return dataclasses.replace(self, network=network, history=history)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Wrapper(AbstractFitted):
    """A method's model around a `Fitted`, whose scaling it shares and whose questions it answers.

    Its `scaled` is `self.fitted.scaled`, or a `ScaledDensity` of its own.
    """

    fitted: Fitted

    @property
    def network(self) -> Network:
        return self.fitted.network

    @property
    def inputs(self) -> Inputs:
        return self.fitted.inputs

    @property
    def targets(self) -> Targets:
        return self.fitted.targets

    @property
    def history(self) -> History:
        return self.fitted.history

    def ask(self, query: Callable[..., Any], x: np.ndarray, values: np.ndarray) -> Floats:
        return self.fitted.ask(query, x, values)


def check_dimension(score: Score, dim: int) -> None:
    for _, term in score.terms:
        if dim < term.least_dim:
            raise InputError(f"the {term.name} score needs at least {term.least_dim} parameters")
