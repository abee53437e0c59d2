"""Another table of the design that `from_model` was given, as a dataset of its problem."""

from itertools import islice
from pathlib import Path

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.petab.compiling import read_models, reopened
from posterity.petab.experiments import Protocols
from posterity.petab.new_measurements import matched_rows
from posterity.petab.parameters import Parameters
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.translation import PetabRows, translate
from posterity.petab.snapshot import Snapshot
from posterity.petab.tables import Row
from posterity.tables.cells import read_cells
from posterity.tables.npz import ARRAY_FILES
from posterity.tables.numeric import PARQUET_FILES
from posterity.tables.records import MOST_TITLE_ROWS, header_names, one_line, read_records
from posterity.text import quoted

_BINARY = (*ARRAY_FILES, *PARQUET_FILES)


def is_own_kind(path: Path, snapshot: Snapshot) -> bool:
    """Whether the problem was made from a table, and this file has its column of times."""
    if "arguments" not in snapshot or path.suffix.lower() in _BINARY:
        return False
    time, rows = one_line(snapshot["arguments"]["time"]).lower(), read_cells(path)
    starts = (header_names(cells) for _, cells in islice(rows, MOST_TITLE_ROWS))
    return any(time in map(str.lower, names) for names in starts)


def read_own_kind(path: Path, snapshot: Snapshot, parameters: Parameters) -> Floats:
    """Values are matched by column, group and time. Those that the table lacks are NaN."""
    arguments = Arguments(**snapshot["arguments"])
    records = read_records(path, arguments.columns)
    with reopened(snapshot, parameters) as study:
        tables = translate(read_models(study)[0], records, arguments)
    _refuse_other_protocols(path, tables, study.parts[0].protocols)
    rows = [
        Row(path, records.lines[at], {name: str(cell) for name, cell in row.items() if cell != ""})
        for at, row in zip(tables.sources, tables.measurements, strict=True)
    ]
    return matched_rows(path, rows, 2, study.measurements)


def _refuse_other_protocols(path: Path, tables: PetabRows, known: Protocols) -> None:
    for label, changes in tables.changes.items():
        old = {
            (period.start, target): change.row.text("targetValue")
            for period in known.experiments.get(label, ())
            for target, change in period.changes.items()
        }
        if label in known.experiments and changes != old:
            raise InputError(
                f"{path}: the group {quoted(label)} has other doses or inputs than in the "
                "problem's table; the design must be the same"
            )
