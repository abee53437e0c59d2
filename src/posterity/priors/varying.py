"""A parameter that differs between groups: normal around a typical value, on some scale."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.priors import scales
from posterity.priors.marginal import Marginal
from posterity.priors.scipy_priors import as_marginal

_RANGES = {"lin": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}


@final
@storable("prior.varying")
@dataclass(frozen=True, repr=False)
class Varying:
    """Each group has its own value, which is normal around the typical one on `scale`.

    Under the key `CL`, the posterior has `CL`, `CL_sd`, and `CL[label]` for each group.

    Args:
        typical: The prior of the typical value: the groups' median, on the linear scale.
        sd: The prior of the groups' standard deviation, on `scale`.
        scale: "lin", "log" or "logit".
        correlated: All the parameters with this flag have a correlation matrix, under an LKJ(2)
            prior. That of `CL` and `V` is named `CL_V_corr`.
    """

    typical: Any
    sd: Any
    scale: Literal["lin", "log", "logit"] = "lin"
    _: KW_ONLY
    correlated: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.scale, str) or self.scale not in _RANGES:
            raise InputError(f"Varying: scale must be lin, log or logit, not {self.scale!r}")
        if not isinstance(self.correlated, bool):
            raise InputError(f"Varying: correlated must be True or False, not {self.correlated!r}")
        for argument, (low, high) in (("typical", self.range), ("sd", _RANGES["log"])):
            own = _continuous(getattr(self, argument), argument)
            if own.support[0] < low or own.support[1] > high:
                why = "an sd" if argument == "sd" else f"the scale {self.scale}"
                raise InputError(
                    f"Varying: {argument} is {own}, which leaves the range of {why}; give it "
                    f"bounds=({low:g}, {'np.inf' if high == np.inf else f'{high:g}'})"
                )
            object.__setattr__(self, argument, own)

    def __repr__(self) -> str:
        flag = ", correlated=True" * self.correlated
        return f"Varying({self.typical}, sd={self.sd}, scale={self.scale!r}{flag})"

    @property
    def range(self) -> tuple[float, float]:
        """Of a group's value."""
        return _RANGES[self.scale]

    def to_scale(self, theta: Floats) -> Floats:
        """Outside the range it is infinite."""
        if self.scale == "logit":
            return special.logit(np.clip(theta, 0, 1))
        return scales.to_scale(theta, self.scale)

    def from_scale(self, z: Floats) -> Floats:
        return special.expit(z) if self.scale == "logit" else scales.from_scale(z, self.scale)

    def log_stretch(self, z: Floats) -> Floats:
        """ln dθ/dz."""
        if self.scale == "logit":
            return special.log_expit(z) + special.log_expit(-z)
        return scales.log_stretch(z, self.scale)


def _continuous(given: Any, argument: str) -> Marginal:
    try:
        own = as_marginal(given)
    except InputError as error:
        raise InputError(f"Varying: {argument}: {error}") from None
    if own.is_discrete:
        raise InputError(f"Varying: {argument} must be continuous, not {own}")
    return own
