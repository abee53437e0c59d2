"""Results as the terminal shows them. Users' text is never markup, nor a control character."""

import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from posterity.cli.streams import write_json
from posterity.inference.result_files import json_text
from posterity.results import DRAWS, Posterior, Verdict
from posterity.results.group_summary import mean_shrinkage
from posterity.text import printable

NOT_PASSED = 3
_COLOURS = {"passed": "green", "doubtful": "yellow", "failed": "red"}


def exit_status(verdict: Verdict) -> int:
    return 0 if verdict.status == "passed" else NOT_PASSED


def print_line(text: str) -> None:
    print(printable(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Names on the left, and numbers to four figures."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(_text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_text(f"{c:.4g}" if isinstance(c, float) else str(c)) for c in row))
    _console().print(table)


def print_json(record: dict[str, Any]) -> None:
    write_json(json_text(record))


def print_run_file(folder: Path) -> None:
    write_json((folder / "run.json").read_text(encoding="utf-8"))


def print_verdict(verdict: Verdict) -> None:
    console = _console()
    status = (verdict.status, f"bold {_COLOURS[verdict.status]}")
    console.print(Text.assemble("Verdict: ", status, f". {verdict.headline}"), soft_wrap=True)
    notes = [(f"Note: {note}", "dim") for note in verdict.notes]
    for line, style in [*((reason, "") for reason in verdict.reasons), *notes]:
        lines = textwrap.wrap(printable(line), max(console.width - 4, 20), break_on_hyphens=False)
        console.print(Text("  - " + "\n    ".join(lines), style))


def print_doubt(verdict: Verdict) -> None:
    """Beside whatever is made of a posterior that did not pass."""
    if verdict.status != "passed":
        print_line(f"The posterior's verdict is {verdict.status}. {verdict.headline}")


def print_cost(method: str, run: dict[str, Any]) -> None:
    counts, seconds = run["counts"], run["timings"]["fit"]
    spent = [f"{counts[kind]:,} {kind}" for kind in ("simulations", "likelihoods") if counts[kind]]
    print_line(f"Method: {method} ({', '.join([*spent, f'{seconds:.1f} s'])})")


def print_posterior(posterior: Posterior) -> None:
    """The summary table, what the run cost, and the verdict."""
    summary = posterior.population.summary(seed=posterior.run["seed"]).drop(columns=["25%", "75%"])
    print_table(["parameter", *summary.columns], summary.itertuples())
    if posterior.prior is not None and (hierarchy := posterior.prior.hierarchy):
        shares = mean_shrinkage(hierarchy, posterior.sample(DRAWS, posterior.run["seed"]))
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        print_line(f"Groups: {len(hierarchy.labels):,}, in groups.tsv. Mean shrinkage: {listed}.")
    print_cost(posterior.method, posterior.run)
    if posterior.log_evidence is not None:
        error = posterior.log_evidence_error
        print(f"Log evidence: {posterior.log_evidence:.3f}" + (f" ± {error:.3f}" if error else ""))
    print_verdict(posterior.verdict)


def _text(text: str) -> Text:
    return Text(printable(text))


def _console() -> Console:
    """In a file or a pipe no line is folded."""
    return Console(width=None if sys.stdout.isatty() else 10_000)
