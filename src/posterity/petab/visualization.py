"""The visualization table: which measurements each plot shows, and against what."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from posterity.errors import InputError
from posterity.petab.measurements import Measurement
from posterity.petab.snapshot import Snapshot
from posterity.petab.tables import Columns, Row, read_petab_table
from posterity.text import listed, quoted

KINDS = ("LinePlot", "BarPlot", "ScatterPlot")
SPREADS = ("MeanAndSD", "MeanAndSEM", "replicate", "provided")
_SCALES = ("lin", "log", "log10")
_OPTIONAL = ("plotName", "plotTypeSimulation", "plotTypeData", "datasetId", "legendEntry")
_AXES = tuple(axis + part for axis in "xy" for part in ("Values", "Offset", "Label", "Scale"))
_COLUMNS = Columns(("plotId",), (*_OPTIONAL, *_AXES), incidental=("color",))
_MOST_SHOWN = 2_000_000
"""Measurements in all the plots together."""

log = logging.getLogger("posterity")


@dataclass(frozen=True)
class PlotRow:
    """One row of the table. `measurements` are the places of those that it picks."""

    row: Row
    measurements: Sequence[int]
    kind: str
    spread: str
    x: str
    """Either "time", "condition", or something that the conditions set."""
    x_scale: str
    y_scale: str
    x_offset: float
    y_offset: float


def read_plots(snapshot: Snapshot, measurements: Sequence[Measurement]) -> dict[str, list[PlotRow]]:
    """The rows of each plot, without those that pick no measurement."""
    places, plots, shown = _places(measurements), defaultdict(list), 0
    unmatched = []
    for row in _rows(snapshot.get("visualizations", [])):
        key = row.optional("datasetId"), row.optional("yValues")
        if not (picked := places.get(key)):
            names = " and ".join(map(quoted, filter(None, key)))
            unmatched.append(f"{row.path}, line {row.line} ({names})")
            continue
        plots[row.text("plotId")].append(_plot_row(row, picked))
        if (shown := shown + len(picked)) > _MOST_SHOWN:
            raise row.error("plotId", f"the plots hold more than {_MOST_SHOWN:,} points")
    if unmatched:  # The table may be that of a larger study, so its other rows still count.
        log.warning(
            "No measurement has the datasetId and yValues of %s.", listed(unmatched, "; ", 3)
        )
    return dict(plots)


def _rows(contents: Sequence[np.ndarray]) -> list[Row]:
    rows = []
    for number, content in enumerate(contents, 1):
        name = "the visualization table" if len(contents) == 1 else f"visualization table {number}"
        if not content.size:
            raise InputError(f"{name} is empty, or its file could not be read")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "table")).write_bytes(content.tobytes())
            try:
                table = read_petab_table([path], _COLUMNS)
            except InputError as error:
                raise InputError(str(error).replace(str(path), name)) from None
        rows += [replace(row, path=Path(name)) for row in table.rows]
    return rows


def _places(measurements: Sequence[Measurement]) -> Mapping[tuple[str, str], list[int]]:
    """By dataset and observable, either of which may be left empty.

    A measurement without a dataset goes by its condition, as PEtab's own plots take it.
    """
    places = defaultdict(list)
    for place, item in enumerate(measurements):
        condition, observable = item.setting.experiment, item.setting.observable
        stated = item.row.optional("datasetId")
        for dataset in {"", stated} if stated else {"", condition, f"{condition}_{observable}"}:
            places[dataset, observable].append(place)
            places[dataset, ""].append(place)
    return places


def _plot_row(row: Row, measurements: Sequence[int]) -> PlotRow:
    return PlotRow(
        row,
        measurements,
        row.choice("plotTypeSimulation", KINDS, KINDS[0]),
        row.choice("plotTypeData", SPREADS, SPREADS[0]),
        row.optional("xValues") or "time",
        row.choice("xScale", (*_SCALES, "order"), "lin"),
        row.choice("yScale", _SCALES, "lin"),
        row.finite("xOffset", 0.0),
        row.finite("yOffset", 0.0),
    )
