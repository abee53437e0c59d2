"""The rows of a CSV or TSV file, or of a workbook, as text."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import ParseError

from posterity.errors import InputError
from posterity.simulation.uncomputed import refuse_uncomputed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_WORKBOOK_BYTES = 2**28
"""Unpacked. A workbook is read whole, and takes several times as much memory."""

Rows: TypeAlias = Iterator[tuple[int, list[str]]]

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOKS


def place(path: Path, line: int) -> str:
    """A row as its file numbers it, for a message."""
    return f"{path}, {'row' if is_workbook(path) else 'line'} {line}"


def read_cells(path: Path) -> Rows:
    """Each row that is not empty, with its number from 1."""
    return _sheet_rows(path) if is_workbook(path) else _text_rows(path)


def _text_rows(path: Path) -> Rows:
    # pandas fills a short row with empty cells, so a file that was cut off would pass for whole.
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
            raise InputError(f"{place(path, reader.line_num)}: {error}") from None


def _with_decimal_point(path: Path, line: int, cell: str) -> str:
    """Where spreadsheets separate by semicolons, they write one and a half as 1,5."""
    if _GROUPED.fullmatch(cell):
        raise InputError(
            f"{place(path, line)}: among semicolons, the point in {cell} may mark thousands; "
            "use decimal commas, or save the file with commas or tabs between the cells"
        )
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _sheet_rows(path: Path) -> Rows:
    """Of the one sheet that holds numbers, without the empty columns beside its table."""
    sheets = {
        name: rows
        for name, rows in _sheets(path).items()
        if any(_NUMBER.fullmatch(cell) for row in rows for cell in row)
    }
    if len(sheets) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, sheets))} all hold numbers; save the one "
            "that you mean as a file of its own"
        )
    for rows in sheets.values():
        used = [at for at, column in enumerate(zip(*rows, strict=True)) if any(column)]
        for line, cells in enumerate(rows, 1):
            if any(cells):
                yield line, cells[used[0] : used[-1] + 1]


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    import pandas as pd
    from python_calamine import CalamineError

    try:
        if _unpacked_size(path) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path}: unpacked, it is past the limit of {MAX_WORKBOOK_BYTES // 2**20} MiB for "
                "a workbook; save it as CSV"
            )
        refuse_uncomputed(path)
        with pd.ExcelFile(path, engine="calamine") as file:
            # `parse` would turn a cell such as #REF! into a missing value.
            sheets = (
                file.book.get_sheet_by_name(name, load_merged_cells=False)
                for name in file.sheet_names
            )
            return {
                sheet.name: [
                    list(map(_cell_text, row))
                    for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
                ]
                for sheet in sheets
            }
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError) as error:
        raise InputError(f"{path}: damaged, locked, or not a workbook ({error})") from None


def _cell_text(cell: Any) -> str:
    """A workbook holds whole numbers, such as the labels of datasets, as floats."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(getattr(cell, "value", cell)).strip()


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as listing:
        return sum(entry.file_size for entry in listing.infolist())
