"""Tables of numbers from CSV, TSV and Parquet files."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError

MAX_VALUES = 2**28
"""The most numbers in one file: 2 GiB in memory."""
LABEL_COLUMNS = ("dataset", "id", "name", "")

_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_OTHER_SEPARATORS = {"|": "bars", " ": "spaces"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Table:
    """Rows of numbers, with the `names` of their columns and `labels` for the rows if given."""

    path: Path
    values: Floats
    names: list[str] | None = None
    labels: list[str] | None = None
    label_column: str = ""


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """A table whose header, if it has one, may hold the `expected` names.

    A column named dataset, id or name labels the rows, unless that name is expected.
    """
    expected = frozenset(expected)
    if not path.is_file():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    table = _read_parquet(path, expected) if is_parquet else _read_text(path, expected)
    if table.values.size == 0:
        raise InputError(f"{path}: there are no rows of numbers")
    for name, uses in Counter(table.names or ()).most_common(1):
        if uses > 1:
            raise InputError(f"{path}: {uses} columns are named {name!r}")
    return table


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
                labels[name] = [str(label) for label in column.to_pylist()]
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
    chosen = _best_label(labels)
    return Table(path, np.hstack(columns), names, labels.get(chosen), chosen)


def _read_text(path: Path, expected: Collection[str]) -> Table:
    lines = _filled_lines(path)
    line, first = next(lines, (1, []))
    header = [first[0].removeprefix("#").strip(), *first[1:]] if first else []
    if not _is_header(path, header, expected):
        rows = [_numbers(path, *row, len(first), None) for row in chain([(line, first)], lines)]
        return Table(path, np.array(rows))
    # Names that differ only in letter case are left as they are.
    folded = Counter(name.lower() for name in expected)
    spelling = {name.lower(): name for name in expected if folded[name.lower()] == 1}
    header = [spelling.get(name.lower(), name) for name in header]
    while not header[-1]:
        header.pop()
    label_at = [at for at, name in enumerate(header) if _is_label(name, expected)]
    if "" in header[1:]:
        raise InputError(f"{path}, line {line}: column {header.index('', 1) + 1} has no name")
    chosen = _best_label(header[at] for at in label_at)
    chosen_at = [at for at in label_at if header[at] == chosen][:1]
    values, labels = array("d"), []
    for line, cells in lines:
        labels += [cells[at] for at in chosen_at if at < len(cells)]
        for at in label_at:
            cells[at : at + 1] = ["0"]
        values.extend(_numbers(path, line, cells, len(header), header))
        refuse_too_many(path, len(values))
    table = np.frombuffer(values).reshape(-1, len(header))
    names = [name for at, name in enumerate(header) if at not in label_at]
    return Table(
        path, np.delete(table, label_at, axis=1), names, labels if any(labels) else None, chosen
    )


def _filled_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            first = next((each for each in file if each.strip()), "")
            separator = next((mark for mark in "\t;" if mark in re.sub('".*?"', "", first)), ",")
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if separator == ";":
                    cells = [_with_decimal_point(path, reader.line_num, cell) for cell in cells]
                if any(cells):
                    yield reader.line_num, cells
        except UnicodeDecodeError:
            raise InputError(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from None
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _with_decimal_point(path: Path, line: int, cell: str) -> str:
    """Where spreadsheets separate by semicolons, they write one and a half as 1,5."""
    if _GROUPED.fullmatch(cell):
        raise InputError(
            f"{path}, line {line}: among semicolons, the point in {cell} may mark thousands; "
            "use decimal commas, or save the file with commas or tabs between the cells"
        )
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _is_header(path: Path, cells: list[str], expected: Collection[str]) -> bool:
    if len(cells) == 1 and cells[0] not in expected:
        for mark, word in _OTHER_SEPARATORS.items():
            if mark in cells[0] and (mark != " " or _number(cells[0].split()[0]) is not None):
                raise InputError(f"{path}: the first line has {word} where commas or tabs must be")
    named = [cell for cell in cells if not _is_label(cell, expected)]
    is_text = [_number(cell) is None or cell in expected for cell in named]
    # Text among numbers is a slip in the first row of data, unless it is a name that we know.
    is_known = any(_number(cell) is None and cell in expected for cell in cells)
    if (
        (named and all(is_text))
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
    try:
        return math.nan if cell.lower() in _MISSING else float(cell.replace("−", "-"))
    except ValueError:
        return None


def _numbers(
    path: Path, line: int, cells: list[str], width: int, header: list[str] | None
) -> list[float]:
    if len(cells) < width or any(cells[width:]):
        raise InputError(
            f"{path}, line {line}: {len(cells)} cells, but the first line has {width}; "
            "only a header may stand above the numbers"
        )
    try:
        return list(map(float, cells[:width]))
    except ValueError:
        numbers = list(map(_number, cells[:width]))
    if None in numbers:
        at = numbers.index(None)
        hint = "; use a decimal point and no thousands separator" if "," in cells[at] else ""
        if header is not None and cells[at][:1].isalpha():
            hint = "; call the column 'dataset' if it names the rows, and remove other text"
        column = at + 1 if header is None else header[at]
        raise InputError(
            f"{path}, line {line}, column {column}: {cells[at][:60]!r} is not a number{hint}"
        )
    return numbers  # type: ignore[return-value]
