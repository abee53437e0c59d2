"""The covariates of trials: known beforehand, given to the simulator, and never simulated.

Methods see a trial as one flat row: its values, and then its covariates. A failed or missing trial
is NaN throughout, covariates included.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data, failed_rows
from posterity.errors import InputError
from posterity.labels import names_of, row_order


def covariate_names(table: Any) -> tuple[str, ...] | None:
    """The names of the columns, if the table has them."""
    if getattr(table, "ndim", 2) == 1 and isinstance(getattr(table, "name", None), str):
        return (table.name,)
    return names_of(table, "covariates")


def as_covariates(
    table: Any, rows: int, names: Sequence[str] | None = None, width: int | None = None
) -> Floats:
    """(rows, k) finite numbers. Named columns are matched to `names`, and k must be `width`."""
    own = covariate_names(table)
    if own and hasattr(table, "to_frame"):
        table = table.to_frame()
    _refuse_text(table, own or ())
    values = np.array(as_data(table, "covariates", names=names if own else None), ndmin=1)
    if values.ndim == 1:
        values = values[None] if rows == 1 else values[:, None]
    if values.ndim != 2 or len(values) != rows or not values.size:
        raise InputError(
            f"covariates has shape {values.shape}, but must have a row for each of the "
            f"{rows:,} trials"
        )
    if width is not None and values.shape[1] != width:
        raise InputError(f"covariates has {values.shape[1]} columns, and the problem has {width}")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0].tolist()
        label = repr(labels[column]) if (labels := names or own) else f"column {column + 1}"
        raise InputError(f"covariates: row {row + 1} has no finite value for {label}")
    return values


def paired_covariates(
    table: Any,
    trials: Any,
    rows: int,
    names: Sequence[str] | None = None,
    width: int | None = None,
) -> Floats:
    """`as_covariates`, with the rows in the order of the `trials` if both have row labels."""
    values = as_covariates(table, rows, names, width)
    order = row_order(trials, table, "covariates")
    return values if order is None else values[order]


def in_turn(covariates: Floats, start: int, stop: int) -> Floats:
    """Those of simulations `start` to `stop`, which take the trials in turn."""
    return covariates[np.arange(start, stop) % len(covariates)]


def with_covariates(x: Floats, covariates: Floats | None) -> Floats:
    """Trials as methods see them."""
    if covariates is None:
        return x
    rows = np.hstack([x.reshape(len(x), int(np.prod(x.shape[1:]))), covariates])
    rows[failed_rows(x)] = np.nan
    return rows


def _refuse_text(table: Any, names: Sequence[str]) -> None:
    for name in names if getattr(table, "ndim", 2) == 2 and not hasattr(table, "dims") else ():
        try:
            as_data(table[name], "covariates")
        except InputError:
            raise InputError(
                f"covariates: the column {name!r} must hold numbers; give each category a number"
            ) from None
