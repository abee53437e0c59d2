"""How a dataset's values are shared among the panels of a predictive plot."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.simulation import Layout, Problem

_MOST_SEPARATE = 60
_SERIES_PER_PANEL = 4
_CATEGORIES_PER_PANEL = 16


@dataclass(frozen=True, eq=False)
class PanelSeries:
    """Some of the flat dataset's values, and where each goes along the x axis."""

    label: str
    columns: NDArray[np.intp]
    positions: Floats


@dataclass(frozen=True, eq=False)
class Panel:
    """Time courses, or with `categories` one tick for each position."""

    observable: str
    series: list[PanelSeries]
    axis: str = ""
    categories: tuple[str, ...] = ()


def panels_of(problem: Problem, overlay: bool = True) -> list[Panel]:
    """With `overlay`, conditions share a panel when there are too many to have one each."""
    if problem.layout is not None and problem.summary is None:
        return _by_observable(problem.layout, overlay)
    names, shape = problem.value_names, problem.x_shape
    columns = np.arange(len(names))
    if len(shape) > 1 and shape[-1] <= min(_CATEGORIES_PER_PANEL, shape[0]):
        channels = columns.reshape(-1, shape[-1]).T
        return [_by_index(f"column {i + 1}", each) for i, each in enumerate(channels)]
    kind = "data" if problem.summary is None else "summaries"
    most = _CATEGORIES_PER_PANEL * (1 if problem.data_names is None else 8)
    if len(names) > most:
        return [_by_index(kind, columns)]
    return _categorical(kind, {name: [index] for index, name in enumerate(names)})


def _by_index(title: str, columns: NDArray[np.intp]) -> Panel:
    return Panel(
        title, [PanelSeries("", columns, np.arange(len(columns), dtype=np.float64))], "index"
    )


def _by_observable(layout: Layout, overlay: bool) -> list[Panel]:
    times = np.array(layout.times)
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (observable, condition) in enumerate(
        zip(layout.observables, layout.conditions, strict=True)
    ):
        rows[observable][condition].append(index)
    split = {name: _time_courses_and_points(conditions, times) for name, conditions in rows.items()}
    crowded = overlay and sum(len(courses) for courses, _ in split.values()) > _MOST_SEPARATE
    panels = []
    for observable, (courses, points) in split.items():
        for part in _even_parts(len(courses), _SERIES_PER_PANEL if crowded else 1):
            panels.append(Panel(observable, courses[part], "time"))
        panels += _categorical(observable, points)
    return panels


def _time_courses_and_points(
    conditions: dict[str, list[int]], times: Floats
) -> tuple[list[PanelSeries], dict[str, list[int]]]:
    """Conditions with three times or more are time courses. The rest are single points."""
    courses, points = [], defaultdict(list)
    for condition, indices in conditions.items():
        columns = np.array(indices)
        timed = columns[np.isfinite(times[columns])]
        if len(set(times[timed])) >= 3:
            courses.append(PanelSeries(condition, timed, times[timed]))
            columns = columns[~np.isfinite(times[columns])]
        several = len(set(times[indices])) > 1
        for column in columns:
            points[f"{condition}, t={times[column]:g}" if several else condition].append(column)
    return courses, points


def _categorical(title: str, points: dict[str, list[int]]) -> list[Panel]:
    panels = []
    for part in _even_parts(len(points), _CATEGORIES_PER_PANEL):
        labels, groups = list(points)[part], list(points.values())[part]
        positions = np.repeat(np.arange(len(groups), dtype=np.float64), list(map(len, groups)))
        series = PanelSeries("", np.concatenate(groups), positions)
        panels.append(Panel(title, [series], categories=tuple(labels)))
    return panels


def _even_parts(count: int, most: int) -> list[slice]:
    size = math.ceil(count / math.ceil(count / most)) if count else 1
    return [slice(start, start + size) for start in range(0, count, size)]
