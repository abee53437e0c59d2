"""`posterity init`."""

from pathlib import Path

from posterity.cli import options


def init(
    model: str,
    data: Path,
    /,
    *,
    out: Path = Path("model.py"),
    overwrite: options.Overwrite = False,
) -> None:
    """Write a commented Python file that makes a problem of reactions and a table.

    Args:
        model: An Antimony or SBML file, or reactions as Antimony text.
        data: A CSV, TSV or Excel file, with a column of times.
        out: The file to write.
    """
    from posterity.cli import terminal
    from posterity.errors import InputError
    from posterity.inference.loading import load
    from posterity.inference.starter import write_starter

    guesses = write_starter(model, data, out, overwrite)
    try:
        problem = load(out)
    except InputError as error:
        terminal.print_line(f"Wrote {out}, which does not load yet. {error}")
    else:
        sizes = f"{problem.prior.dim} parameters, {problem.observed.size} measurements"
        terminal.print_line(f"Wrote {out}: {sizes}.")
    marked = f" and the {guesses} line(s) marked CHECK" if guesses else ""
    terminal.print_line(f"Look at its priors{marked}. Then: posterity infer {out} --out results")
