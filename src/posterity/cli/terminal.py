"""Results as the terminal shows them. Users' names go in as `Text`, so they are never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from posterity.results import Posterior, Verdict

NOT_PASSED = 3
_COLOURS = {"passed": "green", "doubtful": "yellow", "failed": "red"}


def exit_status(verdict: "Verdict") -> int:
    return 0 if verdict.status == "passed" else NOT_PASSED


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Names on the left, and numbers to four figures."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{c:.4g}" if isinstance(c, float) else str(c)) for c in row))
    # In a file or a pipe no name or number is folded.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_json(record: Any) -> None:
    """Strict JSON, with null for what is not finite."""
    from posterity.inference.result_files import plain

    print(json.dumps(plain(record), indent=2))


def print_verdict(verdict: "Verdict") -> None:
    console = Console()
    console.print(Text.assemble("Verdict: ", (verdict.status, f"bold {_COLOURS[verdict.status]}")))
    for line in verdict.reasons:
        console.print(Padding(Text(f"- {line}"), (0, 0, 0, 2), expand=False))
    for line in verdict.notes:
        console.print(Padding(Text(f"- Note: {line}", "dim"), (0, 0, 0, 2), expand=False))


def print_posterior(posterior: "Posterior") -> None:
    """The summary table, what the run cost, and the verdict."""
    summary = posterior.summary(seed=posterior.run["seed"]).drop(columns=["25%", "75%"])
    print_table(["parameter", *summary.columns], summary.itertuples())
    counts = posterior.run["counts"]
    spent = [f"{counts[kind]:,} {kind}" for kind in ("simulations", "likelihoods") if counts[kind]]
    seconds = posterior.run["timings"]["fit"]
    print(f"Method: {posterior.method} ({', '.join([*spent, f'{seconds:.1f} s'])})")
    if posterior.log_evidence is not None:
        error = posterior.log_evidence_error
        print(f"Log evidence: {posterior.log_evidence:.3f}" + (f" ± {error:.3f}" if error else ""))
    print_verdict(posterior.verdict)
