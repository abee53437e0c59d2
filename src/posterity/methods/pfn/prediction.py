"""A predictor's scaling, and its Riemann distributions in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity import archive
from posterity.arrays import Floats, Seed, as_count, as_floats, generator
from posterity.errors import InputError
from posterity.estimators.compiled import compiled, over_grid
from posterity.estimators.densities.riemann import Bins, equal_mass_borders
from posterity.estimators.scaling import Scaling
from posterity.robust import location_and_scale


@archive.storable("method.pfn.units")
@dataclass(frozen=True, eq=False)
class Units:
    """Tokens are scaled robustly. The target is only standardised, so that bins stay flat."""

    scaling: Scaling
    centre: float
    spread: float

    @classmethod
    def fit(cls, points: Floats) -> "Units":
        centre, spread = location_and_scale(points[:, -1:])
        if not spread[0]:
            raise InputError("tasks always gives the same output, so it has no density")
        return cls(Scaling.fit(points), float(centre[0]), float(spread[0]))

    def tokens(self, points: Floats) -> np.ndarray:
        # One wild value must not swamp the attention. Saved predictors rest on this bound.
        return np.clip(self.scaling.forward(points), -12, 12).astype(np.float32)

    def targets(self, outputs: Floats) -> np.ndarray:
        return np.clip((outputs - self.centre) / self.spread, -1e9, 1e9).astype(np.float32)

    def bins(self, outputs: Floats, count: int) -> tuple[np.ndarray, ...]:
        borders = equal_mass_borders(self.targets(outputs), count)
        edges = self.scaling.forward((self.centre + self.spread * borders)[:, None])[:, -1]
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        return borders, middles.astype(np.float32), widths.astype(np.float32)


def _question(answer: Callable[[Bins, Array], Any]) -> Callable[..., Array]:
    """Compile a method of `Bins` for many queries, each with many values."""

    def batched(borders: Array, log_masses: Array, values: Array) -> Array:
        def one(own: Array, values: Array) -> Array:
            return jax.vmap(partial(answer, Bins(own, borders)))(values)

        return jax.vmap(one)(log_masses, values)

    return compiled(batched)


_log_prob, _to_normal = _question(Bins.log_prob), _question(Bins.to_normal)
_from_normal = _question(Bins.from_normal)
_moments = _question(lambda bins, _: jax.numpy.stack(bins.moments()))


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """A Riemann distribution for each query: a histogram with half-normal tails.

    Values broadcast against the queries, which are in the last axis.
    """

    log_masses: np.ndarray
    borders: np.ndarray
    units: Units

    def __repr__(self) -> str:
        return f"<Prediction at {len(self.log_masses)} points>"

    @property
    def mean(self) -> Floats:
        """For each query."""
        return self.units.centre + self.units.spread * self._moments[0]

    @property
    def sd(self) -> Floats:
        """The standard deviation for each query."""
        return self.units.spread * np.sqrt(self._moments[1])

    def log_prob(self, outputs: ArrayLike) -> Floats:
        """The log density, in the outputs' own units."""
        return self._ask(_log_prob, self._targets(outputs)) - np.log(self.units.spread)

    def cdf(self, outputs: ArrayLike) -> Floats:
        """The probability of a value no greater."""
        return special.ndtr(self._ask(_to_normal, self._targets(outputs)))

    def quantile(self, levels: ArrayLike) -> Floats:
        """The inverse of `cdf`."""
        levels = as_floats(levels, "levels")
        if not np.all((levels > 0) & (levels < 1)):
            raise InputError("levels must lie strictly between 0 and 1")
        return self._at_scores(special.ndtri(levels))

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """(n, queries) draws. Each query's are independent of the others'."""
        shape = as_count(n, "n"), len(self.log_masses)
        return self._at_scores(generator(seed, "prediction").standard_normal(shape))

    @cached_property
    def _moments(self) -> Floats:
        nothing = np.zeros((len(self.log_masses), 1), np.float32)
        return over_grid(partial(_moments, self.borders), self.log_masses, nothing, 64)[:, 0].T

    def _targets(self, outputs: ArrayLike) -> np.ndarray:
        return self.units.targets(as_floats(outputs, "outputs"))

    def _at_scores(self, scores: Floats) -> Floats:
        return self.units.centre + self.units.spread * self._ask(_from_normal, scores)

    def _ask(self, question: Callable[..., Array], values: np.ndarray) -> Floats:
        count = len(self.log_masses)
        if count > 1 and values.shape[-1:] not in ((), (1,), (count,)):
            raise InputError(f"the values have shape {values.shape}, for {count} queries")
        values = values * np.ones(count, np.float32)
        grid = values.reshape(-1, count).T.astype(np.float32)
        found = over_grid(partial(question, self.borders), self.log_masses, grid, 64)
        return np.where(np.isnan(values), np.nan, found.T.reshape(values.shape))
