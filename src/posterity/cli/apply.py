"""`posterity apply`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.inference.apply import Applied

_MOST_ROWS_SHOWN = 20


def apply(
    file: Path,
    /,
    *data: Path,
    out: Path = Path("posterity-apply"),
    draws: int = 4000,
    correct: bool = True,
    problem: str | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Infer posteriors for new datasets with a trained estimator.

    Exit status: 0 if every dataset passes its checks, 3 if the results are written but some do
    not pass, 2 for bad input.

    Args:
        file: What `posterity train` wrote.
        data: PEtab measurement tables of the same design; or for a Python problem, CSV, TSV,
            Parquet or NumPy files with one dataset, or with a row for each.
        out: The folder for draws.tsv, summary.tsv, verdicts.tsv and run.json.
        draws: How many draws to write for each dataset.
        correct: Make each posterior exact, where the problem has a likelihood for new data.
        problem: file.py:name, if the estimator uses that problem's own summary or joint prior.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.apply import apply_in_folder, load_trained, read_datasets, worst

    trained = load_trained(file, None if problem is None else po.load(problem))
    results = apply_in_folder(
        out,
        trained,
        read_datasets(trained, data),
        draws=draws,
        seed=seed,
        correct=correct,
        workers=workers,
        overwrite=overwrite,
    )
    if json:
        terminal.print_run_file(out)
    else:
        _print_results(results)
        terminal.print_line(f"Results: {out} (the estimates are in {out / 'summary.tsv'})")
    return terminal.exit_status(worst(results))


def _print_results(results: list["Applied"]) -> None:
    """The worst come first."""
    from posterity.cli import terminal

    order = ("failed", "doubtful", "passed")
    shown = sorted(results, key=lambda each: order.index(each.verdict.status))[:_MOST_ROWS_SHOWN]
    rows = [(each.name, each.verdict.status, each.method) for each in shown]
    terminal.print_table(["dataset", "verdict", "method"], rows)
    counts = Counter(each.verdict.status for each in results)
    print(f"Datasets: {', '.join(f'{count:,} {status}' for status, count in counts.most_common())}")
    if shown[0].verdict.status != "passed":
        worst = shown[0].verdict
        terminal.print_line(f"{shown[0].name}: {worst.headline} {worst.reasons[0]}")
    split = [
        f"{each.name}: {finding}"
        for each in results
        for finding in each.verdict.findings
        if finding.check == "multimodality"
    ]
    if split:
        print(f"Datasets with several modes: {len(split):,}. run.json has each one's.")
        terminal.print_line(split[0])
