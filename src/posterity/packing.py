"""A dataset that is a dict of arrays of different shapes, packed into one flat vector.

Its one `Axis` has a `PackedArray` for each key in the place of labels. So whatever matches datasets
by their axes also matches these, by key.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from posterity.errors import InputError
from posterity.labels import Axes, Axis, axes_of


class PackedArray(NamedTuple):
    name: str
    shape: tuple[int, ...]
    axes: Axes


def parts_of(axes: Axes) -> tuple[PackedArray, ...]:
    """None, unless the axes are those of a packed dict."""
    labels = axes[0][1] if len(axes) == 1 else None
    is_packed = labels and isinstance(labels[0], tuple)
    return tuple(PackedArray(*each) for each in labels or ()) if is_packed else ()


def packing_axes(value: Any, what: str, leading: int = 0, always: bool = False) -> Axes:
    """For a dict whose arrays differ in shape after their `leading` axes; otherwise none.

    With `always`, for any dict.
    """
    if not isinstance(value, Mapping) or not value:
        return ()
    parts = []
    for key, each in value.items():
        axes = axes_of(each, f"{what}[{key!r}]")
        try:
            shape = tuple(axis.size for axis in axes) or np.shape(each)
        except ValueError:
            raise InputError(
                f"the rows of {what}[{key!r}] differ in length; pad them with NaN, or give a "
                "summary"
            ) from None
        if len(shape) < leading:  # A lone number beside columns stands for a column of it.
            return ()
        parts.append(PackedArray(str(key), shape[leading:], axes[leading:]))
    if not always and len({part.shape for part in parts}) == 1:
        return ()
    if empty := [part.name for part in parts if 0 in part.shape]:
        raise InputError(f"{what}[{empty[0]!r}] holds no values")
    return (Axis(sum(math.prod(part.shape) for part in parts), tuple(parts)),)


def packed(
    value: Any,
    parts: tuple[PackedArray, ...],
    what: str,
    convert: Callable[[Any, str, Axes], np.ndarray],
) -> np.ndarray:
    """A dict, a dict of batches or a list of dicts. Anything else is taken to be packed already."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        rows = [packed(each, parts, what, convert) for each in value]
        if len({row.shape for row in rows}) > 1:
            raise InputError(f"the datasets in {what} differ in shape")
        return np.stack(rows)
    if not isinstance(value, Mapping):
        return convert(value, what, ())
    given, names = {str(key): each for key, each in value.items()}, [part.name for part in parts]
    if set(given) != set(names):
        raise InputError(f"{what} has the keys {list(given)}, but must have {names}")
    pieces = []
    for name, shape, axes in parts:
        array = convert(given[name], f"{what}[{name!r}]", axes)
        cut = array.ndim - len(shape)
        is_one_value = math.prod(shape) == 1
        if is_one_value and (cut < 0 or array.shape[cut:] != shape):
            cut = array.ndim
        elif cut < 0 or array.shape[cut:] != shape:
            raise InputError(f"{what}[{name!r}] has shape {array.shape}, but must end in {shape}")
        pieces.append(array.reshape(*array.shape[:cut], math.prod(shape)))
    if len(leading := {piece.shape[:-1] for piece in pieces}) > 1:
        raise InputError(f"the arrays of {what} differ in their first axes: {sorted(leading)}")
    return np.concatenate(pieces, axis=-1)


def unpacked(x: np.ndarray, parts: tuple[PackedArray, ...]) -> dict[str, np.ndarray]:
    """The inverse of `packed`, for any leading axes."""
    pieces = np.split(x, np.cumsum([math.prod(part.shape) for part in parts])[:-1], axis=-1)
    return {
        part.name: piece.reshape(x.shape[:-1] + part.shape)
        for part, piece in zip(parts, pieces, strict=True)
    }
