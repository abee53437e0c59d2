"""`Problem(structure=...)`, and the structures that the shape of a dataset allows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.packing import PackedArray, unpacked

Structure: TypeAlias = str | dict[str, str] | None
"""A name, or for a dict of arrays a name for some of its keys. What is left open is found out."""

SHORTEST_SIDE = 6
_FEWEST_ROWS, _MOST_COLUMNS, _MOST_CHANNELS = 8, 24, 5
_NEEDS = {
    "flat": "",
    "set": f"at least {_FEWEST_ROWS} rows of at most {_MOST_COLUMNS} values",
    "series": f"at least {_FEWEST_ROWS} steps along its first axis",
    "image": f"two or three axes of {SHORTEST_SIDE} or more, and at most {_MOST_CHANNELS} channels",
}


def possible_structures(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Those that a dataset of this shape could have, from the simplest: "flat" comes first."""
    rows = shape[row_axis(shape)] if shape else 1
    allowed = {
        "flat": True,
        "set": rows >= _FEWEST_ROWS and math.prod(shape) <= _MOST_COLUMNS * rows,
        "series": rows >= _FEWEST_ROWS,
        "image": bool(image_axes(shape)),
    }
    return tuple(name for name, is_allowed in allowed.items() if is_allowed)


def row_axis(shape: tuple[int, ...]) -> int:
    """The axis of a set's rows or a series' steps: the first, unless the last is plainly it."""
    long = [axis for axis, length in enumerate(shape) if length > 1] or [0]
    first, last = shape[long[0]], shape[long[-1]]
    is_last = len(long) == 2 and last > first and (first <= 8 or last >= 8 * first)
    return long[-1] if is_last else long[0]


def image_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The two or three axes of space, beside at most a short one of channels; else none."""
    space = tuple(axis for axis, length in enumerate(shape) if length >= SHORTEST_SIDE)
    channels = math.prod(shape) // math.prod(shape[axis] for axis in space)
    return space if len(space) in (2, 3) and channels <= _MOST_CHANNELS else ()


def checked_structure(
    structure: Any,
    shape: tuple[int, ...],
    parts: tuple[PackedArray, ...] = (),
    what: str = "structure",
) -> Structure:
    """For datasets of this shape, or of these parts. One name is for each part that allows it."""
    if structure is None:
        return None
    if isinstance(structure, Mapping):
        shapes = {part.name: part.shape for part in parts}
        if not parts:
            raise InputError("structure is a dict, so the data must be a dict of arrays too")
        if unknown := [key for key in structure if str(key) not in shapes]:
            raise InputError(f"structure has the key {unknown[0]!r}; the data have {[*shapes]}")
        for key, name in structure.items():
            checked_structure(name, shapes[str(key)], (), f"structure[{key!r}]")
        return {str(key): name for key, name in structure.items() if name is not None}
    if not (isinstance(structure, str) and structure in _NEEDS):
        raise InputError(f"{what} is {structure!r}; choose one of {', '.join(_NEEDS)}")
    if parts and structure != "flat":
        able = [part.name for part in parts if structure in possible_structures(part.shape)]
        if able:
            return dict.fromkeys(able, structure)
    elif structure in possible_structures(shape):
        return structure
    found = f"the shapes {[part.shape for part in parts]}" if parts else f"shape {shape}"
    raise InputError(f"{what} {structure!r} needs {_NEEDS[structure]}, but a dataset has {found}")


def for_replicates(structure: Any) -> Structure:
    """Replicates are a set of flat rows, so no structure is left to state."""
    if structure not in (None, "flat", "set"):
        raise InputError(
            f"structure is {structure!r}, but each of the replicates is read as a flat row. Give "
            "a summary, or leave out replicates and simulate them as the channels of one array"
        )
    return None


@dataclass(frozen=True)
class OfParts:
    """The user's `log_density`, which gets a packed dataset as the dict that it was."""

    function: Callable[..., Any]
    parts: tuple[PackedArray, ...]

    def __call__(self, theta: Floats, x: Floats, *covariates: Floats) -> Any:
        return self.function(theta, unpacked(x, self.parts), *covariates)
