"""Mappings for long series, images and large sets: fixed features, a regression, then an `MLP`.

No gradient passes through the data, so each dataset is read once, a few at a time, in any dtype.
`structures/` has the features and the regression, and `reduction.py` fits them.
"""

from collections.abc import Mapping as Dictionary
from dataclasses import field
from functools import cached_property
from hashlib import sha1
from typing import Any, final

import numpy as np

from posterity.archive import TRANSIENT, storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators.mappings.base import Mapping
from posterity.estimators.mappings.encodings import Encoding, RawEncoding
from posterity.estimators.mappings.vectors import Dense
from posterity.estimators.structures import Bank, bank_for
from posterity.estimators.structures.projection import Projection
from posterity.estimators.structures.selection import Choice, choose
from posterity.packing import PackedArray
from posterity.simulation.structure import checked_structure

_MOST_KNOWN = 20_000
"""The datasets whose summaries are kept: some megabytes."""
_PIECE = 2**20
"""The values that are copied at a time."""


class Reducing(Dense):
    """A mapping that reduces each dataset to a few summaries before any network sees it."""

    @property
    def encoding(self) -> Encoding:
        return RawEncoding()

    def choice(self, theta: Floats, x: Any, parts: tuple[PackedArray, ...]) -> Choice:
        """The structure of these datasets, and its bank."""
        raise NotImplementedError

    def arrange(self, x: Floats) -> Floats:
        raise InputError(f"the mapping {self.name!r} is for an estimator of the posterior alone")


@final
class Series(Reducing, name="series"):
    """A time series of any length, with any channels, irregular times and NaN for gaps.

    A dataset is (steps,) or (steps, channels), and may be shorter than the longest. `time` is the
    index of a column of times. By default it is the first that rises in every dataset, if any.
    """

    time: int | None = field(default=None, kw_only=True)

    def choice(self, theta: Floats, x: Any, parts: tuple[PackedArray, ...]) -> Choice:
        if parts:
            return Structured(structure="series").choice(theta, x, parts)
        return Choice("series", bank_for("series", x, self.time))


@final
class Image(Reducing, name="image"):
    """An image or a field in three dimensions, with up to five channels and NaN for gaps."""

    def choice(self, theta: Floats, x: Any, parts: tuple[PackedArray, ...]) -> Choice:
        return Structured(structure="image").choice(theta, x, parts)


@final
class Structured(Reducing, name="structured"):
    """Reads the data as a flat vector, a set, a series or an image: whichever predicts θ best.

    `structure` names one instead. For a dict of arrays it may be a dict with some of its keys.
    """

    structure: Any = field(default=None, kw_only=True)
    chosen: Choice | None = field(
        default=None, kw_only=True, compare=False, repr=False, metadata=TRANSIENT
    )
    """The choice, if a method has made it already."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.structure, Dictionary):
            object.__setattr__(self, "structure", tuple(self.structure.items()))

    def choice(self, theta: Floats, x: Any, parts: tuple[PackedArray, ...]) -> Choice:
        stated = dict(self.structure) if isinstance(self.structure, tuple) else self.structure
        return self.chosen or choose(theta, x, checked_structure(stated, x.shape[1:], parts), parts)


@final
@storable("mapping.reduced")
class Reduced(Mapping):
    """The preprocessing of a `Reducing` mapping, as it was fitted."""

    structure: Any = field(compare=False)
    gains: dict[str, Any] = field(compare=False, repr=False)
    bank: Bank = field(compare=False, repr=False)
    projection: Projection = field(compare=False, repr=False)

    @property
    def encoding(self) -> Encoding:
        return RawEncoding()

    def completed(self, x: Floats) -> Floats:
        return self.bank.lengthened(x)

    def arrange(self, x: Floats) -> Floats:
        """The checks ask about the same datasets again and again, so the first ones are kept."""
        known = self._known if len(self._known) < _MOST_KNOWN and len(x) < _MOST_KNOWN else {}
        keys = [sha1(np.ascontiguousarray(one, np.float64).data).digest() for one in x]
        new = {key: at for at, key in enumerate(keys) if key not in known}
        places, size = list(new.values()), max(1, _PIECE // x[0].size)
        pieces = (x[places[first : first + size]] for first in range(0, len(places), size))
        rows = (row for piece in pieces for row in self.projection(self.bank(piece)))
        known.update(zip(new, rows, strict=True))
        return np.array([known[key] for key in keys])

    @cached_property
    def _known(self) -> dict[bytes, Floats]:
        return {}
