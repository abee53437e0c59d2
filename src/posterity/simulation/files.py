"""Observations, and simulations that were run elsewhere, from files."""

import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data, failed_rows
from posterity.errors import InputError
from posterity.simulation.problem import Problem
from posterity.simulation.tables import Table, read_table, refuse_too_many

_PRIOR_DRAWS = 20_000
_HARMLESS_DISTANCE = 0.02
_FALSE_ALARMS = 1e-6


def read_observations(
    path: Path, shape: tuple[int, ...], names: Sequence[str] | None, replicates: bool
) -> dict[str, Floats]:
    """Each row is a dataset, unless the file has the shape of one.

    With `replicates`, the rows of one `dataset` are one.
    """
    labels = None
    if path.suffix.lower() in (".npy", ".npz"):
        array = read_arrays(path, "x")["x"]
        rows = _shaped(path, array[None] if array.shape == shape else array, shape)
    else:
        table = read_table(path, names or ())
        if not replicates and _is_one_dataset(table, shape, names):
            rows = table.values.reshape(1, *shape)
        else:
            rows = _dataset_rows(path, _data_columns(table, names), shape)
            labels = _replicate_labels(table) if replicates else table.labels
    if np.isinf(rows).any():
        raise InputError(
            f"{path}: row {np.argwhere(np.isinf(rows))[0, 0] + 1} has an infinite value"
        )
    if labels is not None and "" in labels:
        raise InputError(f"{path}: row {labels.index('') + 1} does not name its dataset")
    if labels is None:
        is_one = replicates or len(rows) == 1
        labels = [path.stem if is_one else f"{path.stem}-{at + 1}" for at in range(len(rows))]
    groups: dict[str, list[int]] = {}
    for at, label in enumerate(labels):
        groups.setdefault(label, []).append(at)
        if len(groups[label]) > 1 and not replicates:
            raise InputError(f"{path}: rows {groups[label][0] + 1} and {at + 1} are both {label!r}")
    return {label: rows[at if replicates else at[0]] for label, at in groups.items()}


def _is_one_dataset(table: Table, shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether it holds one series down a column, or several side by side."""
    is_by_name = not {*(names or ())}.isdisjoint([*(table.names or ()), *(table.labels or ())])
    is_plain = not (table.label_column or is_by_name)
    return is_plain and table.values.shape in (shape, (*shape, 1))


def _dataset_rows(path: Path, values: Floats, shape: tuple[int, ...]) -> Floats:
    if values.shape[1] != math.prod(shape):
        raise InputError(
            f"{path}: it has {len(values):,} rows of {values.shape[1]:,} numbers, but a dataset "
            f"has shape {shape}. Give a row of {math.prod(shape):,} for each dataset, or one "
            "dataset in that shape, without columns such as the time"
        )
    return values.reshape(len(values), *shape)


def _replicate_labels(table: Table) -> list[str] | None:
    """Among replicates, an id that differs in every row only numbers them."""
    if table.labels is None or table.label_column.lower() == "dataset":
        return table.labels
    if 1 < len(set(table.labels)) < len(table.labels):
        raise InputError(
            f"{table.path}: the column {table.label_column!r} groups the rows. Call it 'dataset' "
            "for a posterior of each group, or remove it for one posterior of all"
        )
    return None


def read_simulations(path: Path, problem: Problem) -> tuple[Floats, Floats]:
    """Pairs (θ, x) as methods see them. θ must have been drawn from the problem's prior."""
    if path.suffix.lower() == ".npz":
        theta, data = map(read_arrays(path, "theta", "x").__getitem__, ("theta", "x"))
    else:
        theta, data = _pair_columns(path, problem)
    theta = _shaped(path, theta, (problem.prior.dim,), "theta")
    if len(theta) != len(np.atleast_1d(data)):
        raise InputError(f"{path}: theta has {len(theta):,} rows, and x has shape {data.shape}")
    _refuse_other_proposals(path, theta, problem)
    is_summarised = math.prod(problem.data_shape) != data[0].size == math.prod(problem.x_shape)
    x = _shaped(path, data, problem.x_shape if is_summarised else problem.data_shape)
    worked = ~failed_rows(x)
    if not worked.any():
        raise InputError(f"{path}: every simulation is NaN throughout")
    if problem.summary is not None and not is_summarised:
        summaries = problem.summarise(x[worked])
        x = np.full((len(x), *problem.x_shape), np.nan)
        x[worked] = summaries
    x[np.isinf(x).reshape(len(x), -1).any(axis=1)] = np.nan
    return theta, x


def read_arrays(path: Path, *names: str) -> dict[str, Any]:
    """These arrays of an .npz file, and its list `names` if it has one. An .npy file holds x."""
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.load(path, mmap_mode="r")
            refuse_too_many(path, mapped.size)
            return {"x": np.array(as_data(mapped, str(path)))}
        with zipfile.ZipFile(path) as listing:
            refuse_too_many(path, sum(entry.file_size for entry in listing.infolist()) // 8)
        with np.load(path) as file:
            if not set(names) <= set(file):
                found = ", ".join(file) or "none"
                raise InputError(f"{path}: needs the arrays {', '.join(names)}, and has {found}")
            arrays = {name: as_data(file[name], f"{path}: {name}") for name in names}
            return arrays | ({"names": file["names"].tolist()} if "names" in file else {})
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: damaged, or not arrays of numbers ({error})") from None


def _shaped(path: Path, rows: Floats, shape: tuple[int, ...], name: str = "x") -> Floats:
    """Rows of this shape, from rows that have it already or are flat."""
    flat = (math.prod(shape),)
    if rows.ndim == 0 or len(rows) == 0 or (rows.shape[1:] or (1,)) not in (shape, flat):
        raise InputError(f"{path}: {name} has shape {rows.shape}, but each row must be {shape}")
    return rows.reshape(len(rows), *shape)


def _pair_columns(path: Path, problem: Problem) -> tuple[Floats, Floats]:
    table = read_table(path, (*problem.prior.names, *(problem.data_names or ())))
    header = table.names or []
    listed = [f"theta[{at}]" for at in range(problem.prior.dim)]
    parameters = listed if listed[0] in header else list(problem.prior.names)
    for name in parameters:
        if name not in header:
            raise InputError(f"{path}: the header has no column for the parameter {name!r}")
    rest = [at for at, name in enumerate(header) if name not in parameters]
    data = Table(path, table.values[:, rest], [header[at] for at in rest])
    names = problem.data_names
    if problem.summary is not None and not set(names or ()) & set(header):
        names = None
    if absent := [name for name in names or () if name not in header and _has_names(data, names)]:
        raise InputError(f"{path}: the header has no column {absent[0]!r}")
    return table.values[:, [header.index(name) for name in parameters]], _data_columns(data, names)


def _has_names(table: Table, names: Sequence[str] | None) -> bool:
    """Whether the table's columns can be matched to the data's by name."""
    if names is None or table.names is None:
        return False
    is_list = all(re.fullmatch(r"x\[\d+\]", name) for name in table.names)
    return not is_list or set(table.names) <= set(names)


def _data_columns(table: Table, names: Sequence[str] | None) -> Floats:
    """By name where both sides have names, with NaN for an absent column; otherwise in order."""
    if names is None or table.names is None or not _has_names(table, names):
        return table.values
    position = {name: at for at, name in enumerate(names)}
    for name in table.names:
        if name not in position:
            known = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            raise InputError(f"{table.path}: the column {name!r} is not among the data ({known})")
    values = np.full((len(table.values), len(names)), np.nan)
    values[:, [position[name] for name in table.names]] = table.values
    return values


def _refuse_other_proposals(path: Path, theta: Floats, problem: Problem) -> None:
    """An estimator learns the posterior under whatever θ was drawn from, and would not tell."""
    prior = problem.prior
    outside = ~np.isfinite(theta).all(axis=1) | ~(prior.log_prob(np.nan_to_num(theta)) > -np.inf)
    if outside.any():
        row = int(outside.argmax())
        raise InputError(
            f"{path}: row {row + 1} has θ = {theta[row].tolist()}, which the prior cannot give; "
            "parameters must be on the linear scale"
        )
    draws = np.sort(prior.sample(_PRIOR_DRAWS, seed=0), axis=0)
    # The Kolmogorov-Smirnov distance that two samples of one law exceed so rarely.
    chance = math.sqrt(math.log(2 * prior.dim / _FALSE_ALARMS) / 2)
    allowed = max(_HARMLESS_DISTANCE, chance * math.sqrt(1 / len(theta) + 1 / _PRIOR_DRAWS))
    for name, column, reference in zip(prior.names, theta.T, draws.T, strict=True):
        levels = np.searchsorted(np.sort(column), reference) / len(column)
        distance = np.abs(levels - np.arange(_PRIOR_DRAWS) / _PRIOR_DRAWS).max()
        if distance > allowed:
            raise InputError(
                f"{path}: {name} was not drawn from the problem's prior (their distribution "
                f"functions differ by {distance:.2f}). State the prior that it was drawn from, "
                "and keep failed simulations as rows with NaN for the data"
            )
