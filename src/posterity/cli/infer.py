"""`posterity infer`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.inference.setup import Options
    from posterity.methods import Method
    from posterity.results import Posterior
    from posterity.simulation import Problem


def infer(
    problem: options.ProblemPath,
    /,
    *,
    out: Path,
    method: str = "auto",
    simulations: options.Simulations = None,
    check_simulations: options.CheckSimulations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    max_time: options.MaxTime = None,
    timeout: options.Timeout = None,
    scheduler: options.Scheduler = None,
    simulations_from: options.SimulationsFrom = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    max_steps: options.MaxSteps = None,
    dynamics: options.Dynamics = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Infer the posterior of a problem, and check it.

    Exit status: 0 if the checks pass, 3 if the results are written but the checks do not pass,
    2 for bad input.

    Args:
        out: The folder for draws.tsv, summary.tsv, posterior.nc, report.html and run.json.
            It also keeps the simulations, so that the same command resumes after an interruption.
        method: auto, exact, npe, snpe, snpe-b, nle, snle, nre, amnre, carl, jana, flexcode, nqe,
            transport, pfn, bsl, abc-rejection, abc-mcmc, abc-pmc or abc-smc.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.setup import Options, choose_method
    from posterity.simulation.cluster import connected

    solver: dict[str, Any] = {
        "rtol": rtol,
        "atol": atol,
        "max_steps": max_steps,
        "dynamics": dynamics,
    }
    loaded = po.load(problem, **solver)
    with connected(scheduler) as client:
        settings, chosen = Options(
            simulations=simulations,
            check_simulations=check_simulations,
            seed=seed,
            workers=workers,
            timeout=timeout,
            max_time=max_time,
            client=client,
        ).supplying(simulations_from, loaded, choose_method(method))
        stated = {"simulations_from": simulations_from, **solver}
        posterior = infer_into(out, problem, loaded, chosen, settings, overwrite, **stated)
    if json:
        print((out / "run.json").read_text(encoding="utf-8"), end="")
    else:
        terminal.print_posterior(posterior)
        print(f"Results: {out}")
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

    def add_report(posterior: "Posterior") -> None:
        from posterity.report import write_report

        given = {"method": chosen.name, "seed": settings.seed, **posterior.run["options"], **stated}
        command = _command(path, given | {"out": out})
        write_report(
            out / "report.html", posterior, problem, title=Path(path).name, command=command
        )

    return run_in_folder(out, problem, chosen, settings, overwrite, add_report)


def _command(problem: str, stated: dict[str, Any]) -> str:
    """The shell command that repeats a run."""
    words = ["posterity", "infer", problem]
    for name, value in stated.items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)
