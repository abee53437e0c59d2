"""Observations, and simulations that were run elsewhere, from files."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data, failed_rows, paired_parameters
from posterity.errors import InputError
from posterity.labels import Axes, Axis, Labelled, axes_of, axis_of, names_of, shares_labels
from posterity.simulation.label_order import LabelOrder, unmatched
from posterity.simulation.several_files import sources_in, without_copies
from posterity.simulation.spec import ProblemSpec
from posterity.tables.npz import ARRAY_FILES, read_arrays, with_names
from posterity.tables.numeric import Table, read_table, rows_by_label
from posterity.tables.summary_rows import refuse_numeric_header, refuse_summary_rows

_PRIOR_DRAWS, _FALSE_ALARMS = 20_000, 1e-6
"""The size of the reference sample, and the level, of the test that θ came from the prior."""
_HARMLESS_DISTANCE = 0.02
"""A smaller difference from the prior is let pass, though a very large file could show it."""
_ARGUMENT = Path("simulations_from")
"""What messages call simulations that come from no file."""


def read_observations(
    path: Path,
    shape: tuple[int, ...],
    names: Sequence[str] | None,
    replicates: bool,
    axes: Axes = (),
) -> dict[str, Floats]:
    """Each row is a dataset, unless the file has the shape of one.

    With `replicates`, the rows of one `dataset` are one. `axes` are the labels of one dataset.
    """
    table, labels = None, None
    if path.suffix.lower() in ARRAY_FILES:
        array = read_arrays(path, "x")["x"]
        rows = _shaped(path, array[None] if array.shape == shape else array, shape)
    else:
        table = read_table(path, names or _last_labels(axes))
        if not replicates and _is_one_dataset(table, shape, names):
            rows, table = _one_dataset(table, shape, names, axes), None
        else:
            rows = _dataset_rows(table, shape, names, axes)
            refuse_numeric_header(table)
            has_groups = replicates and table.label_column.lower() == "dataset"
            refuse_summary_rows(
                table, rows_by_label(table.labels if has_groups else None).values(), replicates
            )
            labels = _replicate_labels(table) if replicates else table.labels
    if np.isinf(rows).any():
        raise InputError(
            f"{path}: row {np.argwhere(np.isinf(rows))[0, 0] + 1} has an infinite value"
        )
    if table is not None and labels is not None and "" in labels:
        raise InputError(f"{table.place(labels.index(''))}: the row does not name its dataset")
    if labels is None:
        is_one = replicates or len(rows) == 1
        labels = [path.stem if is_one else f"{path.stem}-{at + 1}" for at in range(len(rows))]
    groups = rows_by_label(labels)
    for label, at in groups.items():
        if len(at) > 1 and not replicates:
            raise InputError(f"{path}: rows {at[0] + 1} and {at[1] + 1} are both {label!r}")
    return {label: rows[at if replicates else at[0]] for label, at in groups.items()}


def _last_labels(axes: Axes) -> list[str]:
    """The names or times that a header may hold."""
    last = Axis(*axes[-1]) if axes else Axis(0)
    return [] if last.kind not in (str, float) else list(map(str, last.labels or ()))


def _is_one_dataset(table: Table, shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether it holds one series down a column, or several side by side."""
    known = {*(names or ())}
    if not known.isdisjoint(table.names or ()):
        return False
    if not known.isdisjoint(table.labels or ()):
        return table.values.shape == (math.prod(shape), 1)
    return not table.label_column and table.values.shape in (shape, (*shape, 1))


def _one_dataset(
    table: Table, shape: tuple[int, ...], names: Sequence[str] | None, axes: Axes
) -> Floats:
    values, (rows, columns) = table.labelled()
    if table.labels is not None:
        numbers = [int(label) if label.isdecimal() else label for label in table.labels]
        rows = axis_of(numbers, is_named=False)
    found = as_data(Labelled(values, (rows, columns)), f"{table.path}: the table", axes, names)
    return found.reshape(1, *shape)


def _dataset_rows(
    table: Table, shape: tuple[int, ...], names: Sequence[str] | None, axes: Axes
) -> Floats:
    values = _data_columns(table, names, axes)
    if values.shape[1] != math.prod(shape):
        raise InputError(
            f"{table.path}: it has {len(values):,} rows of {values.shape[1]:,} numbers, but a "
            f"dataset has shape {shape}. Give a row of {math.prod(shape):,} for each dataset, or "
            "one dataset in that shape, without columns such as the time or rows such as a total"
        )
    return values.reshape(len(values), *shape)


def _data_columns(table: Table, names: Sequence[str] | None, axes: Axes) -> Floats:
    """By name where both sides have names, with NaN for an absent column; otherwise in order."""
    if names is None or table.names is None or not _is_by_name(table, names):
        return as_data(
            table.labelled(), f"{table.path}: the header", axes if len(axes) == 1 else ()
        )
    position = {name: at for at, name in enumerate(names)}
    for name in table.names:
        if name not in position:
            known = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            raise InputError(f"{table.path}: the column {name!r} is not among the data ({known})")
    values = np.full((len(table.values), len(names)), np.nan)
    values[:, [position[name] for name in table.names]] = table.values
    return values


def _is_by_name(table: Table, names: Sequence[str]) -> bool:
    return table.has_names or set(table.names or ()) <= set(names)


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


def read_simulations(
    source: Any, problem: ProblemSpec, order: LabelOrder | None = None
) -> tuple[Floats, Floats]:
    """Pairs (θ, x) as methods see them. θ must have been drawn from the problem's prior.

    `source` is a file, a folder, a pattern or a list of those; the pair (θ, x); or a table with
    the columns that a file would have. `order` is told of the labels that go by position.
    """
    sources, order = sources_in(source), order or LabelOrder()
    parts = [_read_source(each, problem, order) for each in sources]
    theta, x = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
    # One file of several may be small, sorted or all failures, so these tests are of the whole.
    path = sources[0] if isinstance(sources[0], Path) and not sources[1:] else _ARGUMENT
    theta, x = without_copies(theta, x)
    _refuse_other_proposals(path, theta, problem)
    if failed_rows(x).all():
        raise InputError(f"{path}: every simulation is NaN throughout")
    x[np.isinf(x).reshape(len(x), -1).any(axis=1)] = np.nan
    return theta, x


def _read_source(source: Any, problem: ProblemSpec, order: LabelOrder) -> tuple[Floats, Floats]:
    path = source if isinstance(source, Path) else _ARGUMENT
    theta, data = _given_pairs(source, problem) if path is _ARGUMENT else _file_pairs(path, problem)
    theta = paired_parameters(theta, data, problem.prior.names, f"{path}: theta")
    theta = _shaped(path, theta, (problem.prior.dim,), "theta")
    what, plain = f"{path}: x", as_data(data, f"{path}: x")
    if len(theta) != len(np.atleast_1d(plain)):
        raise InputError(f"{path}: theta has {len(theta):,} rows, and x has shape {plain.shape}")
    _refuse_impossible(path, theta, problem)
    axes = axes_of(data, what)
    if _is_summarised(axes, plain[0].size, problem):
        x = _shaped(path, as_data(data, what, problem.summary_axes), problem.x_shape).copy()
    else:
        x = _summarised(_shaped(path, problem.as_data(data, what), problem.data_shape), problem)
        labels = unmatched(axes[1:], problem.data_shape, problem.axes, problem.data_names)
        order.add(labels, f"{path} has the labels of another file in another order")
    return theta, x


def _is_summarised(axes: Axes, size: int, problem: ProblemSpec) -> bool:
    """Summaries are told from data by their number, or else by their names."""
    if math.prod(problem.data_shape) != math.prod(problem.x_shape):
        return size == math.prod(problem.x_shape)
    names = problem.data_names or _last_labels(problem.axes)
    return shares_labels(axes, _last_labels(problem.summary_axes)) and not shares_labels(
        axes, names
    )


def _summarised(data: Floats, problem: ProblemSpec) -> Floats:
    x, worked = np.full((len(data), *problem.x_shape), np.nan), ~failed_rows(data)
    if worked.any():
        x[worked] = problem.summarise(data[worked])
    return x


def _given_pairs(source: Any, problem: ProblemSpec) -> tuple[Any, Any]:
    if isinstance(source, Mapping) and {"theta", "x"} == set(source):
        return source["theta"], source["x"]
    if isinstance(source, tuple | list) and len(source) == 2:
        return source[0], source[1]
    if (header := names_of(source, str(_ARGUMENT))) is None:
        raise InputError(
            "simulations_from must be a file, the pair (theta, x), or a table with a column for "
            f"each parameter and each value of the data, not this {type(source).__name__}"
        )
    return _pair_columns(Table(_ARGUMENT, as_data(source, str(_ARGUMENT)), list(header)), problem)


def _file_pairs(path: Path, problem: ProblemSpec) -> tuple[Any, Any]:
    if path.suffix.lower() == ".npz":
        found = read_arrays(path, "theta", "x")
        return with_names(path, found["theta"], found.get("names")), found["x"]
    data_names = problem.data_names or _last_labels(problem.axes)
    table = read_table(
        path, (*problem.prior.names, *data_names, *_last_labels(problem.summary_axes))
    )
    refuse_summary_rows(table)
    return _pair_columns(table, problem)


def _pair_columns(table: Table, problem: ProblemSpec) -> tuple[Floats, Any]:
    header = table.names or []
    listed = [f"theta[{at}]" for at in range(problem.prior.dim)]
    is_listed = listed[0] in header and not set(problem.prior.names) <= set(header)
    parameters = listed if is_listed else list(problem.prior.names)
    for name in parameters:
        if name not in header:
            raise InputError(f"{table.path}: the header has no column for the parameter {name!r}")
    data, names = table.without(parameters), problem.data_names or ()
    if not set(names).isdisjoint(header) and (absent := [n for n in names if n not in header]):
        raise InputError(f"{table.path}: the header has no column {absent[0]!r}")
    return table.values[:, [header.index(name) for name in parameters]], data.labelled()


def _shaped(path: Path, rows: Floats, shape: tuple[int, ...], name: str = "x") -> Floats:
    """Rows of this shape, from rows that have it already or are flat."""
    flat = (math.prod(shape),)
    if rows.ndim == 0 or len(rows) == 0 or (rows.shape[1:] or (1,)) not in (shape, flat):
        raise InputError(f"{path}: {name} has shape {rows.shape}, but each row must be {shape}")
    return rows.reshape(len(rows), *shape)


def _refuse_impossible(path: Path, theta: Floats, problem: ProblemSpec) -> None:
    prior = problem.prior
    outside = ~np.isfinite(theta).all(axis=1) | ~(prior.log_prob(np.nan_to_num(theta)) > -np.inf)
    if outside.any():
        row = int(outside.argmax())
        raise InputError(
            f"{path}: row {row + 1} has θ = {theta[row].tolist()}, which the prior cannot give; "
            "parameters must be on the linear scale"
        )


def _refuse_other_proposals(path: Path, theta: Floats, problem: ProblemSpec) -> None:
    """An estimator would silently learn the posterior under whatever θ was drawn from."""
    prior = problem.prior
    draws = np.sort(prior.sample(_PRIOR_DRAWS, seed=0), axis=0)
    # The critical value of the two-sample Kolmogorov–Smirnov test, with Bonferroni's correction.
    chance = math.sqrt(math.log(2 * prior.dim / _FALSE_ALARMS) / 2)
    allowed = max(_HARMLESS_DISTANCE, chance * math.sqrt(1 / len(theta) + 1 / _PRIOR_DRAWS))
    for name, column, reference in zip(prior.names, theta.T, draws.T, strict=True):
        # Both are counted in the same way, since a discrete parameter has ties.
        given, expected = (
            np.searchsorted(each, reference, "right") / len(each)
            for each in (np.sort(column), reference)
        )
        distance = np.abs(given - expected).max()
        if distance > allowed:
            raise InputError(
                f"{path}: {name} was not drawn from the problem's prior (their distribution "
                f"functions differ by {distance:.2f}). State the prior that it was drawn from, "
                "and keep failed simulations as rows with NaN for the data"
            )
