"""Banks for data without a structure, for a dict of arrays, and for features that are ready."""

import math
from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.structures import statistics
from posterity.estimators.structures.bank import DIRECT, GAPS, Bank, Blocks
from posterity.robust import location_and_scale

FEW_VALUES = 400
"""Up to so many values are features themselves. Of more, principal components are."""
MOST_VALUES = 1024
"""The same for a flat vector, which has no other features."""
_MOST_DIRECT = 24
"""A network reads so many values better than a regression can reduce them."""


@final
@storable("bank.flat")
@dataclass(frozen=True, eq=False)
class FlatBank(Bank):
    """The values and their distances from the usual ones, or their principal components."""

    usual: Floats | None = None
    axes: np.ndarray | None = None

    @classmethod
    def of(cls, x: Floats) -> "FlatBank":
        rows = x.reshape(len(x), -1)
        usual = location_and_scale(rows[:200])[0]
        if rows.shape[1] <= MOST_VALUES:
            return cls(x.shape[1:], usual)
        return cls(x.shape[1:], usual, statistics.principal_axes(np.nan_to_num(rows - usual)))

    def blocks(self, x: Floats) -> Blocks:
        rows = x.reshape(len(x), -1)
        if rows.shape[1] <= _MOST_DIRECT:
            return {DIRECT: rows}
        rows = rows if self.usual is None else rows - self.usual
        if self.axes is not None:
            return {"principal components": np.nan_to_num(rows) @ self.axes}
        if rows.shape[1] > MOST_VALUES:
            starts = np.linspace(0, rows.shape[1], FEW_VALUES, endpoint=False).astype(int)
            return {"sums of values": np.add.reduceat(np.nan_to_num(rows), starts, axis=1)}
        sizes = {"sizes of the values": np.abs(rows)} if rows.shape[1] <= FEW_VALUES else {}
        return {"values": rows, **sizes}


@final
@storable("bank.parts")
@dataclass(frozen=True, eq=False)
class PartsBank(Bank):
    """A dataset is the flattened arrays of a dict, one after another. Each has its own bank."""

    parts: dict[str, Bank]

    def near(self, x: Floats) -> "PartsBank":
        edges = np.cumsum([math.prod(bank.shape) for bank in self.parts.values()])
        own = zip(self.parts.items(), np.split(x, edges[:-1]), strict=True)
        return PartsBank(
            self.shape, {name: bank.near(v.reshape(bank.shape)) for (name, bank), v in own}
        )

    def blocks(self, x: Floats) -> Blocks:
        blocks, direct, start = {}, [], 0
        for name, bank in self.parts.items():
            stop = start + math.prod(bank.shape)
            rows = bank(x[:, start:stop].reshape(len(x), *bank.shape))
            rows[:, -1] = np.nan_to_num(rows[:, -1], nan=1)
            own = np.split(rows, np.cumsum(list(bank.widths.values()))[:-1], axis=1)
            for kind, block in zip(bank.widths, own, strict=True):
                if kind in (DIRECT, GAPS):
                    direct.append(block)
                else:
                    blocks[f"{kind} of {name}"] = block
            start = stop
        return blocks | {DIRECT: np.hstack(direct)}


@final
@dataclass(frozen=True, eq=False)
class ReadyBank(Bank):
    """For datasets that are another bank's features already."""

    own_widths: dict[str, int]

    @property
    def widths(self) -> dict[str, int]:
        return self.own_widths

    def blocks(self, x: Floats) -> Blocks:
        raise NotImplementedError

    def __call__(self, x: Floats) -> Floats:
        return x
