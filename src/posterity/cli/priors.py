"""`posterity priors`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posterity.cli import options

if TYPE_CHECKING:
    from posterity.priors import Marginal, Prior

_LEVELS = {"5%": 0.05, "median": 0.5, "95%": 0.95}


def priors(
    problem: options.ProblemPath,
    /,
    *,
    out: Path = Path("posterity-priors"),
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Print the priors of a problem, and plot each one's draws, density and bounds.

    Args:
        out: The folder for priors-1.png and further pages. They replace earlier ones.
    """
    from posterity.cli import terminal
    from posterity.report.prior_plots import plot_priors

    prior, initial, blank = _read(problem)
    rows = _described(prior, initial, blank, seed)
    if not json:
        shown = [column for column in rows[0] if not column.endswith("%")]  # To fit a terminal.
        terminal.print_table(shown, [[row[column] for column in shown] for row in rows])
    out.mkdir(parents=True, exist_ok=True)
    for stale in out.glob("priors-*.png"):
        if stale.stem.removeprefix("priors-").isdecimal():
            stale.unlink()
    for page, figure in enumerate(plot_priors(prior, initial, seed), 1):
        figure.savefig(out / f"priors-{page}.png")
    if json:
        terminal.print_json({"priors": rows})
    else:
        if blank:
            print("* The table states no prior, so it is uniform between the bounds on its scale.")
        print(f"Plots: {out}")


def _read(problem: str) -> tuple["Prior", "Prior | None", set[str]]:
    """The prior, the initialization prior, and the parameters whose prior is blank."""
    import posterity as po
    from posterity.petab.study import read_study

    if Path(problem).suffix.lower() not in (".yaml", ".yml"):
        loaded = po.load(problem)
        return loaded.prior, loaded.initial_prior, set()
    # The tables are enough: compiling a large model would take a minute.
    table = read_study(Path(problem)).parameters
    return table.prior, table.initial_prior, set(table.prior.names) - set(table.stated)


def _described(
    prior: "Prior", initial: "Prior | None", blank: set[str], seed: int
) -> list[dict[str, Any]]:
    import numpy as np

    levels, marginals = list(_LEVELS.values()), prior.marginals
    if marginals:
        quantiles = np.array([marginal.quantile(levels) for marginal in marginals.values()])
    else:
        quantiles = np.quantile(prior.sample(100_000, seed), levels, axis=0).T
    starts = initial.marginals if initial and initial.marginals != marginals else {}
    return [
        {
            "parameter": name,
            "prior": _family(marginals[name]) + "*" * (name in blank) if marginals else "joint",
            "scale": scale,
            **dict(zip(("lower", *_LEVELS, "upper"), (low, *own.tolist(), high), strict=True)),
            **({"initialization": _family(starts[name])} if starts else {}),
        }
        for name, scale, (low, high), own in zip(
            prior.names, prior.scales, prior.bounds.tolist(), quantiles, strict=True
        )
    ]


def _family(marginal: "Marginal") -> str:
    """Its name and arguments. Bounds and scale have columns of their own."""
    from posterity.priors import ParameterScaleUniform

    if isinstance(marginal, ParameterScaleUniform):
        family = "Uniform" if marginal.parameter_scale == "lin" else "LogUniform"
        return "{}({:g}, {:g})".format(family, *marginal.support)
    return re.sub(r", (bounds|parameter_scale)=.*", ")", repr(marginal))
