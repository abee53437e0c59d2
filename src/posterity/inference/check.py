"""What the command `check` reads: results, estimators, functions, other tools' draws, and pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.inference.loading import load_estimator, load_posterior, own_parts
from posterity.inference.scripts import defined_in, script_and_name
from posterity.inference.trained import Trained
from posterity.simulation import Problem
from posterity.tables.npz import read_arrays, with_names
from posterity.tables.numeric import read_table, rows_by_label
from posterity.tables.summary_rows import refuse_summary_rows
from posterity.tables.workbooks import WORKBOOKS
from posterity.text import listed

_SUFFIXES = (".npz", ".tsv", ".csv", ".tab", ".txt", ".parquet", ".pq", *WORKBOOKS)


@dataclass(frozen=True, eq=False)
class Cases:
    """Test cases, with or without another tool's draws for them."""

    theta: Floats
    x: Any
    """With the header of their table, if they come from one."""
    names: Sequence[str] | None = None
    labels: list[str] | None = None
    draws: Floats | None = None


def read_subject(
    source: str, problem: Problem | None, pairs: Path | None
) -> tuple[Any, Cases | None]:
    """What is to be judged, and its test cases if they come from a file."""
    if Path(source).suffix.lower() in _SUFFIXES:
        if problem is not None:
            raise InputError("saved draws are judged on their own test cases: give no problem")
        cases = read_draws(Path(source), pairs)
        return cases.draws, cases
    if (problem is None) == (pairs is None):
        raise InputError(
            f"give either a problem or --pairs to check against, as in: check {source} model.py"
        )
    subject = _posterior(source, problem)
    if pairs is None:
        return subject, None
    return subject, read_pairs(pairs, getattr(subject, "names", None))


def _posterior(source: str, problem: Problem | None) -> Any:
    if Path(source).is_dir():
        if problem is None:
            raise InputError(f"{source} holds one dataset's posterior: name its problem, not pairs")
        return load_posterior(source, problem=problem)
    if (named := script_and_name(source)) is None:
        estimator = load_estimator(source, parts=own_parts(problem))
        is_trained = problem is not None and isinstance(estimator, Trained)
        return estimator.with_problem(problem) if is_trained else estimator
    script, name = named
    if not name:
        raise InputError(f"{script}: name the function too, as in {script}:posterior")
    if (function := defined_in(script).get(name)) is None:
        raise InputError(f"{script} defines nothing named {name!r}")
    return function


def read_pairs(path: Path, names: Sequence[str] | None) -> Cases:
    """An archive with `theta` and `x`, or a table in which all columns but `names` are data."""
    if _is_archive(path):
        found = read_arrays(path, "theta", "x")
        theta = with_names(path, found["theta"], found.get("names"))
        theta = as_data(theta, f"{path}: theta", names=names)
        return Cases(theta, found["x"], names or found.get("names"))
    if names is None:
        raise InputError(f"{path}: without parameter names, pairs must be an .npz of theta and x")
    table = read_table(path, names)
    refuse_summary_rows(table)
    header = table.names or []
    if absent := [name for name in names if name not in header]:
        raise InputError(f"{path}: no column for {listed(absent)}")
    if len(header) == len(names):
        raise InputError(f"{path}: besides the parameters it needs a column for each data value")
    columns = [header.index(name) for name in names]
    if not np.isfinite(table.values[:, columns]).all():
        row, column = np.argwhere(~np.isfinite(table.values[:, columns]))[0]
        raise InputError(f"{path}: {names[column]} is not a finite number in data row {row + 1}")
    return Cases(table.values[:, columns], table.without(names).labelled(), names, table.labels)


def read_draws(path: Path, pairs: Path | None) -> Cases:
    """An archive with `draws`, or a table with a row for each draw and a `dataset` column.

    The cases are in the file `pairs`, or else in the archive itself.
    """
    if _is_archive(path):
        found = read_arrays(path, "draws")
        cases = read_pairs(pairs or path, found.get("names"))
        return Cases(cases.theta, cases.x, cases.names, draws=found["draws"])
    if pairs is None:
        raise InputError(f"{path}: a table of draws needs --pairs, the cases they were drawn for")
    table = read_table(path)
    if table.names is None or table.labels is None or len(table.labels) != len(table.values):
        raise InputError(
            f"{path}: it needs a header, and a column 'dataset' naming each row's case"
        )
    cases = read_pairs(pairs, table.names)
    rows = rows_by_label(table.labels)
    refuse_summary_rows(table, rows.values())
    if cases.labels is None or len(set(cases.labels)) != len(cases.theta):
        raise InputError(f"{pairs}: it needs a column 'dataset' that names each case once")
    if odd := sorted(set(rows) ^ set(cases.labels)):
        raise InputError(f"{path} and {pairs} do not both have the datasets {listed(odd, most=3)}")
    fewest = min(map(len, rows.values()))
    draws = table.values[np.array([rows[label][:fewest] for label in cases.labels])]
    return Cases(cases.theta, cases.x, table.names, draws=draws)


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"
