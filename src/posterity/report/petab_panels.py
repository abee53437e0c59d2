"""The panels of a compiled problem: those of its visualization table, and then all that is left."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from matplotlib.colors import is_color_like

from posterity.errors import InputError
from posterity.petab import PetabProblem
from posterity.petab.visualization import PlotRow, read_plots
from posterity.report.lettering import typeset
from posterity.report.panels import (
    FEWEST_FOR_A_COURSE,
    Panel,
    PanelSeries,
    categorical_panels,
    course_panels,
    grouped,
    is_crowded,
)
from posterity.report.petab_series import Tables
from posterity.text import printable, quoted

_SPREADS: dict[str, Literal["sd", "sem"]] = {"MeanAndSD": "sd", "MeanAndSEM": "sem"}
_WIDE_DOSES = 50
"""Doses that span this ratio get a logarithmic axis."""

log = logging.getLogger("posterity")


def petab_panels(problem: PetabProblem, overlay: bool) -> list[Panel]:
    """With `overlay`, conditions share a panel when there are too many to have one each."""
    tables = Tables(problem)
    try:
        plots = read_plots(problem.source.snapshot, tables.measurements)
        panels = [each for name, rows in plots.items() for each in _plot(tables, name, rows)]
    except InputError as error:
        log.warning("The figures do not follow %s.", printable(str(error)))
        panels = []
    left = np.ones(len(tables.measurements), bool)
    for panel in panels:
        left[panel.columns] = False
    return panels + _default_panels(tables, np.flatnonzero(left).tolist(), overlay)


def _plot(tables: Tables, name: str, rows: Sequence[PlotRow]) -> list[Panel]:
    """One panel, and a second for what has no place along its axis, such as a steady state."""
    first = rows[0]

    def stated(column: str) -> str:
        return typeset(next(filter(None, (each.row.optional(column) for each in rows)), ""))

    observables = frozenset(tables.observable(at) for each in rows for at in each.measurements)
    only = tables.observable_name(min(observables)) if len(observables) == 1 else ""
    series: list[PanelSeries] = []
    apart: list[tuple[PlotRow, list[int]]] = []
    for row in rows:
        on_axis, off_axis = _by_place(tables, row)
        series += _row_series(tables, row, on_axis, len(rows) == 1)
        apart += [(row, off_axis)] if off_axis else []
    title, series = _titled(stated("plotName"), series)
    panel = Panel(
        title,
        series,
        stated("xLabel") or typeset(first.x),
        stated("yLabel") or only,
        observables=observables,
        plot=name,
        x_scale="log" if first.x_scale.startswith("log") else "lin",
        y_scale="log" if first.y_scale.startswith("log") else "lin",
        is_scatter=first.kind == "ScatterPlot",
    )
    if panel.is_scatter:
        panel = dataclasses.replace(panel, x_label="measured", y_label="model")
    panels = [panel] if series else []
    if apart:
        is_axis = not series and (first.x != "time" or first.kind == "BarPlot")
        bars = dataclasses.replace(panel, x_label=stated("xLabel") * is_axis, x_scale="lin")
        panels.append(_with_categories(tables, bars, apart, len(rows) > 1))
    return panels


def _titled(title: str, series: list[PanelSeries]) -> tuple[str, list[PanelSeries]]:
    """Without a title, an ending that all the legend's entries share, after a dash, becomes one."""
    parts = [each.label.rpartition(" - ") for each in series]
    if (
        title
        or len(series) < 2
        or len({part[1:] for part in parts}) > 1
        or not all(p[0] for p in parts)
    ):
        return title, series
    if any(part[0].count("$") % 2 for part in parts):
        return title, series
    shorter = [dataclasses.replace(s, label=part[0]) for s, part in zip(series, parts, strict=True)]
    return parts[0][2], shorter


def _by_place(tables: Tables, row: PlotRow) -> tuple[list[int], list[int]]:
    """The measurements that lie along a numeric axis, and the others."""
    if row.x not in ("time", "condition") and not tables.is_target(row.x):
        raise row.row.error("xValues", f"no condition sets {quoted(row.x)}")
    if row.kind == "ScatterPlot":
        return list(row.measurements), []
    if row.kind == "BarPlot" or row.x == "condition" or row.x_scale == "order":
        return [], list(row.measurements)
    places = np.array(row.measurements)
    is_placed = np.isfinite(tables.x(row.measurements, row.x))
    return places[is_placed].tolist(), places[~is_placed].tolist()


def _row_series(
    tables: Tables, row: PlotRow, places: list[int], is_alone: bool
) -> list[PanelSeries]:
    if not places:
        return []
    if row.kind == "ScatterPlot":
        series = [PanelSeries("", np.array(places), np.zeros(len(places)))]
    else:
        series = tables.series(places, row.x, row.x_offset, row.x_scale.startswith("log"))
    legend = _legend(tables, row)
    if is_alone and not row.row.optional("legendEntry"):
        conditions = {tables.condition_name(at) for at in places}
        is_named = len(conditions) == 1 and not row.row.optional("plotName")
        legend = min(conditions) if is_named and tables.has_several_conditions else ""
    has_observables = len({tables.observable(at) for at in places}) > 1
    return [
        _styled(
            tables,
            row,
            each,
            each.label if len(series) > 1 and (is_alone or has_observables) else legend,
        )
        for each in series
    ]


def _styled(tables: Tables, row: PlotRow, series: PanelSeries, label: str) -> PanelSeries:
    colour = row.row.optional("color")
    return dataclasses.replace(
        series,
        label=label,
        spread=_SPREADS.get(row.spread, ""),
        errors=tables.stated_errors(series.columns) if row.spread == "provided" else None,
        offsets=(series.offsets[0], row.y_offset),
        colour=colour if is_color_like(colour) else "",
    )


def _legend(tables: Tables, row: PlotRow) -> str:
    stated = row.row.optional("legendEntry") or row.row.optional("datasetId")
    return typeset(stated) or tables.observable_name(tables.observable(row.measurements[0]))


def _with_categories(
    tables: Tables, panel: Panel, rows: Sequence[tuple[PlotRow, list[int]]], has_legend: bool
) -> Panel:
    """A row of the table is one tick if it is one bar, and otherwise a colour."""
    ticks = [tables.ticks(places, row.x) for row, places in rows]
    is_one_each = all(len(set(own)) == 1 for own in ticks)
    if is_one_each and has_legend:
        legends = [_legend(tables, row) for row, _ in rows]
        if len(set(legends)) == len(legends):
            ticks = [[legend] * len(own) for legend, own in zip(legends, ticks, strict=True)]
            has_legend = False
    categories = list(dict.fromkeys(tick for own in ticks for tick in own))
    with suppress(ValueError):
        categories = sorted(categories, key=float)
    position = {tick: float(place) for place, tick in enumerate(categories)}
    series = []
    for (row, places), own in zip(rows, ticks, strict=True):
        bare = PanelSeries("", np.array(places), np.array([position[tick] for tick in own]))
        series.append(_styled(tables, row, bare, _legend(tables, row) * has_legend))
    return dataclasses.replace(panel, series=series, categories=tuple(categories), is_scatter=False)


def _default_panels(tables: Tables, places: list[int], overlay: bool) -> list[Panel]:
    """For each observable its time courses, its responses to a dose, and its single points."""
    split = {
        str(name): _kinds(tables, [places[at] for at in own])
        for (name,), own in grouped(map(tables.observable, places)).items()
    }
    overlay = overlay and is_crowded(sum(len(courses) for courses, *_ in split.values()))
    panels: list[Panel] = []
    lone: list[int] = []
    for observable, (courses, doses, points) in split.items():
        name, series = tables.observable_name(observable), {}
        for label, own in courses.items():
            parts = tables.series(own, "time")
            series[label] = (
                [dataclasses.replace(s, label=label) for s in parts] if overlay else parts
            )
        panels += course_panels(observable, name, series, tables.time_label, overlay)
        panels += [_dose_panel(tables, observable, *each) for each in doses.items()]
        if len(set(tables.ticks(points, "condition"))) == 1:
            lone += points
        else:
            panels += _point_panels(tables, points)
    # A panel for one point would be nearly empty.
    return panels + _point_panels(tables, lone)


def _point_panels(tables: Tables, places: list[int]) -> list[Panel]:
    """The ticks say what sets them apart, and the title what they share."""
    title = tables.shared(places) or "single points"
    by_tick = grouped(tables.ticks(places, "condition"))
    points = {str(tick): [places[at] for at in own] for (tick,), own in by_tick.items()}
    return [
        dataclasses.replace(each, observables=frozenset(map(tables.observable, each.columns)))
        for each in categorical_panels("", title, points)
    ]


def _kinds(
    tables: Tables, places: list[int]
) -> tuple[dict[str, list[int]], dict[str, list[int]], list[int]]:
    """One observable's time courses by condition, doses by what is set, and other points."""
    times = dict(zip(places, tables.x(places, "time").tolist(), strict=True))
    courses: dict[str, list[int]] = defaultdict(list)
    for at in filter(lambda at: np.isfinite(times[at]), places):
        courses[tables.condition_name(at)].append(at)
    is_short = {
        c: len({times[at] for at in own}) < FEWEST_FOR_A_COURSE for c, own in courses.items()
    }
    single = [
        at for at in places if not np.isfinite(times[at]) or is_short[tables.condition_name(at)]
    ]
    doses = tables.dose_responses(single)
    taken = {at for own in doses.values() for at in own}
    single = [at for at in single if at not in taken]
    # Subjects with a sample or two each, at times of their own, are still followed in time.
    is_followed = len({times[at] for at in single} - {np.inf}) >= FEWEST_FOR_A_COURSE
    if is_followed or 2 * sum(is_short.values()) <= len(is_short):
        single = [at for at in single if times[at] == np.inf]
    taken.update(single)
    kept = {c: rest for c, own in courses.items() if (rest := [a for a in own if a not in taken])}
    return kept, doses, single


def _dose_panel(tables: Tables, observable: str, target: str, places: list[int]) -> Panel:
    doses = tables.x(places, target)
    is_log = doses.min() >= 0 and doses.max() >= _WIDE_DOSES * doses[doses > 0].min()
    times = set(tables.x(places, "time"))
    return Panel(
        tables.moment(places[0]) if len(times) == 1 else "",
        tables.series(places, target, is_log=is_log),
        typeset(target),
        tables.observable_name(observable),
        observables=frozenset([observable]),
        x_scale="log" if is_log else "lin",
    )
