"""Pairs (θ, x) in parts, which wait on disk if there are too many for memory."""

import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from posterity.arrays import Floats

SHARD_BYTES = 2**25
MEMORY_BYTES = 2**27


class Shards:
    """A sequence of (θ, x) arrays. With `on_disk`, each is read when it is asked for.

    The file has no name, so that not even a killed run leaves it behind.
    """

    def __init__(self, on_disk: bool = False, folder: Path | None = None) -> None:
        self.rows = 0
        """The pairs in all shards together."""
        self._held: list[tuple[Floats, Floats]] = []
        self._offsets: list[int] = []
        self._file = tempfile.TemporaryFile(dir=folder) if on_disk else None  # noqa: SIM115
        if self._file is not None:
            weakref.finalize(self, self._file.close)

    def append(self, theta: Floats, x: Floats) -> None:
        self.rows += len(theta)
        if self._file is None:
            self._held.append((theta, x))
            return
        self._offsets.append(self._file.seek(0, 2))
        np.save(self._file, theta)
        np.save(self._file, narrowed(x))

    def __len__(self) -> int:
        return len(self._held) + len(self._offsets)

    def __getitem__(self, index: int) -> tuple[Floats, Floats]:
        if self._file is None:
            return self._held[index]
        self._file.seek(self._offsets[index])
        return np.load(self._file), np.load(self._file).astype(np.float64, copy=False)

    def theta(self, index: int) -> Floats:
        """That of one shard, without reading its data."""
        if self._file is None:
            return self._held[index][0]
        self._file.seek(self._offsets[index])
        return np.load(self._file)

    def __iter__(self) -> Iterator[tuple[Floats, Floats]]:
        return (self[index] for index in range(len(self)))


@np.errstate(invalid="ignore", over="ignore")
def narrowed(x: Floats) -> np.ndarray:
    """x in the smallest dtype that holds it exactly, as the simulator's own may have."""
    for dtype in (np.uint8, np.int16, np.float32):
        # The first dataset mostly settles it.
        if all(np.array_equal(each.astype(dtype), each, equal_nan=True) for each in (x[:1], x)):
            return x.astype(dtype)
    return x
