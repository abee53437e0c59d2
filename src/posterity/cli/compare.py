"""`posterity compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.inference.compare import Comparison
    from posterity.inference.output import OutputFolder

Names = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]


def compare(
    problem: options.ProblemPath,
    /,
    *,
    method: Names = None,
    density: Names = None,
    mapping: Names = None,
    score: Names = None,
    judge_by: Names = None,
    rank_by: str | None = None,
    exact: bool = True,
    out: Path | None = None,
    overwrite: options.Overwrite = False,
    run: options.RunFlags = options.RUN,
    test_cases: int = 1000,
    solver: options.SolverFlags = options.SOLVER,
    json: options.Json = False,
) -> int:
    """Rank methods and estimators on the same simulations.

    Every combination of --density, --mapping and --score is a candidate, and so is each --method.
    With none of them, it compares npe, nqe, transport and flexcode.

    Exit status: 0 if the best candidate passes its checks, 3 if it does not, 2 for bad input.

    Args:
        method: Methods, such as: npe nqe abc-smc.
        density: Densities, such as: mixture spline quantile.
        mapping: Mappings, such as: mlp linear.
        score: Scores to train by, such as: log crps energy.
        judge_by: Scores for the held-out pairs; by default log, energy and crps.
        rank_by: One of those scores, or c2st, coverage_error or seconds.
        exact: Measure the distance to the exact posterior, where there is a likelihood.
        out: A folder for comparison.tsv and comparison.png.
        test_cases: How many fresh pairs to score on.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.compare import DEFAULT_CANDIDATES, DEFAULT_SCORES, combinations
    from posterity.inference.output import OutputFolder

    if overwrite and out is None:
        raise InputError("--overwrite is for the results in a folder, and --out names none")
    loaded = solver.load(problem)
    parts = {"density": _split(density), "mapping": _split(mapping), "score": _split(score)}
    candidates = [*_split(method), *combinations(loaded.replicates, **parts)]
    files = ["comparison.tsv", "comparison.png"]
    output = None if out is None else OutputFolder(out, "compare", files, overwrite)
    comparison = po.compare(
        loaded,
        candidates or DEFAULT_CANDIDATES,
        scores=_split(judge_by) or DEFAULT_SCORES,
        test_cases=test_cases,
        exact=exact,
        rank_by=rank_by,
        **vars(run),
    )
    if output is not None:
        _write(comparison, output)
    if json:
        terminal.print_json(_record(comparison))
    else:
        _print(comparison)
        terminal.print_line(
            f"Results: {out}" if out else "Pass --out for the whole table and a plot."
        )
    return terminal.exit_status(comparison.posteriors[comparison.table.index[0]].verdict)


def _split(names: list[str] | None) -> list[str]:
    return [name.strip() for each in names or [] for name in each.split(",") if name.strip()]


def _write(comparison: "Comparison", output: "OutputFolder") -> None:
    from posterity.report.comparison_plots import plot_comparison
    from posterity.tables.writing import write_table

    header, rows = ["candidate", *comparison.table.columns], comparison.table.itertuples()
    output.write("comparison.tsv", lambda path: write_table(path, header, rows))
    output.write("comparison.png", lambda path: plot_comparison(comparison).savefig(path))


def _record(comparison: "Comparison") -> dict[str, Any]:
    return {
        "ranked_by": comparison.ranked_by,
        "candidates": comparison.table.reset_index().to_dict("records"),
        "refused": comparison.refused,
        "exact_verdict": comparison.exact and comparison.exact.verdict.status,
        **comparison.run,
    }


def _print(comparison: "Comparison") -> None:
    from posterity.cli import terminal

    shown = comparison.table[[*comparison.criteria, "verdict"]].round(3).round({"seconds": 1})
    shown = shown.rename(columns={"coverage_error": "coverage"}).astype(object)
    terminal.print_table(["", *shown.columns], shown.where(shown.notna(), "-").itertuples())
    print(f"Ranked by {comparison.ranked_by}, with {comparison.run['simulations']:,} simulations.")
    print("Lower is better. Coverage is its widest gap to the level; below zero is too narrow.")
    if comparison.table[comparison.criteria].isna().any(axis=None):
        print("A dash: the method needs a new run for each dataset, or has no density to score.")
    if comparison.exact is not None and comparison.exact.verdict.status != "passed":
        terminal.print_line(
            f"exact did not pass, so doubt c2st: {comparison.exact.verdict.reasons[0]}"
        )
    for label, reason in comparison.refused.items():
        terminal.print_line(f"{label}: {reason}")
