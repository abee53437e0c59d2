"""The table of a posterior's means and quantiles, and of quantities derived from its parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.formulas.evaluation import evaluate
from posterity.priors import Prior
from posterity.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd

STATISTICS = ("mean", "sd", "2.5%", "25%", "median", "75%", "97.5%")
_SCALES = ("linear", "parameter")


def statistics(theta: Floats) -> Floats:
    """A row of `STATISTICS` for each parameter. Whole numbers have whole quantiles."""
    levels = [0.025, 0.25, 0.5, 0.75, 0.975]
    quantiles = np.quantile(theta, levels, axis=0)
    if (whole := (theta == np.rint(theta)).all(axis=0)).any():
        quantiles[:, whole] = np.quantile(theta[:, whole], levels, axis=0, method="inverted_cdf")
    return np.vstack([theta.mean(axis=0), theta.std(axis=0, ddof=1), quantiles]).T


def summary_table(
    theta: Floats,
    names: Sequence[str],
    prior: Prior | None,
    scale: str,
    derived: Mapping[str, str] | None,
) -> "pd.DataFrame":
    """`Posterior.summary`, of these draws."""
    import pandas as pd

    if scale not in _SCALES:
        raise InputError(f"scale must be 'linear' or 'parameter', not {scale!r}")
    more = derived_quantities(theta, names, {} if derived is None else derived)
    scales = ["lin"] * len(names)
    if scale == "parameter" and prior is not None:
        theta, scales = prior.to_scale(theta), list(prior.scales)
    index = pd.Index([*names, *more], name="parameter")
    table = pd.DataFrame(statistics(np.column_stack([theta, *more.values()])), index, STATISTICS)
    return table.assign(scale=scales + ["lin"] * len(more)) if scale == "parameter" else table


def mass_table(theta: Floats, names: Sequence[str], prior: Prior | None, name: str) -> "pd.Series":
    """`Posterior.probabilities`, of these draws."""
    import pandas as pd

    discrete = [] if prior is None else np.array(names)[prior.discrete].tolist()
    if name not in discrete:
        others = f"the discrete ones are {listed(discrete)}" if discrete else "there are none"
        raise InputError(f"probabilities: {name!r} is not a discrete parameter; {others}")
    values, counts = np.unique(theta[:, list(names).index(name)], return_counts=True)
    index = pd.Index(values if (values % 1).any() else values.astype(int), name=name)
    return pd.Series(counts / len(theta), index, name="probability")


def derived_quantities(theta: Floats, names: Sequence[str], derived: Any) -> dict[str, Floats]:
    """Each formula's value at each draw. It may use the parameters and earlier formulas."""
    if not isinstance(derived, Mapping):
        raise InputError('derived must be a dict of formulas, such as {"half_life": "log(2) / k"}')
    values = dict(zip(names, theta.T, strict=True))
    for name, formula in derived.items():
        if not isinstance(name, str) or not isinstance(formula, str):
            raise InputError(f"derived: {name!r} must be a name with a formula, both as text")
        if name in values:
            raise InputError(f"derived: {quoted(name)} is the name of a parameter")
        try:
            values[name] = np.broadcast_to(evaluate(formula, values), len(theta))
        except InputError as error:
            raise InputError(f"derived: in the formula of {quoted(name)}, {error}") from None
        if undefined := np.count_nonzero(~np.isfinite(values[name])):
            raise InputError(
                f"derived: {quoted(name)} is infinite or undefined at {undefined:,} of "
                f"{len(theta):,} draws"
            )
    return {name: values[name] for name in derived}
