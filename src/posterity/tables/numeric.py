"""Tables of numbers from CSV, TSV and Parquet files, and from workbooks."""

import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.labels import Axis, Labelled, axis_of
from posterity.tables.cells import Rows, not_a_number, place, read_cells, require_file, to_number

MAX_VALUES = 2**28
"""The most numbers in one file: 2 GiB in memory."""
PARQUET_FILES = (".parquet", ".pq")
LABEL_COLUMNS = ("dataset", "id", "name", "")

_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_OTHER_SEPARATORS = {"|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class Table:
    """Rows of numbers, with the `names` of their columns and labels for the rows if given."""

    path: Path
    values: Floats
    names: list[str] | None = None
    label_columns: dict[str, list[str]] = field(default_factory=dict)
    lines: Sequence[int] | None = None
    """Where each row stands in a text file or a sheet."""

    @property
    def label_column(self) -> str:
        return _best_label(self.label_columns)

    @property
    def labels(self) -> list[str] | None:
        labels = self.label_columns.get(self.label_column, [])
        return labels if any(labels) else None

    @property
    def has_names(self) -> bool:
        """Whether it has a header, other than the x[0], x[1] and so on of a column of lists."""
        return not all(re.fullmatch(r"x\[\d+\]", name) for name in self.names or ())

    def place(self, row: int) -> str:
        """A row of `values`, for a message."""
        if self.lines is None:
            return f"{self.path}, row {row + 1}"
        return place(self.path, self.lines[row])

    def labelled(self) -> Labelled:
        """The values with their header, to be matched to the data."""
        rows, width = self.values.shape
        columns = axis_of(self.names) if self.names and self.has_names else Axis(width)
        return Labelled(self.values, (Axis(rows), columns))

    def without(self, names: Collection[str]) -> "Table":
        kept = [at for at, name in enumerate(self.names or ()) if name not in names]
        header = [name for name in self.names or () if name not in names]
        return Table(self.path, self.values[:, kept], header, self.label_columns, self.lines)


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """A table whose header, if it has one, may hold the `expected` names.

    A column named dataset, id or name labels the rows, unless that name is expected.
    """
    expected = frozenset(expected)
    require_file(path)
    is_parquet = path.suffix.lower() in PARQUET_FILES
    table = _read_parquet(path, expected) if is_parquet else _read_rows(path, expected)
    if table.values.size == 0:
        raise InputError(f"{path}: there are no rows of numbers")
    for name, uses in Counter(table.names or ()).most_common(1):
        if uses > 1:
            raise InputError(f"{path}: {uses} columns are named {name!r}")
    return table


def rows_by_label(labels: list[str] | None) -> dict[str, list[int]]:
    """The numbers of the rows that have each label."""
    groups: dict[str, list[int]] = {}
    for at, label in enumerate(labels or ()):
        groups.setdefault(label, []).append(at)
    return groups


def refuse_too_many(path: Path, values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(f"{path}: more numbers than the limit of {MAX_VALUES:,}")


def _is_label(name: str, expected: Collection[str]) -> bool:
    return name not in expected and (name.lower() in LABEL_COLUMNS or name.startswith("__index"))


def _best_label(names: Iterable[str]) -> str:
    order = {name: at for at, name in enumerate(LABEL_COLUMNS)}
    return min(names, key=lambda name: order.get(name.lower(), len(order)), default="")


def _read_parquet(path: Path, expected: Collection[str]) -> Table:
    """A column of lists, such as `x`, becomes the columns x[0], x[1] and so on."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    names, labels, name = [], {}, None
    try:
        file = pq.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        counts = (each.column(at).num_values for each in groups for at in range(each.num_columns))
        refuse_too_many(path, sum(counts))
        table = file.read()
        columns = [np.empty((len(table), 0))]
        for name, column in zip(table.column_names, table.columns, strict=True):
            if _is_label(name, expected):
                labels[name] = ["" if each is None else str(each) for each in column.to_pylist()]
            elif pa.types.is_nested(column.type):
                columns.append(np.stack(column.to_numpy()).astype(np.float64))
                names += [f"{name}[{at}]" for at in range(columns[-1].shape[1])]
            else:
                columns.append(column.cast(pa.float64()).to_numpy()[:, None])
                names.append(name)
    except InputError:
        raise
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        place = "not a Parquet file" if name is None else f"column {name}"
        raise InputError(f"{path}: {place}: {error}") from None
    return Table(path, np.hstack(columns), names, labels)


def _read_rows(path: Path, expected: Collection[str]) -> Table:
    lines = read_cells(path)
    line, first = next(lines, (1, []))
    if not first:
        return Table(path, np.empty((0, 0)))
    header = [first[0].removeprefix("#").strip(), *first[1:]]
    if not _is_header(path, header, expected):
        return _parsed(path, chain([(line, first)], lines), len(first), None, [])
    # Names that differ only in letter case are left as they are.
    folded = {name: _normalised(name).lower() for name in expected}
    uses = Counter(folded.values())
    spelling = {key: name for name, key in folded.items() if uses[key] == 1}
    header = [spelling.get(_normalised(name).lower(), name) for name in header]
    while not header[-1]:
        header.pop()
    label_at = [at for at, name in enumerate(header) if _is_label(name, expected)]
    if "" in header[1:]:
        raise InputError(f"{place(path, line)}: column {header.index('', 1) + 1} has no name")
    return _parsed(path, lines, len(header), header, label_at)


def _parsed(
    path: Path, rows: Rows, width: int, header: list[str] | None, label_at: list[int]
) -> Table:
    values, lines = array("d"), array("q")
    labels: dict[int, list[str]] = {at: [] for at in label_at}
    for line, cells in rows:
        for at, column in labels.items():
            if at < len(cells):
                column.append(_normalised(cells[at]))
                cells[at] = "0"
        values.extend(_numbers(path, line, cells, width, header))
        lines.append(line)
        refuse_too_many(path, len(values))
    table = np.delete(np.frombuffer(values).reshape(-1, width), label_at, axis=1)
    if header is None:
        return Table(path, table, lines=lines)
    names = [name for at, name in enumerate(header) if at not in labels]
    return Table(path, table, names, {header[at]: labels[at] for at in reversed(labels)}, lines)


def _normalised(text: str) -> str:
    """One spelling for texts that look the same, so that they do not name two datasets."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def _is_header(path: Path, cells: list[str], expected: Collection[str]) -> bool:
    if len(cells) == 1 and cells[0] not in expected:
        for mark, word in _OTHER_SEPARATORS.items():
            if mark in cells[0] and (mark != " " or _number(cells[0].split()[0]) is not None):
                raise InputError(f"{path}: the first line has {word} where commas or tabs must be")
    named = [cell for cell in cells if not _is_label(cell, expected)]
    is_text = [_number(cell) is None or cell in expected for cell in named]
    # One text among numbers is a typing error in a row of data, unless it is an expected name.
    is_known = any(_number(cell) is None and cell in expected for cell in cells)
    is_times = len(named) > 1 and set(map(_number, named)) == set(map(_number, expected))
    if (
        (named and all(is_text))
        or (is_times and None not in map(_number, named))
        or is_known
        or any(cell and _is_label(cell, expected) for cell in cells)
    ):
        return True
    counting = [str(at) for at in range(len(cells))]
    if len(cells) > 1 and cells in (counting, ["", *counting[:-1]]):
        raise InputError(
            f"{path}: the first line counts from 0, so it may be a header or data; "
            "give the columns names in a header"
        )
    return False


def _number(cell: str) -> float | None:
    return math.nan if cell.lower() in _MISSING else to_number(cell)


def _numbers(
    path: Path, line: int, cells: list[str], width: int, header: list[str] | None
) -> list[float]:
    if len(cells) < width or any(cells[width:]):
        raise InputError(
            f"{place(path, line)}: {len(cells)} cells, but the first line has {width}; "
            "only a header may stand above the numbers"
        )
    with suppress(ValueError):
        if "_" not in "".join(cells):  # The quick way, for a row of plain numbers.
            return list(map(float, cells[:width]))
    numbers = list(map(_number, cells[:width]))
    if None in numbers:
        at = numbers.index(None)
        is_text = header is not None and cells[at][:1].isalpha() and "," not in cells[at]
        hint = "; call the column 'dataset' if it names the rows, and remove other text" * is_text
        column = at + 1 if header is None else header[at]
        raise InputError(f"{place(path, line)}, column {column}: {not_a_number(cells[at])}{hint}")
    return numbers  # type: ignore[return-value]
