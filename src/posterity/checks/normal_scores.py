"""Features of exchangeable rows, from each value's normal score among all the simulated values.

The score of independent rows is a sum Σᵢ s(xᵢ). Here s is piecewise linear in the normal score, so
it can follow a logarithm over many decades, beside any bound and in any tail.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, quiet_nan
from posterity.robust import column_quantiles
from posterity.simulation.structure import row_axis

_SCORES = np.linspace(-4, 4, 129)
_BENDS = np.arange(-4, 3.1, 0.5)


@storable("checks.scored-set")
@dataclass(frozen=True, eq=False)
class ScoredSet:
    """The features of a set's `bank`, and then the means of hinge functions of the scores."""

    bank: Any
    quantiles: Floats
    """Of each column of all the datasets together, as (scores, columns)."""

    @classmethod
    def of(cls, bank: Any, x: Floats) -> "ScoredSet":
        columns = _by_column(x)
        pooled = columns.reshape(len(columns), -1).T
        return cls(bank, column_quantiles(pooled, special.ndtr(_SCORES)))

    @property
    def widths(self) -> dict[str, int]:
        return {**self.bank.widths, "normal scores": len(_BENDS) * self.quantiles.shape[1]}

    def __call__(self, x: Floats) -> Floats:
        return np.hstack([self.bank(x), self.means(x)])

    def means(self, x: Floats) -> Floats:
        means = []
        with quiet_nan():
            for values, knots in zip(_by_column(x), self.quantiles.T, strict=True):
                z = np.interp(values, knots, _SCORES)
                count = np.sum(~np.isnan(z), axis=1)
                means += [np.fmax(z - bend, 0).sum(axis=1) / count for bend in _BENDS]
        return np.column_stack(means)


def _by_column(x: Floats) -> Floats:
    """(columns, datasets, rows), in which an infinite value is missing."""
    rows = np.moveaxis(np.asarray(x, np.float64), row_axis(x.shape[1:]) + 1, 1)
    columns = np.moveaxis(rows.reshape(*rows.shape[:2], -1), 2, 0)
    return np.where(np.isinf(columns), np.nan, columns)
