"""What a figure draws of a posterior: quantiles at the measurements, and along curves."""

from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats, quiet_nan
from posterity.report.panels import PanelSeries

_NORMAL_95 = 1.96


@dataclass(frozen=True, eq=False)
class CurveBands:
    """A series' bands at the places `x`. Each has a row for each of `BAND_LEVELS`."""

    x: Floats
    noisy: Floats
    model: Floats | None = None
    has_own_noise: bool = False
    """Whether each measurement states its noise, so that `noisy` does not hold between them."""

    @property
    def middle(self) -> Floats:
        return (self.noisy if self.model is None else self.model)[2]

    @property
    def inner(self) -> Floats:
        """The ends of the model's 95% band, or without that of the middle half of the data."""
        return self.noisy[[1, 3]] if self.model is None else self.model[[0, 4]]

    @property
    def outer(self) -> Floats:
        return self.noisy[[0, 4]]


@dataclass(frozen=True, eq=False)
class FitBands:
    """The quantiles of each value at `BAND_LEVELS`: of a new measurement, and of the model."""

    noisy: Floats
    model: Floats | None = None
    """Without noise, if the problem can tell that apart."""
    residuals: Floats | None = None
    """The median of each measurement's own, if the problem has a model of its noise."""
    curves: dict[PanelSeries, CurveBands] = field(default_factory=dict)

    @property
    def middle(self) -> Floats:
        return (self.noisy if self.model is None else self.model)[2]

    def along(self, series: PanelSeries) -> CurveBands:
        """Its smooth curve, if it has one."""
        return self.curves.get(series) or self.at_measurements(series)

    def at_measurements(self, series: PanelSeries) -> CurveBands:
        """One band at each position, averaged over the repeats there."""
        x, where, counts = np.unique(series.positions, return_inverse=True, return_counts=True)

        def merged(bands: Floats) -> Floats:
            return np.array([np.bincount(where, row) for row in bands[:, series.columns]]) / counts

        return CurveBands(x, merged(self.noisy), None if self.model is None else merged(self.model))

    def residuals_of(self, observed: Floats) -> Floats:
        """Without a model of the noise, the 95% band's half on each side counts as 1.96."""
        if self.residuals is not None:
            return np.broadcast_to(self.residuals, observed.shape)
        least, _, middle, _, most = self.noisy
        half = np.where(observed > middle, most - middle, middle - least)
        half = np.where(half > 0, half, most - least)
        with quiet_nan():
            return np.where(observed == middle, 0, _NORMAL_95 * (observed - middle) / half)
