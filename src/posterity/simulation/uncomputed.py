"""Formulas that a program wrote to an Excel workbook, and that no spreadsheet has computed yet."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from posterity.errors import InputError

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_TO_COMPUTE = re.compile(rb"fullCalcOnLoad=.(1|true)")


def refuse_uncomputed(path: Path) -> None:
    """Such a cell holds no value or a placeholder of 0, either of which would be read as data."""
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
