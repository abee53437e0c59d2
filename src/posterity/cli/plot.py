"""`posterity plot`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError


def plot(
    results: Path,
    /,
    *,
    out: Path = Path("posterity-figures"),
    format: Literal["png", "svg", "pdf"] = "png",
    plots: Annotated[tuple[str, ...], Parameter(name="--plot", negative=())] = (),
    observables: Annotated[tuple[str, ...], Parameter(name="--observable", negative=())] = (),
    residuals: Annotated[bool, Parameter(negative=())] = False,
    problem: str | None = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a posterior's figures for print: the fit, its residuals, marginals and pairs.

    Args:
        results: A folder that infer wrote.
        out: The folder for the figures.
        format: Of the figures.
        plots: Draw only this plotId of the visualization table. Repeat it for several.
        observables: Draw only the panels of this observable. Repeat it for several.
        residuals: Put a strip of residuals under each panel.
        problem: A PEtab YAML file or file.py:name, in place of the problem in the folder.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.loading import own_parts
    from posterity.inference.output import OutputFolder
    from posterity.report.figure_set import figure_set

    named = None if problem is None else po.load(problem)
    posterior = po.load_posterior(results, parts=own_parts(named))
    shown = named or posterior.problem
    lacks_fit = not isinstance(shown, po.Problem) or shown.simulator is None
    if lacks_fit and (plots or observables or residuals):
        raise InputError(f"{results} holds no model to draw; name one with --problem")
    shown = shown if isinstance(shown, po.Problem) else None
    figures = figure_set(posterior, shown, observables or None, plots or None, residuals)
    output = OutputFolder(out, "plot", [f"{name}.{format}" for name in figures], overwrite)
    for name, draw in figures.items():
        terminal.print_line(f"Wrote {output.write(f'{name}.{format}', draw().savefig)}")
    if shown is None:
        terminal.print_line("For the fit to the data, name the problem with --problem.")
    terminal.print_doubt(posterior.verdict)
