"""PEtab's parameter scales: z is θ, ln θ or log₁₀ θ."""

from typing import Literal, TypeAlias

import numpy as np

from posterity.arrays import Floats

Scale: TypeAlias = Literal["lin", "log", "log10"]
SCALES: tuple[Scale, ...] = ("lin", "log", "log10")
_LN10 = float(np.log(10))


def to_scale(theta: Floats, scale: Scale) -> Floats:
    """z for θ. On a log scale, whatever is not positive maps to −∞."""
    if scale == "lin":
        return theta
    with np.errstate(divide="ignore"):
        return (np.log if scale == "log" else np.log10)(np.maximum(theta, 0))


def from_scale(z: Floats, scale: Scale) -> Floats:
    """θ for z."""
    if scale == "lin":
        return z
    with np.errstate(over="ignore"):
        return np.exp(z if scale == "log" else z * _LN10)


def log_stretch(z: Floats, scale: Scale) -> Floats:
    """ln dθ/dz, which turns a density of θ into one of z."""
    if scale == "lin":
        return np.zeros_like(z)
    return z if scale == "log" else z * _LN10 + np.log(_LN10)
