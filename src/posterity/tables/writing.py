"""The one table writer: tab-separated UTF-8, with every digit of each number."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from posterity.archive import replacing
from posterity.arrays import Floats
from posterity.text import cell


def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    escape: Callable[[str], str] = cell,
) -> None:
    """Write the file whole or not at all. `escape` keeps a spreadsheet from running a text."""
    with replacing(path) as scratch:
        scratch.write_bytes(table_lines([header]) + table_lines(rows, escape))


def table_lines(rows: Iterable[Sequence[Any]], escape: Callable[[str], str] = cell) -> bytes:
    """Rows as the lines of a file."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([escape(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue().encode()


def labelled_lines(label: str, values: Floats) -> bytes:
    """A line for each row of numbers, after the label. Arrow prints them faster than Python."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    numbers, start = io.BytesIO(), table_lines([[label, ""]]).removesuffix(b"\n")
    table = pa.table({str(at): column for at, column in enumerate(values.T)})
    options = arrow_csv.WriteOptions(include_header=False, delimiter="\t")
    arrow_csv.write_csv(table, numbers, options)
    return start + start.join(numbers.getvalue().splitlines(keepends=True))
