"""What `profile` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.tables.writing import write_table
from posterity.text import printable

if TYPE_CHECKING:
    import pandas as pd


def rise_at(level: float) -> float:
    """How far the negative log likelihood has risen at the end of an interval (Wilks 1938)."""
    return float(special.chdtri(1, 1 - level) / 2)


@dataclass(frozen=True, eq=False)
class ProfileCurve:
    """One parameter's profile, as rows of all the parameters, in rising order of its own."""

    theta: Floats
    rise: Floats
    """The objective at each row, less its least value."""
    low: float
    high: float
    """±inf if the data do not fix that end, and NaN if it was not reached."""
    identifiability: str


@dataclass(frozen=True, eq=False, repr=False)
class Profiles:
    """The `curves` by parameter, on the linear scale. Most users need only `intervals`.

    `objective` is the negative log likelihood at `best`. `warnings` are reasons for doubt.
    """

    curves: dict[str, ProfileCurve]
    best: dict[str, float]
    objective: float
    level: float
    prior: Prior
    restarts: int
    """How often a profile found a better optimum, from which all started again."""
    evaluations: int
    seconds: float
    warnings: tuple[str, ...]

    @property
    def intervals(self) -> "pd.DataFrame":
        """By parameter: estimate, low and high. An end that the data do not fix is ±inf."""
        import pandas as pd

        rows = [(self.best[name], each.low, each.high) for name, each in self.curves.items()]
        index = pd.Index(list(self.curves), name="parameter")
        return pd.DataFrame(rows, index, ["estimate", "low", "high"])

    @property
    def identifiability(self) -> dict[str, str]:
        """In plain words, what the data say of each parameter."""
        return {name: each.identifiability for name, each in self.curves.items()}

    @property
    def is_complete(self) -> bool:
        """Whether every end was reached, or found to be open."""
        return not np.isnan([(each.low, each.high) for each in self.curves.values()]).any()

    def table(self) -> tuple[list[str], list[tuple[str, float, float, float, str]]]:
        """The header and the rows of `intervals`, with the words of `identifiability`."""
        rows = [
            (name, self.best[name], each.low, each.high, each.identifiability)
            for name, each in self.curves.items()
        ]
        return ["parameter", "estimate", "low", "high", "identifiability"], rows

    def write_intervals(self, path: str | Path) -> None:
        """Write that table."""
        write_table(Path(path), *self.table())

    def write_curves(self, path: str | Path) -> None:
        """Write a row for each point of each profile, with the values of all the parameters."""
        rows = (
            (name, *row)
            for name, each in self.curves.items()
            for row in np.column_stack([each.rise, each.theta]).tolist()
        )
        # Spaces keep these columns apart from any PEtab parameter's name.
        write_table(Path(path), ["profile of", "objective above best", *self.prior.names], rows)

    def __repr__(self) -> str:
        table = self.intervals.assign(identifiability=self.identifiability).rename(index=printable)
        lines = [f"{100 * self.level:g}% profile likelihood intervals", table.to_string()]
        return "\n".join([*lines, *map(printable, self.warnings)])
