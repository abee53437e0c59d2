"""Priors side by side: a dict in which some entries take several columns, or a product."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeAlias, final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.priors.block import Block, Mask
from posterity.priors.dirichlet import Dirichlet
from posterity.priors.independent import Independent
from posterity.priors.joint import Joint
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale
from posterity.priors.scipy_priors import as_marginal, as_vector
from posterity.priors.vector import Vector, element_names

Entry: TypeAlias = Marginal | Vector | Block


def as_entry(key: str, given: Any) -> Entry:
    """What a value of the user's dict stands for."""
    if isinstance(given, Marginal | Vector | Block):
        return given
    if isinstance(given, list | tuple) and given and not np.isscalar(given[0]):
        distinct = {id(each): each for each in given}
        marginals = {place: as_marginal(each) for place, each in distinct.items()}
        return Vector(tuple(marginals[id(each)] for each in given), (len(given),))
    match type(given).__name__:
        case "dirichlet_frozen":
            return Dirichlet(given.alpha)
        case "multivariate_normal_frozen" | "multivariate_t_frozen":
            return Joint.checked(given, element_names(key, (given.dim,)), None)
    return as_vector(given) or as_marginal(given)


class SideBySide(Block):
    """Blocks that are independent of each other, and share out the columns."""

    @property
    @abstractmethod
    def parts(self) -> list[tuple[np.ndarray, Block]]:
        """Each block with its columns."""

    @cached_property
    def _order(self) -> np.ndarray:
        return np.concatenate([columns for columns, _ in self.parts]).argsort()

    def _joined(self, function: Callable[[np.ndarray, Block], Any], axis: int = -1) -> Any:
        """The parts' answers for their columns, in the prior's order."""
        return np.concatenate([function(*part) for part in self.parts], axis).take(
            self._order, axis
        )

    def _summed(self, function: Callable[[np.ndarray, Block], Floats]) -> Floats:
        return np.sum([function(*part) for part in self.parts], axis=0)

    @property
    def map_is_exact(self) -> bool:
        return all(block.map_is_exact for _, block in self.parts)

    @property
    def marginals(self) -> tuple[Marginal, ...]:
        """The prior of each column, if all are independent."""
        (_, first), *others = self.parts
        return first.marginals if isinstance(first, Independent) and not others else ()

    @cached_property
    def bounds(self) -> Floats:
        return self._joined(lambda _, block: block.bounds, axis=0)

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        return tuple(self._joined(lambda _, block: block.scales).tolist())

    @cached_property
    def discrete(self) -> Mask:
        return self._joined(lambda _, block: block.discrete)

    @cached_property
    def dequantised(self) -> Mask:
        return self._joined(lambda _, block: block.dequantised)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self._joined(lambda _, block: block.sample(n, rng))

    def to_real(self, theta: Floats) -> Floats:
        return self._joined(lambda own, block: block.to_real(theta[:, own]))

    def from_real(self, u: Floats) -> Floats:
        return self._joined(lambda own, block: block.from_real(u[:, own]))

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        lower, upper = self._joined(lambda own, block: block.cells(theta[:, own]))
        return lower, upper

    def log_prob(self, theta: Floats) -> Floats:
        return self._summed(lambda own, block: block.log_prob(theta[:, own]))

    def log_prob_real(self, u: Floats) -> Floats:
        return self._summed(lambda own, block: block.log_prob_real(u[:, own]))

    def log_jacobian(self, theta: Floats) -> Floats:
        return self._summed(lambda own, block: block.log_jacobian(theta[:, own]))


@final
@storable("prior.blocks")
@dataclass(frozen=True, eq=False)
class Blocks(SideBySide):
    """The entries of a dict, in its order."""

    entries: dict[str, Entry]

    @cached_property
    def names_by_key(self) -> dict[str, tuple[str, ...]]:
        return {
            key: (key,) if isinstance(entry, Marginal) else entry.names(key)
            for key, entry in self.entries.items()
        }

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = [0, *accumulate(map(len, self.names_by_key.values()))]
        return dict(zip(self.entries, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, Block]]:
        """The independent columns are one part, to share their calls."""
        parts: list[tuple[np.ndarray, Block]] = []
        alone: dict[int, Marginal] = {}
        for entry, own in zip(self.entries.values(), self.columns.values(), strict=True):
            if isinstance(entry, Block):
                parts.append((np.arange(own.start, own.stop), entry))
            else:
                marginals = entry.marginals if isinstance(entry, Vector) else [entry]
                alone.update(enumerate(marginals, own.start))
        if alone:
            parts.append((np.array(list(alone)), Independent(tuple(alone.values()))))
        return parts


@final
@storable("prior.product")
@dataclass(frozen=True, eq=False)
class Product(SideBySide):
    """Whole priors, each over some of the `order`ed names, wherever those stand."""

    priors: tuple[Any, ...]
    order: tuple[str, ...]

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, Block]]:
        places = {name: place for place, name in enumerate(self.order)}
        return [(np.array([places[n] for n in each.names]), each.structure) for each in self.priors]
