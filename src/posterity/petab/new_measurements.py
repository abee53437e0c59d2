"""Measurement tables of a known design with other values: matching their rows, and writing them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from posterity.errors import InputError
from posterity.petab.censoring import KIND, MARKS
from posterity.petab.measurements import (
    LABELS,
    OVERRIDES,
    KnownNames,
    Measurement,
    MeasurementSetting,
    read_measurement,
    read_measurement_table,
    read_setting,
)
from posterity.petab.tables import Row, write_petab_table
from posterity.tables.cells import read_cells, require_file
from posterity.tables.workbooks import is_workbook
from posterity.text import cell, quoted

_MOST_REARRANGED = 1_000


def is_measurement_table(path: Path) -> bool:
    """Whether a file starts as a measurement table does, and not as rows of datasets."""
    require_file(path)
    if is_workbook(path):
        start = str(list(islice(read_cells(path), 10))).encode()
    else:
        with path.open("rb") as file:
            start = file.read(4096)
    return bool(re.search(rb"(?i)observable.?id", start))


def read_observation(path: Path, version: int, known: Sequence[Measurement]) -> np.ndarray:
    """Read a new measurement table into the order of the `known` one.

    Rows are matched by observable, experiment, time and overrides. Replicates are told apart by
    `datasetId` and `replicateId` where these agree, and otherwise taken in order. A row that is
    absent or has an empty measurement gives NaN. A row that the problem lacks is an error.
    """
    return matched_rows(path, read_measurement_table([path], version).rows, version, known)


def matched_rows(
    path: Path, rows: Iterable[Row], version: int, known: Sequence[Measurement]
) -> np.ndarray:
    """As `read_observation`, for the rows of a measurement table."""
    places: dict[MeasurementSetting, list[int]] = {}
    for index, item in enumerate(known):
        places.setdefault(item.setting, []).append(index)
    several_models, names = any(setting.model for setting in places), _known_names(places)

    replicates: dict[MeasurementSetting, list[Measurement]] = {}
    for row in rows:
        setting = read_setting(row, version, names)
        setting = setting if several_models else setting._replace(model="")
        items = replicates.setdefault(setting, [])
        if len(items) == len(places.get(setting, ())):
            raise _not_in_design(row, setting, places)
        noise = known[places[setting][0]].noise_model
        items.append(read_measurement(row, setting, noise, math.nan))

    observed = np.full(len(known), np.nan)
    for setting, items in replicates.items():
        own = {index: known[index] for index in places[setting]}
        for index, item in _rearranged(_paired(items, own), own):
            observed[index] = item.value
    if np.isnan(observed).all():
        raise InputError(f"{path}: there is no measurement in the table")
    return observed


def write_observation(
    path: Path,
    columns: Sequence[str],
    known: Sequence[Measurement],
    values: Iterable[float],
    column: str,
) -> None:
    """Write the `known` table with other values, under the name `column`."""
    header = [
        column if name == "measurement" else name
        for name in columns
        if name == "measurement" or name != column
    ]
    pairs = zip(known, map(float, values), strict=True)
    rows = ({**cells_for(item, value), column: value} for item, value in pairs)
    write_petab_table(path, header, rows, formulas=OVERRIDES)


def cells_for(item: Measurement, value: float) -> Mapping[str, str]:
    """A row stays marked as censored only if its new value is."""
    if item.noise_model.censored is None or _is_censored(item, value):
        return item.row.cells
    return {**item.row.cells, **dict.fromkeys(MARKS, "")}


def _is_censored(known: Measurement, value: float) -> bool:
    low, high = known.noise_model.censored or (math.nan, math.nan)
    return low <= value <= high


def _known_names(settings: Iterable[MeasurementSetting]) -> KnownNames:
    models, experiments, overrides, placeholders = set[str](), set[str](), set[str](), {}
    for setting in settings:
        given = setting.value_overrides, setting.noise_overrides
        models.add(setting.model)
        experiments.update(filter(None, (setting.preequilibration, setting.experiment)))
        overrides.update(str(each) for own in given for each in own)
        placeholders[setting.observable] = len(given[0]), len(given[1])
    return KnownNames(models, experiments, overrides, placeholders)


def _labels(row: Row) -> tuple[str, ...]:
    # As they are written, so that a table that we wrote agrees with its source.
    return tuple(cell(row.optional(column)) for column in LABELS)


def _paired(
    items: Sequence[Measurement], places: Mapping[int, Measurement]
) -> list[tuple[int, Measurement]]:
    """Give each row a place: first those whose labels agree, then the rest in order."""
    free: dict[tuple[str, ...], list[int]] = {}
    for index in reversed(list(places)):
        free.setdefault(_labels(places[index].row), []).append(index)
    pairs, unlabelled = [], []
    for item in items:
        if labelled := free.get(_labels(item.row)):
            pairs.append((labelled.pop(), item))
        else:
            unlabelled.append(item)
    rest = sorted(index for indices in free.values() for index in indices)
    return pairs + list(zip(rest, unlabelled, strict=False))


def _fits_censoring(item: Measurement, place: Measurement) -> bool:
    """Whether the value means the same in that place as in its own row."""
    if item.noise_model.censored:
        return item.noise_model.censored == place.noise_model.censored
    return not _is_censored(place, item.value)


def _rearranged(
    pairs: list[tuple[int, Measurement]], places: Mapping[int, Measurement]
) -> list[tuple[int, Measurement]]:
    """Replicates are exchangeable, so the fewest are swapped to match each place's censoring."""
    if len(places) <= _MOST_REARRANGED and not all(
        _fits_censoring(new, places[i]) for i, new in pairs
    ):
        from scipy.optimize import linear_sum_assignment

        costs = [
            [
                index != first if _fits_censoring(new, old) else len(pairs) + 1
                for index, old in places.items()
            ]
            for first, new in pairs
        ]
        indices, (_, chosen) = list(places), linear_sum_assignment(costs)
        pairs = [(indices[place], new) for place, (_, new) in zip(chosen, pairs, strict=True)]
    for index, new in pairs:
        if not _fits_censoring(new, old := places[index]):
            raise _censored_otherwise(new, old)
    return pairs


def _censored_otherwise(new: Measurement, old: Measurement) -> InputError:
    where = f"line {old.row.line} of the problem's table"
    if new.noise_model.censored:
        why = f"{where} is not censored in this range; mark it so there, and train again"
    else:
        why = f"{where} censors this value; mark it as that line is marked"
    return new.row.error(KIND, f"the censoring is part of the design, and {why}")


def _not_in_design(
    row: Row, setting: MeasurementSetting, places: Mapping[MeasurementSetting, list[int]]
) -> InputError:
    what = f"{quoted(setting.observable)} at time {setting.time!r} in {quoted(setting.series)}"
    if setting in places:
        why = f"the problem has only {len(places[setting])} measurement(s) of {what}"
    elif any(known[:5] == setting[:5] for known in places):
        why = f"the problem measures {what} with other {' or '.join(OVERRIDES)}"
    else:
        why = f"the problem has no measurement of {what}"
    return InputError(f"{row.path}, line {row.line}: {why}; the design must be the same")
