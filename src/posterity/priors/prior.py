"""The prior over all parameters, with their names and its map to ℝᵈ."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_count, as_parameters, generator
from posterity.errors import InputError
from posterity.priors import scales
from posterity.priors.block import Block, Mask
from posterity.priors.blocks import Blocks, Entry, as_entry
from posterity.priors.dequantisation import within
from posterity.priors.hierarchy import Hierarchy
from posterity.priors.independent import Independent
from posterity.priors.joint import Joint
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale
from posterity.priors.varying import Varying


@storable("prior")
@dataclass(init=False, repr=False, eq=False)
class Prior:
    """A prior over named parameters.

    Give a dict from names to `posterity.priors` families or SciPy distributions, continuous or
    discrete. An entry `w` of several parameters takes the columns `w[0]`, `w[1]` and so on. A
    `Varying` entry gains a column for each group, once a problem has named the groups.

    Or give a joint prior with `names`: a multivariate SciPy distribution, or any object
    with `sample(n, seed)` (the seed is a NumPy generator) and `log_prob(theta)` for rows of θ. A
    joint prior may state the `bounds` that its draws keep to, or bring its own `to_real`,
    `from_real` and `log_jacobian`.

    Arrays hold the parameters in their last axis, on the linear scale.
    """

    names: tuple[str, ...]
    structure: Block

    def __init__(
        self, parameters: Any, names: Sequence[str] | None = None, bounds: ArrayLike | None = None
    ) -> None:
        if isinstance(parameters, Mapping):
            if names is not None or bounds is not None:
                raise InputError("names and bounds are for a joint prior; a dict brings its own")
            keys = _checked_names(list(parameters))
            entries = dict(zip(keys, map(_entry, keys, parameters.values()), strict=True))
            if any(isinstance(each, Varying) for each in entries.values()):
                self._set_hierarchy(Hierarchy(entries))
                return
            blocks = Blocks(entries)
            self.names = _checked_names([*chain.from_iterable(blocks.names_by_key.values())])
            is_plain = all(isinstance(each, Marginal) for each in blocks.entries.values())
            self.structure = Independent(blocks.marginals) if is_plain else blocks
        else:
            self.names = _checked_names(names)
            box = getattr(parameters, "bounds", None) if bounds is None else bounds
            self.structure = Joint.checked(parameters, self.names, box)

    @classmethod
    def of(cls, names: Sequence[str], structure: Block) -> "Prior":
        """The prior whose columns have these names, for one of Posterity's own structures."""
        prior = object.__new__(cls)
        prior.names, prior.structure = tuple(names), structure
        return prior

    def _set_hierarchy(self, hierarchy: Hierarchy) -> None:
        self.names, self.structure = _checked_names(hierarchy.all_names), hierarchy

    def for_groups(self, labels: Sequence[str]) -> "Prior":
        """This prior with its `Varying` parameters' values in groups that have these labels."""
        if self.hierarchy is None:
            raise InputError("groups need a prior with a Varying parameter")
        other = copy(self)
        other._set_hierarchy(Hierarchy(self.hierarchy.entries, tuple(labels)))
        return other

    @property
    def hierarchy(self) -> Hierarchy | None:
        """Its structure, if it has `Varying` parameters."""
        return self.structure if isinstance(self.structure, Hierarchy) else None

    @property
    def population(self) -> "Prior":
        """The prior of the first columns, which are all but the groups' own values."""
        if self.hierarchy is None:
            return self
        return Prior.of(self.hierarchy.population_names, self.hierarchy.population)

    @property
    def group_names(self) -> tuple[str, ...]:
        """The parameters as the model sees them: in a population, those of one group."""
        return self.names if self.hierarchy is None else self.hierarchy.group_names

    def __repr__(self) -> str:
        return f"Prior({self.entries})" if self.entries else f"Prior(joint, {self.names})"

    @property
    def dim(self) -> int:
        """The number of parameters."""
        return len(self.names)

    @property
    def marginals(self) -> dict[str, Marginal]:
        """Each parameter's own prior; empty unless all of them are independent."""
        if not isinstance(self.structure, Independent | Blocks):
            return {}
        return dict(zip(self.names, self.structure.marginals, strict=False))

    @property
    def entries(self) -> dict[str, Entry | Varying]:
        """The dict that it was made from; empty for a joint prior."""
        own = self.structure
        return dict(own.entries if isinstance(own, Blocks | Hierarchy) else self.marginals)

    @property
    def blocks(self) -> dict[str, slice]:
        """The columns of each entry of the dict. In a joint prior, those of each name."""
        if isinstance(self.structure, Blocks):
            return dict(self.structure.columns)
        return {name: slice(column, column + 1) for column, name in enumerate(self.names)}

    @property
    def placed_entries(self) -> list[tuple[Entry | Varying, slice]]:
        """Each entry that is one of the `blocks`, with its columns."""
        blocks = self.blocks
        return [(entry, blocks[key]) for key, entry in self.entries.items() if key in blocks]

    @property
    def discrete(self) -> Mask:
        """Which of the d parameters are discrete."""
        return self.structure.discrete

    @property
    def dequantised(self) -> Mask:
        """The columns of u that θ confines only to a cell: discrete ones, and a simplex's last."""
        return self.structure.dequantised

    @property
    def bounds(self) -> Floats:
        """The (d, 2) box that holds the support. Its sides may be infinite."""
        return self.structure.bounds

    @property
    def scales(self) -> tuple[Scale, ...]:
        """Each parameter's scale."""
        return self.structure.scales

    @property
    def map_is_exact(self) -> bool:
        """Whether all of ℝᵈ maps into the support. If not, draws need bounded rejection."""
        return self.structure.map_is_exact

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """`n` draws, as an (n, d) array."""
        return self.structure.sample(as_count(n, "n", 0), generator(seed))

    def log_prob(self, theta: ArrayLike) -> Floats:
        """The log density of θ, which for discrete parameters is a mass; −∞ outside the support."""
        return self._rows(self.structure.log_prob, theta)

    def to_real(self, theta: ArrayLike, seed: Seed | None = None) -> Floats:
        """u in ℝᵈ, where estimators and samplers work.

        A discrete value has a whole cell of u, and gets its middle. With a `seed` it gets a random
        point of the cell, so that draws of θ become draws of u.
        """
        if seed is None or not self.dequantised.any():
            return self._rows(self.structure.to_real, theta)
        lower, upper = self.cells(theta)
        return within(lower, upper, generator(seed).random(lower.shape))

    def cells(self, theta: ArrayLike) -> tuple[Floats, Floats]:
        """The lower and upper corners of the box of all u that map to θ."""
        both = self._rows(lambda rows: np.stack(self.structure.cells(rows), axis=1), theta)
        return both[..., 0, :], both[..., 1, :]

    def from_real(self, u: ArrayLike) -> Floats:
        """The inverse of `to_real`."""
        return self._rows(self.structure.from_real, u)

    def log_jacobian(self, theta: ArrayLike) -> Floats:
        """ln |du/dθ|. Adding it to a log density of u gives that of θ.

        For a discrete value it is the log width of its cell, by the midpoint rule.
        """
        return self._rows(self.structure.log_jacobian, theta)

    def log_prob_real(self, u: ArrayLike) -> Floats:
        """The prior's log density of u: standard normal, if the parameters are independent."""
        return self._rows(self.structure.log_prob_real, u)

    def to_scale(self, theta: ArrayLike) -> Floats:
        """θ on each parameter's own scale."""
        return self._rescaled(scales.to_scale, theta)

    def from_scale(self, z: ArrayLike) -> Floats:
        """The inverse of `to_scale`."""
        return self._rescaled(scales.from_scale, z)

    def _rescaled(self, convert: Callable[[Floats, Scale], Floats], values: ArrayLike) -> Floats:
        result = as_parameters(values, self.names).copy()
        for column, scale in enumerate(self.scales):
            result[..., column] = convert(result[..., column], scale)
        return result

    def _rows(self, function: Callable[[Floats], Floats], values: ArrayLike) -> Floats:
        values = as_parameters(values, self.names)
        result = np.asarray(function(values.reshape(-1, self.dim)), dtype=np.float64)
        return result.reshape(values.shape[:-1] + result.shape[1:])


def _checked_names(names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None or isinstance(names, str):
        raise InputError("a joint prior needs names=[...], one for each parameter")
    if len(names) == 0 or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"a prior needs parameters, each named by a string; got {list(names)}")
    if len(set(names)) < len(names):
        raise InputError(f"the parameter names repeat: {list(names)}")
    return tuple(map(str, names))


def _entry(name: str, given: Any) -> Any:
    try:
        return given if isinstance(given, Varying) else as_entry(name, given)
    except InputError as error:
        raise type(error)(f"the prior of {name}: {error}") from None
