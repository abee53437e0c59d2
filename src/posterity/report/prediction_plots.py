"""A prediction's bands: a panel for each output, and a colour for each condition."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from posterity.arrays import Floats, as_count
from posterity.errors import InputError
from posterity.inference.prediction_bands import Bands, over_draws
from posterity.report import style

if TYPE_CHECKING:
    import xarray as xr

MOST_CONDITIONS, MOST_OUTPUTS = len(style.PALETTE), 60
_DIMS = ("draw", "condition", "output", "time")
_FEWEST_FOR_A_CURVE = 3


def plot_prediction(prediction: "xr.DataArray", *, columns: int | None = None) -> Figure:
    """The median and the 50% and 95% bands of what `predict` returned, or of a selection from it.

    With fewer than three finite times, as for steady states, the conditions lie along the x axis.
    """
    if not {"draw", *_DIMS[1:]} <= {*getattr(prediction, "coords", ())}:
        raise InputError("prediction must be what posterity.predict returns, or a part of it")
    whole = prediction.expand_dims([dim for dim in _DIMS if dim not in prediction.dims])
    whole = whole.transpose(*_DIMS)
    conditions, outputs = ([*map(str, whole[dim].values)] for dim in _DIMS[1:3])
    bands = Bands(conditions, outputs, whole["time"].values, over_draws(whole.values))
    return draw_bands(bands, columns)


def draw_bands(bands: Bands, columns: int | None = None) -> Figure:
    is_course = len(np.unique(bands.times[np.isfinite(bands.times)])) >= _FEWEST_FOR_A_CURVE
    series = [*map(str, bands.conditions)] if is_course else [*map(_moment, bands.times)]
    quantiles = bands.quantiles if is_course else bands.quantiles.swapaxes(0, 2)
    quantiles = quantiles[:MOST_CONDITIONS]
    defined = np.flatnonzero(np.isfinite(quantiles).any(axis=(0, 2, 3))).tolist() or [0]
    shown = defined[:MOST_OUTPUTS]
    caption = "Median, with 50% and 95% bands"
    for count, most, what in (
        (len(series), MOST_CONDITIONS, "conditions" if is_course else "times"),
        (len(defined), MOST_OUTPUTS, "outputs"),
    ):
        caption += f"; the first {most} of {count:,} {what}" if count > most else ""
    columns = as_count(columns or style.balanced_columns(len(shown), 4), "columns")
    width, below = min(style.PAGE_WIDTH / columns, 5.0), 0.45 if is_course else 0.95
    with style.styled():
        size = (width, 1.2 + 0.25 * width + below)
        figure, panels = style.grid(len(shown), columns, size, bottom=below)
        for place, axes in zip(shown, panels, strict=True):
            axes.set_title(style.plain(bands.outputs[place], round(13 * width)))
            if is_course:
                _draw_courses(axes, bands.times, quantiles[:, place])
            else:
                _draw_points(axes, [*map(str, bands.conditions)], quantiles[:, place])
        _add_legend(figure, series[:MOST_CONDITIONS], caption)
    return figure


def _moment(time: float) -> str:
    return f"time {time:g}" if np.isfinite(time) else "steady state"


def _draw_courses(axes: Axes, times: Floats, quantiles: Floats) -> None:
    """A steady state is a mark beyond the last time."""
    order = np.argsort(times)[: np.isfinite(times).sum()]
    opacity = 0.2 if len(quantiles) < 4 else 0.12
    for index, (own, colour) in enumerate(zip(quantiles, style.PALETTE, strict=False)):
        least, low, middle, high, most = own[order].T
        for lower, upper in ((least, most), (low, high)):
            axes.fill_between(times[order], lower, upper, color=colour, alpha=opacity, lw=0)
        axes.plot(times[order], middle, color=colour, lw=1.2)
        if len(order) < len(times):
            beyond = times[order[-1]] + np.ptp(times[order]) * (0.06 + 0.02 * index)
            _draw_intervals(axes, np.array([beyond]), own[[times.argmax()]], colour)
    axes.set_xlabel("time" + (", and then the steady state" if len(order) < len(times) else ""))
    axes.margins(x=0.02)


def _draw_points(axes: Axes, conditions: list[str], quantiles: Floats) -> None:
    places = np.arange(len(conditions), dtype=np.float64)
    for index, (own, colour) in enumerate(zip(quantiles, style.PALETTE, strict=False)):
        _draw_intervals(axes, places + 0.15 * (index - (len(quantiles) - 1) / 2), own, colour)
    ticks = places[:: -(-len(places) // 24)]
    labels = [style.plain(conditions[int(place)], 18) for place in ticks]
    axes.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(places) - 0.4)


def _draw_intervals(axes: Axes, x: Floats, quantiles: Floats, colour: str) -> None:
    least, low, middle, high, most = quantiles.T
    axes.vlines(x, least, most, colour, lw=1)
    axes.vlines(x, low, high, colour, lw=2.6)
    axes.plot(x, middle, "o", color=colour, mfc="white", ms=3.5)


def _add_legend(figure: Figure, series: list[str], caption: str) -> None:
    """Long names take several lines, for which the figure grows."""
    labels, (width, height) = [style.plain(name, 50) for name in series], figure.get_size_inches()
    columns = int(np.clip(width // (0.6 + 0.07 * max(map(len, labels))), 1, len(labels)))
    added = 0.19 * -(-len(labels) // columns)
    figure.set_size_inches(width, height + added)
    for axes in figure.axes:
        left, bottom, across, up = axes.get_position().bounds
        shrink = height / (height + added)
        axes.set_position((left, bottom * shrink, across, up * shrink))
    marks: list[Any] = [(Patch(fc=(c, 0.3), lw=0), Line2D([], [], color=c)) for c in style.PALETTE]
    figure.legend(
        marks[: len(labels)],
        labels,
        loc="upper left",
        ncols=columns,
        borderaxespad=0.2,
        title=caption,
        title_fontsize=7.5,
        alignment="left",
    )
