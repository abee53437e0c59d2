"""`posterity fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.inference.fitting import Optima


def fit(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-fit"),
    starts: int | None = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    solver: options.Solver = options.SOLVER,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find the best parameters of a PEtab problem by multi-start optimisation.

    The objective is the negative log likelihood, plus the negative log density of each objective
    prior that the parameter table states, unless it is flat on the parameter's scale.

    Args:
        out: The folder for fitted_parameters.tsv, searches.tsv and waterfall.png.
        starts: How many searches to start, from draws of the initialization priors. By default
            200, and down to 20 for a large problem.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.output import Output

    names = ("fitted_parameters.tsv", "searches.tsv", "waterfall.png")
    loaded = solver.load(problem)
    output = Output(out, "fit", names, overwrite)
    optima = po.fit(loaded, starts=starts, seed=seed, workers=workers)
    output.write("fitted_parameters.tsv", optima.write_parameters)
    output.write("searches.tsv", optima.write_searches)

    from posterity.report.fit_plots import plot_waterfall

    output.write("waterfall.png", plot_waterfall(optima).savefig)
    record = _record(optima)
    if json:
        terminal.print_json(record)
        return
    terminal.print_table(["parameter", "best value"], optima.best.items())
    print(f"Negative log likelihood: {record['neg_log_likelihood']:.4f}")
    print(f"Negative log prior: {record['neg_log_prior']:.4f}")
    print(f"Objective: {record['objective']:.4f}")
    print(f"Reached by {optima.times_found} of {record['starts']} searches.")
    if optima.times_found == 1:
        print("An optimum found only once may not be the best: try more --starts.")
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
    }
