"""Simulations whose length varies, such as the times of events. Only a summary can take them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.arrays import as_data
from posterity.errors import InputError, UnsupportedError
from posterity.labels import Axes, axes_of

_SAME_LENGTH = 30
"""So many simulations of one length, which is not the observation's, show a mistake."""


class RaggedError(UnsupportedError):
    """Datasets of different lengths were asked for as one array."""


@dataclass(eq=False)
class Lengths:
    """Those of the simulations so far, for an observation of this shape."""

    shape: tuple[int, ...]
    _seen: set[int] = field(default_factory=set)
    _count: int = 0

    def note(self, length: int) -> None:
        if len(self._seen) < 2:
            self._seen.add(length)
            self._count += 1

    def admit(self, value: Any, rows: int | None) -> bool:
        """Whether one dataset, or a list of `rows`, differs from the observation only in length."""
        if rows is not None and not (isinstance(value, list | tuple) and len(value) == rows):
            return False
        shapes = [_shape(dataset) for dataset in ([value] if rows is None else value)]
        if all(shape == self.shape for shape in shapes):
            return False
        for shape in shapes:
            if shape is None:
                self._seen |= {-1, -2}
            elif shape == (0,) or (shape and shape[1:] == self.shape[1:]):
                self.note(shape[0])
            else:
                return False
        return len(self._seen) > 1 or self._count < _SAME_LENGTH

    def as_array(self, dataset: Any, columns: Axes) -> Any:
        """In the form in which the summary got the observation, if it can take that form."""
        if (shape := _shape(dataset)) is None:
            return dataset
        rows = as_data(dataset, "what the simulator returns", columns)
        return rows.reshape(shape[0], *self.shape[1:])


def _shape(dataset: Any) -> tuple[int, ...] | None:
    """None if its own rows differ in length, which the observation's happen not to."""
    try:
        return tuple(axis.size for axis in axes_of(dataset, "")) or np.shape(dataset)
    except (InputError, ValueError):
        return None
