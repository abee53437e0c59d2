"""Which simulations lie near the observation. Choosing by x alone leaves p(θ | x) as it is."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows

_TRIAL = 4000


@storable("nearness")
@dataclass(frozen=True, eq=False)
class Nearness:
    """A ball around the observation, in a distance that no single wild value can dominate."""

    observed: Floats
    units: Floats
    radius: float = np.inf

    @classmethod
    def holding(cls, share: float, x: Floats, observed: Floats) -> "Nearness":
        """The ball that holds about this share of the simulations x, counting failed ones."""
        gaps = _gaps(x[:_TRIAL], observed)
        # Counts often match exactly, and zero is no unit.
        telling = (column[(column > 0) & (column < 1e300)] for column in gaps.T)
        units = np.array([np.quantile(each, 0.25) if len(each) else 1.0 for each in telling])
        distances = cls(observed, units).distances(x[:_TRIAL])
        return cls(observed, units, float(np.quantile(distances, share, method="higher")))

    @np.errstate(over="ignore")
    def distances(self, x: Floats) -> Floats:
        relative = np.minimum(_gaps(x, self.observed) / self.units, 1e10)
        return np.where(failed_rows(x), np.inf, np.log1p(relative**2).sum(axis=1))

    def __call__(self, x: Floats) -> np.ndarray:
        return self.distances(x) <= self.radius


def _gaps(x: Floats, observed: Floats) -> Floats:
    present = ~np.isnan(observed).ravel()
    return np.fmin(np.abs(x.reshape(len(x), -1)[:, present] - observed.ravel()[present]), 1e300)
