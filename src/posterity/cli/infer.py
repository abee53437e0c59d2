"""`posterity infer`."""

import shlex
from pathlib import Path
from typing import Any

from posterity.cli import options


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
    from posterity.inference.infer import run_in_folder
    from posterity.inference.setup import Options, choose_method
    from posterity.simulation.cluster import connected

    loaded = po.load(problem, rtol=rtol, atol=atol, dynamics=dynamics)

    def add_report(posterior: po.Posterior) -> None:
        from posterity.report import write_report

        stated = {"method": method, "seed": seed, **posterior.run["options"], "out": out}
        stated |= {"simulations_from": simulations_from, "rtol": rtol, "atol": atol}
        command = _command(problem, stated | {"dynamics": dynamics})
        write_report(
            out / "report.html", posterior, loaded, title=Path(problem).name, command=command
        )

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
        posterior = run_in_folder(out, loaded, chosen, settings, overwrite, add_report)
    if json:
        print((out / "run.json").read_text(encoding="utf-8"), end="")
    else:
        terminal.print_posterior(posterior)
        print(f"Results: {out}")
    return terminal.exit_status(posterior.verdict)


def _command(problem: str, stated: dict[str, Any]) -> str:
    """The shell command that repeats a run."""
    words = ["posterity", "infer", problem]
    for name, value in stated.items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)
