"""The format of one file of the store. pyarrow loads on first use, as it takes a while."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posterity.archive import replacing
from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.simulation.failures import RETURNED_NAN
from posterity.simulation.jobs.chunks import Outcome

FORMAT = 1
_HEADER = b"posterity"


class DamagedError(Exception):
    """A file is not what was written."""


@dataclass(frozen=True)
class StoredChunk:
    """Consecutive rows of a request. Those of a likelihood leave out their θ."""

    request: str
    theta: Floats | None
    outcome: Outcome

    @property
    def bytes(self) -> int:
        return self.outcome.values.nbytes + (0 if self.theta is None else self.theta.nbytes)


@dataclass(frozen=True)
class FileContents:
    """The values of a file, and by its own row numbers the reasons for failures."""

    theta: Floats | None
    values: Floats
    reasons: dict[int, str]

    def are_at(self, offset: int, theta: Floats) -> bool:
        """Whether the rows from `offset` were simulated at these θ, up to rounding."""
        rows = slice(offset, offset + len(theta))
        return self.theta is None or np.allclose(self.theta[rows], theta, 1e-9, 0, equal_nan=True)

    def outcome(self, offset: int, start: int, stop: int) -> Outcome:
        part = Outcome(0, self.values, self.reasons).part(offset, offset + stop - start)
        reasons = {row - offset + start: reason for row, reason in part.reasons.items()}
        return Outcome(start, part.values, reasons)


def short_hash(*parts: Any) -> str:
    """A name that follows from texts and arrays."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return total.hexdigest()[:20]


def write(
    file: Path, chunks: Sequence[StoredChunk], parameters: Sequence[str]
) -> list[tuple[str, int, int]]:
    """Write the file whole or not at all. Gives the (request, start, stop) of its chunks."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    listed = [(each.request, each.outcome.start, each.outcome.stop) for each in chunks]
    values = np.concatenate([each.outcome.values for each in chunks])
    rows = np.concatenate([np.arange(start, stop) for _, start, stop in listed])
    owner = np.repeat(np.arange(len(listed)), [stop - start for _, start, stop in listed])
    failed = failed_rows(values)
    reasons = [
        chunks[owner[at]].outcome.reasons.get(rows[at], RETURNED_NAN)
        for at in np.flatnonzero(failed)
    ]
    columns = {"row": rows, "x": _lists(values)}
    if chunks[0].theta is not None:
        columns["theta"] = _lists(np.concatenate([each.theta for each in chunks]))
    columns["failure"] = pa.array(reasons, pa.string()).take(
        pa.array(failed.cumsum() - 1, mask=~failed)
    )
    header = {
        "format": FORMAT,
        "parameters": list(parameters),
        "shape": values.shape[1:],
        "requests": listed,
    }
    with replacing(file) as scratch, scratch.open("wb") as sink:
        pq.write_table(
            pa.table(columns, metadata={_HEADER: json.dumps(header)}),
            sink,
            compression="none",
            use_dictionary=["failure"],
            column_encoding={"row": "DELTA_BINARY_PACKED"},
            write_statistics=False,
            write_page_checksum=True,
        )
    return listed


def read_spans(file: Path) -> list[tuple[str, int, int]]:
    """What `write` gave for this file."""
    with _opened(file) as (_, header):
        return [(name, int(start), int(stop)) for name, start, stop in header["requests"]]


def read_columns(file: Path) -> FileContents:
    with _opened(file) as (source, header):
        table = source.read(use_threads=False)
        rows = sum(stop - start for _, start, stop in header["requests"])
        values = _flat(table["x"]).reshape(rows, *header["shape"])
        theta = _flat(table["theta"]).reshape(rows, -1) if "theta" in table.column_names else None
        failed = np.flatnonzero(table["failure"].is_valid().to_numpy()).tolist()
        reasons = zip(failed, table["failure"].drop_null().to_pylist(), strict=True)
        stated = {row: reason for row, reason in reasons if reason != RETURNED_NAN}
        return FileContents(theta, values, stated)


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open("rb") as handle:
        try:
            source = pq.ParquetFile(handle, page_checksum_verification=True)
            header = json.loads(source.schema_arrow.metadata[_HEADER])
            if header["format"] > FORMAT:
                raise InputError(
                    f"{file} has format {header['format']}, and this release reads up to "
                    f"{FORMAT}; upgrade Posterity"
                )
            yield source, header
        except InputError:
            raise
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
            raise DamagedError(str(error)) from error


def _flat(column: Any) -> Floats:
    return column.combine_chunks().flatten().to_numpy()


def _lists(array: Floats) -> Any:
    import pyarrow as pa

    return pa.FixedSizeListArray.from_arrays(array.ravel(), math.prod(array.shape[1:]))
