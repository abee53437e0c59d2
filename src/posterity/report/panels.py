"""How a dataset's values are shared among the panels of a figure. All labels are ready to draw."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats

if TYPE_CHECKING:
    from posterity.petab.prediction.sweeps import Sweep

CATEGORIES_PER_PANEL = 16
FEWEST_FOR_A_COURSE = 3
_MOST_SEPARATE = 60
_SERIES_PER_PANEL = 4


@dataclass(frozen=True, eq=False)
class PanelSeries:
    """Some of the flat dataset's values, and where each goes along the x axis."""

    label: str
    columns: NDArray[np.intp]
    positions: Floats
    spread: Literal["", "sd", "sem"] = ""
    """The bar around the mean that stands for repeated measurements; without one, each is shown."""
    errors: Floats | None = None
    """A bar of its own for each value."""
    offsets: tuple[float, float] = (0.0, 0.0)
    """Added to x, where `positions` do not have it yet, and to y."""
    colour: str = ""
    sweep: "Sweep | None" = None
    """How a compiled model gives the curve between the measurements."""


@dataclass(frozen=True, eq=False)
class Panel:
    """Curves along an axis, or with `categories` one tick for each position."""

    title: str
    series: list[PanelSeries]
    x_label: str = ""
    y_label: str = ""
    categories: tuple[str, ...] = ()
    observables: frozenset[str] = frozenset()
    plot: str = ""
    """Its identifier in a visualization table."""
    x_scale: Literal["lin", "log", "date"] = "lin"
    y_scale: Literal["", "lin", "log"] = ""
    """Without one, the values decide."""
    is_scatter: bool = False
    """Whether it shows the model against the measurements."""

    @property
    def columns(self) -> NDArray[np.intp]:
        return np.concatenate([series.columns for series in self.series])


def grouped(*keys: Iterable[object]) -> dict[tuple[object, ...], list[int]]:
    """The places of each combination of the keys, in the order of their first."""
    places = defaultdict(list)
    for place, key in enumerate(zip(*keys, strict=True)):
        places[key].append(place)
    return dict(places)


def is_crowded(courses: int) -> bool:
    """Whether so many time courses are too many to have a panel each."""
    return courses > _MOST_SEPARATE


def course_panels(
    observable: str,
    name: str,
    courses: Mapping[str, Sequence[PanelSeries]],
    x_label: str,
    overlay: bool,
) -> list[Panel]:
    """A panel for each condition's series of an observable; with `overlay`, for every few."""
    panels, labels, own = [], list(courses), frozenset([observable])
    for part in _even_parts(len(labels), _SERIES_PER_PANEL if overlay else 1):
        series = [each for label in labels[part] for each in courses[label]]
        title = labels[part][0] if len(labels[part]) == 1 else ""
        panels.append(Panel(title or name, series, x_label, name if title else "", (), own))
    return panels


def categorical_panels(
    observable: str, title: str, points: Mapping[str, Sequence[int]], x_label: str = ""
) -> list[Panel]:
    """The values of each label, over a tick of its own."""
    panels = []
    for part in _even_parts(len(points), CATEGORIES_PER_PANEL):
        labels, groups = list(points)[part], list(points.values())[part]
        positions = np.repeat(np.arange(len(groups), dtype=np.float64), list(map(len, groups)))
        series = PanelSeries("", np.concatenate(groups), positions)
        panels.append(Panel(title, [series], x_label, "", tuple(labels), frozenset([observable])))
    return panels


def _even_parts(count: int, most: int) -> list[slice]:
    size = math.ceil(count / math.ceil(count / most)) if count else 1
    return [slice(start, start + size) for start in range(0, count, size)]
