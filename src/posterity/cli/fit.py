"""`posterity fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.inference.fitting import Optima

_FILES = ("fitted_parameters.tsv", "searches.tsv", "waterfall.png", "fit.png")
_CHECKPOINT = ".posterity-fit-checkpoint"
_DRAWS_FOR_BANDS = 200
_STOPS = {
    "repeated": "Stopped because further searches found nothing better.",
    "starts": "Stopped after the searches that --starts asked for.",
    "max_time": "Stopped at the time limit, so there may be a better fit. To carry on, repeat the "
    "command with --overwrite and a higher --max-time.",
}


def fit(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-fit"),
    fix: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    max_time: float | None = None,
    starts: int | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find the best parameters of a problem with a likelihood, and draw the fit.

    The objective is the negative log likelihood, plus the negative log density of each prior that
    is not flat. The search goes on until it finds the best value repeatedly, or reaches a limit.

    Args:
        out: The folder for fitted_parameters.tsv, searches.tsv, waterfall.png and fit.png. It also
            keeps the search, so that the same command resumes after an interruption.
        fix: name=value, on the linear scale: a parameter to hold. Repeat it for several.
        max_time: Seconds after which the search wraps up. By default 300, or none with --starts.
        starts: Run this many searches, however often they find the best value.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.simulate import bands_at, named_values, why_no_prior
    from posterity.simulation.locking import locked
    from posterity.simulation.workers.cluster import connected

    loaded = solver.load(problem)
    fixed = named_values(loaded.prior.names, fix)
    if why := why_no_prior(loaded):
        raise po.InputError(why)
    with locked(out), connected(scheduler) as client:
        output = OutputFolder(out, "fit", _FILES, overwrite)
        optima = po.fit(
            loaded,
            fixed=fixed,
            max_time=max_time,
            starts=starts,
            seed=seed,
            workers=workers,
            client=client,
            checkpoint=out / _CHECKPOINT,
            overwrite=overwrite,
        )
        output.write("fitted_parameters.tsv", optima.write_parameters)
        output.write("searches.tsv", optima.write_searches)

        from posterity.report.fit_plots import plot_waterfall
        from posterity.report.simulation_plots import plot_bands

        output.write("waterfall.png", plot_waterfall(optima).savefig)
        if (
            bands := bands_at(loaded, optima.theta[0], _DRAWS_FOR_BANDS, seed, workers)
        ) is not None:
            output.write(
                "fit.png", plot_bands(loaded, bands, "At the best fit", optima.theta[0]).savefig
            )
    record = _record(optima)
    if json:
        terminal.print_json(record)
        return
    terminal.print_table(["parameter", "best value"], optima.best.items())
    print(f"Negative log likelihood: {record['neg_log_likelihood']:.4f}")
    print(f"Negative log prior: {record['neg_log_prior']:.4f}")
    print(f"Objective: {record['objective']:.4f}")
    times = "once" if optima.times_found == 1 else f"{optima.times_found} times independently"
    print(f"Found {times}, in {record['starts']:,} searches and {optima.seconds:.1f} s.")
    print(_STOPS[optima.stopped])
    if optima.times_found == 1:
        print("An optimum found only once may not be the best.")
    terminal.print_line(f"Results: {out}")


def _record(optima: "Optima") -> dict[str, Any]:
    return {
        "objective": optima.objective[0],
        "neg_log_likelihood": optima.neg_log_likelihood[0],
        "neg_log_prior": optima.neg_log_prior[0],
        "parameters": optima.best,
        "starts": len(optima.theta),
        "times_found": optima.times_found,
        "likelihoods": optima.evaluations,
        "seconds": optima.seconds,
        "stopped": optima.stopped,
        "warnings": list(optima.warnings),
    }
