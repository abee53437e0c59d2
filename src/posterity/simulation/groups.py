"""`Problem(groups=...)`: from functions of one group's values to those of the whole population."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.labels import is_blank, row_order
from posterity.simulation.jobs.chunks import Chunk, Grid
from posterity.simulation.jobs.job import Job

if TYPE_CHECKING:
    from posterity.priors import Prior

MOST_GROUPS = 20_000
_MOST_VALUES = 2**22
"""Of θ, for one request to the simulator."""


@dataclass(frozen=True, eq=False)
class Groups:
    """Which group each row of the data is from."""

    labels: tuple[str, ...]
    index: NDArray[np.intp]

    @classmethod
    def of(cls, given: Any, observed: Any, rows: int) -> "Groups":
        """From a label for each row. The groups keep the order in which they first appear."""
        cells = np.asarray(given, object)
        if cells.shape not in ((rows,), (rows, 1)):
            raise InputError(
                f"groups has shape {cells.shape}, but must have a label for each of the {rows:,} "
                "rows of observed"
            )
        order = row_order(observed, given, "groups") if hasattr(given, "iloc") else None
        texts = [
            label_of(cell, f"groups: row {n}") for n, cell in enumerate(cells.ravel().tolist(), 1)
        ]
        texts = texts if order is None else [texts[row] for row in order]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        if len(places) > MOST_GROUPS:
            raise InputError(f"groups has {len(places):,} labels; the most is {MOST_GROUPS:,}")
        return cls(tuple(places), np.array([places[text] for text in texts]))

    @cached_property
    def rows(self) -> list[NDArray[np.intp]]:
        """Those of each group."""
        counts = np.bincount(self.index, minlength=len(self.labels))
        return np.split(np.argsort(self.index, kind="stable"), np.cumsum(counts)[:-1])

    def totals(self, terms: Floats) -> Floats:
        """Sums over each group's rows, which are the columns of `terms`."""
        n, count = len(terms), len(self.labels)
        cells = (np.arange(n)[:, None] * count + self.index).ravel()
        return np.bincount(cells, terms.ravel(), n * count).astype(float).reshape(n, count)


def label_of(cell: Any, where: str) -> str:
    if is_blank(cell):
        raise InputError(f"{where} has no label")
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def member_prior(prior: "Prior") -> "Prior":
    """Over one group's values. A varying one gets a stand-in of about its range and spread.

    It gives them their names and scales. No posterior depends on it.
    """
    from posterity.priors import LogNormal, Normal, Prior, Uniform
    from posterity.robust import column_quantiles

    one = prior.for_groups(["1"])
    assert one.hierarchy is not None
    phi, entries = one.hierarchy.effects(one.sample(1000))[..., 0], prior.entries
    quantiles = column_quantiles(np.clip(phi, -1e150, 1e150), np.array([0.16, 0.5, 0.84])).T
    for (key, own), (low, mid, high) in zip(one.hierarchy.varying.items(), quantiles, strict=True):
        family = LogNormal if own.scale == "log" else Normal
        entries[key] = Uniform(0, 1) if own.scale == "logit" else family(mid, (high - low) / 2)
    return Prior(entries)


@dataclass(frozen=True, eq=False)
class PopulationSimulator:
    """A batched simulator of all the rows. A row that fails, or was not observed, is missing."""

    job: Job
    batch_size: int
    columns: NDArray[np.intp]
    """Of θ, for each row."""
    covariates: Floats | None
    present: NDArray[np.bool_]

    def __call__(self, theta: Floats, rng: np.random.Generator) -> Floats:
        job, columns = dataclasses.replace(self.job), self.columns[self.present]
        data = np.full((len(theta), len(self.columns), *job.shape), np.nan)
        size = max(_MOST_VALUES // columns.size, 1)
        for start in range(0, len(theta), size):
            own, given = theta[start : start + size, columns], self.covariates
            given = None if given is None else np.tile(given[self.present], (len(own), 1))
            first, second = rng.integers(2**63, size=2).tolist()
            rows = np.concatenate(own)
            found = job.run(
                Chunk((first, second), Grid(self.batch_size), 0, rows, covariates=given)
            )
            if found.traceback and failed_rows(found.values).all():
                raise RuntimeError(f"every row failed:\n{found.traceback}")
            data[start : start + size, self.present] = found.values.reshape(
                len(own), -1, *job.shape
            )
        return data
