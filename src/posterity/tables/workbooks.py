"""The cells of an Excel or OpenDocument workbook, as text."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from posterity.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_WORKBOOK_BYTES = 2**28
"""Unpacked. A workbook is read whole, and takes several times as much memory."""

_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_TO_COMPUTE = re.compile(rb"fullCalcOnLoad=.(1|true)")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOKS


def sheet_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The numbered rows of the one sheet that holds numbers, without the empty columns beside."""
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
        _refuse_uncomputed(path)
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
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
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


def _refuse_uncomputed(path: Path) -> None:
    """A formula that a program wrote has no value, or 0, until a spreadsheet has computed it."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as file:
        names = file.namelist()
        if "xl/workbook.xml" not in names:
            return
        has_placeholders = _TO_COMPUTE.search(file.read("xl/workbook.xml")) is not None
        for name in filter(_SHEET.fullmatch, names):
            if not _FORMULA.search(file.read(name)):
                continue
            with file.open(name) as sheet:
                for _, element in ElementTree.iterparse(sheet):
                    tag = element.tag.rpartition("}")[2]
                    if tag == "c" and _is_uncomputed(element, has_placeholders):
                        raise InputError(
                            f"{path}: the formula in cell {element.get('r', '?')} was saved "
                            "without its value. Have a spreadsheet program recalculate the file "
                            "and save it, or write numbers in place of formulas"
                        )
                    if tag == "row":
                        element.clear()


def _is_uncomputed(cell: ElementTree.Element, has_placeholders: bool) -> bool:
    if cell.find("{*}f") is None:
        return False
    value = cell.findtext("{*}v", "")
    # A computed formula may give the empty text.
    return (not value and cell.get("t") not in ("str", "inlineStr")) or (
        has_placeholders and value == "0"
    )
