"""`posterity priors`."""

from pathlib import Path

from posterity.cli import options


def priors(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-priors"),
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Print the priors of a problem, and plot each one's draws, density and bounds.

    Args:
        out: The folder for priors-1.png and further pages. They replace earlier ones.
    """
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.priors import prior_rows, read_priors
    from posterity.report.prior_plots import plot_priors

    prior, initial, blank = read_priors(problem)
    rows = prior_rows(prior, initial, blank, seed)
    if not json:
        shown = [column for column in rows[0] if not column.endswith("%")]  # To fit a terminal.
        terminal.print_table(shown, [[row[column] for column in shown] for row in rows])
    output = OutputFolder(out, "priors", [], overwrite=True)
    for page, figure in enumerate(plot_priors(prior, initial, seed), 1):
        output.write(f"priors-{page}.png", figure.savefig)
    if json:
        terminal.print_json({"priors": rows})
    else:
        if blank:
            print("* The table states no prior, so it is uniform between the bounds on its scale.")
        terminal.print_line(f"Plots: {out}")
