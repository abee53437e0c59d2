"""The prior of one parameter: a family, truncated at the bounds, on a parameter scale."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.arrays import Floats, Seed, as_count, as_floats, generator
from posterity.errors import InputError
from posterity.priors import scales
from posterity.priors.laws import UnivariateLaw
from posterity.priors.scales import Scale
from posterity.priors.truncation import Truncated
from posterity.priors.vector import Vector


@dataclass(frozen=True, repr=False)
class Marginal(ABC):
    """What every family shares.

    `bounds` are linear, and truncate: the density is renormalised between them.
    `parameter_scale` is PEtab's ("lin", "log" or "log10"). It says what `scaled=True` means and how
    the parameter is plotted, and changes only the `ParameterScale` families' distribution.
    With `shape`, the result is an array of independent parameters, and the family's own arguments
    may be arrays too.
    """

    _: KW_ONLY
    bounds: tuple[float, float] = (-np.inf, np.inf)
    parameter_scale: Scale = "lin"

    is_discrete: ClassVar[bool] = False
    positive_arguments: ClassVar[tuple[str, ...]] = ()
    array_arguments: ClassVar[tuple[str | int, ...]] = ("bounds",)
    """The names and places of the arguments that `shape` does not broadcast."""

    def __new__(cls, *args: Any, **kwds: Any) -> Any:
        # A gamma has a `shape` of its own. The keyword means that, unless it was given by position.
        is_own = "shape" in cls.positive_arguments and not args
        if "shape" not in kwds or is_own:
            return super().__new__(cls)
        return Vector.of(cls, kwds.pop("shape"), args, kwds)

    @abstractmethod
    def _law(self) -> tuple[UnivariateLaw, Scale]:
        """The untruncated law, and the scale of the variable that it describes."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The family's own arguments, in PEtab's order."""
        own = (field.name for field in dataclasses.fields(self) if not field.kw_only)
        return {name: getattr(self, name) for name in own}

    def __post_init__(self) -> None:
        self._check_arguments()
        bounds = as_floats(self.bounds, f"{type(self).__name__}: bounds")
        if bounds.shape != (2,):
            raise InputError(f"{type(self).__name__}: bounds must be (lower, upper)")
        object.__setattr__(self, "bounds", tuple(bounds.tolist()))
        if not bounds[0] < bounds[1]:
            raise InputError(f"{self}: the lower bound must lie below the upper bound")
        if self.parameter_scale not in scales.SCALES:
            raise InputError(f"{self}: parameter_scale must be one of {', '.join(scales.SCALES)}")
        self._check_support()

    def _check_support(self) -> None:
        if not (
            self._truncated.low < self._truncated.high and np.isfinite(self._truncated.log_mass)
        ):
            raise InputError(f"{self}: the prior has no mass between the bounds")
        if self.parameter_scale != "lin" and self.support[0] < 0:
            raise InputError(f"{self}: a log scale needs a lower bound of at least 0")

    def _check_arguments(self) -> None:
        for name, given in self.arguments.items():
            value = as_floats(given, f"{type(self).__name__}: {name}")
            if value.ndim or not np.isfinite(value):
                hint = ", unless shape= is given" if value.ndim else ""
                raise InputError(f"{type(self).__name__}: {name} must be one finite number{hint}")
            if name in self.positive_arguments and value <= 0:
                raise InputError(f"{type(self).__name__}: {name} must be positive, not {given}")
            object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        shown = [
            f"[{', '.join(map('{:g}'.format, value))}]" if np.ndim(value) else f"{value:g}"
            for value in self.arguments.values()
        ]
        if self.bounds != (-np.inf, np.inf):
            shown.append("bounds=({:g}, {:g})".format(*self.bounds))
        if self.parameter_scale != type(self).parameter_scale:
            shown.append(f"parameter_scale={self.parameter_scale!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    @cached_property
    def _law_scale(self) -> Scale:
        return self._law()[1]

    @cached_property
    def _truncated(self) -> Truncated:
        law, variable = self._law()
        return Truncated(law, *scales.to_scale(np.array(self.bounds), variable).tolist())

    def _natural_support(self) -> Floats:
        return scales.from_scale(np.array(self._truncated.law.support), self._law_scale)

    @cached_property
    def support(self) -> tuple[float, float]:
        """The linear interval that holds all the mass."""
        low, high = self._natural_support().tolist()
        return max(low, self.bounds[0]), min(high, self.bounds[1])

    def _apply(self, function: Callable[[Floats], Floats], theta: Floats) -> Floats:
        return function(scales.to_scale(theta.ravel(), self._law_scale)).reshape(theta.shape)

    def _linear(self, values: ArrayLike, scaled: bool) -> Floats:
        values = as_floats(values, "values")
        return np.asarray(scales.from_scale(values, self.parameter_scale)) if scaled else values

    def to_real(self, theta: Floats) -> Floats:
        """The increasing map under which this prior is a standard normal."""
        return self._apply(self._truncated.to_real, theta)

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        """The ends of the interval of all u that map to θ. Only a discrete value has a length."""
        u = self.to_real(theta)
        return u, u

    def from_real(self, u: Floats) -> Floats:
        """The inverse of `to_real`. It never leaves the support."""
        theta = scales.from_scale(self._truncated.from_real(np.ravel(u)), self._law_scale)
        return np.clip(theta, *self.support).reshape(np.shape(u))

    def sample(self, n: int, seed: Seed = 0, *, scaled: bool = False) -> Floats:
        """`n` draws of θ, or with `scaled` of z, the value on the parameter scale."""
        theta = self.from_real(generator(seed).standard_normal(as_count(n, "n", 0)))
        return scales.to_scale(theta, self.parameter_scale) if scaled else theta

    def log_prob(self, values: ArrayLike, *, scaled: bool = False, rescale: bool = True) -> Floats:
        """The log density of θ.

        With `scaled`, the values are z and so is the density, unless `rescale` is false: that gives
        the density of θ at θ(z), which does not integrate to one over z.
        """
        given, ends = as_floats(values, "values"), np.array(self.support)
        low, high = scales.to_scale(ends, self.parameter_scale) if scaled else ends
        theta = self._linear(given, scaled)
        variable = scales.to_scale(theta, self._law_scale)
        with np.errstate(invalid="ignore"):
            density = self._apply(self._truncated.log_pdf, theta)
            density = density - scales.log_stretch(variable, self._law_scale)
            if scaled and rescale:
                density = density + scales.log_stretch(given, self.parameter_scale)
        return np.where((low <= given) & (given <= high) & np.isfinite(variable), density, -np.inf)

    def pdf(self, values: ArrayLike, *, scaled: bool = False, rescale: bool = True) -> Floats:
        """The exponential of `log_prob`."""
        return np.exp(self.log_prob(values, scaled=scaled, rescale=rescale))

    def cdf(self, values: ArrayLike, *, scaled: bool = False) -> Floats:
        """The probability of lying at or below θ, or with `scaled` below z."""
        return special.ndtr(self._apply(self._truncated.normal_score, self._linear(values, scaled)))

    def quantile(self, levels: ArrayLike, *, scaled: bool = False) -> Floats:
        """The inverse of `cdf`."""
        levels = as_floats(levels, "levels")
        if not np.all((levels >= 0) & (levels <= 1)):
            raise InputError("levels must lie between 0 and 1")
        theta = self.from_real(special.ndtri(levels))
        return scales.to_scale(theta, self.parameter_scale) if scaled else theta
