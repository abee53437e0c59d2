"""How a column of a table was measured, for `posterity.from_model`.

Each argument is a number or a formula. A formula may use the model's symbols, the parameters,
`time`, and other columns of the table, which give it their value in each row.
"""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar

from posterity.errors import InputError

__all__ = ["Laplace", "LogNormal", "NegativeBinomial", "Normal", "Poisson", "StudentT"]


@dataclass(frozen=True)
class Observation:
    """What all share: the formula of the noise-free value, and then the noise's own arguments."""

    formula: str

    distribution: ClassVar[str]
    """Its name in a PEtab table."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, where = getattr(self, field.name), f"{type(self).__name__}: {field.name}"
            if isinstance(value, Real) and not isinstance(value, bool):
                if not 0 <= float(value) < math.inf:
                    raise InputError(f"{where} must be finite and not negative, not {value}")
            elif not (isinstance(value, str) and value.strip()):
                raise InputError(
                    f"{where} must be a number or a formula as text, not {value!r:.60}"
                )

    @property
    def formulas(self) -> list[str]:
        """Each argument as one line of text."""
        values = (getattr(self, field.name) for field in fields(self))
        return [" ".join(v.split()) if isinstance(v, str) else repr(float(v)) for v in values]


@dataclass(frozen=True)
class Normal(Observation):
    """A value is the formula plus normal noise with the standard deviation `sd`."""

    sd: str | float
    distribution = "normal"


@dataclass(frozen=True)
class LogNormal(Observation):
    """A value's natural logarithm is the formula's plus normal noise, so the formula is its median.

    An `sd` of 0.1 is an error of about 10%.
    """

    sd: str | float
    distribution = "log-normal"


@dataclass(frozen=True)
class Laplace(Observation):
    """A value is the formula plus Laplace noise, whose mean absolute size is `scale`."""

    scale: str | float
    distribution = "laplace"


@dataclass(frozen=True)
class StudentT(Observation):
    """A value is the formula plus `scale` times Student's t with `df` degrees of freedom.

    Its heavy tails keep outliers from pulling on the posterior.
    """

    scale: str | float
    df: str | float = 4
    distribution = "student-t"


@dataclass(frozen=True)
class Poisson(Observation):
    """A value is a Poisson count, and the formula is its mean."""

    distribution = "poisson"


@dataclass(frozen=True)
class NegativeBinomial(Observation):
    """A value is a count with the formula's mean μ, and the variance μ + `dispersion`·μ².

    A dispersion of 0 is Poisson noise. R's `size` and Stan's φ are its reciprocal.
    """

    dispersion: str | float
    distribution = "negative-binomial"
