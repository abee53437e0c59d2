"""The prior of a population and of its groups.

On their scales, a group's varying parameters are φ = μ + L η with η standard normal. μ holds the
typical values, and L Lᵀ is their covariance. θ has the population's columns first, and then each
varying parameter's value in every group. In ℝᵈ a group has its η: the non-centred form.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors.block import Block, Mask
from posterity.priors.blocks import Blocks, Entry
from posterity.priors.laws import standard_normal_log_pdf
from posterity.priors.lkj import Correlations
from posterity.priors.scales import Scale
from posterity.priors.varying import Varying

Columns = NDArray[np.intp]
_CORRELATIONS = ""
"""Their key, which no parameter can have."""


class GroupLaw(NamedTuple):
    """The distribution of one group's φ, for each of n populations. φ is (n, varying, groups)."""

    mean: Floats
    """(n, varying, 1)."""
    sd: Floats
    """Likewise."""
    correlation: Floats | None
    """The Cholesky factor of the correlation matrix, unless that is the identity."""

    @property
    def factor(self) -> Floats:
        return self.sd * (
            np.eye(self.sd.shape[1]) if self.correlation is None else self.correlation
        )

    def values(self, eta: Floats) -> Floats:
        return self.mean + self.sd * (eta if self.correlation is None else self.correlation @ eta)

    def standardised(self, phi: Floats) -> Floats:
        """The inverse of `values`."""
        eta = (phi - self.mean) / self.sd
        return eta if self.correlation is None else np.linalg.inv(self.correlation) @ eta


@final
@storable("prior.hierarchy")
@dataclass(frozen=True, eq=False)
class Hierarchy(Block):
    """A prior's dict with `Varying` entries, for groups with these labels."""

    entries: dict[str, Entry | Varying]
    labels: tuple[str, ...] = ()

    @cached_property
    def varying(self) -> dict[str, Varying]:
        return {key: each for key, each in self.entries.items() if isinstance(each, Varying)}

    @cached_property
    def correlated(self) -> Columns:
        """Their places among the varying parameters."""
        return np.flatnonzero([each.correlated for each in self.varying.values()])

    @cached_property
    def correlations(self) -> Correlations | None:
        keys = tuple(key for key, each in self.varying.items() if each.correlated)
        if len(keys) == 1:
            raise InputError(f"only {keys[0]} has correlated=True; a correlation needs two")
        return Correlations(keys) if keys else None

    @cached_property
    def population(self) -> Blocks:
        """The prior of the first columns: all that is not one group's own."""
        entries: dict[str, Entry] = {}
        for key, each in self.entries.items():
            if not isinstance(each, Varying):
                entries[key] = each
            elif f"{key}_sd" in self.entries:
                raise InputError(f"{key}_sd names the spread of {key}; rename your own {key}_sd")
            else:
                entries |= {key: each.typical, f"{key}_sd": each.sd}
        return Blocks(entries | ({_CORRELATIONS: self.correlations} if self.correlations else {}))

    @cached_property
    def population_names(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(self.population.names_by_key.values()))

    @property
    def size(self) -> int:
        """How many columns the population has."""
        return len(self.population_names)

    @property
    def all_names(self) -> tuple[str, ...]:
        own = (f"{key}[{label}]" for key in self.varying for label in self.labels)
        return (*self.population_names, *own)

    @cached_property
    def typical(self) -> Columns:
        """The columns of the typical values. Each spread has the next one."""
        return np.array([self.population.columns[key].start for key in self.varying])

    @cached_property
    def shared(self) -> Columns:
        """The columns of the parameters that are the same in all groups."""
        columns = np.arange(self.size - len(self.correlation_columns))
        return np.setdiff1d(columns, [self.typical, self.typical + 1])

    @cached_property
    def correlation_columns(self) -> Columns:
        return np.arange(self.size)[self.population.columns.get(_CORRELATIONS, slice(0))]

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        """Of one group's values, as its simulator sees them."""
        return tuple(self.population_names[column] for column in self.pooled_columns)

    @cached_property
    def pooled_columns(self) -> Columns:
        """Where θ has those values for the typical group."""
        return np.union1d(self.typical, self.shared)

    @cached_property
    def group_columns(self) -> Columns:
        """Where θ has them for each group, a row each."""
        columns = np.tile(self.pooled_columns, (len(self.labels), 1))
        own = self.size + np.arange(len(self.varying) * len(self.labels))
        columns[:, np.isin(self.pooled_columns, self.typical)] = self._by_group(own[None])[0].T
        return columns

    def law(self, theta: Floats) -> GroupLaw:
        """Of the groups. The population's columns of θ are enough."""
        correlation = None
        if self.correlations is not None:
            correlation = np.tile(np.eye(len(self.varying)), (len(theta), 1, 1))
            own = self.correlations.factor(theta[:, self.correlation_columns])
            correlation[:, self.correlated[:, None], self.correlated] = own
        mean = self.to_scale(theta[:, self.typical, None])
        return GroupLaw(mean, theta[:, self.typical + 1, None], correlation)

    def effects(self, theta: Floats) -> Floats:
        """The groups' φ."""
        return self.to_scale(self._by_group(theta[:, self.size :]))

    def joined(self, population: Floats, phi: Floats) -> Floats:
        """θ, from the population's columns and the groups' φ."""
        return np.hstack([population, self.from_scale(phi).reshape(len(phi), -1)])

    def new_groups(self, population: Floats, rng: np.random.Generator) -> Floats:
        """For each population, the values of one more group, as its simulator sees them."""
        eta = rng.standard_normal((len(population), len(self.varying), 1))
        values = population[:, : self.size].copy()
        values[:, self.typical] = self.from_scale(self.law(population).values(eta))[..., 0]
        return values[:, self.pooled_columns]

    def to_scale(self, values: Floats) -> Floats:
        return self._each("to_scale", values)

    def from_scale(self, phi: Floats) -> Floats:
        return self._each("from_scale", phi)

    def log_stretch(self, phi: Floats) -> Floats:
        return self._each("log_stretch", phi)

    def _each(self, method: str, values: Floats) -> Floats:
        """The varying parameters run along the second axis."""
        own = enumerate(self.varying.values())
        return np.stack([getattr(each, method)(values[:, j]) for j, each in own], axis=1)

    def _by_group(self, columns: np.ndarray) -> np.ndarray:
        return columns.reshape(len(columns), len(self.varying), len(self.labels))

    @property
    def map_is_exact(self) -> bool:
        return self.population.map_is_exact

    @cached_property
    def bounds(self) -> Floats:
        ranges = [each.range for each in self.varying.values()]
        return np.vstack([self.population.bounds, np.repeat(ranges, len(self.labels), axis=0)])

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """A group's value is shown as the typical one is."""
        own = self.population.scales
        shown: list[Scale] = [
            "lin" if each.scale == "lin" else own[column]
            for each, column in zip(self.varying.values(), self.typical, strict=True)
        ]
        return (*own, *(scale for scale in shown for _ in self.labels))

    @cached_property
    def discrete(self) -> Mask:
        return np.pad(self.population.discrete, (0, len(self.bounds) - self.size))

    @cached_property
    def dequantised(self) -> Mask:
        return np.pad(self.population.dequantised, (0, len(self.bounds) - self.size))

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        population = self.population.sample(n, rng)
        eta = rng.standard_normal((n, len(self.varying), len(self.labels)))
        return self.joined(population, self.law(population).values(eta))

    def from_real(self, u: Floats) -> Floats:
        population = self.population.from_real(u[:, : self.size])
        eta = self._by_group(u[:, self.size :])
        return self.joined(population, self.law(population).values(eta))

    @np.errstate(all="ignore")
    def to_real(self, theta: Floats) -> Floats:
        eta = self.law(theta).standardised(self.effects(theta))
        own = self.population.to_real(theta[:, : self.size])
        return np.hstack([own, eta.reshape(len(theta), len(self.bounds) - self.size)])

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        lower, upper = np.tile(self.to_real(theta), (2, 1, 1))
        lower[:, : self.size], upper[:, : self.size] = self.population.cells(theta[:, : self.size])
        return lower, upper

    @np.errstate(all="ignore")
    def log_prob(self, theta: Floats) -> Floats:
        law, phi = self.law(theta), self.effects(theta)
        volume = np.log(np.diagonal(law.factor, axis1=1, axis2=2))[..., None]
        groups = standard_normal_log_pdf(law.standardised(phi)) - volume - self.log_stretch(phi)
        own = self.population.log_prob(theta[:, : self.size])
        return np.fmax(own + groups.sum(axis=(1, 2)), -np.inf)

    def log_prob_real(self, u: Floats) -> Floats:
        own = self.population.log_prob_real(u[:, : self.size])
        return own + standard_normal_log_pdf(u[:, self.size :]).sum(axis=1)
