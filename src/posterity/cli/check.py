"""`posterity check`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError


def check(
    posterior: str,
    problem: Annotated[str | None, Parameter(help="A PEtab YAML file, or file.py:name.")] = None,
    /,
    *,
    pairs: Path | None = None,
    out: Path | None = None,
    check_simulations: options.CheckSimulations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Judge an estimator, or another tool's posterior, against a problem or held-out pairs.

    Exit status: 0 if the checks pass, 3 if they do not, 2 for bad input.

    Args:
        posterior: A saved estimator; a folder that infer wrote; file.py:name of a function
            (x, n, rng) that returns draws; or saved draws, as an .npz (draws, theta, x) or a table
            with a `dataset` column.
        pairs: Test cases in place of a problem: an .npz (theta, x), or a table of the parameters
            and the data.
        out: A folder for report.html.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.check import read_subject
    from posterity.inference.output import OutputFolder
    from posterity.inference.result_files import REPORT, verdict_record

    if problem is None and solver != options.SOLVER:
        raise InputError("the solver's options are for a PEtab problem, and none is named")
    loaded = None if problem is None else solver.load(problem)
    subject, cases = read_subject(posterior, loaded, pairs)
    output = None if out is None else OutputFolder(out, "check", [REPORT], overwrite)
    verdict = po.check(
        subject,
        loaded,
        pairs=None if cases is None else (cases.theta, cases.x),
        names=None if cases is None else cases.names,
        seed=seed,
        simulations=check_simulations,
        workers=workers,
        timeout=timeout,
    )
    if output is not None:
        prior = getattr(loaded or subject, "prior", None)
        title = f"Checks of {Path(posterior).name}"
        output.write(
            REPORT, lambda path: po.report.write_verdict(path, verdict, prior, title=title)
        )
    if json:
        terminal.print_json(verdict_record(verdict))
    else:
        terminal.print_verdict(verdict)
        for path in output.written if output else ():
            terminal.print_line(f"Report: {path}")
    return terminal.exit_status(verdict)
