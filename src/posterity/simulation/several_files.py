"""The sources that one `simulations_from` stands for, and the copies among their pairs."""

import glob
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.tables.numeric import PARQUET_FILES
from posterity.tables.workbooks import WORKBOOKS

_SUFFIXES = (".csv", ".tsv", ".npz", *PARQUET_FILES, *WORKBOOKS)

log = logging.getLogger("posterity")


def sources_in(source: Any) -> list[Any]:
    """Each file once, for a file, a folder, a pattern or a list of those. Else the source alone."""
    items = list(source) if isinstance(source, list | tuple | set) else [source]
    if not items or not all(isinstance(each, str | os.PathLike) for each in items):
        return [source]
    files = [file for each in items for file in _files(Path(each))]
    # Their order must not change the result.
    return sorted({file.resolve(): file for file in files}.values())


def without_copies(theta: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Each pair once. A copy adds nothing, and a test on it would test what was trained on."""
    _, first, group = np.unique(theta, axis=0, return_index=True, return_inverse=True)
    original = first[group.ravel()]
    # Whole numbers repeat by chance.
    rows = np.flatnonzero((original != np.arange(len(theta))) & (theta % 1 != 0).any(axis=1))
    copies = [row for row in rows if np.array_equal(x[row], x[original[row]], equal_nan=True)]
    if not copies:
        return theta, x
    log.warning(
        "simulations_from: %s of the %s simulations are copies of others, and are left out. "
        "Give each job a seed of its own.",
        *(f"{count:,}" for count in (len(copies), len(theta))),
    )
    return np.delete(theta, copies, axis=0), np.delete(x, copies, axis=0)


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = [each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES]
        # Editors and file managers leave such files beside the real ones.
        found = [each for each in found if not each.name.startswith((".", "~$"))]
        if not found:
            raise InputError(f"{path}: the folder has no CSV, TSV, Excel, Parquet or NPZ file")
        return found
    if path.exists() or glob.escape(str(path)) == str(path):
        return [path]
    if not (found := [Path(each) for each in glob.glob(str(path))]):
        raise InputError(f"{path}: no file matches this pattern")
    return found
