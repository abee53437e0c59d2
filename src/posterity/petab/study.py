"""The one internal form of a problem's tables, whichever version of PEtab they are in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from posterity.errors import InputError
from posterity.petab.experiments import Protocols, read_protocols
from posterity.petab.manifest import FileSet, Manifest, read_manifest
from posterity.petab.measurements import (
    OVERRIDES,
    KnownNames,
    Measurement,
    read_measurement,
    read_measurement_table,
    read_setting,
)
from posterity.petab.names import Names
from posterity.petab.observables import Observable, read_observables
from posterity.petab.parameters import Parameters, read_parameters
from posterity.petab.tables import Columns, Row, read_petab_table
from posterity.text import quoted

_MAPPING = Columns(("petabEntityId",), ("modelEntityId",))


@dataclass(frozen=True)
class Subproblem:
    """One model and what is measured on it. `rows` are the measurements' places in the study."""

    model_path: Path
    aliases: Mapping[str, str]
    names: Names
    observables: Mapping[str, Observable]
    protocols: Protocols
    measurements: Sequence[Measurement]
    rows: Sequence[int]
    has_df: bool = False
    """Whether any measurement of the study has degrees of freedom, so that all read out some."""


@dataclass(frozen=True)
class Study:
    """Tables that have been checked against each other, but not yet against the models."""

    manifest: Manifest
    parameters: Parameters
    measurement_columns: Sequence[str]
    measurements: Sequence[Measurement]
    parts: Sequence[Subproblem]


def read_study(source: Path | Manifest) -> Study:
    """Read the tables that a PEtab YAML file lists."""
    manifest = source if isinstance(source, Manifest) else read_manifest(source)
    parameters = read_parameters(manifest)
    columns: dict[str, None] = {}
    measurements: list[Measurement] = []
    parts: list[Subproblem] = []
    for files in manifest.file_sets:
        table = read_measurement_table(files.measurements, manifest.version)
        if not table.rows:
            raise InputError(f"{files.measurements[0]}: there is no measurement in the table")
        columns.update(dict.fromkeys(table.columns))
        parts += _read_parts(files, manifest, parameters, table.rows, measurements)
    if any(item.noise_model.has_df for item in measurements):
        parts = [replace(part, has_df=True) for part in parts]
    return Study(manifest, parameters, list(columns), measurements, parts)


def _read_parts(
    files: FileSet,
    manifest: Manifest,
    parameters: Parameters,
    rows: Sequence[Row],
    measurements: list[Measurement],
) -> list[Subproblem]:
    """The parts of one set of files. Appends their measurements to those of earlier sets."""
    aliases, version, is_ours = _read_aliases(files), manifest.version, bool(manifest.arguments)
    names = Names([*parameters.rows, *aliases], files.models.values())
    observables = read_observables(files.observables, version, aliases, names, is_ours)
    protocols = read_protocols(files, version, aliases, names, rows, is_ours)
    known = KnownNames(
        files.models,
        protocols.conditions if version == 1 else protocols.experiments,
        names,
        {n: (len(o.value_placeholders), len(o.noise_placeholders)) for n, o in observables.items()},
    )
    only_model = next(iter(files.models)) if len(files.models) == 1 else ""
    # Sorted, because the cache numbers the parts and its key ignores their order in the YAML.
    places: dict[str, list[int]] = {model: [] for model in sorted(files.models)}
    for row in rows:
        setting = read_setting(row, version, known)
        model = setting.model or only_model
        if model not in places:
            message = f"{quoted(model)} is not one of the models: {', '.join(places)}"
            raise row.error("modelId", message)
        if setting.model and only_model:
            setting = setting._replace(model="")
        observable = row.look_up("observableId", "observable", observables)
        measurement = read_measurement(row, setting, observable.noise_model)
        _check_time(measurement, protocols)
        _check_overrides(measurement, observable)
        places[model].append(len(measurements))
        measurements.append(measurement)
    return [
        Subproblem(
            files.models[model],
            aliases,
            names,
            observables,
            protocols,
            [measurements[i] for i in own],
            own,
        )
        for model, own in places.items()
    ]


def _read_aliases(files: FileSet) -> dict[str, str]:
    rows = read_petab_table(files.mappings, _MAPPING).by_identifier("petabEntityId")
    in_models = Names((), files.models.values())
    targets = {name: row.optional("modelEntityId", in_models) for name, row in rows.items()}
    return {name: target for name, target in targets.items() if target and target != name}


def _check_time(measurement: Measurement, protocols: Protocols) -> None:
    start = next(
        period.start for period in protocols.table_periods(measurement) if period.start > -math.inf
    )
    if (time := measurement.setting.time) < start:
        raise measurement.row.error(
            "time", f"{time:g} is before the experiment starts, at {start:g}"
        )


def _check_overrides(measurement: Measurement, observable: Observable) -> None:
    setting = measurement.setting
    given = setting.value_overrides, setting.noise_overrides
    wanted = observable.value_placeholders, observable.noise_placeholders
    for column, overrides, placeholders in zip(OVERRIDES, given, wanted, strict=True):
        if len(overrides) != len(placeholders):
            raise measurement.row.error(
                column,
                f"'{setting.observable}' has {len(placeholders)} placeholder(s) to fill, but the "
                f"cell has {len(overrides)} value(s); separate them with semicolons",
            )
