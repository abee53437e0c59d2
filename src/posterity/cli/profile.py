"""`posterity profile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.inference.profiling import Profiles

_FILES = ("intervals.tsv", "profiles.tsv", "profiles.png")


def profile(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-profile"),
    parameter: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    level: float = 0.95,
    start: Path | None = None,
    priors: Annotated[bool, Parameter(negative=())] = False,
    max_time: float | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> int:
    """Profile the likelihood, for confidence intervals and identifiability.

    Exit status: 3 if the results are written but some end was not reached, 2 for bad input.

    Args:
        out: The folder for intervals.tsv, profiles.tsv and profiles.png.
        parameter: A parameter to profile. Repeat it for several; by default all.
        level: The confidence level of each interval.
        start: The folder that `posterity fit` wrote, in place of a new search for the best fit.
        priors: Add the densities of the priors that are not flat, as `fit` does.
        max_time: Seconds after which it wraps up.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.fitting.optima import read_searches
    from posterity.inference.output import OutputFolder
    from posterity.inference.simulate import why_no_prior
    from posterity.simulation.locking import locked
    from posterity.simulation.workers.cluster import connected

    loaded = solver.load(problem)
    if why := why_no_prior(loaded):
        raise po.InputError(why)
    with locked(out), connected(scheduler) as client:
        output = OutputFolder(out, "profile", _FILES, overwrite)
        profiles = po.profile(
            loaded,
            parameter or None,
            level,
            start=None if start is None else read_searches(start, loaded.prior.names),
            priors=priors,
            max_time=max_time,
            seed=seed,
            workers=workers,
            client=client,
        )
        output.write("intervals.tsv", profiles.write_intervals)
        output.write("profiles.tsv", profiles.write_curves)

        from posterity.report.profile_plots import plot_profiles

        output.write("profiles.png", plot_profiles(profiles).savefig)
    if json:
        terminal.print_json(_record(profiles))
    else:
        terminal.print_table(*profiles.table())
        print(f"{100 * level:g}% intervals. An end that the data do not fix is inf or -inf.")
        print(f"Objective at the best fit: {profiles.objective:.4f} ({profiles.seconds:.1f} s)")
        terminal.print_line(f"Results: {out}")
    return 0 if profiles.is_complete else terminal.NOT_PASSED


def _record(profiles: "Profiles") -> dict[str, Any]:
    (_, *header), rows = profiles.table()
    return {
        "level": profiles.level,
        "objective": profiles.objective,
        "intervals": {name: dict(zip(header, row, strict=True)) for name, *row in rows},
        "restarts": profiles.restarts,
        "likelihoods": profiles.evaluations,
        "seconds": profiles.seconds,
        "warnings": list(profiles.warnings),
    }
