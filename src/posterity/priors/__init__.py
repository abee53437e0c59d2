"""Prior families, truncation, parameter scales and the map to ℝᵈ."""

from posterity.priors.families import (
    Cauchy,
    ChiSquare,
    Exponential,
    Gamma,
    Laplace,
    LogLaplace,
    LogNormal,
    LogUniform,
    Normal,
    ParameterScaleLaplace,
    ParameterScaleNormal,
    ParameterScaleUniform,
    Rayleigh,
    Uniform,
    petab_prior,
)
from posterity.priors.marginal import Marginal
from posterity.priors.prior import Prior

__all__ = [
    "Cauchy",
    "ChiSquare",
    "Exponential",
    "Gamma",
    "Laplace",
    "LogLaplace",
    "LogNormal",
    "LogUniform",
    "Marginal",
    "Normal",
    "ParameterScaleLaplace",
    "ParameterScaleNormal",
    "ParameterScaleUniform",
    "Prior",
    "Rayleigh",
    "Uniform",
    "petab_prior",
]
