"""`posterity simulate`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from posterity.cli import options

_FILES = ("simulations.tsv", "synthetic_measurements.tsv", "simulation.png", "prior_predictive.png")


def simulate(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-simulate"),
    parameters: Path | None = None,
    settings: Annotated[tuple[str, ...], Parameter(name="--set", negative=())] = (),
    draws: int | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    solver: options.SolverFlags = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Simulate a problem at its nominal or at given values, and from its prior.

    Args:
        out: The folder for simulations.tsv, synthetic_measurements.tsv, simulation.png and
            prior_predictive.png.
        parameters: A table with parameterId and nominalValue, such as the one that fit writes.
        settings: name=value, on the linear scale. Repeat it for several parameters.
        draws: Simulations from the prior; 0 for none. By default up to 1,000, as cost allows.
    """
    import posterity as po
    from posterity.arrays import as_count
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.simulate import (
        chosen_values,
        default_draws,
        prior_predictive,
        simulate_at,
        why_no_prior,
    )
    from posterity.report.simulation_plots import plot_bands

    loaded = solver.load(problem)
    theta = chosen_values(loaded, parameters, settings)
    draws = default_draws(loaded) if draws is None else as_count(draws, "--draws", 0)
    no_prior = why_no_prior(loaded)
    if theta is None and (no_prior or not draws):
        why = no_prior or "--draws is 0"
        raise po.InputError(f"nothing to simulate: there are no nominal values, and {why}")
    output = OutputFolder(out, "simulate", _FILES, overwrite)
    trial = None if theta is None else simulate_at(loaded, theta, draws, seed, workers)
    has_draws = draws and not no_prior
    prior = prior_predictive(loaded, draws, seed, workers) if has_draws else None

    record: dict[str, Any] = {"no_prior": no_prior} if no_prior else {}
    if trial:
        record |= {
            "log_likelihood": trial.log_likelihood,
            "chi2": trial.chi2,
            "faults": trial.faults,
        }
        for name, writer in trial.tables(loaded).items():
            output.write(name, writer)
        if trial.bands is not None:
            where = "given" if parameters or settings else "nominal"
            figure = plot_bands(loaded, trial.bands, f"At the {where} values", theta)
            output.write("simulation.png", figure.savefig)
    if prior:
        record |= {"draws": draws, "failed_share": prior.failed_share, "failures": prior.failures}
        if prior.bands is not None:
            caption = f"{draws:,} prior draws, of which {prior.failed_share:.1%} fail"
            output.write("prior_predictive.png", plot_bands(loaded, prior.bands, caption).savefig)
    output.clear()
    record["files"] = [str(path) for path in output.written]
    (terminal.print_json if json else _print)(record)


def _print(record: dict[str, Any]) -> None:
    from posterity.cli.terminal import print_line

    if "log_likelihood" not in record:
        print("There are no nominal values; choose values with --set name=value.")
    for key, label in {"log_likelihood": "Log likelihood", "chi2": "Chi-squared"}.items():
        if record.get(key) is not None:
            print(f"{label}: {record[key]:.4f}")
    for fault in record.get("faults", ()):
        print_line(f"At these values {fault}.")
    if "no_prior" in record:
        print_line(f"There is no prior to simulate from: {record['no_prior']}")
    if "draws" in record:
        print(f"Prior draws that fail: {record['failed_share']:.1%} of {record['draws']:,}")
        for reason, count in record["failures"].items():
            print_line(f"  {count:,}: {reason}")
    for path in record["files"]:
        print_line(f"Wrote {path}")
