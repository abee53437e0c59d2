"""Features of exchangeable rows: order statistics, and a kernel mean embedding by random features.

The score of independent rows is the sum Σᵢ s(xᵢ) of one function. The features are the means of
zᵢ ψ(zᵢ), for random functions ψ of the standardised row (Rahimi and Recht 2007).
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.structures.bank import Bank, Blocks
from posterity.estimators.structures.statistics import Standardised, random_moments, softened
from posterity.simulation.structure import row_axis


def by_channel(x: Floats, axis: int) -> Floats:
    """(datasets, channels, rows), for datasets whose rows lie along `axis`."""
    return np.ascontiguousarray(np.moveaxis(x, axis + 1, -1)).reshape(len(x), -1, x.shape[axis + 1])


@final
@storable("bank.set")
@dataclass(frozen=True, eq=False)
class SetBank(Bank):
    """A dataset is (rows,) or (rows, columns)."""

    seed: int = 0

    @property
    def free_axis(self) -> int:
        return row_axis(self.shape)

    def blocks(self, x: Floats) -> Blocks:
        x = by_channel(x, self.free_axis)
        columns = x.shape[1]
        values = Standardised.of(x, int(np.clip(160 // columns, 12, 40)))
        blocks = {"distribution of the values": values.features}
        if columns > 1:
            is_row = ~np.isnan(x).all(axis=1, keepdims=True)
            rows = np.concatenate([softened(values.z), is_row], axis=1, dtype=np.float32)
            sums = random_moments(rows, rows, max(256 // (columns + 1), columns), self.seed)
            blocks["dependence between the columns"] = sums / is_row.sum(axis=2, keepdims=True)
        return blocks
