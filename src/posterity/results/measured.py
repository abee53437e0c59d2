"""What a posterior knows of the problem that it came from."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity.arrays import Floats

_VALUES_AT_ONCE = 2**22


class Measured(Protocol):
    """The parts of a `Problem` that describe its data."""

    compiled: bool
    replicates: bool
    observed: Floats
    data_names: tuple[str, ...] | None

    @property
    def groups(self) -> Any: ...

    @property
    def coords(self) -> Mapping[str, NDArray[Any]]: ...

    def pointwise_log_likelihood(self, theta: ArrayLike) -> Floats: ...


def present_points(problem: Measured) -> NDArray[np.intp]:
    """The measurements, or replicates, that are not missing. Each is a factor of the likelihood."""
    return np.flatnonzero(~np.isnan(problem.observed).reshape(len(problem.observed), -1).all(1))


def pointwise_in_parts(problem: Measured, theta: Floats) -> Iterator[Floats]:
    """The log likelihood of each of the `present_points`, for a part of the θ at a time."""
    points, size = present_points(problem), max(_VALUES_AT_ONCE // len(problem.observed), 1)
    for start in range(0, len(theta), size):
        yield problem.pointwise_log_likelihood(theta[start : start + size])[:, points]
