"""`posterity infer`."""

from pathlib import Path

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
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    dynamics: options.Dynamics = None,
    json: options.Json = False,
) -> int:
    """Infer the posterior of a problem, and check it.

    Exit status: 0 if the checks pass, 3 if the results are written but the checks do not pass,
    2 for bad input.

    Args:
        out: The folder for draws.tsv, summary.tsv, posterior.nc, report.html and run.json.
        method: auto, exact, npe, snpe, snpe-b, nle, snle, nre, amnre, carl, jana, flexcode, nqe,
            transport, pfn, bsl, abc-rejection, abc-mcmc, abc-pmc or abc-smc.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.report import write_report

    loaded = po.load(problem, rtol=rtol, atol=atol, dynamics=dynamics)
    posterior = po.infer(
        loaded,
        method,
        simulations=simulations,
        check_simulations=check_simulations,
        seed=seed,
        workers=workers,
        out=out,
        timeout=timeout,
        max_time=max_time,
    )
    write_report(out / "report.html", posterior, loaded)
    if json:
        print((out / "run.json").read_text(encoding="utf-8"), end="")
    else:
        terminal.print_posterior(posterior)
        print(f"Results: {out}")
    return terminal.exit_status(posterior.verdict)
