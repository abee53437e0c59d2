"""The files of a finished run. `run.json` comes last, and marks the folder as finished."""

import io
import json
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from posterity.inference.output import OutputFolder
from posterity.results import DRAWS, Posterior, Verdict
from posterity.simulation.failures import Failure
from posterity.tables.writing import write_table
from posterity.version import VERSION

RUN_FORMAT = 1
RUN_FILE, SAVED_POSTERIOR, REPORT = "run.json", "posterior.zip", "report.html"
RESULTS = (RUN_FILE, SAVED_POSTERIOR, "draws.tsv", "summary.tsv", "posterior.nc")
_LIBRARIES = ("numpy", "scipy", "jax", "llvmlite", "python-libsbml")

Writers: TypeAlias = dict[str, Callable[[Path], Any]]


def write_results(output: OutputFolder, posterior: Posterior, more: Writers) -> None:
    """The posterior first; then draws.tsv, summary.tsv and posterior.nc, from the same draws."""
    seed = posterior.run["seed"]

    def draws(path: Path) -> None:
        write_table(path, posterior.names, map(np.ndarray.tolist, posterior.sample(DRAWS, seed)))

    def summary(path: Path) -> None:
        table = posterior.summary(seed=seed)
        write_table(path, ["parameter", *table.columns], table.itertuples())

    def groups(path: Path) -> None:
        table = posterior.group_summary(seed=seed).reset_index()
        write_table(path, list(table.columns), table.itertuples(index=False))

    def netcdf(path: Path) -> None:
        # HDF5 crashes the process if the disk fills, so it only ever writes to memory.
        tree = posterior.to_arviz(seed=seed, simulations=_simulations_for_arviz(posterior))
        tree.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
        path.write_bytes(buffer.getvalue())

    saved = output.write(SAVED_POSTERIOR, posterior.save)
    lesser = {"draws.tsv": draws, "summary.tsv": summary, "posterior.nc": netcdf, **more}
    lesser |= {"groups.tsv": groups} if posterior.prior and posterior.prior.hierarchy else {}
    with after_saving("posterior", saved):
        _write_each(output, lesser)
        mark_finished(output, run_record(posterior))


def _simulations_for_arviz(posterior: Posterior) -> int | None:
    """A Python simulator that is on a budget is not run again for a file."""
    is_compiled = posterior.problem is not None and posterior.problem.compiled
    counts, stated = posterior.run.get("counts", {}), posterior.run.get("options", {})
    has_budget = counts.get("simulations") or "check_simulations" in stated
    return 0 if has_budget and not is_compiled else None


def _write_each(output: OutputFolder, writers: Writers) -> None:
    """A file that fails does not hold up the others."""
    errors = []
    for name, writer in writers.items():
        try:
            output.write(name, writer)
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]


@contextmanager
def after_saving(kind: str, path: Path) -> Iterator[None]:
    """Should a lesser file fail, say that the result itself is safe."""
    try:
        yield
    except OSError as error:
        raise OSError(f"{error}. The {kind} is saved in {path}") from error


def mark_finished(output: OutputFolder, record: dict[str, Any]) -> None:
    """Write run.json."""
    text = json_text({"format": RUN_FORMAT, **record})
    output.write(RUN_FILE, lambda path: path.write_text(text, encoding="utf-8"))


def failure_table(names: Sequence[str], failures: Sequence[Failure]) -> Writers:
    """failures.tsv, if there were any."""
    rows = [[*failure.theta.tolist(), failure.reason] for failure in failures]
    writer = partial(write_table, header=[*names, "reason"], rows=rows)
    return {"failures.tsv": writer} if rows else {}


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """A verdict as plain values."""
    checks = [
        {
            "check": finding.check,
            "status": finding.status,
            "subject": finding.subject,
            "message": str(finding),
            "values": {key: value for key, value in finding.values.items() if np.isscalar(value)},
        }
        for finding in verdict.findings
    ]
    record = {"status": verdict.status, "cause": verdict.cause, "headline": verdict.headline}
    return record | {"reasons": verdict.reasons, "notes": verdict.notes, "checks": checks}


def run_record(posterior: Posterior) -> dict[str, Any]:
    """What run.json holds."""
    versions = {"posterity": VERSION, "python": platform.python_version()}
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
