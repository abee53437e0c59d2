"""`posterity check`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from posterity.cli import options
from posterity.cli.new_files import new_files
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
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Judge an estimator, or another tool's posterior, against a problem or held-out pairs.

    Exit status: 0 if the checks pass, 3 if they do not, 2 for bad input.

    Args:
        posterior: A saved estimator; file.py:name of a function (x, n, rng) that returns draws; or
            saved draws, as an .npz (draws, theta, x) or a table with a `dataset` column.
        pairs: Test cases in place of a problem: an .npz (theta, x), or a table of the parameters
            and the data.
        out: A folder for report.html.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.result_files import verdict_record

    subject, cases = _subject(posterior, pairs, problem is not None)
    loaded = None if problem is None else po.load(problem)
    reports = [] if out is None else new_files(out, ["report.html"], overwrite)
    verdict = po.check(
        subject,
        loaded,
        pairs=cases and (cases.theta, cases.x),
        names=cases and cases.names,
        seed=seed,
        simulations=check_simulations,
        workers=workers,
        timeout=timeout,
    )
    for path in reports:
        prior = getattr(loaded or subject, "prior", None)
        po.report.write_verdict(path, verdict, prior, title=f"Checks of {Path(posterior).name}")
    if json:
        terminal.print_json(verdict_record(verdict))
    else:
        terminal.print_verdict(verdict)
    return terminal.exit_status(verdict)


def _subject(source: str, pairs: Path | None, has_problem: bool) -> tuple[Any, Any]:
    """What is to be judged, and its test cases if they come from a file."""
    from posterity.checks import saved_files
    from posterity.inference import loading

    if Path(source).suffix.lower() in saved_files.SUFFIXES:
        if has_problem:
            raise InputError("saved draws are judged on their own test cases: give no problem")
        cases = saved_files.read_draws(Path(source), pairs)
        return cases.draws, cases
    if has_problem == (pairs is not None):
        raise InputError("give either a problem or --pairs to check against")
    script, separator, name = source.rpartition(".py:")
    if separator:
        subject = loading.script_names(Path(f"{script}.py")).get(name)
        if subject is None:
            raise InputError(f"{script}.py defines nothing named {name!r}")
    elif source.endswith(".py"):
        raise InputError(f"{source}: name the function too, as in {source}:posterior")
    else:
        subject = loading.load_estimator(source)
    return subject, pairs and saved_files.read_pairs(pairs, getattr(subject, "names", None))
