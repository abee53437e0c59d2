"""`Problem(coords=...)`: what each observed value belongs to, such as its time and subject."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError
from posterity.labels import is_blank, row_order
from posterity.simulation.groups import Groups
from posterity.tables.cells import not_a_number, place, read_cells, to_number
from posterity.text import quoted

Coords: TypeAlias = dict[str, NDArray[Any]]
"""Columns of numbers, dates or text, each shaped as the observed data."""
TIME = re.compile(r"(?i)(time|t|days?|hours?|minutes?|weeks?|years?|age)(?![a-z])")
"""How the name of a column of times starts."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")


def checked_coords(table: Any, observed: Any, shape: tuple[int, ...], replicates: bool) -> Coords:
    """The columns of `table`, or without one the labels that `observed` has."""
    if table is None:
        return _from_labels(observed, shape)
    columns = _columns(table)
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{quoted(name)} has {len(each):,}" for name, each in columns.items())
        raise InputError(f"coords: the columns must be equally long, but {lengths}")
    order = row_order(observed, table, "coords") if hasattr(table, "iloc") else None
    form = _form(len(next(iter(columns.values()))), shape, replicates)
    return {
        name: np.broadcast_to((column if order is None else column[order]).reshape(form), shape)
        for name, column in columns.items()
    }


def for_shape(coords: Coords, shape: tuple[int, ...]) -> Coords:
    """For another set of replicates, the columns that are the same in each replicate."""
    return {
        name: np.broadcast_to(column[0], shape)
        for name, column in coords.items()
        if (column == column[0]).all()
    }


def with_groups(
    coords: Coords, groups: Groups, names: Sequence[str] | None, shape: tuple[int, ...]
) -> Coords:
    """With each row's group. If nothing tells a row's values apart, they are observables."""
    labels = np.array(groups.labels)[groups.index].reshape(-1, *[1] * (len(shape) - 1))
    added, size = {"group": np.broadcast_to(labels, shape)}, math.prod(shape[1:])
    rows = (each.reshape(shape[0], -1) for each in coords.values())
    if size > 1 and all((each == each[:, :1]).all() for each in rows):
        names = names or [f"value {index + 1}" for index in range(size)]
        added["observable"] = np.broadcast_to(np.reshape(names, shape[1:]), shape)
    return added | coords


def _form(rows: int, shape: tuple[int, ...], replicates: bool) -> tuple[int, ...]:
    """The shape in which so many rows are spread over the data."""
    size = math.prod(shape)
    if rows == size:
        return shape
    fits_replicate = replicates and rows == size // shape[0]
    if fits_replicate != (rows == shape[0]):
        return shape[1:] if fits_replicate else (rows,) + (1,) * (len(shape) - 1)
    raise InputError(
        f"coords has {rows:,} rows, but needs one for each of the {size:,} values of observed"
    )


def _columns(table: Any) -> Coords:
    if isinstance(table, str | os.PathLike):
        table = _read(Path(table))
    elif hasattr(table, "iloc") and table.ndim == 1:
        table = table.to_frame()
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", None)
    names = list(getattr(table, "columns", ()) if names is None else names)
    if not names:
        raise InputError("coords must be a table or a dict of columns, such as {'time': times}")
    if len(set(map(str, names))) < len(names):
        raise InputError(f"coords: the names of the columns repeat: {names}")
    return {str(name): _column(str(name), table[name]) for name in names}


def _column(name: str, cells: Any) -> NDArray[Any]:
    values = np.asarray(cells).ravel()
    if values.dtype.kind in "iufM":
        empty = np.isnat(values) if values.dtype.kind == "M" else ~np.isfinite(values)
    else:
        empty = np.array(list(map(is_blank, values)))
    if empty.any():
        raise InputError(f"coords: {quoted(name)} has no value in row {empty.argmax() + 1}")
    if values.dtype.kind in "iufM":
        return values.copy()
    return _times(name, values) if TIME.match(name) and values.dtype.kind != "m" else _typed(values)


def _times(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Among numbers, one cell of text must not turn the axis into a set of names."""
    texts = values.astype(str)
    numbers = np.array([to_number(each) for each in texts], dtype=np.float64)
    if (is_number := np.isfinite(numbers)).mean() <= 0.5:
        return _typed(values)
    if not is_number.all():
        row = int(is_number.argmin())
        raise InputError(f"coords: {quoted(name)}, row {row + 1}: {not_a_number(str(texts[row]))}")
    return numbers


def _typed(values: NDArray[Any]) -> NDArray[Any]:
    """Numbers or dates if all of the cells are, and otherwise text."""
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    texts = values.astype(str)
    if all(map(_DATE.fullmatch, texts)):
        with suppress(ValueError):
            return texts.astype("datetime64[s]")
    numbers = np.array([to_number(each) for each in texts], dtype=np.float64)
    is_distinct = len(np.unique(numbers)) == len(np.unique(texts))  # "1.1" and "1.10" are names.
    return numbers if np.isfinite(numbers).all() and is_distinct else texts


def _read(path: Path) -> dict[str, list[str]]:
    rows = read_cells(path)
    _, header = next(rows, (0, []))
    if len(set(filter(None, header))) < len(list(filter(None, header))):
        raise InputError(f"{path}: the names of the columns repeat")
    columns: dict[str, list[str]] = {name: [] for name in header if name}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{place(path, line)}: the row has more cells than the header")
        given = dict(zip(header, cells, strict=False))
        for name, column in columns.items():
            if not given.get(name):
                raise InputError(f"{place(path, line)}: {quoted(name)} has no value")
            column.append(given[name])
    return columns


def _from_labels(observed: Any, shape: tuple[int, ...]) -> Coords:
    """The named indexes of a pandas or xarray object, and the columns of a table."""
    if isinstance(observed, Mapping):
        return _from_keys(observed, shape)
    indexes: list[Any] = []
    if hasattr(observed, "iloc"):
        indexes = observed.axes
    elif hasattr(observed, "dims") and hasattr(observed, "shape"):
        indexes = [observed.indexes.get(name) for name in observed.dims]
    if not indexes or tuple(observed.shape) != shape[: len(indexes)]:
        return {}
    coords = {}
    for axis, index in enumerate(indexes):
        for level, name in enumerate(() if index is None else index.names):
            labels = index.get_level_values(level)
            if name is None and labels.inferred_type in ("floating", "datetime64"):
                name = "index"
            elif name is None and axis == 1 and labels.inferred_type == "string":
                name = "observable"
            if name is not None and not labels.hasnans:
                form = [-1 if each == axis else 1 for each in range(len(shape))]
                values = np.asarray(labels)
                values = values if values.dtype.kind in "iufM" else _typed(values)
                coords[str(name)] = np.broadcast_to(values.reshape(form), shape)
    return coords


def _from_keys(observed: Mapping[Any, Any], shape: tuple[int, ...]) -> Coords:
    """A dict's arrays lie along the last axis, or end to end if their shapes differ."""
    names = np.array(list(map(str, observed)))
    if len(shape) > 1 and shape[-1] == len(names):
        return {"observable": np.broadcast_to(names, shape)}
    if len(shape) > 1 or shape[0] <= len(names):
        return {}
    sizes = [np.size(each) for each in observed.values()]
    return {"observable": names.repeat(sizes)} if sum(sizes) == shape[0] else {}
