"""Recognises a command's result files by how they begin.

A folder lists the files that each command wrote, but those of 0.1.0 have no such list.
"""

import json
import re
import struct
import zipfile
from pathlib import Path
from typing import Any

from posterity.archive import HEADER

_HEAD_BYTES = 2**20
_PLOT = rb"\x89PNG.{,100}Matplotlib"
_FAILURES = rb"[^\n]*\treason\n"
_SIMULATED = rb"([^\n]*\t)?simulation[\t\r\n]"
_SIGNATURES = {
    "infer": {
        "run.json": rb'{\s*"format": 1,',
        "posterior.zip": rb"PK.{28}posterity\.json",
        "draws.tsv": rb"[^\n]*\n[-\d]",
        "summary.tsv": rb"parameter\tmean\tsd\t",
        "posterior.nc": rb"\x89HDF",
        "report.html": rb"<!DOCTYPE html>.*<pre>posterity infer ",
        "failures.tsv": _FAILURES,
    },
    "apply": {
        "run.json": rb'{\s*"format": 1,',
        "draws.tsv": rb"dataset\t",
        "summary.tsv": rb"dataset\tparameter\tmean\t",
        "verdicts.tsv": rb"dataset\tstatus\tmethod\t",
    },
    "check": {"report.html": rb"<!DOCTYPE html>.*<title>Checks of .*Written by Posterity"},
    "compare": {"comparison.tsv": rb"candidate\t[^\n]*\tverdict", "comparison.png": _PLOT},
    "fit": {
        "searches.tsv": rb"objective value\tnegative log likelihood\t",
        "fitted_parameters.tsv": rb"[^\n]*nominalValue",
        "waterfall.png": _PLOT,
    },
    "simulate": {
        "simulation.png": _PLOT,
        "prior_predictive.png": _PLOT,
        "simulations.tsv": _SIMULATED,
        "synthetic_measurements.tsv": rb"",
    },
}


def unlisted_files(folder: Path, command: str) -> list[str]:
    """The names of the files in the folder that this command left there."""
    if command == "priors":
        return [path.name for path in folder.glob("priors-*.png") if _is_page_of_priors(path)]
    if command == "demo":
        return _of_demo(folder)
    if command == "train":
        is_ours = (folder / "simulations").is_dir() and _matches(folder / "failures.tsv", _FAILURES)
        return ["failures.tsv"] if is_ours else []
    if (signatures := _SIGNATURES.get(command)) is None:  # The command came after 0.1.0.
        return []
    found = [name for name, signature in signatures.items() if _matches(folder / name, signature)]
    if command in ("infer", "apply"):
        return _of_run(folder, command, found)
    # A user's table or plot may begin as one of ours does, but hardly two of them.
    is_ours = len(found) >= min(2, len(signatures)) or found == ["prior_predictive.png"]
    return found if is_ours else []


def is_trained_file(path: Path) -> bool:
    """Whether `train` wrote this file, in any release."""
    try:
        with zipfile.ZipFile(path) as file, file.open(HEADER) as header:
            return re.search(rb'"value": {"part": "trained"', header.read(200)) is not None
    except (zipfile.BadZipFile, KeyError):
        return False


def _of_run(folder: Path, command: str, found: list[str]) -> list[str]:
    if "run.json" not in found:
        is_infer = (folder / "simulations").is_dir() or "posterior.zip" in found
        was_writing = (folder / ".unfinished").exists() and is_infer == (command == "infer")
        return found if was_writing else []
    try:
        record: dict[str, Any] = json.loads((folder / "run.json").read_bytes())
    except ValueError:
        return []
    if ("versions" if command == "infer" else "datasets") not in record:
        return []
    had_failures = bool(record.get("failures", {}).get("reasons"))
    return [name for name in found if name != "failures.tsv" or had_failures]


def _of_demo(folder: Path) -> list[str]:
    shipped = Path(__file__).parents[1] / "cli" / "demo_problem"
    copies = {f"problem/{path.name}": path for path in shipped.iterdir() if path.is_file()}
    found = [name for name, path in copies.items() if _head(folder / name) == _head(path)]
    has_poster = (folder / "exact").is_dir() and _matches(folder / "comparison.png", _PLOT)
    return [*found, "comparison.png"] if found and has_poster else found


def _is_page_of_priors(path: Path) -> bool:
    """Its panels measure 240 by 180 pixels, under a legend of 30."""
    if not (path.stem.removeprefix("priors-").isdecimal() and _matches(path, _PLOT)):
        return False
    width, height = struct.unpack(">II", _head(path)[16:24])
    return width in (480, 960, 1439, 1440) and height % 180 in (29, 30)


def _matches(path: Path, signature: bytes) -> bool:
    return path.is_file() and re.match(signature, _head(path), re.DOTALL) is not None


def _head(path: Path) -> bytes:
    """The start of a file, and its end if it is long."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_HEAD_BYTES)
        file.seek(max(len(start), path.stat().st_size - _HEAD_BYTES))
        return start + file.read()
