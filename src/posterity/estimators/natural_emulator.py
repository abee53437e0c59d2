"""An emulator on the scales on which simulators are written.

An `Emulator` first makes θ and x look normal, which is safe for any simulator but bends simple
ones: a mean that is linear in a uniform parameter becomes a probit curve, and normal noise no
longer looks normal. Here each value is taken as it is, or in logarithms.
"""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed
from posterity.estimators.emulator import Emulator, layout
from posterity.estimators.estimator import Estimator
from posterity.estimators.scaling import Scaling
from posterity.priors import Prior

_TINY = np.finfo(float).tiny


@final
@dataclass(frozen=True, eq=False)
class NaturalEmulator(Emulator):
    """It serves within one run, and is not saved."""

    logged: np.ndarray
    """The parameters that the network sees in logarithms."""

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        theta: Floats,
        x: Floats,
        prior: Prior,
        seed: Seed,
        deadline: float | None = None,
    ) -> "NaturalEmulator":
        """Fit to datasets that all lack the same values, if any."""
        (columns, filler), logged = layout(x, None), _is_logarithmic(theta, prior)
        values = x[:, columns]
        fitted = estimator.fit(
            values,
            _features(theta, logged),
            seed=seed,
            deadline=deadline,
            scalings=(Scaling.natural(values), None),
        )
        return cls(fitted, prior, columns, filler, logged)

    def features(self, theta: ArrayLike) -> Floats:
        return _features(np.asarray(theta, float), self.logged)


def _features(theta: Floats, logged: np.ndarray) -> Floats:
    return np.where(logged, np.log(np.maximum(theta, _TINY)), theta)


def _is_logarithmic(theta: Floats, prior: Prior) -> np.ndarray:
    """The parameters that cannot be negative, and are less skewed in logarithms."""

    def skew(values: Floats) -> Floats:
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        return np.abs(high + low - 2 * middle) / np.maximum(high - low, _TINY)

    is_positive = (prior.bounds[:, 0] >= 0) & (theta > 0).all(axis=0) & ~prior.discrete
    return is_positive & (skew(np.log(np.maximum(theta, _TINY))) < skew(theta))
