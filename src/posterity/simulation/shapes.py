"""What a user's function returns, brought to the shape that it should have."""

from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError


def conform(
    value: Any, shape: tuple[int, ...], who: str, rows: int | None = None, whole_set: int = 0
) -> Floats:
    """`value` as floats of this shape, with `rows` of them for a batched call.

    Axes of length one may come and go. None, or a lone NaN, is a failure. Where the observation is
    a `whole_set` of replicates, so may the value be: its first row is as good as any.
    """
    batch = () if rows is None else (rows,)
    wanted = (*batch, *shape)
    array = as_data(value, f"what {who} returns")
    if _long_axes(array.shape) == _long_axes(wanted):
        return array.reshape(wanted)
    if array.size == 1 and np.isnan(array).all():
        return np.full(wanted, np.nan)
    if whole_set and _long_axes(array.shape) == _long_axes((*batch, whole_set, *shape)):
        return array.reshape(rows or 1, whole_set, -1)[:, 0].reshape(wanted)
    given = "one θ" if rows is None else f"a batch of {rows:,} θ"
    raise InputError(f"{who} returned shape {array.shape} for {given}, but must return {wanted}")


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def as_data(value: Any, what: str) -> Floats:
    """`value` as floats, with NaN where it is masked."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("give the real and imaginary parts as separate values")
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.filled(value.astype(np.float64), np.nan)
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        kind = type(value).__name__
        raise InputError(
            f"{what} must be an array of real numbers, not this {kind}: {error}"
        ) from None
