"""`posterity infer`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from posterity.cli import options
from posterity.methods import CLASS_NAMES

if TYPE_CHECKING:
    from posterity.inference.setup import Options
    from posterity.methods import Method
    from posterity.results import Posterior
    from posterity.simulation import Problem


def infer(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-results"),
    method: Annotated[str, Parameter(help=f"One of {', '.join(CLASS_NAMES)}.")] = "auto",
    prior: Path | None = None,
    run: options.RunFlags = options.RUN,
    scheduler: options.Scheduler = None,
    simulations_from: options.SimulationsFrom = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Infer the posterior of a problem, and check it.

    Exit status: 0 if the checks pass, 3 if the results are written but the checks do not pass,
    2 for bad input.

    Args:
        out: The folder for report.html, draws.tsv and the other results. It also keeps the
            simulations, so that the same command resumes after an interruption.
        prior: The results of earlier data, whose posterior is the prior of the parameters that
            the two problems share.
    """
    from posterity.cli import terminal
    from posterity.inference.loading import load_posterior
    from posterity.inference.setup import Options, choose_method
    from posterity.simulation.workers.cluster import connected

    chosen, loaded = choose_method(method), solver.load(problem)
    if prior is not None:
        loaded = loaded.with_prior(load_posterior(prior, parts=[loaded.prior]))
    with connected(scheduler) as client:
        settings = Options(**vars(run), client=client)
        settings, chosen = settings.with_precomputed(simulations_from, loaded, chosen)
        stated = {"prior": prior, "simulations_from": simulations_from, **vars(solver)}
        posterior = infer_into(out, problem, loaded, chosen, settings, overwrite, **stated)
    if json:
        terminal.print_run_file(out)
    else:
        terminal.print_posterior(posterior)
        terminal.print_line(f"Results: {out} (open {out / 'report.html'} for the plots)")
    return terminal.exit_status(posterior.verdict)


def infer_into(
    out: Path,
    path: str,
    problem: "Problem",
    chosen: "Method",
    settings: "Options",
    overwrite: bool,
    **stated: Any,
) -> "Posterior":
    """Run in a folder, and add a report. `stated` are further options for its command line."""
    from posterity.inference.infer import run_in_folder

    def add_report(posterior: "Posterior", file: Path) -> None:
        from posterity.report import write_report

        words = ["posterity", "infer", path]
        given = {**posterior.run["options"], "seed": settings.seed, **stated, "out": out}
        for name, value in given.items():
            for each in value if isinstance(value, list) else [value]:
                words += [] if each is None else [f"--{name.replace('_', '-')}", str(each)]
        title, command = Path(path).name, shlex.join(words)
        write_report(file, posterior, problem, title=title, command=command)

    return run_in_folder(out, problem, chosen, settings, overwrite, add_report)
