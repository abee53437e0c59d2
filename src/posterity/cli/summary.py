"""`posterity summary`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from posterity.cli import options
from posterity.errors import InputError
from posterity.text import quoted


def summary(
    results: Path,
    /,
    *,
    scale: Literal["linear", "parameter"] = "linear",
    derived: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    json: options.Json = False,
) -> None:
    """Print the means and quantiles of a posterior, and of formulas of its parameters.

    Args:
        results: A folder that infer wrote, or a saved posterior.
        scale: With `parameter`, each is on its own scale, such as log10.
        derived: A further row, such as `half_life=log(2)/k`. Repeat it for several.
    """
    import posterity as po
    from posterity.cli import terminal

    formulas: dict[str, str] = {}
    for text in derived:
        name, _, formula = (part.strip() for part in text.partition("="))
        if not (name and formula):
            raise InputError(f"--derived {quoted(text)}: write name=formula")
        if formulas.setdefault(name, formula) != formula:
            raise InputError(f"--derived: two formulas are named {quoted(name)}")
    posterior = po.load_posterior(results)
    table = posterior.summary(seed=posterior.run.get("seed", 0), scale=scale, derived=formulas)
    if json:
        terminal.print_json(
            {"summary": table.to_dict("index"), "verdict": posterior.verdict.status}
        )
        return
    terminal.print_table(["parameter", *table.columns], table.itertuples())
    terminal.print_doubt(posterior.verdict)
