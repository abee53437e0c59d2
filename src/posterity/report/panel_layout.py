"""Places panels in a grid, with room for each one's title, legend and labels.

The room is reckoned from the labels' lengths, as Matplotlib's own layout would double the time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.report import style
from posterity.report.lettering import line_height, width_of, without_prefix, wrapped
from posterity.report.panels import Panel

TITLE, LABEL, SMALL = 8.0, 7.5, 6.5
"""Sizes of letters, in points."""
_PANEL_WIDTH, _WIDEST_PANEL = 2.4, 3.6
_TICKS_LEFT, _TICKS_BELOW, _RIGHT, _GAP = 0.4, 0.2, 0.1, 0.13
_STRIP, _STRIP_GAP = 0.42, 0.07
_LEGEND_MARK, _MOST_IN_A_LEGEND, _TALL_LEGEND = 0.28, 64, 0.6
_LONGEST_TICK, _MOST_ON_A_PAGE = 1.15, 18


@dataclass(frozen=True)
class Captions:
    """A panel's labels, broken into lines that fit it."""

    title: str
    x_label: str
    y_label: str
    legend: dict[str, str]
    """What is shown for the label of each series, if there are several."""
    legend_columns: int
    ticks: list[str]
    rotation: int

    @classmethod
    def of(cls, panel: Panel, width: float, height: float) -> "Captions":
        labels = list(dict.fromkeys(series.label for series in panel.series))
        entries = {label: wrapped(label, width + 0.1, SMALL, 2) for label in labels}
        is_said = not (panel.plot and panel.title) or labels[0] in f"{panel.title}\n{panel.y_label}"
        entries = {} if len(labels) == 1 and is_said else entries
        widest = max((width_of(each, SMALL) for each in entries.values()), default=0.0)
        columns = max(int((width + 0.3) // (widest + _LEGEND_MARK)), 1)
        entries = dict(list(entries.items())[:_MOST_IN_A_LEGEND])
        title = panel.title or (labels[0] if len(labels) == 1 else "")
        return cls(
            wrapped(title if title != panel.y_label else "", width + 0.15, TITLE),
            wrapped(panel.x_label, width, LABEL, 2),
            wrapped(panel.y_label, height + 0.2, LABEL),
            entries,
            math.ceil(len(entries) / math.ceil(len(entries) / columns)) if entries else 1,
            *_ticks(panel.categories, width),
        )

    @property
    def legend_height(self) -> float:
        lines = math.ceil(len(self.legend) / self.legend_columns)
        lines += sum(each.count("\n") for each in self.legend.values())
        return lines * line_height(SMALL) + 0.03 * bool(lines)

    @property
    def above(self) -> float:
        return self.legend_height + _height(self.title, TITLE) + _GAP

    @property
    def below(self) -> float:
        ticks = max((_height(tick, SMALL) for tick in self.ticks), default=0.0)
        if self.rotation:
            longest = max(width_of(tick, SMALL) for tick in self.ticks)
            ticks = longest * math.sin(math.radians(self.rotation)) + 0.05
        return max(ticks + 0.09, _TICKS_BELOW) + _height(self.x_label, LABEL) + 0.06


@dataclass(frozen=True)
class Cell:
    """A panel's axes, with a strip for residuals below them if that was asked for."""

    axes: Axes
    strip: Axes | None
    captions: Captions


def usual_columns(panels: Sequence[Panel]) -> int:
    """Three are as wide as a journal's page. Panels with long legends need more room."""
    if len(panels) > _MOST_ON_A_PAGE:
        return style.balanced_columns(len(panels), 4)
    heights = [Captions.of(panel, _PANEL_WIDTH - 0.7, 1.4).legend_height for panel in panels]
    return style.balanced_columns(len(panels), 2 if np.median(heights) > _TALL_LEGEND else 3)


def lay_out(
    panels: Sequence[Panel], columns: int, strips: bool = False, header: float = 0.3
) -> tuple[Figure, list[Cell]]:
    """`header` is left free for a legend."""
    ticks = max(len(panel.categories) for panel in panels)
    outer = min(max(style.PRINT_WIDTH / columns, _PANEL_WIDTH), _WIDEST_PANEL + 0.08 * ticks)
    height = 0.45 + 0.4 * min(outer, _WIDEST_PANEL)
    left = (
        _TICKS_LEFT
        + 0.05
        + max(_height(wrapped(p.y_label, height + 0.2, LABEL), LABEL) for p in panels)
    )
    left = max(left, _TICKS_LEFT + 0.05 + line_height(LABEL) * strips)
    width, under = outer - left - _RIGHT, (_STRIP + _STRIP_GAP) * strips
    captions = [Captions.of(panel, width, height) for panel in panels]
    rows = [captions[start : start + columns] for start in range(0, len(panels), columns)]
    margins = [(max(c.above for c in row), max(c.below for c in row)) for row in rows]
    size = columns * outer, header + sum(above + height + under + below for above, below in margins)
    figure, cells, top = style.StyledFigure(figsize=size), [], size[1] - header

    def add(x: float, bottom: float, tall: float, beside: Axes | None = None) -> Axes:
        box = x / size[0], bottom / size[1], width / size[0], tall / size[1]
        return figure.add_axes(box, sharex=beside)

    for row, (above, below) in zip(rows, margins, strict=True):
        bottom = top - above - height
        for column, own in enumerate(row):
            axes = add(column * outer + left, bottom, height)
            strip = (
                add(column * outer + left, bottom - under, _STRIP, beside=axes) if strips else None
            )
            cells.append(Cell(axes, strip, own))
        top = bottom - under - below
    return figure, cells


def _height(text: str, size: float) -> float:
    return (text.count("\n") + 1) * line_height(size) if text else 0.0


def _ticks(labels: Sequence[str], width: float) -> tuple[list[str], int]:
    """Level if they fit so, and otherwise turned."""
    room = width / max(len(labels), 1)
    level = [wrapped(label, room, SMALL, 2) for label in labels]
    if all(width_of(each, SMALL) < room and "…" not in each for each in level):
        return level, 0
    shortened = [_shortened(label) for label in without_prefix(labels)]
    return shortened, 45 if room > 0.15 and width_of(shortened[0], SMALL) < 1.0 else 90


def _shortened(label: str) -> str:
    if "$" in label or width_of(label, SMALL) <= _LONGEST_TICK:
        return label
    return style.plain(label, int(len(label) * _LONGEST_TICK / width_of(label, SMALL)))
