"""Prior families, truncation, parameter scales and the map to ℝᵈ."""

from typing import TYPE_CHECKING, NoReturn

from posterity.priors.dirichlet import Dirichlet
from posterity.priors.discrete import Categorical, Integer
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
from posterity.priors.ordered import Ordered
from posterity.priors.prior import Prior
from posterity.priors.varying import Varying

__all__ = [
    "Categorical",
    "Cauchy",
    "ChiSquare",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "Integer",
    "Laplace",
    "LogLaplace",
    "LogNormal",
    "LogUniform",
    "Marginal",
    "Normal",
    "Ordered",
    "ParameterScaleLaplace",
    "ParameterScaleNormal",
    "ParameterScaleUniform",
    "Prior",
    "Rayleigh",
    "Uniform",
    "Varying",
    "petab_prior",
]

if not TYPE_CHECKING:  # A type checker should still refuse an unknown name.

    def __getattr__(name: str) -> NoReturn:
        raise AttributeError(
            f"posterity.priors has no {name!r}. Any SciPy distribution serves as a prior, such as "
            "scipy.stats.beta(2, 5), and bounds= truncates a family, as in Normal(0, 1, "
            "bounds=(0, np.inf))"
        )
