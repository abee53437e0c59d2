"""The measurement table."""

import math
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from posterity.petab.censoring import BOUNDS, KIND, OTHER_COLUMNS, read_censoring
from posterity.petab.noise import NoiseModel, stand_in
from posterity.petab.tables import Columns, PetabTable, Row, read_petab_table
from posterity.tables.cells import to_number

OVERRIDES = ("observableParameters", "noiseParameters")
LABELS = ("datasetId", "replicateId")
UNNAMED = "default"
"""The name of the experiment of measurements that name none, and of a table's only group."""
_V1_CONDITIONS = ("preequilibrationConditionId", "simulationConditionId")
_REQUIRED = ("observableId", "time", "measurement")
_OPTIONAL = (*OVERRIDES, KIND, BOUNDS)
_INCIDENTAL = (*LABELS, *OTHER_COLUMNS)
_COLUMNS = {
    1: Columns(_REQUIRED, (*_V1_CONDITIONS, *_OPTIONAL), incidental=_INCIDENTAL),
    2: Columns(_REQUIRED, ("modelId", "experimentId", *_OPTIONAL), _V1_CONDITIONS, _INCIDENTAL),
}


class MeasurementSetting(NamedTuple):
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
    """One row of the table. If it is censored, `value` is the stand-in for its range."""

    row: Row
    setting: MeasurementSetting
    value: float
    noise_model: NoiseModel


def read_measurement_table(paths: Iterable[Path], version: int) -> PetabTable:
    """Read measurement files of one version of PEtab."""
    return read_petab_table(paths, _COLUMNS[version])


class KnownNames(NamedTuple):
    """What the cells of a row may name. Only such a name is not taken for an empty cell.

    `overrides` are the names that may fill a placeholder, and `placeholders` has each observable's
    number of those in its formula and in its noise.
    """

    models: Container[str]
    experiments: Collection[str]
    overrides: Container[str]
    placeholders: Mapping[str, tuple[int, int]]


def read_setting(row: Row, version: int, names: KnownNames) -> MeasurementSetting:
    """The setting of a row."""
    model = preequilibration = ""
    if version == 1:
        preequilibration = row.optional("preequilibrationConditionId", names.experiments)
        read = row.text if names.experiments else row.optional
        experiment = read("simulationConditionId")
    else:
        model = row.optional("modelId", names.models)
        experiment = row.optional("experimentId", names.experiments)
    observable, time = row.text("observableId"), row.number("time")
    values, noises = (
        tuple(map(_override, row.items(column, names.overrides if count else ())))
        for column, count in zip(OVERRIDES, names.placeholders.get(observable, (0, 0)), strict=True)
    )
    return MeasurementSetting(model, preequilibration, experiment, observable, time, values, noises)


def read_measurement(
    row: Row, setting: MeasurementSetting, noise: NoiseModel, default: float | None = None
) -> Measurement:
    """A row with its value, or with `default` if it has none. `noise` is its observable's."""
    censored = read_censoring(row, noise)
    if censored or noise.censored:
        noise = noise._replace(censored=censored)
    # Whatever a censored row has as its measurement only fills the cell.
    value = stand_in(censored) if censored else _exact_value(row, noise, default)
    return Measurement(row, setting, value, noise)


def _exact_value(row: Row, noise: NoiseModel, default: float | None) -> float:
    value = row.number("measurement", default)
    if why := noise.why_impossible(value):
        raise row.error("measurement", why)
    return value


def _override(text: str) -> float | str:
    value = to_number(text)
    return value if value is not None and math.isfinite(value) else text
