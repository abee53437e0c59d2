"""PEtab's tables: their columns, and cells that know their file, line and column."""

import itertools
import math
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from posterity.errors import InputError
from posterity.formulas.parsing import RESERVED, Parsed, parse
from posterity.tables.cells import not_a_number, read_cells, require_file, text_lines, to_number
from posterity.tables.workbooks import is_workbook
from posterity.tables.writing import write_table
from posterity.text import cell as as_cell
from posterity.text import printable, quoted, suggestion

MAX_FILE_BYTES = 64 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 10_000
MAX_CELLS = 10_000_000

_T = TypeVar("_T")
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NUMBERS = re.compile(r"(?i)(?: ?[-+−]?(?:(?>[\d._]+)(?:e[-+]?\d+)?|inf(?:inity)?) ?(?:;|$))+")
_NO_VALUE = frozenset({"nan", "na", "n/a", "#n/a"})
_WORDS = {"inf": "inf", "infinity": "inf", "true": "true", "false": "false"}
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}


@dataclass(frozen=True)
class Columns:
    """The columns of one kind of table.

    `foreign` ones belong to the other version of PEtab: ignoring them would change the problem.
    A name close to an `optional` one is taken for a typing error; one close to an `incidental`
    is not.
    """

    required: Sequence[str]
    optional: Sequence[str] = ()
    foreign: Sequence[str] = ()
    incidental: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. `cells` holds those that are not empty, stripped of spaces."""

    path: Path
    line: int
    cells: Mapping[str, str]

    def error(self, column: str, message: str) -> InputError:
        """An error about one cell, to be raised."""
        return InputError(f"{self.path}, line {self.line}, column {column}: {message}")

    def text(self, column: str) -> str:
        """A cell that must be filled."""
        if column not in self.cells:
            raise self.error(column, "the cell is empty")
        return self.cells[column]

    def optional(self, column: str, names: Container[str] = ()) -> str:
        """A cell that may be empty. NaN and NA count as empty, unless they are among `names`."""
        text = self.cells.get(column, "")
        return "" if is_empty_word(text) and text not in names else text

    def identifier(self, column: str, reserved: Container[str] = RESERVED) -> str:
        """A cell that names something new."""
        text = self.text(column)
        if not IDENTIFIER.fullmatch(text):
            rule = "use the letters A to Z, digits and _, and start with no digit"
            raise self.error(column, f"{quoted(text)} is not a valid identifier: {rule}")
        if text.lower() == "nan" or text in reserved:
            raise self.error(column, f"{quoted(text)} is a reserved word of PEtab")
        return text

    def choice(self, column: str, choices: Collection[str], default: str | None = None) -> str:
        """One of `choices`, in any letter case. Without a default the cell must be filled."""
        text = self.text(column) if default is None else self.optional(column)
        for choice in choices:
            if folded(choice) == folded(text):
                return choice
        if text or default is None:
            raise self.error(column, f"{quoted(text)} is not one of {', '.join(choices)}")
        return default

    def look_up(self, column: str, table: str, known: Mapping[str, _T]) -> _T:
        """What the cell refers to in another table."""
        name = self.text(column)
        if name not in known:
            message = f"{quoted(name)} is not in the {table} table{suggestion(name, known)}"
            raise self.error(column, message)
        return known[name]

    def truth(self, column: str) -> bool:
        """True or false, in words or as 1 or 0."""
        text = self.text(column)
        if text.lower() not in _TRUTH:
            raise self.error(column, f"{quoted(text)} is not one of 1, 0, true, false")
        return _TRUTH[text.lower()]

    def number(self, column: str, default: float | None = None) -> float:
        """A number, which may be infinite. Without a default the cell must hold one."""
        if default is not None and not self.optional(column):
            return default
        return self._to_number(column, self.text(column))

    def finite(self, column: str, default: float | None = None) -> float:
        """As `number`, but never infinite."""
        if math.isinf(value := self.number(column, default)):
            raise self.error(column, "the value is infinite")
        return value

    def numbers(self, column: str) -> list[float]:
        """Numbers separated by semicolons."""
        return [self._to_number(column, item) for item in self.items(column)]

    def items(self, column: str, names: Container[str] = ()) -> list[str]:
        """The parts of a cell between semicolons."""
        text = self.optional(column, names).removesuffix(";")
        return [item.strip() for item in text.split(";")] if text else []

    def formula(self, column: str, aliases: Mapping[str, str], text: str | None = None) -> Parsed:
        """The cell as a formula, or the part `text` of it."""
        text = self.text(column) if text is None else text
        try:
            return parse(text.replace("−", "-"), aliases)
        except InputError as error:
            raise self.error(column, f"cannot read {quoted(text)}: {error}") from None

    def value(
        self,
        column: str,
        aliases: Mapping[str, str],
        names: Container[str],
        text: str | None = None,
    ) -> Parsed:
        """As `formula`, with spreadsheets' `Inf` and `TRUE`, unless they are among `names`."""
        text = self.text(column) if text is None else text
        word = text.lstrip("+-−")
        if word.lower() in _WORDS and word not in names:
            text = text.replace(word, _WORDS[word.lower()])
        return self.formula(column, aliases, text)

    def _to_number(self, column: str, text: str) -> float:
        value = to_number(text)
        if value is None or math.isnan(value):
            raise self.error(column, not_a_number(text))
        return value


@dataclass(frozen=True)
class PetabTable:
    """The rows of one or more files of the same kind, with every column that any of them has."""

    columns: Sequence[str]
    rows: Sequence[Row]

    def by_identifier(self, column: str, reserved: Container[str] = RESERVED) -> dict[str, Row]:
        """The rows by the identifier in `column`, which none may repeat."""
        found: dict[str, Row] = {}
        for row in self.rows:
            name = row.identifier(column, reserved)
            if (first := found.setdefault(name, row)) is not row:
                raise row.error(column, f"'{name}' is also in {first.path}, line {first.line}")
        return found


def is_empty_word(text: str) -> bool:
    """Whether other programs write this for an empty cell. "Na" is sodium, and so is not."""
    return text.lower() in _NO_VALUE and text != "Na"


def read_bytes(path: Path) -> bytes:
    """The content of a file of a problem."""
    try:
        return _within_limit(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8 file of a problem."""
    return "".join(text_lines(_within_limit(path)))


def _within_limit(path: Path) -> Path:
    require_file(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return path


def read_petab_table(paths: Iterable[Path], columns: Columns) -> PetabTable:
    """Read files of one kind into one table."""
    names: dict[str, None] = {}
    rows: list[Row] = []
    for path in paths:
        if not is_workbook(path):
            _refuse_oversized(path)
        lines = read_cells(path, "\t")
        header = _header(path, *next(lines, (1, [])), columns)
        names.update(dict.fromkeys(filter(None, header)))
        own = [_row(path, line, header, cells) for line, cells in lines]
        _refuse_foreign(own, [name for name in columns.foreign if name in header])
        rows += own
        if len(rows) > MAX_ROWS:
            raise InputError(f"{path}: the files have more rows than the limit of {MAX_ROWS:,}")
    return PetabTable(list(names), rows)


def write_petab_table(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    formulas: Container[str] = (),
) -> None:
    """Write a table with every digit of each number, and no text that a spreadsheet would run.

    Numbers, lists of them and the cells of the columns of `formulas` are read back unchanged.
    """
    cells = ([_escaped(row.get(name, ""), name in formulas) for name in columns] for row in rows)
    write_table(path, columns, cells, escape=str)


def _escaped(value: object, is_formula: bool) -> object:
    if not isinstance(value, str) or (safe := as_cell(value)) == value:
        return value
    plain = " ".join(value.split())
    if _NUMBERS.fullmatch(plain):
        return plain
    # A space also keeps a spreadsheet from running the cell, and PEtab's readers strip it.
    return f" {printable(plain)}" if is_formula else safe


def _refuse_oversized(path: Path) -> None:
    content = read_bytes(path)
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_ROWS + 1:
        raise InputError(f"{path}: more rows than the limit of {MAX_ROWS:,}")
    if content.count(b"\t") > MAX_CELLS:
        raise InputError(f"{path}: more cells than the limit of {MAX_CELLS:,}")


def _header(path: Path, line: int, cells: list[str], columns: Columns) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise InputError(f"{path}: more columns than the limit of {MAX_COLUMNS:,}")
    # Otherwise an optional column in other letter case would be ignored without a word.
    known = [*columns.required, *columns.optional, *columns.foreign, *columns.incidental]
    meant = {folded(name): name for name in known}
    header = [cell if _is_set_aside(cell) else meant.get(folded(cell), cell) for cell in cells]
    # Beside the column of that very name, another spelling is another column.
    header = [cell if name in cells else name for cell, name in zip(cells, header, strict=True)]
    for name in columns.required:
        if name not in header:
            raise InputError(f"{path}, line {line}: {_why_missing(name, header)}")
    absent = [name for name in columns.optional if name not in header]
    seen: set[str] = set()
    for name in filter(None, header):
        is_other = name not in known and not _is_set_aside(name)
        if is_other and (near := suggestion(name, absent, likeness=0.9)):
            raise InputError(f"{path}, line {line}: PEtab has no column {quoted(name)}{near}")
        if name in seen:
            raise InputError(f"{path}, line {line}: there are two columns {quoted(name)}")
        seen.add(name)
    return header


def _is_set_aside(column: str) -> bool:
    """Whether the name is marked as people mark a column that should no longer count."""
    return column.startswith(("_", "#"))


def folded(name: str) -> str:
    """A name without letter case and without the marks between its words."""
    return re.sub(r"[\s_-]", "", name).lower()


def _why_missing(name: str, header: list[str]) -> str:
    if not header:
        return "the file is empty"
    if len(header) == 1 and folded(name) in folded(header[0]):
        for mark, word in {",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}.items():
            if mark in header[0]:
                return f"the columns are separated by {word}; save the table with tabs"
    found = quoted(", ".join(header))
    return f"the first line must be the header, with a column '{name}'; it has {found}"


def _row(path: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if not header[0]:
        cells[0] = ""  # The row number that pandas writes.
    named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    if "" in named or any(cells[len(header) :]):
        raise InputError(f"{path}, line {line}: a cell has no column name above it; a stray tab?")
    return Row(path, line, named)


def _refuse_foreign(rows: Iterable[Row], columns: Iterable[str]) -> None:
    for column, row in itertools.product(columns, rows):
        if row.optional(column) not in ("", "lin"):
            raise row.error(column, "this column belongs to another version of PEtab")
