"""The panels of a Python problem: from its `coords`, or else from the shape of its data."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.dates import date2num
from numpy.typing import NDArray

from posterity.report.panels import (
    CATEGORIES_PER_PANEL,
    FEWEST_FOR_A_COURSE,
    Panel,
    PanelSeries,
    categorical_panels,
    course_panels,
    grouped,
    is_crowded,
)
from posterity.report.style import plain
from posterity.simulation import Problem
from posterity.simulation.coords import TIME, Coords, for_shape

_OBSERVABLE = re.compile(r"(?i)(observable|variable|output|channel|species|analyte)(s|_?id)?$")
_GROUP = re.compile(r"(?i)(subject|patient|individual|animal|group|rep(licate)?|(.*[ _])?id)$")
_LONGEST = 60


def python_panels(problem: Problem, overlay: bool) -> list[Panel]:
    """With `overlay`, subjects share a panel when there are too many to have one each."""
    if problem.summary is None and (coords := flat_coords(problem)):
        return _by_coords(coords, overlay)
    names, shape = problem.value_names, problem.x_shape
    columns = np.arange(len(names) - problem.covariate_count)
    if len(shape) > 1 and shape[-1] <= min(CATEGORIES_PER_PANEL, shape[0]):
        channels = columns.reshape(-1, shape[-1]).T
        return [_by_index(f"column {i + 1}", each) for i, each in enumerate(channels)]
    kind = "data" if problem.summary is None else "summaries"
    if len(columns) > CATEGORIES_PER_PANEL * (1 if problem.data_names is None else 8):
        return [_by_index(kind, columns)]
    labels = _distinct([plain(names[column], _LONGEST) for column in columns])
    return categorical_panels(kind, kind, {label: [at] for at, label in enumerate(labels)})


def flat_coords(problem: Problem) -> Coords:
    """A column for the values of one simulation."""
    if (layout := problem.layout) is not None:
        columns = layout.observables, layout.conditions, layout.times
        return dict(zip(("observable", "condition", "time"), map(np.array, columns), strict=True))
    coords = (
        for_shape(problem.coords, (1, *problem.data_shape))
        if problem.replicates
        else problem.coords
    )
    return {name: column.ravel() for name, column in coords.items()}


def axis_of(coords: Coords) -> str | None:
    """The column for the x axis: a time, or else the numbers that take the most values."""
    numeric = [
        name
        for name, column in coords.items()
        if column.dtype.kind in "iufM" and not (_GROUP.match(name) or _OBSERVABLE.match(name))
    ]
    counts = {name: len(np.unique(coords[name])) for name in numeric}
    varied = [name for name in numeric if counts[name] >= FEWEST_FOR_A_COURSE]
    times = [name for name in varied if TIME.match(name) or coords[name].dtype.kind == "M"]
    return times[0] if times else max(varied, key=counts.__getitem__, default=None)


def observables_of(coords: Coords) -> NDArray[Any] | None:
    name = next(filter(_OBSERVABLE.match, coords), None)
    return None if name is None else np.array(list(map(_text, coords[name])))


def numbers(column: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(date2num(column) if column.dtype.kind == "M" else column, np.float64)


def _by_index(title: str, columns: NDArray[np.intp]) -> Panel:
    series = PanelSeries("", columns, np.arange(len(columns), dtype=np.float64))
    return Panel(title, [series], "index", observables=frozenset([title]))


def _by_coords(coords: Coords, overlay: bool) -> list[Panel]:
    size, axis = len(next(iter(coords.values()))), axis_of(coords)
    observables = observables_of(coords)
    observables = np.full(size, "data") if observables is None else observables
    others = {n: c for n, c in coords.items() if n != axis and not _OBSERVABLE.match(n)}
    if axis is None and not others:
        named = _by_label(observables, np.arange(size))
        if len(named) < size:
            return [_by_index(name, np.array(own)) for name, own in named.items()]
        return categorical_panels("data", "data", named)
    groups, order = _groups(others, observables, 1 if axis is None else 2)
    x = np.full(size, np.nan) if axis is None else numbers(coords[axis])
    split = {
        str(name): _courses_and_points(order[observables[order] == name], groups, x, axis or "")
        for name in dict.fromkeys(observables)
    }
    overlay = overlay and is_crowded(sum(len(courses) for courses, _ in split.values()))
    panels = []
    for observable, (courses, points) in split.items():
        name = plain(observable, _LONGEST)
        panels += course_panels(observable, name, courses, plain(axis or "", _LONGEST), overlay)
        panels += categorical_panels(observable, name, points)
    if axis is not None and coords[axis].dtype.kind == "M":
        return [p if p.categories else dataclasses.replace(p, x_scale="date") for p in panels]
    return panels


def _groups(
    columns: Coords, observables: NDArray[Any], fewest: int
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Each value's subject or condition, and an order of the values that puts those in order.

    A column that would leave under `fewest` values in a group, such as a row number, is not used.
    The first that only describes the groups, such as their dose, joins their labels.
    """
    used: dict[str, NDArray[Any]] = {}
    describing: dict[str, NDArray[Any]] = {}
    count = len(grouped(observables))
    for name in sorted(columns, key=lambda name: not _GROUP.match(name)):
        finer = len(grouped(observables, *used.values(), columns[name]))
        if finer > count and (finer * fewest <= len(observables) or _GROUP.match(name)):
            used[name], count = columns[name], finer
        elif used and not describing and len(set(columns[name])) > 1:
            is_constant = len(grouped(*used.values(), columns[name])) == len(
                grouped(*used.values())
            )
            describing = {name: columns[name]} if is_constant else {}
    if not used:
        return np.full(len(observables), ""), np.arange(len(observables))
    parts = [[_described(n, v) for v in column] for n, column in (used | describing).items()]
    labels = np.array([", ".join(each) for each in zip(*parts, strict=True)])
    return labels, np.lexsort([_ranks(column) for column in reversed(used.values())])


def _ranks(column: NDArray[Any]) -> NDArray[Any]:
    """Numbers go by their size, and names in the order in which they first come."""
    if column.dtype.kind in "iufM":
        return column
    _, first, where = np.unique(column, return_index=True, return_inverse=True)
    return first[where]


def _courses_and_points(
    rows: NDArray[np.intp], groups: NDArray[Any], x: NDArray[np.float64], axis: str
) -> tuple[dict[str, list[PanelSeries]], dict[str, list[int]]]:
    """A group with enough places along the axis is a course. The rest are single points."""
    courses: dict[str, list[PanelSeries]] = {}
    labels, left = [], []
    by_group = _by_label(groups[rows], rows)
    for label, own in by_group.items():
        columns = np.array(own)
        timed, is_several = columns[np.isfinite(x[columns])], len(np.unique(x[columns])) > 1
        if len(set(x[timed])) >= FEWEST_FOR_A_COURSE:
            courses[label] = [PanelSeries(label, timed, x[timed])]
            columns = columns[~np.isfinite(x[columns])]
        moments = [f"{axis} {x[column]:g}" * is_several for column in columns]
        labels += [", ".join(filter(None, (label, moment))) for moment in moments]
        left += columns.tolist()
    return courses, _by_label(np.array(labels), np.array(left))


def _by_label(labels: NDArray[Any], rows: NDArray[np.intp]) -> dict[str, list[int]]:
    groups: Mapping[tuple[Any, ...], list[int]] = grouped(labels)
    shown = _distinct([plain(label, _LONGEST) for (label,) in groups])
    return {label: rows[own].tolist() for label, own in zip(shown, groups.values(), strict=True)}


def _distinct(labels: list[str]) -> list[str]:
    """Long labels can be alike once they are shortened."""
    if len(set(labels)) == len(labels):
        return labels
    return [f"{index + 1}: {label}" for index, label in enumerate(labels)]


def _described(name: str, value: Any) -> str:
    """A number or a letter says little without its column's name."""
    text = _text(value)
    return f"{name} {text}" if isinstance(value, np.number) or len(text) == 1 else text


def _text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.10g}" if isinstance(value, float) and math.isfinite(value) else str(value)
