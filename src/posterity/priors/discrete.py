"""Priors of one discrete parameter. Each value maps to a cell of ℝ: see `dequantisation.py`."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, as_floats
from posterity.errors import InputError
from posterity.priors.dequantisation import normal_score, within
from posterity.priors.laws import UnivariateLaw
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale

_MOST_INTEGERS = 1e12
"""With more, float64 cannot tell neighbouring cells apart."""
_ROUNDED_SUM = 0.02
"""How far probabilities that were typed with two digits may miss a sum of one."""


@dataclass(frozen=True, repr=False)
class Discrete(Marginal):
    """A prior on separate values, which are numbered from 0 upwards. `log_prob` is a log mass."""

    is_discrete: ClassVar[bool] = True

    @property
    @abstractmethod
    def count(self) -> int:
        """How many values have any mass."""

    @abstractmethod
    def index(self, theta: Floats) -> Floats:
        """The number of the greatest value at or below θ; −1 if there is none."""

    @abstractmethod
    def value(self, index: Floats) -> Floats:
        """The inverse of `index`."""

    @abstractmethod
    def _log_mass(self, index: Floats) -> Floats: ...

    @abstractmethod
    def _edge(self, index: Floats) -> Floats:
        """Where the cell of each index begins. That of `count` is +∞."""

    @abstractmethod
    def _index_at(self, u: Floats) -> Floats: ...

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        raise TypeError(f"{self} has no continuous law")

    def _check_support(self) -> None:
        if self.count < 2:
            raise InputError(f"{self}: a parameter needs at least two possible values")
        if self.parameter_scale != "lin":
            raise InputError(f"{self}: a discrete parameter has no log scale")

    @cached_property
    def support(self) -> tuple[float, float]:
        low, high = self.value(np.array([0.0, self.count - 1])).tolist()
        return low, high

    def _inside(self, index: Floats) -> Floats:
        return np.clip(np.nan_to_num(index), 0, self.count - 1)

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        index, unknown = self._inside(self.index(theta)), np.where(np.isnan(theta), np.nan, 0)
        return self._edge(index) + unknown, self._edge(index + 1) + unknown

    def to_real(self, theta: Floats) -> Floats:
        """The median of θ's cell."""
        return within(*self.cells(theta), 0.5)

    def from_real(self, u: Floats) -> Floats:
        """The value whose cell holds u."""
        return np.where(np.isnan(u), np.nan, self.value(self._inside(self._index_at(u))))

    def log_prob(self, values: ArrayLike, *, scaled: bool = False, rescale: bool = True) -> Floats:
        """The log probability of each value."""
        theta = as_floats(values, "values")
        index = self._inside(self.index(theta))
        return np.where(self.value(index) == theta, self._log_mass(index), -np.inf)

    def cdf(self, values: ArrayLike, *, scaled: bool = False) -> Floats:
        """The probability of lying at or below θ."""
        theta = as_floats(values, "values")
        below = special.ndtr(self._edge(np.nan_to_num(self.index(theta)) + 1))
        return np.where(np.isnan(theta), np.nan, below)


@storable("prior.integer")
@dataclass(frozen=True, repr=False)
class Integer(Discrete):
    """Each whole number from `low` to `high` is equally likely. Both ends are included."""

    low: float
    high: float

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, value in self.arguments.items():
            if value % 1 or abs(value) > _MOST_INTEGERS:
                raise InputError(
                    f"Integer: {name} must be a whole number within ±{_MOST_INTEGERS:g}, "
                    f"not {value:g}"
                )

    @cached_property
    def _first(self) -> float:
        return max(self.low, float(np.ceil(self.bounds[0])))

    @cached_property
    def count(self) -> int:
        return int(max(min(self.high, np.floor(self.bounds[1])) - self._first + 1, 0))

    def index(self, theta: Floats) -> Floats:
        return np.clip(np.floor(theta) - self._first, -1, self.count - 1)

    def value(self, index: Floats) -> Floats:
        return self._first + index

    def _log_mass(self, index: Floats) -> Floats:
        return np.full(np.shape(index), -np.log(self.count))

    def _edge(self, index: Floats) -> Floats:
        tail = special.ndtri(np.minimum(index, self.count - index) / self.count)
        return np.where(2 * index < self.count, tail, -tail)

    def _index_at(self, u: Floats) -> Floats:
        inset = self.count * special.ndtr(-np.abs(u))
        return np.where(u <= 0, np.ceil(inset) - 1, self.count - 1 - np.floor(inset))


@dataclass(frozen=True, repr=False)
class Tabulated(Discrete):
    """A discrete prior that is given by a table of its values."""

    @abstractmethod
    def _entries(self) -> tuple[Floats, Floats]:
        """Increasing values, and their log masses up to a constant."""

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        values, log_masses = self._entries()
        kept = (log_masses > -np.inf) & (self.bounds[0] <= values) & (values <= self.bounds[1])
        return values[kept], log_masses[kept] - np.logaddexp.reduce(log_masses[kept])

    @cached_property
    def _edges(self) -> Floats:
        log_masses = self._table[1]
        below = np.logaddexp.accumulate([-np.inf, *log_masses])
        return normal_score(below, np.logaddexp.accumulate([-np.inf, *log_masses[::-1]])[::-1])

    @property
    def count(self) -> int:
        return len(self._table[0])

    def index(self, theta: Floats) -> Floats:
        return np.searchsorted(self._table[0], theta, side="right").astype(float) - 1

    def value(self, index: Floats) -> Floats:
        return self._table[0][np.asarray(index, np.intp)]

    def _log_mass(self, index: Floats) -> Floats:
        return self._table[1][np.asarray(index, np.intp)]

    def _edge(self, index: Floats) -> Floats:
        return self._edges[np.asarray(index, np.intp)]

    def _index_at(self, u: Floats) -> Floats:
        return np.searchsorted(self._edges, u).astype(float) - 1


@storable("prior.categorical")
@dataclass(frozen=True, repr=False)
class Categorical(Tabulated):
    """θ is 0, 1 and so on, with these `probabilities`."""

    probabilities: Any

    array_arguments = (*Marginal.array_arguments, 0, "probabilities")

    def _check_arguments(self) -> None:
        given = as_floats(self.probabilities, "Categorical: probabilities")
        if given.ndim != 1 or not np.all(np.isfinite(given) & (given >= 0)):
            raise InputError("Categorical: probabilities must be a list of numbers, none negative")
        if abs(given.sum() - 1) > _ROUNDED_SUM:
            raise InputError(f"Categorical: probabilities must sum to 1, not {given.sum():g}")
        object.__setattr__(self, "probabilities", tuple(given.tolist()))

    @np.errstate(divide="ignore")
    def _entries(self) -> tuple[Floats, Floats]:
        return np.arange(float(len(self.probabilities))), np.log(self.probabilities)
