"""A table with a header and cells of any kind, from a file or a data frame, as columns of text."""

import math
import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from posterity.errors import InputError
from posterity.tables.cells import not_a_number, place, read_cells, to_number
from posterity.text import listed, printable, quoted, suggestion

MAX_RECORDS = 500_000
MOST_TITLE_ROWS = 20
_MISSING = frozenset({"", ".", "na", "nan", "n/a", "#n/a", "null"})
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Records:
    """`columns` has the cells under each name of the `header`, and `lines` each row's label."""

    path: Path | None
    header: Sequence[str]
    columns: Sequence[Sequence[Any]]
    lines: Sequence[Any]

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def source(self) -> str:
        """The table, for a message."""
        return str(self.path or "data")

    def place(self, row: int) -> str:
        """A row as its file or its index numbers it, for a message."""
        line = self.lines[row]
        return place(self.path, line) if self.path else f"data, row {printable(str(line))}"

    def error(self, row: int, column: str, message: str) -> InputError:
        """An error about one cell, to be raised."""
        return InputError(f"{self.place(row)}, column {quoted(column)}: {message}")

    def find(self, name: str) -> list[int]:
        """The places of the columns of this name, or else of this name in other letter case."""
        name = one_line(name)
        exact = [at for at, other in enumerate(self.header) if other == name]
        return exact or [at for at, each in enumerate(self.header) if each.lower() == name.lower()]

    def texts(self, name: str, argument: str = "") -> list[str]:
        """A column's cells. `argument` is where the user has named it."""
        found, where = self.find(name), f"{argument}: " * bool(argument) + self.source
        if len(found) > 1:
            raise InputError(f"{where} has {len(found)} columns named {quoted(name)}")
        if not found:
            names = listed([quoted(each) for each in self.header if each], most=12)
            hint = suggestion(name, self.header) or f"; its columns are {names}"
            raise InputError(f"{where} has no column {quoted(name)}{printable(hint)}")
        return list(map(_text, self.columns[found[0]]))

    def numbers(self, name: str, argument: str = "") -> list[float]:
        """A column of numbers, with NaN for each empty cell. True and false are 1 and 0."""
        texts = self.texts(name, argument)
        return [self.number(row, name, text) for row, text in enumerate(texts)]

    def number(self, row: int, column: str, text: str) -> float:
        if is_missing(text):
            return math.nan
        value = _TRUTH.get(text.lower(), to_number(text))
        if value is None:
            raise self.error(row, column, not_a_number(text))
        return value


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or holds what some program writes for an empty one."""
    return text.lower() in _MISSING


def one_line(text: str) -> str:
    """One spelling for names that look the same."""
    return printable(" ".join(unicodedata.normalize("NFC", text).split()))


def read_records(data: Any, expected: Collection[str] = ()) -> Records:
    """A CSV, TSV or Excel file, a data frame, or a dict of columns.

    A title may stand above a file's header, which is known by holding an `expected` name.
    """
    if isinstance(data, str | os.PathLike):
        records = _of_file(Path(data), {one_line(name).lower() for name in expected})
    else:
        records = _of_frame(data)
    if not len(records):
        raise InputError(f"{records.source}: the table has no rows")
    if len(records) > MAX_RECORDS:
        raise InputError(f"{records.source}: more rows than the limit of {MAX_RECORDS:,}")
    return records


def _of_file(path: Path, expected: set[str]) -> Records:
    rows = read_cells(path)
    first = list(islice(rows, MOST_TITLE_ROWS))
    if not first:
        raise InputError(f"{path}: the file is empty")
    start = max(range(len(first)), key=lambda at: _likeness(first[at][1], expected))
    header = header_names(first[start][1])
    while len(header) > 1 and not header[-1]:
        header.pop()
    body = list(islice(chain(first[start + 1 :], rows), MAX_RECORDS + 1))
    for line, cells in body:
        if len(cells) < len(header) or any(cells[len(header) :]):
            what = f"{len(cells)} cell(s), but the header has {len(header)}"
            raise InputError(f"{place(path, line)}: {what}; every row needs all its separators")
    columns = [[cells[at] for _, cells in body] for at in range(len(header))]
    return Records(path, header, columns, [line for line, _ in body])


def header_names(cells: list[str]) -> list[str]:
    """NumPy and NONMEM start a header with #."""
    return list(map(one_line, [cells[0].removeprefix("#") or cells[0], *cells[1:]]))


def _likeness(cells: list[str], expected: set[str]) -> tuple[int, bool]:
    names = {name.lower() for name in header_names(cells) if name}
    return len(names & expected), len(names) > 1


def _of_frame(data: Any) -> Records:
    import pandas as pd

    frame = data.to_pandas() if hasattr(data, "to_pandas") else data
    if isinstance(frame, Mapping):
        try:
            frame = pd.DataFrame(frame)
        except ValueError as error:
            raise InputError(f"data: {error}") from None
    if not isinstance(frame, pd.DataFrame):
        kinds = "a DataFrame, a dict of columns, or the path of a CSV, TSV or Excel file"
        raise InputError(f"data must be {kinds}, not {type(data).__name__}")
    named = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    named += frame.items()
    columns = [np.where(pd.isna(cells), "", cells.to_numpy(object)) for _, cells in named]
    header = [one_line(str(name)) for name, _ in named]
    return Records(None, header, [each.tolist() for each in columns], frame.index.tolist())


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return repr(float(cell)).removesuffix(".0")
    return str(cell)
