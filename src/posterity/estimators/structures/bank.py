"""A bank of fixed features, which turns datasets of any size into rows of a few hundred numbers.

Near the posterior, the score ∇ ln p(x | θ) is a sufficient statistic. A bank is built so that the
scores of many models lie near the span of its features, where a regression can find them. The
features of each stored bank are part of the file format.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from posterity.arrays import Floats, quiet_nan
from posterity.errors import InputError

Blocks: TypeAlias = dict[str, Floats]
"""Features by their kind, each with a row for each dataset. A kind shares one ridge penalty."""
DIRECT, GAPS = "single values", "share of missing values"
"""The kinds that reach the network as they are. `GAPS` is the last feature of every bank."""

_CHUNK = 2**16
"""Values at a time, which bounds the memory and spreads the cost of NumPy's calls."""


@dataclass(frozen=True, eq=False)
class Bank(ABC):
    """The features of one dataset depend on no other."""

    shape: tuple[int, ...]
    """Of one dataset."""

    @abstractmethod
    def blocks(self, x: Floats) -> Blocks:
        """For a few datasets, of which each has some value."""

    @property
    def free_axis(self) -> int | None:
        """The axis along which a dataset may be shorter than `shape`, if there is one."""
        return None

    def near(self, x: Floats) -> "Bank":
        """With any features that serve datasets like this one, and no others."""
        return self

    @cached_property
    def widths(self) -> dict[str, int]:
        """How many features are of each kind, in their order."""
        example = np.cos(np.arange(math.prod(self.shape)) ** 2.0).reshape(1, *self.shape)
        return {kind: block.shape[1] for kind, block in self._all_blocks(example).items()}

    def __call__(self, x: Any) -> Floats:
        """A row for each dataset: NaN where a feature has no value, and throughout for a failure.

        x may have any real dtype, and may lie on disk. It is converted a little at a time.
        """
        rows = np.full((len(x), sum(self.widths.values())), np.nan)
        size = max(1, _CHUNK // math.prod(self.shape))
        for start in range(0, len(x), size):
            chunk = self.lengthened(np.asarray(x[start : start + size], np.float64))
            if (infinite := np.isinf(chunk)).any():
                chunk = np.where(infinite, np.nan, chunk)
            kept = np.flatnonzero(~np.isnan(chunk).reshape(len(chunk), -1).all(axis=1))
            if len(kept):
                blocks = self._all_blocks(chunk if len(kept) == len(chunk) else chunk[kept])
                rows[start + kept] = np.hstack(list(blocks.values()))
        rows[np.isinf(rows)] = np.nan
        return rows

    def lengthened(self, x: Floats) -> Floats:
        """Shorter datasets with NaN for the rows that they lack."""
        given, axis = x.shape[1:], self.free_axis
        if given == self.shape:
            return x
        lacking = np.subtract(self.shape, given) if len(given) == len(self.shape) else None
        if axis is None or lacking is None or np.delete(lacking, axis).any() or lacking[axis] < 0:
            shorter = "" if axis is None else ", or is shorter"
            raise InputError(
                f"x has datasets of shape {given}, but one has shape {self.shape}{shorter}"
            )
        return np.pad(x, [(0, 0), *((0, each) for each in lacking)], constant_values=np.nan)

    def _all_blocks(self, x: Floats) -> Blocks:
        with quiet_nan():
            blocks = {kind: block.reshape(len(x), -1) for kind, block in self.blocks(x).items()}
        return blocks | {GAPS: np.isnan(x).reshape(len(x), -1).mean(axis=1, keepdims=True)}


def joined(*parts: Any, axes: int = 1) -> Any:
    """Arrays side by side, each flattened after its first `axes`."""
    return np.concatenate([part.reshape(*part.shape[:axes], -1) for part in parts], axis=-1)
