"""The files of a finished run. `run.json` comes last, and marks the folder as finished."""

import csv
import io
import json
import math
import platform
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import posterity
from posterity.archive import replacing
from posterity.errors import InputError
from posterity.results import DRAWS, Posterior, Verdict
from posterity.simulation.failures import Failure

RUN_FORMAT = 1
SAVED_POSTERIOR = "posterior.zip"
_RESULTS = (
    "run.json",
    "draws.tsv",
    "summary.tsv",
    "posterior.nc",
    SAVED_POSTERIOR,
    "report.html",
    "failures.tsv",
    "verdicts.tsv",
)
_UNFINISHED = ".unfinished"
_LIBRARIES = ("numpy", "scipy", "jax", "llvmlite", "petab")
_FORMULA_STARTS = ("=", "+", "-", "@")


def refuse_finished(folder: Path) -> None:
    """Result files are safe unless a run was interrupted while it wrote them."""
    found = [name for name in _RESULTS if (folder / name).exists()]
    if found and (found[0] == "run.json" or not (folder / _UNFINISHED).exists()):
        raise InputError(
            f"{folder} holds finished results ({found[0]}). Choose another folder, or pass "
            "--overwrite (overwrite=True), which keeps any simulations for reuse"
        )


def mark_unfinished(folder: Path) -> None:
    """Clear the way for new results, so that old and new ones are never found together."""
    (folder / _UNFINISHED).touch()
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)


def mark_finished(folder: Path, record: dict[str, Any]) -> None:
    """Write run.json."""
    with replacing(folder / "run.json") as path:
        path.write_text(json_text({"format": RUN_FORMAT, **record}), encoding="utf-8")
    (folder / _UNFINISHED).unlink()


def write_failures(folder: Path, names: Sequence[str], failures: Sequence[Failure]) -> None:
    """failures.tsv, if there were any."""
    if failures:
        rows = ([*failure.theta.tolist(), failure.reason] for failure in failures)
        write_table(folder / "failures.tsv", [*names, "reason"], rows)


def write_results(folder: Path, posterior: Posterior) -> None:
    """draws.tsv, summary.tsv and posterior.nc, all from the same draws, and the posterior."""
    seed = posterior.run["seed"]
    write_table(folder / "draws.tsv", posterior.names, posterior.sample(DRAWS, seed).tolist())
    summary = posterior.summary(seed=seed)
    write_table(folder / "summary.tsv", ["parameter", *summary.columns], summary.itertuples())
    with replacing(folder / "posterior.nc") as path:
        posterior.to_arviz(seed=seed).to_netcdf(path, engine="h5netcdf")
    posterior.save(folder / SAVED_POSTERIOR)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(table_lines([header, *rows]))


def table_lines(rows: Iterable[Sequence[Any]]) -> bytes:
    """Tab-separated lines in which no text can pass for a spreadsheet formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode()


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """A verdict as plain values."""
    checks = [
        {
            "check": finding.check,
            "status": finding.status,
            "message": str(finding),
            "values": {key: value for key, value in finding.values.items() if np.isscalar(value)},
        }
        for finding in verdict.findings
    ]
    record = {"status": verdict.status, "reasons": verdict.reasons, "notes": verdict.notes}
    return record | {"checks": checks}


def run_record(posterior: Posterior) -> dict[str, Any]:
    """What run.json holds."""
    versions = {"posterity": posterity.__version__, "python": platform.python_version()}
    return {
        "method": posterior.method,
        "verdict": verdict_record(posterior.verdict),
        "log_evidence": posterior.log_evidence,
        "log_evidence_error": posterior.log_evidence_error,
        **posterior.run,
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
    }


def json_text(record: dict[str, Any]) -> str:
    """Strict JSON: lists for arrays, and null for what is not finite."""
    return json.dumps(_plain(record), indent=2) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
