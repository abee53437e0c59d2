"""What `fit` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.petab.parameters import Parameters
from posterity.samplers.global_search import SAME_VALUE
from posterity.tables.cells import not_a_number, place, read_cells, to_number
from posterity.tables.writing import write_table
from posterity.text import cell, quoted

Stop: TypeAlias = Literal["repeated", "max_time", "starts"]


@dataclass(frozen=True)
class Optima:
    """Where each search ended, best first. `theta` is (searches, d), on the linear scale.

    `neg_log_prior` sums the densities of θ, not of its logarithm, over the priors that are not
    flat. Searches with the same number in `lineages` descend from one random start. `stopped` is
    "repeated" if the best value was found repeatedly, or else the limit that was reached:
    "max_time" or "starts". `warnings` are reasons to doubt the best value.
    """

    names: tuple[str, ...]
    theta: Floats
    neg_log_likelihood: Floats
    neg_log_prior: Floats
    converged: np.ndarray
    lineages: np.ndarray
    evaluations: int
    seconds: float
    stopped: Stop
    warnings: tuple[str, ...]
    table: Parameters | None = field(repr=False)

    @property
    def objective(self) -> Floats:
        """The sum of both terms."""
        return self.neg_log_likelihood + self.neg_log_prior

    @property
    def best(self) -> dict[str, float]:
        """The best parameters by name."""
        return dict(zip(self.names, self.theta[0].tolist(), strict=True))

    @property
    def is_best(self) -> np.ndarray:
        """Which searches reached the best value, to within 0.1."""
        return self.objective < self.objective[0] + SAME_VALUE

    @property
    def times_found(self) -> int:
        """How often the best value was reached independently. If once, there may be a better."""
        return len(np.unique(self.lineages[self.is_best]))

    def write_parameters(self, path: str | Path) -> None:
        """Write the problem's parameter table, with the best values as the nominal ones."""
        if self.table is None:
            write_table(Path(path), ["parameterId", "nominalValue"], self.best.items())
        else:
            self.table.write(Path(path), self.theta[0])

    def write_searches(self, path: str | Path) -> None:
        """Write a table with a row for each search."""
        # Spaces keep these columns apart from any PEtab parameter's name.
        columns = [
            ("objective value", self.objective),
            ("negative log likelihood", self.neg_log_likelihood),
            ("negative log prior", self.neg_log_prior),
            ("has converged", self.converged),
            *zip(self.names, self.theta.T, strict=True),
        ]
        rows = zip(*(values.tolist() for _, values in columns), strict=True)
        write_table(Path(path), [name for name, _ in columns], rows)


def read_searches(path: Path, names: Sequence[str]) -> Floats:
    """θ from the table of `Optima.write_searches`, or from the folder of a fit that holds it."""
    path = path / "searches.tsv" if path.is_dir() else path
    rows = read_cells(path)
    _, header = next(rows, (0, []))
    columns, theta = [], []
    for name in names:
        found = [at for at, each in enumerate(header) if each in (name, cell(name))]
        if len(found) != 1:
            raise InputError(f"{path}: {len(found) or 'no'} columns are named {quoted(name)}")
        columns += found
    for line, cells in rows:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(f"{place(path, line)}: {len(cells)} cells, under {len(header)} names")
        theta.append([to_number(cells[at]) for at in columns])
        if None in theta[-1]:
            text = cells[columns[theta[-1].index(None)]]
            raise InputError(f"{place(path, line)}: {not_a_number(text)}")
    if not theta:
        raise InputError(f"{path}: there are no rows of numbers")
    return np.array(theta)
