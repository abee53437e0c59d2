"""PEtab's prior families, with PEtab's arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors import laws
from posterity.priors.laws import UnivariateLaw
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale


@dataclass(frozen=True, repr=False)
class _Range(Marginal):
    low: float
    high: float

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.low >= self.high:
            raise InputError(
                f"{type(self).__name__}: low ({self.low:g}) must lie below high ({self.high:g})"
            )


@dataclass(frozen=True, repr=False)
class _LocationScale(Marginal):
    location: float
    scale: float

    positive_arguments = ("scale",)


@dataclass(frozen=True, repr=False)
class _Scaled(Marginal):
    scale: float

    positive_arguments = ("scale",)


@storable("prior.uniform")
class Uniform(_Range):
    """θ is uniform between `low` and `high`."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.UniformLaw(self.low, self.high), "lin"


@storable("prior.log-uniform")
@dataclass(frozen=True, repr=False)
class LogUniform(_Range):
    """ln θ is uniform; `low` and `high` are linear."""

    parameter_scale: Scale = field(default="log10", kw_only=True)
    positive_arguments = ("low", "high")

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.UniformLaw(*np.log([self.low, self.high])), "log"

    def _natural_support(self) -> Floats:
        # exp(ln θ) may round to just inside a limit, which would exclude the limit itself.
        return np.array([self.low, self.high])


@storable("prior.normal")
class Normal(_LocationScale):
    """θ is normal with mean `location` and standard deviation `scale`."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.NormalLaw(self.location, self.scale), "lin"


@storable("prior.log-normal")
@dataclass(frozen=True, repr=False)
class LogNormal(_LocationScale):
    """ln θ is normal, whatever the parameter scale."""

    parameter_scale: Scale = field(default="log10", kw_only=True)

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.NormalLaw(self.location, self.scale), "log"


@storable("prior.laplace")
class Laplace(_LocationScale):
    """θ has a Laplace distribution."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.LaplaceLaw(self.location, self.scale), "lin"


@storable("prior.log-laplace")
@dataclass(frozen=True, repr=False)
class LogLaplace(_LocationScale):
    """ln θ has a Laplace distribution, whatever the parameter scale."""

    parameter_scale: Scale = field(default="log10", kw_only=True)

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.LaplaceLaw(self.location, self.scale), "log"


@storable("prior.cauchy")
class Cauchy(_LocationScale):
    """θ has a Cauchy distribution."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.CauchyLaw(self.location, self.scale), "lin"


@storable("prior.gamma")
@dataclass(frozen=True, repr=False)
class Gamma(Marginal):
    """θ has a gamma distribution with mean `shape * scale`."""

    shape: float
    scale: float

    positive_arguments = ("shape", "scale")

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.GammaLaw(self.shape, self.scale), "lin"


@storable("prior.chi-square")
@dataclass(frozen=True, repr=False)
class ChiSquare(Marginal):
    """θ has a χ² distribution."""

    degrees_of_freedom: float

    positive_arguments = ("degrees_of_freedom",)

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.GammaLaw(self.degrees_of_freedom / 2, 2.0), "lin"


@storable("prior.exponential")
class Exponential(_Scaled):
    """θ is exponential with mean `scale`."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.WeibullLaw(1.0, self.scale), "lin"


@storable("prior.rayleigh")
class Rayleigh(_Scaled):
    """θ has a Rayleigh distribution with mode `scale`."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.WeibullLaw(2.0, self.scale * 2**0.5), "lin"


@storable("prior.parameter-scale-uniform")
class ParameterScaleUniform(_Range):
    """z, the value on `parameter_scale`, is uniform; `low` and `high` are in z units."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.UniformLaw(self.low, self.high), self.parameter_scale

    def _natural_support(self) -> Floats:
        # Limits that are the scaled bounds must give the bounds back, rounding aside.
        ends = super()._natural_support()
        return np.where(np.isclose(ends, self.bounds, rtol=1e-13, atol=0), self.bounds, ends)


@storable("prior.parameter-scale-normal")
class ParameterScaleNormal(_LocationScale):
    """z, the value on `parameter_scale`, is normal."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.NormalLaw(self.location, self.scale), self.parameter_scale


@storable("prior.parameter-scale-laplace")
class ParameterScaleLaplace(_LocationScale):
    """z, the value on `parameter_scale`, has a Laplace distribution."""

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return laws.LaplaceLaw(self.location, self.scale), self.parameter_scale


FLAT_FAMILIES = (Uniform, LogUniform, ParameterScaleUniform)
"""To an optimiser, these only bound a parameter."""

PETAB_FAMILIES: dict[int, dict[str, type[Marginal]]] = {
    1: {
        "uniform": Uniform,
        "normal": Normal,
        "laplace": Laplace,
        "logNormal": LogNormal,
        "logLaplace": LogLaplace,
        "parameterScaleUniform": ParameterScaleUniform,
        "parameterScaleNormal": ParameterScaleNormal,
        "parameterScaleLaplace": ParameterScaleLaplace,
    },
    2: {
        "uniform": Uniform,
        "log-uniform": LogUniform,
        "normal": Normal,
        "log-normal": LogNormal,
        "laplace": Laplace,
        "log-laplace": LogLaplace,
        "cauchy": Cauchy,
        "gamma": Gamma,
        "exponential": Exponential,
        "rayleigh": Rayleigh,
        "chisquare": ChiSquare,
    },
}


def petab_prior(
    kind: str,
    arguments: Sequence[float],
    *,
    version: int,
    bounds: tuple[float, float],
    parameter_scale: Scale | None = None,
) -> Marginal:
    """The prior that a row of a PEtab parameter table describes."""
    families = PETAB_FAMILIES[version]
    if kind not in families:
        raise InputError(f"unknown prior type {kind!r}; PEtab v{version} has {', '.join(families)}")
    family = families[kind]
    names = [argument.name for argument in fields(family) if not argument.kw_only]
    if len(arguments) != len(names):
        raise InputError(f"prior type {kind!r} takes {';'.join(names)}, not {list(arguments)}")
    scale = parameter_scale or family.parameter_scale
    return family(*arguments, bounds=bounds, parameter_scale=scale)
