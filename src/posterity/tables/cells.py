"""The one table reader: the rows of a CSV or TSV file, or of a workbook, as text.

Text is split by the `csv` module. `pandas.read_csv` fills a short row with empty cells, so a file
that was cut off would pass for whole, and importing pandas would slow each load of a PEtab problem.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from posterity.errors import InputError
from posterity.tables.workbooks import is_workbook, sheet_rows
from posterity.text import quoted

Rows: TypeAlias = Iterator[tuple[int, list[str]]]

_LIMIT = r"([<>≤≥]=? *)?"
"""What stands before the number in a censored cell."""
_THOUSANDS = re.compile(_LIMIT + r"[-+]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(_LIMIT + r"[-+−]?\d*,\d+([eE][-+]?\d+)?")


def read_cells(path: Path, separator: str | None = None) -> Rows:
    """Each row that is not empty, with the number of its first line and its cells stripped.

    Without a `separator`, the first line says whether it is a tab, a semicolon or a comma.
    """
    require_file(path)
    rows = sheet_rows(path) if is_workbook(path) else _text_rows(path, separator)
    return ((line, cells) for line, cells in rows if any(cells))


def require_file(path: Path) -> None:
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    except OSError as error:  # Such as a name that is too long.
        raise InputError(f"{path}: {error.strerror}") from None


def place(path: Path, line: int) -> str:
    """A row as its file numbers it, for a message."""
    return f"{path}, {'row' if is_workbook(path) else 'line'} {line}"


def to_number(cell: str) -> float | None:
    """The number in a cell, or None. Python alone would read the label 1_2 as twelve."""
    try:
        return None if "_" in cell else float(cell.replace("−", "-"))
    except ValueError:
        return None


def not_a_number(cell: str) -> str:
    """The message for a cell that should hold a number."""
    hint = "; use a decimal point and no thousands separator" if "," in cell else ""
    return f"{quoted(cell)} is not a number{hint}"


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their ends."""
    try:
        # Bytes that are not UTF-8 are let through as surrogates, so that their line is known.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii() and re.search("[\udc80-\udcff]", line):
                    raise InputError(f"{place(path, number)}: not UTF-8 text; save it as UTF-8")
                yield line
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _text_rows(path: Path, separator: str | None) -> Rows:
    separator = separator or _separator(path)
    reader = csv.reader(text_lines(path), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _has_swallowed_rows(cells, separator):
                raise InputError(f"{place(path, line)}: a quotation mark is not closed on its line")
            cells = [cell.strip() for cell in cells]
            if separator == ";":
                cells = [_with_decimal_point(path, line, cell) for cell in cells]
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{place(path, line)}: {error}") from None


def _has_swallowed_rows(cells: list[str], separator: str) -> bool:
    """For a row of several lines. A true text may hold a comma, but not a whole row's worth."""
    least = 1 if separator == "\t" else max(len(cells) - 1, 1)
    return any(cell.count(separator) >= least for cell in cells)


def _separator(path: Path) -> str:
    first = next((line for line in text_lines(path) if line.strip()), "")
    return next((mark for mark in "\t;" if mark in re.sub('".*?"', "", first)), ",")


def _with_decimal_point(path: Path, line: int, cell: str) -> str:
    """Where spreadsheets separate by semicolons, they write one and a half as 1,5."""
    if _THOUSANDS.fullmatch(cell):
        raise InputError(
            f"{place(path, line)}: among semicolons, the point in {cell} may mark thousands; "
            "use decimal commas, or save the file with commas or tabs between the cells"
        )
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
