"""Predictive bands over the measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from numpy.typing import NDArray

from posterity.arrays import Floats, quiet_nan
from posterity.checks import is_censored
from posterity.errors import InputError
from posterity.report import style
from posterity.report.panels import Panel, PanelSeries, panels_of
from posterity.report.posterior_plots import Posteriors, labelled
from posterity.report.predictive_bands import predictive_bands
from posterity.simulation import Problem

_MOST_REPLICATES = 200
_OPEN: dict[str, Any] = {"ms": 5.5, "mew": 0.9, "mfc": "white", "ls": ""}
_CORNER: dict[str, Any] = {"size": 6.5, "va": "top", "color": "#4a535e"}


def plot_predictive(
    posteriors: Posteriors,
    problem: Problem,
    observables: Sequence[str] | None = None,
    *,
    simulations: int | None = None,
    columns: int | None = None,
) -> Figure:
    """The data over the 50% and 95% bands of simulations from each posterior, noise included.

    `problem` may be another experiment with the same parameters, which are matched by name. It is
    simulated 400 times, or as often as `simulations` says. Only the very problem that the checks
    ran on has their simulations used again.
    """
    bands = {
        label: predictive_bands(posterior, problem, simulations)
        for label, posterior in labelled(posteriors).items()
    }
    panels = panels_of(problem, overlay=len(bands) == 1)
    if observables is not None:
        if unknown := set(observables) - {panel.observable for panel in panels}:
            raise InputError(f"no observable is named {min(unknown)!r}")
        panels = [panel for panel in panels if panel.observable in observables]
    return draw_panels(panels, bands, problem, columns)


def draw_panels(
    panels: list[Panel], bands: dict[str, Floats], problem: Problem, columns: int | None = None
) -> Figure:
    observed = problem.x_observed.reshape(-1, int(np.prod(problem.x_shape)))
    observed = observed[:: -(-len(observed) // _MOST_REPLICATES)]
    is_range = is_censored(observed, problem.censoring)
    ends = (
        np.full((observed.shape[1], 2), np.nan) if problem.censoring is None else problem.censoring
    )
    ranges = np.where(is_range.any(axis=0), ends.T, np.nan)
    data = np.vstack([np.where(is_range, np.nan, observed), ranges])
    columns = columns or style.balanced_columns(len(panels), 4)
    width = min(style.PAGE_WIDTH / columns, 5.5 if columns == 1 else 4.2)
    below = 0.75 if any(panel.categories for panel in panels) else 0.45
    with style.styled(), quiet_nan():
        size = (width, 1.25 + 0.15 * width + below)
        figure, axes = style.grid(len(panels), columns, size, bottom=below)
        for panel, each in zip(panels, axes, strict=True):
            _draw_panel(each, panel, list(bands.values()), data)
        handles = [Patch(**style.area(index)) for index in range(len(bands))]
        labels = list(bands) if len(bands) > 1 else ["50% and 95% predictive bands"]
        marks = {"data": Line2D([], [], color=style.DATA, marker="o", ms=3, ls="")}
        shown = np.concatenate([series.columns for panel in panels for series in panel.series])
        used = [marker for chosen, _, marker in _censored_marks(*ranges[:, shown]) if chosen.any()]
        if used:
            marks["censored"] = Line2D([], [], color=style.DATA, marker=used[0], **_OPEN)
        style.legend(figure, [*handles, *marks.values()], [*labels, *marks])
    return figure


def _draw_panel(axes: Axes, panel: Panel, bands: list[Floats], observed: Floats) -> None:
    """`observed` has a row for each replicate, and then the two ends of any censored range."""
    columns = np.concatenate([series.columns for series in panel.series])
    if panel.categories and _scales_differ(bands[0][:, columns]):
        centre, spread = bands[0][2], bands[0][4] - bands[0][0]
        spread = np.where(spread > 0, spread / 3.92, 1)
        bands, observed = [(each - centre) / spread for each in bands], (observed - centre) / spread
        axes.set_ylabel("predictive sd from median", size=7)
    overlaid = len(panel.series) > 1
    for series, own in zip(panel.series, style.PALETTE, strict=False):
        for index, each in enumerate(bands):
            colour = own if overlaid else style.PALETTE[index]
            if panel.categories:
                _draw_bars(axes, series, each, colour, (index + 0.5) / len(bands), len(bands))
            elif index:
                times, merged = _merged(series, each)
                axes.plot(times, merged[[0, 4]].T, color=colour, lw=1)
                axes.plot(times, merged[2], color=colour, lw=1.1, ls=(0, (3, 3)))
            else:
                _draw_time_course(axes, series, each, colour, faint=overlaid)
        _draw_data(axes, series, observed[:-2], own if overlaid else style.DATA)
        _draw_censored(axes, series, observed[-2:], own if overlaid else style.DATA)
    _label(axes, panel)
    shown = np.concatenate([each[:, columns].ravel() for each in (*bands, observed)])
    shown = np.where(np.isfinite(shown), shown, np.nan)
    middles = bands[0][2, columns]
    if np.nanmin(shown) > 0 and np.nanmax(shown) > 80 * np.nanmin(middles):
        axes.set_yscale("log")
        axes.yaxis.set(major_locator=LogLocator(numticks=5), minor_locator=NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _short_number(value)))


def _short_number(value: float) -> str:
    return f"{value:g}" if 1e-3 <= value <= 1e4 else f"1e{round(np.log10(value))}"


def _scales_differ(bands: Floats) -> bool:
    """Whether most bands would be too thin to see on a common axis."""
    extent = np.nanmax(bands) - np.nanmin(bands)
    return bool(np.nanmedian(bands[4] - bands[0]) < extent / 100)


def _merged(series: PanelSeries, bands: Floats) -> tuple[Floats, Floats]:
    """One band at each position, averaged over repeated measurements."""
    positions, where, counts = np.unique(series.positions, return_inverse=True, return_counts=True)
    return positions, np.array(
        [np.bincount(where, row) for row in bands[:, series.columns]]
    ) / counts


def _draw_time_course(
    axes: Axes, series: PanelSeries, bands: Floats, colour: str, faint: bool
) -> None:
    times, (least, low, middle, high, most) = _merged(series, bands)
    for lower, upper in ((least, most), (low, high)):
        known = np.isfinite(lower + upper)
        outline = np.r_[times[known], times[known][::-1]], np.r_[lower[known], upper[known][::-1]]
        axes.fill(*outline, color=colour, alpha=0.15 if faint else 0.22, lw=0)
    axes.plot(times, middle, color=colour, lw=1.1)


def _draw_bars(
    axes: Axes, series: PanelSeries, bands: Floats, colour: str, slot: float, slots: int
) -> None:
    positions, (least, low, _, high, most) = _merged(series, bands)
    left = positions + 0.7 * (slot - 0.5 - 0.5 / slots)
    corners = np.column_stack([left, left, left + 0.7 / slots, left + 0.7 / slots])
    for lower, upper in ((least, most), (low, high)):
        heights = np.column_stack([lower, upper, upper, lower])
        bars = PolyCollection(list(np.stack([corners, heights], axis=2)), fc=(colour, 0.3), lw=0)
        axes.add_collection(bars)


def _draw_data(axes: Axes, series: PanelSeries, observed: Floats, colour: str) -> None:
    spread = np.linspace(-0.3, 0.3, len(observed) + 2)[1:-1, None]
    x, y = (series.positions + spread).ravel(), observed[:, series.columns].ravel()
    many = len(x) > 100
    axes.plot(x, y, "o", color=colour, ms=1.3 if many else 3, mew=0, rasterized=many)


def _censored_marks(low: Floats, high: Floats) -> list[tuple[NDArray[np.bool_], Floats, str]]:
    """For each kind of censoring: its values, where the mark goes, and the marker."""
    return [
        (np.isneginf(low), high, "v"),
        (np.isposinf(high), low, "^"),
        (np.isfinite(low + high), (low + high) / 2, "|"),
    ]


def _draw_censored(axes: Axes, series: PanelSeries, ranges: Floats, colour: str) -> None:
    low, high = ranges[:, series.columns]
    for chosen, heights, marker in _censored_marks(low, high):
        x, y = series.positions[chosen], heights[chosen]
        if len(x) and marker == "|":
            axes.errorbar(x, y, high[chosen] - y, fmt="none", ecolor=colour, lw=0.9, capsize=2.5)
        elif len(x):
            axes.plot(x, y, color=colour, marker=marker, **_OPEN)


def _label(axes: Axes, panel: Panel) -> None:
    axes.set_title(style.plain(panel.observable), loc="center")
    if panel.categories:
        prefix, labels = _without_prefix(panel.categories)
        upright = (
            sum(map(len, labels)) > 12 * axes.get_position().width * axes.figure.bbox.width / 100
        )
        turned: dict[str, Any] = {
            "rotation": 45,
            "ha": "right",
            "rotation_mode": "anchor",
            "size": 6.5,
        }
        labels = [style.plain(label, 14) for label in labels]
        axes.set_xticks(range(len(labels)), labels, **(turned if upright else {}))
        axes.set_xlim(-0.6, len(labels) - 0.4)
        if prefix:
            axes.text(0.02, 0.98, style.plain(prefix + "…"), transform=axes.transAxes, **_CORNER)
        return
    lone = panel.series[0].label if len(panel.series) == 1 else ""
    axes.set_xlabel(f"{panel.axis} · {style.plain(lone, 28)}" if lone else panel.axis, size=7.5)
    axes.xaxis.set_label_coords(0.5, -0.17)
    if len(panel.series) > 1:
        for row, (series, colour) in enumerate(zip(panel.series, style.PALETTE, strict=False)):
            options: dict[str, Any] = _CORNER | {"color": colour}
            axes.text(
                0.02,
                0.98 - 0.085 * row,
                style.plain(series.label, 30),
                transform=axes.transAxes,
                **options,
            )


def _without_prefix(labels: Sequence[str]) -> tuple[str, list[str]]:
    """The start that long labels share, up to an underscore, and the rest of each."""
    starts = (labels[0][: at + 1] for at, letter in enumerate(labels[0]) if letter == "_")
    shared = [start for start in starts if all(label.startswith(start) for label in labels)]
    prefix = shared[-1] if shared and len(labels) > 1 and max(map(len, labels)) > 10 else ""
    return prefix, [label[len(prefix) :] for label in labels]
