"""What a user's function returns, brought to the shape and the order that it should have."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.labels import Axes, labelled
from posterity.packing import parts_of
from posterity.simulation.label_order import LabelOrder, unmatched


@dataclass(eq=False)
class Expected:
    """What a function must return for one θ: the shape and the labels of the observation."""

    shape: tuple[int, ...]
    axes: Axes = ()
    names: tuple[str, ...] | None = None
    whole_set: int = 0
    """The number of observed replicates. The function may return as many; the first is used."""
    pads: bool = False
    """Whether the whole set is wanted. A single row is then followed by rows of NaN."""
    order: LabelOrder = field(default_factory=LabelOrder, init=False)

    def conform(self, value: Any, who: str, rows: int | None = None) -> Floats:
        """`value` as floats of this shape, with `rows` of them for a batched call."""
        sets = self._sets(value, who, rows)
        if self.pads:
            array = np.full((len(sets), self.whole_set, *self.shape), np.nan)
            array[:, : sets.shape[1]] = sets
        else:
            array = sets[:, 0]
        return array[0] if rows is None else array

    def _sets(self, value: Any, who: str, rows: int | None = None) -> Floats:
        """`value` as (rows or one, the whole set or one, *shape).

        Axes of length one may come and go. A lone NaN is a failure.
        """
        what, batch = f"what {who} returns", () if rows is None else (rows,)
        if not parts_of(self.axes) and (found := labelled(value, what)) is not None:
            value = found
            loose = unmatched(found.axes, self.shape, self.axes, self.names)
            self.order.add(loose, f"{who} returns its labels in changing order")
        array = as_data(value, what, self.axes, self.names)
        wanted, given = (*batch, *self.shape), _long_axes(array.shape)
        if given == _long_axes(wanted):
            return array.reshape(rows or 1, 1, *self.shape)
        if array.size == 1 and np.isnan(array).all():
            return np.full((rows or 1, 1, *self.shape), np.nan)
        if self.whole_set and given == _long_axes((*batch, self.whole_set, *self.shape)):
            return array.reshape(rows or 1, self.whole_set, *self.shape)
        asked = "one θ" if rows is None else f"a batch of {rows:,} θ"
        raise InputError(
            f"{who} returned shape {array.shape} for {asked}, but must return {wanted}"
        )


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
