"""Standardisation of each column, after an asinh where that brings it clearly nearer a normal.

That is Johnson's (1949) S_U transformation, fitted by the correlation of the normal quantile plot.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, final

import equinox as eqx
import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.robust import location_and_scale


@final
@dataclass(frozen=True)
class ScalingSettings:
    most_rows: int = 50_000
    order_statistics: int = 400
    """The rows that a column is fitted to, and the points of its quantile plot. They bound time."""
    trimmed: int = 200
    """One value in so many is clipped at each end, so that outliers do not set the spread."""
    widths: int = 12
    """The widths that are tried for each centre, spaced by equal factors."""
    normal_misfit: float = 0.03
    """A column within this of a normal, beyond the chance of 4 / rows, is left straight."""
    least_gain: float = 0.6
    """So is one whose misfit asinh does not bring down to this share."""
    log_margin: float = 1e-4
    """With a width of this share of the least value, asinh is the logarithm to nine digits."""


SCALING = ScalingSettings()


@final
@storable("estimator.scaling")
class Scaling(eqx.Module):
    """v → (g((v − centre) / width) − shift) / spread, where g is asinh if `warped`, else identity.

    asinh is linear near the centre and logarithmic far from it. So it opens up skewed counts and
    tames heavy tails, and unlike a table of quantiles it adds no kinks for the network to undo.
    The methods take NumPy or JAX arrays, with the columns in the last axis.
    """

    centre: Floats
    width: Floats
    warped: np.ndarray
    shift: Floats
    spread: Floats

    @classmethod
    def fit(cls, values: Floats, warp: bool = True) -> "Scaling":
        """Fit to the finite entries of (n, columns) values."""
        rows = values[:: -(-len(values) // SCALING.most_rows)]
        columns = [_fit_column(np.sort(column[np.isfinite(column)]), warp) for column in rows.T]
        return cls(*map(np.array, zip(*columns, strict=True)))

    @classmethod
    def natural(cls, values: Floats) -> "Scaling":
        """Of (n, columns) finite values, on the scales on which noise is usually added.

        A positive column is taken in logarithms, one with two values as zero and one, and any other
        as it is. The marginals need not come out normal, but the noise given θ often does.
        """
        return cls(*map(np.array, zip(*map(_natural_column, values.T), strict=True)))

    @classmethod
    def with_logarithms(cls, values: Floats) -> "Scaling":
        """As `fit` to finite values, but a positive column that needs a warp gets the logarithm."""
        fitted = cls.fit(values)
        for column in np.flatnonzero(fitted.warped & (values > 0).all(axis=0)):
            entries = _natural_column(values[:, column])
            for field, entry in zip(dataclasses.fields(cls), entries, strict=True):
                getattr(fitted, field.name)[column] = entry
        return fitted

    @np.errstate(over="ignore")
    def forward(self, values: Any) -> Any:
        xp, t = values.__array_namespace__(), (values - self.centre) / self.width
        return (xp.where(self.warped, xp.asinh(t), t) - self.shift) / self.spread

    def inverse(self, scaled: Any) -> Any:
        xp, t = scaled.__array_namespace__(), scaled * self.spread + self.shift
        if xp is not np or self.warped.any():
            t = xp.where(self.warped, xp.sinh(xp.clip(t, -600, 600)), t)
        return self.centre + self.width * t

    @np.errstate(over="ignore")
    def log_jacobian(self, values: Any) -> Any:
        """ln |d scaled / d values|, summed over the columns."""
        xp, t = values.__array_namespace__(), (values - self.centre) / self.width
        stretch = xp.where(self.warped, xp.hypot(t, 1.0), 1.0)
        return -xp.sum(xp.log(stretch) + xp.log(self.width * self.spread), axis=-1)


def _fit_column(ordered: Floats, warp: bool) -> tuple[float, float, bool, float, float]:
    if len(ordered) == 0 or ordered[0] == ordered[-1]:
        return (ordered[0] if len(ordered) else 0.0), 1.0, False, 0.0, 1.0
    return _standardised(ordered, _best_warp(ordered) if warp else None)


def _natural_column(column: Floats) -> tuple[float, float, bool, float, float]:
    ordered = np.sort(column)
    least, most = ordered[[0, -1]]
    if is_binary(ordered):
        return least, most - least, False, 0.0, 1.0
    return _standardised(ordered, (0.0, SCALING.log_margin * least) if least > 0 else None)


def is_binary(column: Floats) -> bool:
    """Whether it holds just two values."""
    return len(np.unique(column)) == 2


def _standardised(
    ordered: Floats, chosen: tuple[float, float] | None
) -> tuple[float, float, bool, float, float]:
    """The column's entries in a `Scaling`, for the `chosen` centre and width of any asinh."""
    centre, width = chosen or map(float, location_and_scale(ordered))
    with np.errstate(over="ignore"):
        t = np.clip((ordered - centre) / width, -1e150, 1e150)
    t = np.arcsinh(t) if chosen else t
    trimmed = np.clip(t, t[len(t) // SCALING.trimmed], t[-1 - len(t) // SCALING.trimmed])
    t = trimmed if trimmed[0] < trimmed[-1] else t
    return centre, width, chosen is not None, t.mean(), t.std()


def _best_warp(ordered: Floats) -> tuple[float, float] | None:
    """The centre and width that straighten the normal quantile plot most, if they clearly do."""
    ranks = np.unique(
        np.linspace(0, len(ordered) - 1, SCALING.order_statistics).round().astype(int)
    )
    values, normal = ordered[ranks], special.ndtri((np.arange(len(ranks)) + 0.5) / len(ranks))
    candidates = []
    for centre in (values[len(values) // 2], 0.0, values[0], values[-1]):
        distances = np.abs(values[values != centre] - centre)
        least, most = np.quantile(distances, [0.01, 0.99], method="nearest")
        candidates += [(centre, width) for width in np.geomspace(most, least, SCALING.widths)]
    centres, widths = np.array(candidates).T
    with np.errstate(over="ignore"):
        warped = np.arcsinh(np.clip((values - centres[:, None]) / widths[:, None], -1e300, 1e300))
    misfit = _misfit(warped, normal)
    plain = _misfit((values / np.abs(values).max())[None], normal)[0]
    is_normal = plain < SCALING.normal_misfit + 4 / len(ordered)
    if is_normal or misfit.min() > SCALING.least_gain * plain:
        return None
    return candidates[int(np.argmin(misfit))]


def _misfit(rows: Floats, normal: Floats) -> Floats:
    """One minus the squared correlation of each row with the normal quantiles."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    return 1 - (rows @ normal) ** 2 / np.maximum((rows**2).sum(axis=1) * (normal @ normal), 1e-300)
