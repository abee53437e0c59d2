"""The axes of a panel: their labels, scales and limits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from posterity.arrays import Floats
from posterity.report import style
from posterity.report.bands import FitBands
from posterity.report.data_marks import DataMarks
from posterity.report.panel_layout import LABEL, SMALL, TITLE, Cell
from posterity.report.panels import Panel

TICKS: dict[str, Any] = {"nbins": 5, "steps": [1, 2, 5, 10], "min_n_ticks": 3}
_WIDE = 80
"""Values that span this ratio get a logarithmic axis."""
_ALIKE = {"x": 1.7, "y": 6}
"""Panels of one observable share their limits, unless that would shrink one by this much."""
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def label(cell: Cell, panel: Panel, handles: Mapping[str, Artist]) -> None:
    axes, text, lowest = cell.axes, cell.captions, cell.strip or cell.axes
    axes.set_title(text.title, size=TITLE, pad=3 + 72 * text.legend_height)
    if text.y_label:
        axes.set_ylabel(text.y_label, size=LABEL, labelpad=3)
    lowest.set_xlabel(text.x_label, size=LABEL, labelpad=2.5)
    if text.legend:
        axes.legend(
            [handles[each] for each in text.legend],
            list(text.legend.values()),
            loc="lower center",
            bbox_to_anchor=(0.47, 1),
            ncols=text.legend_columns,
            fontsize=SMALL,
            **style.COMPACT_LEGEND,
        )
    if panel.categories:
        turned: dict[str, Any] = {"ha": "right", "va": "center" if text.rotation == 90 else "top"}
        turned |= {"rotation": text.rotation, "rotation_mode": "anchor"}
        places = range(len(text.ticks))
        lowest.set_xticks(places, text.ticks, size=SMALL, **(turned if text.rotation else {}))
        spare = 0.6 + max(3 - len(places), 0) / 2
        lowest.set_xlim(-spare, len(places) - 1 + spare)
    if cell.strip is not None:
        axes.tick_params(labelbottom=False)
        mark_residuals(cell.strip)
        cell.strip.set_visible(not panel.is_scatter)


def mark_residuals(axes: Axes, label: str = "residual") -> None:
    """The same room on both sides of zero, and a pale band out to ±2."""
    reach = np.abs(axes.dataLim.intervaly)
    reach = max(1.15 * reach[np.isfinite(reach)].max(initial=0), 3.0)
    axes.axhspan(-2, 2, color=style.PRIOR, alpha=0.15, lw=0)
    axes.axhline(0, color=style.PRIOR, lw=0.7)
    tick = 2 if reach < 5 else float(f"{0.65 * reach:.1g}")
    axes.set(ylim=(-reach, reach), yticks=[-tick, 0, tick])
    axes.set_ylabel(label, size=LABEL, labelpad=3)


def set_scales(
    cell: Cell, panel: Panel, fits: Sequence[FitBands], data: DataMarks, curves: list[Floats]
) -> None:
    """`curves` are the heights that the model reaches between the measurements."""
    axes, (measured, middles, bands) = cell.axes, _heights(panel, fits, data)
    is_log = (
        is_wide(np.r_[measured, bands], middles) if not panel.y_scale else panel.y_scale == "log"
    )
    positive = np.r_[measured[measured > 0], middles[middles > 0]]
    if is_log and len(positive):
        floor = measured[measured > 0].min() if (measured > 0).any() else positive.min()
        reached = np.r_[positive, bands, *curves]
        lowest = max(np.r_[positive, bands[bands > 0]].min(), floor / (10 if panel.plot else 1e3))
        use_log(axes, "y", lowest, reached[np.isfinite(reached)].max())
    else:
        axes.locator_params("y", **TICKS)
    x = measured if panel.is_scatter else np.concatenate([s.positions for s in panel.series])
    if (panel.x_scale == "log" or (panel.is_scatter and is_log)) and (x > 0).any():
        use_log(axes, "x", x[x > 0].min(), x.max(), has_zero=bool(x.min() <= 0))
    elif panel.x_scale == "date":
        locator = dates.AutoDateLocator(minticks=2, maxticks=5)
        formatter = dates.ConciseDateFormatter(locator, show_offset=False)
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    elif not panel.categories:
        axes.locator_params("x", **TICKS)


def with_shared_scales(
    panels: Sequence[Panel], fits: Sequence[FitBands], data: DataMarks
) -> list[Panel]:
    """If one panel of an observable needs a logarithmic axis, all get one that can."""
    panels = list(panels)
    for places in _alike(panels):
        heights = {at: _heights(panels[at], fits, data) for at in places if not panels[at].y_scale}
        values = {at: (np.r_[own, bands], middles) for at, (own, middles, bands) in heights.items()}
        if any(is_wide(*each) for each in values.values()):
            for at, (own, middles) in values.items():
                if len(middles) and own.min() > 0:
                    panels[at] = replace(panels[at], y_scale="log")
    return panels


def _alike(panels: Sequence[Panel]) -> list[list[int]]:
    """The places of each observable's own panels."""
    alike = defaultdict(list)
    for at, panel in enumerate(panels):
        if not panel.plot and not panel.categories:
            alike[panel.observables, panel.x_label].append(at)
    return list(alike.values())


def _heights(panel: Panel, fits: Sequence[FitBands], data: DataMarks) -> list[Floats]:
    """The finite ones of its data, of the model's middle, and of the bands."""
    lifted, found = [(s.columns, s.offsets[1]) for s in panel.series], []
    for arrays in ([data.values, data.ranges], [fits[0].middle], [fit.noisy for fit in fits]):
        values = np.concatenate(
            [(a[..., at] + lift).ravel() for a in arrays for at, lift in lifted]
        )
        found.append(values[np.isfinite(values)])
    return found


def is_wide(values: Floats, middles: Floats) -> bool:
    """Whether they are all positive, and span enough for a logarithmic axis."""
    return bool(len(middles) and values.min() > 0 and values.max() > _WIDE * middles.min())


def use_log(axes: Axes, name: str, low: float, high: float, has_zero: bool = False) -> None:
    """With `has_zero` the axis is linear below `low`, so that a dose of nothing has its place."""
    axis: Axis = getattr(axes, f"{name}axis")
    margin = max((high / low) ** 0.04, 1.05)
    ticks = _log_ticks(low / margin, high * margin)
    if has_zero:
        breadth = max(np.log10(high / low) / 5, 0.3)
        getattr(axes, f"set_{name}scale")("symlog", linthresh=low, linscale=breadth)
        axes.set(**{f"{name}lim": (-0.25 * low, high * margin)})
    else:
        axes.set(**{f"{name}scale": "log", f"{name}lim": (low / margin, high * margin)})
    is_plain = ticks.min() >= 1e-3 and ticks.max() <= 1e4
    axis.set_major_locator(ticker.FixedLocator([0] * has_zero + ticks.tolist()))
    axis.set_major_formatter(lambda value, _: _number(value, is_plain))
    axis.set_minor_locator(ticker.NullLocator())


def share_limits(panels: Sequence[Panel], cells: Sequence[Cell]) -> None:
    """Panels of one observable, such as its subjects, are compared best on the same axes."""
    for places in _alike(panels):
        group = [cells[at].axes for at in places]
        for name in "xy":
            linear = [each for each in group if getattr(each, f"get_{name}scale")() == "linear"]
            limits = np.array([getattr(each, f"get_{name}lim")() for each in linear])
            if len(linear) > 1 and np.ptp(limits) < _ALIKE[name] * np.ptp(limits, axis=1).min():
                for each in linear:
                    each.set(**{f"{name}lim": (limits.min(), limits.max())})


def _log_ticks(low: float, high: float) -> Floats:
    """Powers of ten, with round numbers between them if they are too few."""
    powers = 10 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    rounded = np.asarray(ticker.MaxNLocator(**TICKS).tick_values(low, high))
    for ticks in (powers, np.outer(powers, [1, 3]), np.outer(powers, [1, 2, 5]), rounded):
        inside = ticks[(low <= ticks) & (ticks <= high)]
        if len(inside) >= (2 if ticks is powers and not 1e-3 < low < 1e3 else 3):
            break
    return inside[:: -(-len(inside) // 5)]


def _number(value: float, is_plain: bool) -> str:
    if is_plain or not value:
        return f"{float(f'{value:.3g}'):g}"
    factor, power = f"{value:.1e}".split("e")
    start = "" if factor == "1.0" else f"{float(factor):g}×"
    return f"{start}10{str(int(power)).translate(_SUPERSCRIPTS)}"
