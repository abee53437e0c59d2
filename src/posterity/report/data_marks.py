"""The measurements in a panel: points, means with their bars, and censored ranges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.checks import is_censored
from posterity.report.bands import FitBands
from posterity.report.panels import PanelSeries
from posterity.simulation import Problem

OPEN: dict[str, Any] = {"ms": 5, "mew": 0.8, "mfc": "white", "ls": ""}
_MOST_REPLICATES = 200
_MOST_AS_VECTORS = 1000
MANY = 60
"""More points than this in a series are drawn small."""


def marker_style(colour: str, marker: str, count: int) -> dict[str, Any]:
    """For so many points of one series."""
    size = 3.2 if count <= MANY else 1.8 if count <= 5 * MANY else 1.1
    size *= {"o": 1, "s": 0.95, "D": 0.9}.get(marker, 1.2)
    rest = {
        "mew": 0,
        "ls": "",
        "zorder": 3,
        "alpha": 1 if count <= 2 * MANY else 0.45,
        "rasterized": count > _MOST_AS_VECTORS,
    }
    return {"color": colour, "marker": marker, "ms": size, **rest}


@dataclass(frozen=True, eq=False)
class DataMarks:
    """A problem's flat data."""

    values: Floats
    """A row for each replicate, with NaN for what is missing or censored."""
    ranges: Floats
    """The two ends of each censored value's range."""

    @classmethod
    def of(cls, problem: Problem) -> "DataMarks":
        observed = problem.x_observed.reshape(-1, math.prod(problem.x_shape))
        observed = observed[:: -(-len(observed) // _MOST_REPLICATES)]
        is_range = is_censored(observed, problem.censoring)
        ends = np.full((2, 1), np.nan) if problem.censoring is None else problem.censoring.T
        return cls(np.where(is_range, np.nan, observed), np.where(is_range.any(0), ends, np.nan))

    def shown(self, series: PanelSeries) -> tuple[Floats, Floats, Floats | None]:
        """The places and heights of a series' points, and any bars around them."""
        x, y = self._places(series), self.values[:, series.columns].ravel() + series.offsets[1]
        if not self._is_averaged(series):
            return x, y, series.errors
        x, where, counts = np.unique(x[~np.isnan(y)], return_inverse=True, return_counts=True)
        y = y[~np.isnan(y)]
        means = np.bincount(where, y) / counts
        spread = np.sqrt(np.bincount(where, np.square(y - means[where])) / (counts - 1))
        return x, means, spread / np.sqrt(counts) if series.spread == "sem" else spread

    def draw(self, axes: Axes, series: PanelSeries, colour: str, marker: str, shift: float) -> None:
        x, y, bars = self.shown(series)
        if bars is not None:
            width, opacity = (0.8, 0.85) if len(x) <= MANY else (0.4, 0.25)
            axes.vlines(x + shift, y - bars, y + bars, colour, lw=width, alpha=opacity, zorder=2.5)
        axes.plot(x + shift, y, **marker_style(colour, marker, len(x)))
        low, high = self.ranges[:, series.columns] + series.offsets[1]
        for chosen, heights, mark in _censored_marks(low, high):
            x, y = series.positions[chosen] + shift, heights[chosen]
            if len(x) and mark == "|":
                axes.errorbar(
                    x, y, high[chosen] - y, fmt="none", ecolor=colour, lw=0.9, capsize=2.5
                )
            elif len(x):
                axes.plot(x, y, color=colour, marker=mark, **OPEN)

    def draw_residuals(
        self, axes: Axes, series: PanelSeries, fit: FitBands, colour: str, marker: str, shift: float
    ) -> None:
        residuals = fit.residuals_of(self.values)[:, series.columns].ravel()
        look = marker_style(colour, marker, len(residuals))
        axes.plot(self._places(series) + shift, residuals, **look | {"ms": 0.8 * look["ms"]})

    def describe(self, series: Sequence[PanelSeries]) -> str:
        """For the legend."""
        kinds = [f"mean ± {each.spread.upper()}" for each in series if self._is_averaged(each)]
        kinds += ["± stated error" for each in series if each.errors is not None]
        return f"data ({', '.join(dict.fromkeys(kinds))})" if kinds else "data"

    def censored_markers(self, columns: NDArray[np.intp]) -> list[str]:
        marks = _censored_marks(*self.ranges[:, columns])
        return [marker for chosen, _, marker in marks if chosen.any()]

    def _places(self, series: PanelSeries) -> Floats:
        """Replicates are spread out a little, unless their places are times."""
        is_counted = np.array_equal(series.positions, np.arange(len(series.positions)))
        spread = is_counted * np.linspace(-0.3, 0.3, len(self.values) + 2)[1:-1, None]
        return (series.positions + spread).ravel()

    def _is_averaged(self, series: PanelSeries) -> bool:
        """A mean of the values that happen not to be censored would mislead."""
        is_repeated = len(np.unique(series.positions)) < len(series.positions)
        is_whole = np.isnan(self.ranges[0, series.columns]).all()
        return bool(series.spread and is_repeated and is_whole)


def _censored_marks(low: Floats, high: Floats) -> list[tuple[NDArray[np.bool_], Floats, str]]:
    """For each kind of censoring: its values, where the mark goes, and the marker."""
    return [
        (np.isneginf(low), high, "v"),
        (np.isposinf(high), low, "^"),
        (np.isfinite(low + high), (low + high) / 2, "|"),
    ]
