"""`posterity demo`."""

import shutil
from functools import partial
from pathlib import Path

from posterity.cli import options
from posterity.cli.infer import infer_into

_PROBLEM = Path(__file__).with_name("demo_problem")
_METHODS = {"snpe": "from simulations alone", "exact": "from the likelihood"}
_POSTER = "comparison.png"
_TITLE = "A drug and its metabolite (synthetic data)"


def demo(
    *,
    out: Path = Path("posterity-demo"),
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> int:
    """Infer a small kinetic problem from simulations alone, then exactly.

    Args:
        out: The folder for the problem's files, each method's results and comparison.png.
    """
    import posterity as po
    from posterity.cli import terminal
    from posterity.inference.output import OutputFolder
    from posterity.inference.setup import Options, choose_method
    from posterity.report import plot_marginals, plot_predictive
    from posterity.report.poster import write_poster

    copies = {f"problem/{file.name}": file for file in sorted(_PROBLEM.iterdir())}
    output = OutputFolder(out, "demo", [*copies, _POSTER], overwrite)
    for name, file in copies.items():
        output.write(name, partial(shutil.copyfile, file))
    path = out / "problem" / "problem.yaml"
    problem = po.load(path)
    print(f"{_TITLE}: {problem.prior.dim} parameters, {problem.observed.size} measurements.")
    posteriors = {}
    for method, source in _METHODS.items():
        print(f"\nThe posterior {source} ({method}):")
        chosen, settings = choose_method(method), Options(seed=seed)
        posterior = infer_into(out / method, str(path), problem, chosen, settings, overwrite)
        terminal.print_posterior(posterior)
        posteriors[f"{method}, {source}"] = posterior
    figures = [
        plot_marginals(posteriors, columns=4),
        plot_predictive(posteriors, problem, columns=4),
    ]
    picture = output.write(_POSTER, lambda file: write_poster(file, _TITLE, figures))
    print(f"\nBoth posteriors, and their fit to the data: {picture}")
    print(f"Reports: {', '.join(str(out / method / 'report.html') for method in _METHODS)}")
    return max(terminal.exit_status(posterior.verdict) for posterior in posteriors.values())
