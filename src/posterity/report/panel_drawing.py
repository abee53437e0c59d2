"""Draws panels: a model's bands, the measurements over them, and their residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from posterity.arrays import Floats, quiet_nan
from posterity.report import panel_axes, style
from posterity.report.bands import CurveBands, FitBands
from posterity.report.data_marks import MANY, OPEN, DataMarks, marker_style
from posterity.report.panel_layout import LABEL, Cell, lay_out, usual_columns
from posterity.report.panels import Panel, PanelSeries

_MARKERS = "osD^vPXh"
_INNER, _OUTER = 0.3, 0.14
"""Opacities."""
_FEW = 3
"""More series than this in one panel have fainter bands."""


@dataclass(frozen=True)
class _Look:
    colour: str
    marker: str
    data: str
    """The colour of the measurements."""
    shift: float
    breadth: float
    """Among categories, where its bars stand beside the tick, and how wide they are."""
    strength: float


def draw_panels(
    panels: Sequence[Panel],
    bands: Mapping[str, FitBands],
    data: DataMarks,
    columns: int | None = None,
    residuals: bool = False,
    caption: str = "",
) -> Figure:
    """`bands` are by the label of their posterior. The residuals are those of the first."""
    columns = columns or usual_columns(panels)
    entries = _legend_entries(panels, bands, data, caption)
    fits = list(bands.values())
    with style.styled(), quiet_nan():
        panels = panel_axes.with_shared_scales(panels, fits, data)
        figure, cells = lay_out(panels, columns, residuals, 0.26 if columns > 1 else 0.4)
        for panel, cell in zip(panels, cells, strict=True):
            _draw_panel(cell, panel, fits, data)
        panel_axes.share_limits(panels, cells)
        style.legend(figure, list(entries.values()), list(entries), LABEL)
    return figure


def _draw_panel(cell: Cell, panel: Panel, fits: list[FitBands], data: DataMarks) -> None:
    axes, looks = cell.axes, _looks(panel, len(fits))
    if panel.categories and not panel.plot and _scales_differ(fits[0].noisy[:, panel.columns]):
        fits, data = _standardised(fits, data)
        axes.set_ylabel("predictive sd from median", size=LABEL)
    shown: list[Floats] = []
    for series in panel.series:
        look, lift = looks[series.label], series.offsets[1]
        if panel.is_scatter:
            _draw_scatter(axes, series, fits[0], data, look)
            continue
        for index, fit in enumerate(fits):
            curve = fit.along(series)
            colour = style.PALETTE[index] if len(fits) > 1 else look.colour
            if panel.categories:
                _draw_bars(axes, curve, lift, colour, look, index, len(fits))
            elif index:
                _draw_outline(axes, curve, lift, colour)
            else:
                _draw_curve(axes, series, fit, colour, look.strength)
            shown.append(np.ravel(curve.middle if curve.model is None else curve.model) + lift)
        data.draw(axes, series, look.data, look.marker, look.shift)
        if cell.strip is not None:
            data.draw_residuals(cell.strip, series, fits[0], look.data, look.marker, look.shift)
    handles = {
        label: Line2D(
            [], [], color=look.colour, lw=1.1, marker=look.marker, mfc=look.data, ms=3.2, mew=0
        )
        for label, look in looks.items()
    }
    panel_axes.label(cell, panel, handles)
    panel_axes.set_scales(cell, panel, fits, data, shown)


def _looks(panel: Panel, posteriors: int) -> dict[str, _Look]:
    """For each label. Series that have the same one look the same."""
    stated = {series.label: series.colour for series in panel.series}
    count, looks = len(stated), {}
    is_shared = len({x for s in panel.series for x in set(s.positions)}) < sum(
        len(set(s.positions)) for s in panel.series
    )
    slots = count if panel.categories and is_shared else 1
    for index, (label, colour) in enumerate(stated.items()):
        colour = colour or style.PALETTE[index % len(style.PALETTE)]
        marker = _MARKERS[(index + index // len(_MARKERS)) % len(_MARKERS)]
        shift = 0.76 * ((index % slots + 0.5) / slots - 0.5)
        own = colour if count > 1 and posteriors == 1 else style.DATA
        looks[label] = _Look(colour, marker, own, shift, 0.7 / slots, 1 if count <= _FEW else 0.6)
    return looks


def _draw_curve(
    axes: Axes, series: PanelSeries, fit: FitBands, colour: str, strength: float
) -> None:
    curve, lift, is_dense = fit.along(series), series.offsets[1], len(set(series.positions)) > MANY

    def fill(x: Floats, ends: Floats, opacity: float) -> None:
        known = np.isfinite(ends).all(axis=0)
        x, (lower, upper) = x[known], ends[:, known] + lift
        axes.fill(
            np.r_[x, x[::-1]], np.r_[lower, upper[::-1]], fc=(colour, opacity * strength), lw=0
        )

    if series.errors is None or curve.model is None:  # Else the data's own bars show the noise.
        own = fit.at_measurements(series) if curve.has_own_noise else curve
        if own is curve or is_dense:
            fill(own.x, own.outer, _OUTER)
        else:
            lower, upper = own.outer + lift
            axes.vlines(own.x, lower, upper, colour, lw=4.5, alpha=1.4 * _OUTER)
    fill(curve.x, curve.inner, _INNER)
    axes.plot(curve.x, curve.middle + lift, color=colour, lw=1.1, zorder=3.5 if is_dense else 2)


def _draw_outline(axes: Axes, curve: CurveBands, lift: float, colour: str) -> None:
    """A further posterior, over the first."""
    ends = curve.outer if curve.model is None else curve.inner
    axes.plot(curve.x, ends.T + lift, color=colour, lw=0.8)
    axes.plot(curve.x, curve.middle + lift, color=colour, lw=1.1, ls=(0, (3, 3)))


def _draw_bars(
    axes: Axes, curve: CurveBands, lift: float, colour: str, look: _Look, slot: int, slots: int
) -> None:
    breadth = look.breadth / slots
    left = curve.x + look.shift - look.breadth / 2 + slot * breadth
    corners = np.column_stack([left, left, left + breadth, left + breadth])
    for (lower, upper), opacity in ((curve.outer, _OUTER), (curve.inner, _INNER)):
        heights = np.column_stack([lower, upper, upper, lower]) + lift
        outlines = list(np.stack([corners, heights], axis=2))
        axes.add_collection(PolyCollection(outlines, fc=(colour, opacity * 1.3), lw=0))
    axes.hlines(curve.middle + lift, left, left + breadth, colour, lw=1.1)


def _draw_scatter(
    axes: Axes, series: PanelSeries, fit: FitBands, data: DataMarks, look: _Look
) -> None:
    bands = fit.noisy if fit.model is None else fit.model
    measured, (least, _, middle, _, most) = data.values[0, series.columns], bands[:, series.columns]
    axes.vlines(measured, least, most, look.colour, lw=0.8, alpha=0.5)
    axes.plot(measured, middle, **marker_style(look.colour, look.marker, len(middle)))
    ends = [np.nanmin(measured), np.nanmax(measured)]
    axes.plot(ends, ends, color=style.PRIOR, lw=0.8, zorder=0.5)


def _scales_differ(bands: Floats) -> bool:
    """Whether most bands would be too thin to see on a common axis."""
    extent = np.nanmax(bands) - np.nanmin(bands)
    return bool(np.nanmedian(bands[4] - bands[0]) < extent / 100)


def _standardised(fits: list[FitBands], data: DataMarks) -> tuple[list[FitBands], DataMarks]:
    centre, spread = fits[0].noisy[2], fits[0].noisy[4] - fits[0].noisy[0]
    spread = np.where(spread > 0, spread / 3.92, 1)

    def scaled(values: Any) -> Any:
        return None if values is None else (values - centre) / spread

    fits = [FitBands(scaled(each.noisy), scaled(each.model), each.residuals) for each in fits]
    return fits, DataMarks(scaled(data.values), scaled(data.ranges))


def _legend_entries(
    panels: Sequence[Panel], bands: Mapping[str, FitBands], data: DataMarks, caption: str
) -> dict[str, Any]:
    first, series = next(iter(bands.values())), [s for panel in panels for s in panel.series]
    line = Line2D([], [], color=style.POSTERIOR, lw=1.1)
    dark, pale = (Patch(fc=(style.POSTERIOR, each), lw=0) for each in (_INNER + _OUTER, _OUTER))
    entries: dict[str, Artist | tuple[Artist, ...]]
    if len(bands) > 1:
        entries = {label: Patch(**style.area(index)) for index, label in enumerate(bands)}
    elif first.model is None:
        entries = {f"{caption or 'simulations'}: median and 50%": (dark, line), "95%": pale}
    else:
        entries = {caption: line} if caption else {"model: median and 95%": (dark, line)}
        entries |= {"with noise: 95%": pale} if any(s.errors is None for s in series) else {}
    entries[data.describe(series)] = Line2D([], [], **marker_style(style.DATA, "o", 1))
    if markers := data.censored_markers(np.concatenate([panel.columns for panel in panels])):
        entries["censored"] = Line2D([], [], color=style.DATA, marker=markers[0], **OPEN)
    return entries
