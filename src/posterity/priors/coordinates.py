"""Coordinates in which one step length suits every parameter, for optimisers and differences."""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.priors.prior import Prior

_DRAWS = 1000
_DECADES = 100.0
"""Positive bounds this many times apart are searched on a log scale."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """θ = origin + unit · sinh z: logarithmic over many decades, and linear near the origin.

    So a step in z suits any parameter, whatever its units and whether or not it states a scale.
    """

    origin: Floats
    unit: Floats
    bounds: Floats
    """The (d, 2) box of θ."""

    @classmethod
    def of(cls, prior: Prior) -> "Coordinates":
        """The origin is 0 or the bound nearest to it, and the unit is where z turns logarithmic.

        A prior whose mass lies further from that origin than it is wide is only centred and scaled.
        """
        low, high = prior.bounds.T
        least, middle, most = np.quantile(prior.sample(_DRAWS, seed=0), [0.01, 0.5, 0.99], axis=0)
        spread, origin = most - least, np.clip(0, low, high)
        nearest = np.abs(np.clip(origin, least, most) - origin)
        is_log = (low > 0) & (high >= _DECADES * low) & (nearest < spread)
        is_linear = nearest >= spread
        has_signs = (low < 0) & (high > 0)
        beside_a_bound = np.minimum(
            np.maximum(nearest, 1e-12 * spread), np.minimum(1, spread) / 100
        )
        unit = np.select(
            [is_linear, is_log, has_signs, origin != 0],
            [spread / 4, low / 10, np.minimum(1, spread), np.minimum(np.abs(origin), spread)],
            beside_a_bound,
        )
        return cls(np.select([is_linear, is_log], [middle, 0.0], origin), unit, prior.bounds)

    def of_columns(self, columns: np.ndarray) -> "Coordinates":
        """Those of some parameters only."""
        return Coordinates(self.origin[columns], self.unit[columns], self.bounds[columns])

    @property
    def box(self) -> Floats:
        """The (d, 2) box of z."""
        return self.from_theta(self.bounds.T).T

    def from_theta(self, theta: Floats) -> Floats:
        return np.arcsinh((theta - self.origin) / self.unit)

    def to_theta(self, z: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip(self.origin + self.unit * np.sinh(z), *self.bounds.T)

    def stretch(self, theta: Floats) -> Floats:
        """dθ/dz."""
        return np.hypot(self.unit, theta - self.origin)
