"""Robust location and scale: the median, and the median absolute deviation (Hampel 1974).

    scale = median |x − centre| / Φ⁻¹(3/4),

which is the standard deviation for normal data. Ranks are here too.
"""

from collections.abc import Callable

import numpy as np

from posterity.arrays import Floats

_NORMAL_MAD = 0.6744897501960817
"""Φ⁻¹(3/4)."""


def location_and_scale(x: Floats, centre: Floats | None = None) -> tuple[Floats, Floats]:
    """The median and the scale along the first axis, leaving out NaN and infinite values.

    With a `centre`, such as an observation, deviations are taken from that instead. Where most
    values equal the centre, as counts may, the scale is that of the others. So it is zero only for
    a column that never leaves its centre. A column without values has the location zero.
    """
    x = np.where(np.isfinite(x), x, np.nan)
    centre = _median(x) if centre is None else centre
    with np.errstate(over="ignore"):
        deviations = np.abs(x - centre)
        typical = _median(deviations)
        if not typical.all():
            others = _median(np.where(deviations > 0, deviations, np.nan))
            typical = np.where(typical > 0, typical, others)
        return centre, typical / _NORMAL_MAD


def column_quantiles(x: Floats, levels: Floats) -> Floats:
    """The values nearest to each level along the first axis, leaving out NaN.

    It takes one sort, where `np.nanquantile` loops over the columns.
    """
    return _order_statistics(x, lambda last: np.rint(np.multiply.outer(levels, last)))


def _median(x: Floats) -> Floats:
    if len(x) == 0:
        return np.zeros(x.shape[1:])
    low, high = _order_statistics(x, lambda last: np.stack([last // 2, (last + 1) // 2]))
    return np.where(np.isnan(low), 0.0, low / 2 + high / 2)


def _order_statistics(x: Floats, ranks: Callable[[np.ndarray], np.ndarray]) -> Floats:
    """`ranks` is given each column's last rank that is not NaN."""
    last = np.maximum((~np.isnan(x)).sum(axis=0) - 1, 0)
    return np.take_along_axis(np.sort(x, axis=0), ranks(last).astype(np.intp), axis=0)


def average_ranks(x: Floats) -> Floats:
    """From 1, along the first axis. It is SciPy's `rankdata`, which is slow to import."""

    def ranks(column: Floats) -> Floats:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - (counts - 1) / 2)[places]

    return np.apply_along_axis(ranks, 0, x)
