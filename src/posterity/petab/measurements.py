"""The measurement table, and the matching of a new table's rows to it."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posterity.errors import InputError
from posterity.petab.noise import NoiseModel
from posterity.petab.tables import Columns, Row, Table, quoted, read_table

OVERRIDES = ("observableParameters", "noiseParameters")
_LABELS = ("datasetId", "replicateId")
_V1_CONDITIONS = ("preequilibrationConditionId", "simulationConditionId")
_COLUMNS = {
    1: Columns(
        ("observableId", "simulationConditionId", "time", "measurement"),
        ("preequilibrationConditionId", *OVERRIDES, *_LABELS),
    ),
    2: Columns(
        ("observableId", "time", "measurement"),
        ("modelId", "experimentId", *OVERRIDES, *_LABELS),
        _V1_CONDITIONS,
    ),
}


class Setting(NamedTuple):
    """All that decides the distribution of a measurement. Replicates share it.

    `model` is empty where there is only one. `experiment` is a simulation condition in version 1.
    Overrides are numbers or names.
    """

    model: str
    preequilibration: str
    experiment: str
    observable: str
    time: float
    value_overrides: tuple[float | str, ...]
    noise_overrides: tuple[float | str, ...]

    @property
    def series(self) -> str:
        """A label for the experiment, with its model and pre-equilibration if it has them."""
        return ":".join(filter(None, self[:3]))


@dataclass(frozen=True)
class Measurement:
    """One row of the table."""

    row: Row
    setting: Setting
    value: float
    noise_model: NoiseModel


def read_measurement_table(paths: Iterable[Path], version: int) -> Table:
    """Read measurement files of one version of PEtab."""
    return read_table(paths, _COLUMNS[version])


def read_setting(row: Row, version: int, names: Container[str]) -> Setting:
    """The setting of a row. `names` holds the identifiers that the problem declares."""
    if version == 1:
        model = ""
        preequilibration = row.optional("preequilibrationConditionId", names)
        experiment = row.text("simulationConditionId")
    else:
        model = row.optional("modelId", names)
        preequilibration, experiment = "", row.optional("experimentId", names)
    values, noises = (tuple(map(_override, row.items(column, names))) for column in OVERRIDES)
    observable, time = row.text("observableId"), row.number("time")
    return Setting(model, preequilibration, experiment, observable, time, values, noises)


def read_value(row: Row, is_log: bool, default: float | None = None) -> float:
    """The measured value of a row."""
    value = row.number("measurement", default)
    if math.isinf(value):
        raise row.error("measurement", "the value is infinite")
    if is_log and value <= 0:
        raise row.error("measurement", f"{value:g} is not positive, but its noise is logarithmic")
    return value


def _override(text: str) -> float | str:
    try:
        return float(text) if math.isfinite(float(text)) else text
    except ValueError:
        return text


def read_observation(path: Path, version: int, known: Sequence[Measurement]) -> np.ndarray:
    """Read a new measurement table into the order of the `known` one.

    Rows are matched by observable, experiment, time and overrides. Replicates are told apart by
    `datasetId` and `replicateId` where these agree, and otherwise taken in order. A row that is
    absent or has an empty measurement gives NaN. A row that the problem lacks is an error.
    """
    places: dict[Setting, list[int]] = {}
    for index, item in enumerate(known):
        places.setdefault(item.setting, []).append(index)
    several_models = any(setting.model for setting in places)
    names = {str(n) for s in places for n in (*s[:3], *s.value_overrides, *s.noise_overrides)}

    replicates: dict[Setting, list[Row]] = {}
    for row in read_measurement_table([path], version).rows:
        setting = read_setting(row, version, names)
        setting = setting if several_models else setting._replace(model="")
        replicates.setdefault(setting, []).append(row)
        if len(replicates[setting]) > len(places.get(setting, ())):
            raise _not_in_design(row, setting, places)

    observed = np.full(len(known), np.nan)
    for setting, rows in replicates.items():
        for index, row in _paired(rows, {i: _labels(known[i].row) for i in places[setting]}):
            observed[index] = read_value(row, known[index].noise_model.is_log, math.nan)
    if np.isnan(observed).all():
        raise InputError(f"{path}: there is no measurement in the table")
    return observed


def is_measurement_table(path: Path) -> bool:
    """Whether a file starts as a measurement table does, and not as rows of datasets."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with path.open("rb") as file:
        return bool(re.search(rb"(?i)observable.?id", file.read(4096)))


def _labels(row: Row) -> tuple[str, ...]:
    return tuple(row.optional(column) for column in _LABELS)


def _paired(rows: list[Row], labels: dict[int, tuple[str, ...]]) -> list[tuple[int, Row]]:
    """Give each row a place: first those whose labels agree, then the rest in order."""
    free: dict[tuple[str, ...], list[int]] = {}
    for index in reversed(labels):
        free.setdefault(labels[index], []).append(index)
    pairs, unlabelled = [], []
    for row in rows:
        if places := free.get(_labels(row)):
            pairs.append((places.pop(), row))
        else:
            unlabelled.append(row)
    rest = sorted(index for places in free.values() for index in places)
    return pairs + list(zip(rest, unlabelled, strict=False))


def _not_in_design(row: Row, setting: Setting, places: Mapping[Setting, list[int]]) -> InputError:
    what = f"{quoted(setting.observable)} at time {setting.time!r} in {quoted(setting.series)}"
    if setting in places:
        why = f"the problem has only {len(places[setting])} measurement(s) of {what}"
    elif any(known[:5] == setting[:5] for known in places):
        why = f"the problem measures {what} with other {' or '.join(OVERRIDES)}"
    else:
        why = f"the problem has no measurement of {what}"
    return InputError(f"{row.path}, line {row.line}: {why}; the design must be the same")
