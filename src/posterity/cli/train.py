"""`posterity train`."""

from pathlib import Path

from posterity.cli import options


def train(
    problem: options.ProblemPath,
    /,
    *,
    out: Path,
    method: str = "npe",
    simulations: options.Simulations = None,
    check_simulations: options.CheckSimulations = None,
    missing: bool = True,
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
    """Train an estimator once, for many datasets. `posterity apply` then uses it.

    Exit status: 0 if the checks pass, 3 if the file is written but the checks do not pass, 2 for
    bad input.

    Args:
        out: The file for the estimator. The simulations are kept in the folder OUT.run, so that
            the same command resumes after an interruption.
        method: One that learns from the prior alone, such as npe, nle or nre.
        missing: Prepare for datasets with missing values.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.result_files import verdict_record
    from posterity.simulation.cluster import connected

    loaded = po.load(problem, rtol=rtol, atol=atol, max_steps=max_steps, dynamics=dynamics)
    with connected(scheduler) as client:
        trained = po.train(
            loaded,
            method,
            simulations=simulations,
            check_simulations=check_simulations,
            missing=missing,
            seed=seed,
            workers=workers,
            out=out,
            timeout=timeout,
            max_time=max_time,
            client=client,
            simulations_from=simulations_from,
            overwrite=overwrite,
        )
    verdict, run = trained.verdict, trained.run
    if json:
        judged = verdict_record(verdict)
        terminal.print_json({"method": trained.method.name, "verdict": judged, **run})
    else:
        cost = f"{run['counts']['simulations']:,} simulations, {run['timings']['fit']:.1f} s"
        print(f"Method: {trained.method.name} ({cost})")
        terminal.print_verdict(verdict)
        print(f"Estimator: {out}")
    return terminal.exit_status(verdict)
