"""A problem's priors as a table."""

from pathlib import Path
from typing import Any

import numpy as np

from posterity.inference.loading import load
from posterity.priors import Categorical, Marginal, ParameterScaleUniform, Prior

_LEVELS = {"5%": 0.05, "median": 0.5, "95%": 0.95}


def read_priors(problem: str) -> tuple[Prior, Prior | None, set[str]]:
    """The prior, the initialization prior, and the parameters whose prior is blank."""
    if Path(problem).suffix.lower() not in (".yaml", ".yml"):
        loaded = load(problem)
        return loaded.prior, loaded.initial_prior, set()
    from posterity.petab.study import read_study

    # The tables are enough: compiling a large model would take a minute.
    table = read_study(Path(problem)).parameters
    return table.prior, table.initial_prior, set(table.prior.names) - set(table.stated)


def prior_rows(
    prior: Prior, initial: Prior | None, blank: set[str], seed: int
) -> list[dict[str, Any]]:
    """A row for each parameter. A star marks those whose prior is `blank`."""
    levels, marginals = list(_LEVELS.values()), prior.marginals
    if marginals:
        quantiles = np.array([marginal.quantile(levels) for marginal in marginals.values()])
    else:
        quantiles = np.quantile(prior.sample(100_000, seed), levels, axis=0).T
    texts = [(repr(entry), prior.names[own]) for entry, own in prior.placed_entries]
    entries = {name: text for text, names in texts for name in names}
    starts = initial.marginals if initial and initial.marginals != marginals else {}
    return [
        {
            "parameter": name,
            "prior": _family(marginals[name]) + "*" * (name in blank)
            if marginals
            else entries.get(name, "joint"),
            "scale": scale,
            **dict(zip(("lower", *_LEVELS, "upper"), (low, *own.tolist(), high), strict=True)),
            **({"initialization": _family(starts[name])} if starts else {}),
        }
        for name, scale, (low, high), own in zip(
            prior.names, prior.scales, prior.bounds.tolist(), quantiles, strict=True
        )
    ]


def _family(marginal: Marginal) -> str:
    """Its name and arguments. Bounds and scale have columns of their own."""
    if isinstance(marginal, ParameterScaleUniform):
        family = "Uniform" if marginal.parameter_scale == "lin" else "LogUniform"
        return "{}({:g}, {:g})".format(family, *marginal.support)
    if isinstance(marginal, Categorical):
        return repr(marginal)
    arguments = ", ".join(f"{value:g}" for value in marginal.arguments.values())
    return f"{type(marginal).__name__}({arguments})" if arguments else repr(marginal)
