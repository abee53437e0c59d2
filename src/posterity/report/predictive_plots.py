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

from posterity.arrays import Floats
from posterity.checks.features import column_quantiles, gaps_allowed
from posterity.checks.predictive import BAND_LEVELS
from posterity.errors import InputError
from posterity.report import style
from posterity.report.panels import Panel, Series, panels_of
from posterity.report.posterior_plots import Posteriors, labelled
from posterity.results import Posterior
from posterity.simulation import Problem, Runner

_SIMULATIONS = 400
_MOST_REPLICATES = 200
_CORNER: dict[str, Any] = {"size": 6.5, "va": "top", "color": "#4a535e"}


def checked_bands(posterior: Posterior, problem: Problem) -> Floats | None:
    """The predictive quantiles that the checks left behind, if they are of this problem's shape."""
    shape = (len(BAND_LEVELS), int(np.prod(problem.x_shape)))
    found = (finding.values.get("bands", ()) for finding in posterior.verdict.findings)
    return next((bands for bands in found if np.shape(bands) == shape), None)


def plot_predictive(
    posteriors: Posteriors,
    problem: Problem,
    observables: Sequence[str] | None = None,
    *,
    simulations: int | None = None,
    columns: int | None = None,
) -> Figure:
    """The data over the 50% and 95% bands of simulations from each posterior, noise included.

    The checks' simulations are used again, unless a number of new `simulations` is given.
    """
    bands = {}
    for label, posterior in labelled(posteriors).items():
        found = checked_bands(posterior, problem) if simulations is None else None
        bands[label] = _new_bands(posterior, problem, simulations) if found is None else found
    panels = panels_of(problem, overlay=len(bands) == 1)
    if observables is not None:
        if unknown := set(observables) - {panel.observable for panel in panels}:
            raise InputError(f"no observable is named {min(unknown)!r}")
        panels = [panel for panel in panels if panel.observable in observables]
    return draw_panels(panels, bands, problem, columns)


def _new_bands(posterior: Posterior, problem: Problem, simulations: int | None) -> Floats:
    theta = posterior.sample(_SIMULATIONS if simulations is None else simulations)
    x = Runner(problem, stops_early=False).simulate(theta)
    return column_quantiles(x.reshape(len(x), -1), BAND_LEVELS)


def draw_panels(
    panels: list[Panel], bands: dict[str, Floats], problem: Problem, columns: int | None = None
) -> Figure:
    observed = problem.x_observed.reshape(-1, int(np.prod(problem.x_shape)))
    observed = observed[:: -(-len(observed) // _MOST_REPLICATES)]
    columns = columns or style.balanced_columns(len(panels), 4)
    width = min(style.PAGE_WIDTH / columns, 5.5 if columns == 1 else 4.2)
    below = 0.75 if any(panel.categories for panel in panels) else 0.45
    with style.styled(), gaps_allowed():
        size = (width, 1.25 + 0.15 * width + below)
        figure, axes = style.grid(len(panels), columns, size, bottom=below)
        for panel, each in zip(panels, axes, strict=True):
            _draw_panel(each, panel, list(bands.values()), observed)
        handles = [Patch(**style.area(index)) for index in range(len(bands))]
        labels = list(bands) if len(bands) > 1 else ["50% and 95% predictive bands"]
        data = Line2D([], [], color=style.DATA, marker="o", ms=3, ls="")
        style.legend(figure, [*handles, data], [*labels, "data"])
    return figure


def _draw_panel(axes: Axes, panel: Panel, bands: list[Floats], observed: Floats) -> None:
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
                _draw_course(axes, series, each, colour, faint=overlaid)
        _draw_data(axes, series, observed, own if overlaid else style.DATA)
    _label(axes, panel)
    shown = np.concatenate([each[:, columns].ravel() for each in (*bands, observed)])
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


def _merged(series: Series, bands: Floats) -> tuple[Floats, Floats]:
    """One band at each position, averaged over repeated measurements."""
    positions, where, counts = np.unique(series.positions, return_inverse=True, return_counts=True)
    return positions, np.array(
        [np.bincount(where, row) for row in bands[:, series.columns]]
    ) / counts


def _draw_course(axes: Axes, series: Series, bands: Floats, colour: str, faint: bool) -> None:
    times, (least, low, middle, high, most) = _merged(series, bands)
    for lower, upper in ((least, most), (low, high)):
        known = np.isfinite(lower + upper)
        outline = np.r_[times[known], times[known][::-1]], np.r_[lower[known], upper[known][::-1]]
        axes.fill(*outline, color=colour, alpha=0.15 if faint else 0.22, lw=0)
    axes.plot(times, middle, color=colour, lw=1.1)


def _draw_bars(
    axes: Axes, series: Series, bands: Floats, colour: str, slot: float, slots: int
) -> None:
    positions, (least, low, _, high, most) = _merged(series, bands)
    left = positions + 0.7 * (slot - 0.5 - 0.5 / slots)
    corners = np.column_stack([left, left, left + 0.7 / slots, left + 0.7 / slots])
    for lower, upper in ((least, most), (low, high)):
        heights = np.column_stack([lower, upper, upper, lower])
        bars = PolyCollection(list(np.stack([corners, heights], axis=2)), fc=(colour, 0.3), lw=0)
        axes.add_collection(bars)


def _draw_data(axes: Axes, series: Series, observed: Floats, colour: str) -> None:
    spread = np.linspace(-0.3, 0.3, len(observed) + 2)[1:-1, None]
    x, y = (series.positions + spread).ravel(), observed[:, series.columns].ravel()
    many = len(x) > 100
    axes.plot(x, y, "o", color=colour, ms=1.3 if many else 3, mew=0, rasterized=many)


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
