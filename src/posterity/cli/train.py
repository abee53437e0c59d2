"""`posterity train`."""

from pathlib import Path

from posterity.cli import options


def train(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("estimator.posterity"),
    method: str = "auto",
    run: options.RunFlags = options.RUN,
    missing: bool = True,
    scheduler: options.Scheduler = None,
    simulations_from: options.SimulationsFrom = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Train an estimator once, for apply to use on many datasets.

    Exit status: 0 if the checks pass, 3 if the file is written but the checks do not pass, 2 for
    bad input.

    Args:
        out: The file for the estimator. The simulations are kept in the folder OUT.run, so that
            the same command resumes after an interruption.
        method: One that learns from the prior alone, such as npe, nle or nre. auto is npe with
            the help of an emulator, or nle for trials with covariates.
        missing: Prepare for datasets with missing values.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.result_files import verdict_record
    from posterity.simulation.workers.cluster import connected

    loaded = solver.load(problem)
    with connected(scheduler) as client:
        trained = po.train(
            loaded,
            method,
            missing=missing,
            out=out,
            client=client,
            simulations_from=simulations_from,
            overwrite=overwrite,
            **vars(run),
        )
    if json:
        judged = verdict_record(trained.verdict)
        terminal.print_json({"method": trained.method.name, "verdict": judged, **trained.run})
    else:
        terminal.print_cost(trained.method.name, trained.run)
        terminal.print_verdict(trained.verdict)
        terminal.print_line(f"Estimator: {out}")
    return terminal.exit_status(trained.verdict)
