"""A prior as the cells of PEtab 2's parameter table."""

import math

from posterity.priors import (
    Laplace,
    LogLaplace,
    LogNormal,
    LogUniform,
    Marginal,
    Normal,
    ParameterScaleLaplace,
    ParameterScaleNormal,
    ParameterScaleUniform,
    Uniform,
)
from posterity.priors.families import PETAB_FAMILIES

_NAMES = {family: name for name, family in PETAB_FAMILIES[2].items()}
_UNSCALED: dict[type[Marginal], tuple[type[Marginal], type[Marginal]]] = {
    ParameterScaleUniform: (Uniform, LogUniform),
    ParameterScaleNormal: (Normal, LogNormal),
    ParameterScaleLaplace: (Laplace, LogLaplace),
}
"""Version 2 has no scales. These families are the same on a linear and on a logarithmic one."""


def prior_cells(marginal: Marginal | None) -> dict[str, object] | None:
    """None if PEtab has no such distribution."""
    if marginal is None:
        return None
    family, scale = type(marginal), marginal.parameter_scale
    if family not in _NAMES and family not in _UNSCALED:
        return None
    arguments = list(marginal.arguments.values())
    if family in _UNSCALED:
        family, unit = _UNSCALED[family][scale != "lin"], math.log(10) if scale == "log10" else 1
        is_range = isinstance(marginal, ParameterScaleUniform)
        arguments = list(marginal.support) if is_range else [unit * each for each in arguments]
    return {
        **dict(zip(("lowerBound", "upperBound"), marginal.support, strict=True)),
        "priorDistribution": _NAMES[family],
        "priorParameters": ";".join(map(repr, arguments)),
    }
