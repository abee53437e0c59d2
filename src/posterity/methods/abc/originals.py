"""The whole datasets behind ABC's latest summaries, in which to search for what those lose."""

from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats


class Originals:
    """The latest `most` datasets, each found again by its u and its summaries."""

    def __init__(self, most: int, shape: tuple[int, ...]) -> None:
        self._most, self._shape = most, shape
        self._held = OrderedDict[bytes, Floats]()

    def add(self, u: Floats, summaries: Floats, data: Floats) -> None:
        self._held.update(zip(_keys(u, summaries), data, strict=True))
        while len(self._held) > self._most:
            self._held.popitem(last=False)

    def of(self, u: Floats, summaries: Floats) -> tuple[NDArray[np.intp], Floats]:
        """The rows whose datasets are still held, and those datasets."""
        found = [self._held.get(key) for key in _keys(u, summaries)]
        rows = np.flatnonzero([each is not None for each in found])
        return rows, np.array([found[row] for row in rows]).reshape(-1, *self._shape)


def _keys(u: Floats, summaries: Floats) -> list[bytes]:
    return [row.tobytes() for row in np.hstack([u, summaries])]
