"""An array of independent parameters under one name: what `shape=` makes of a family."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.archive import storable
from posterity.arrays import as_count, as_floats
from posterity.errors import InputError

MOST_COLUMNS = 100_000
"""Of one entry of a prior."""


@storable("prior.vector")
@dataclass(frozen=True, repr=False)
class Vector:
    marginals: tuple[Any, ...]
    """One for each element, with the last axis running fastest."""
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls, family: Callable[..., Any], shape: Any, args: tuple[Any, ...], kwds: dict[str, Any]
    ) -> "Vector":
        """`family(*args, **kwds)` for each element. The arguments are broadcast to `shape`."""
        what = getattr(family, "__name__", "the SciPy distribution")
        sizes = shape if isinstance(shape, tuple | list) and len(shape) else [shape]
        shape = tuple(as_count(size, f"{what}: shape") for size in sizes)
        if (count := math.prod(shape)) > MOST_COLUMNS:
            raise InputError(f"{what}: shape has {count:,} elements; the most is {MOST_COLUMNS:,}")
        given: dict[Any, Any] = dict(enumerate(args)) | kwds
        whole = [*getattr(family, "array_arguments", ())]
        arrays = {
            key: _broadcast(value, shape, what)
            for key, value in given.items()
            if key not in whole and np.ndim(value)
        }

        def element(index: int) -> Any:
            own = given | {key: values[index] for key, values in arrays.items()}
            placed = [own.pop(place) for place in range(len(args))]
            return family(*placed, **own)

        return cls(tuple(map(element, range(count))) if arrays else (element(0),) * count, shape)

    def names(self, key: str) -> tuple[str, ...]:
        return element_names(key, self.shape)

    def __repr__(self) -> str:
        first, shape = (
            repr(self.marginals[0]),
            self.shape[0] if len(self.shape) == 1 else self.shape,
        )
        if all(repr(each) == first for each in self.marginals):
            return f"{first.removesuffix(')')}, shape={shape})"
        return repr(list(self.marginals))


def element_names(key: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """w[0], w[1] and so on; with two axes, w[0,0], w[0,1] and so on."""
    return tuple(f"{key}[{','.join(map(str, index))}]" for index in np.ndindex(shape))


def _broadcast(value: Any, shape: tuple[int, ...], what: str) -> list[float]:
    values = as_floats(value, f"{what}: each argument")
    try:
        return np.broadcast_to(values, shape).ravel().tolist()
    except ValueError:
        raise InputError(
            f"{what}: an argument of shape {values.shape} does not fit shape={shape}"
        ) from None
