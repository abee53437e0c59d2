"""A model, a table and `from_model`'s arguments into the rows of PEtab 2's tables.

Each group is an experiment, and each time of dosing starts a period. The tables take three
liberties, which `petab/export.py` undoes. Observables and experiments keep the user's labels as
their identifiers. A species or a compartment may be a parameter, for its initial value. And a
first period may use the model's symbols, where a target's own name is its initial value.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from posterity.formulas.expressions import ONE
from posterity.kinetics.model import Model
from posterity.petab.censoring import BOUNDS, KIND
from posterity.petab.measurements import OVERRIDES
from posterity.petab.observables import FORMULAS
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.groups import Group, MeasuredCell, read_groups
from posterity.petab.reactions.infusions import as_boluses
from posterity.petab.reactions.symbols import (
    MeasuredColumn,
    measured_columns,
    read_by_initial_values,
)
from posterity.tables.records import Records
from posterity.tables.writing import write_table

Rows: TypeAlias = list[dict[str, object]]

_INSTANT = 1e-12
"""Relative. A dose that must follow a measurement of the same time comes this much later."""
_NO_COMPARTMENT = "default_compartment"
"""Antimony's, of size 1."""


@dataclass
class PetabRows:
    """All but the parameter table. Measurements go column by column, in the order of the rows."""

    observables: Rows
    conditions: Rows = field(default_factory=list)
    experiments: Rows = field(default_factory=list)
    measurements: Rows = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """For each measurement, its row of the user's table."""
    changes: dict[str, dict[tuple[float, str], str]] = field(default_factory=dict)
    """For each experiment, the formula that each time gives each target."""
    infused: set[str] = field(default_factory=set)
    """The targets for which the model needs an input rate."""
    _names: dict[tuple[object, ...], str] = field(default_factory=dict)

    def add_period(
        self, experiment: str, start: float, kind: str, changes: Mapping[str, str]
    ) -> None:
        """Equal changes are one condition, which is named for its kind."""
        key = (kind, *changes.items())
        if changes and key not in self._names:
            self._names[key] = name = f"{kind}_{len(self._names) + 1}"
            self.conditions += [
                {"conditionId": name, "targetId": target, "targetValue": formula}
                for target, formula in changes.items()
            ]
        condition = self._names.get(key, "")
        self.experiments.append(
            {"experimentId": experiment, "time": start, "conditionId": condition}
        )
        own = self.changes.setdefault(experiment, {})
        own |= {(start, target): formula for target, formula in changes.items()}

    def by_kind(self) -> dict[str, Rows]:
        kinds = ("observables", "conditions", "experiments", "measurements")
        return {kind: getattr(self, kind) for kind in kinds}


def translate(model: Model, records: Records, arguments: Arguments) -> PetabRows:
    """Every fault of the arguments or the table is found here, and named as the user knows it."""
    measured = measured_columns(model, records, arguments)
    groups = read_groups(records, arguments, measured, model.species)
    is_plain = not (arguments.group or arguments.inputs or arguments.doses)
    tables = PetabRows(list(map(_observable, measured)))
    places, rows = {each.label: place for place, each in enumerate(measured)}, {}
    before_start = {*read_by_initial_values(model), *arguments.parameters}
    for group in groups:
        tables.infused.update(dose.target for dose in group.doses if dose.rate)
        group.doses = as_boluses(group.doses)
        label, delayed = "" if is_plain else group.label, _delays(group, model, before_start)
        for value in group.values:
            is_after = value.row >= delayed.get(value.time, (math.inf,))[0]
            time = delayed[value.time][1] if is_after else value.time
            rows[places[value.measured.label], value.row] = _measurement(value, label, time)
        for period in [] if is_plain else _periods(group, model, delayed):
            tables.add_period(label, *period)
    order = sorted(rows)
    tables.measurements, tables.sources = [rows[key] for key in order], [row for _, row in order]
    return tables


def header_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def write_rows(path: Path, rows: Rows) -> list[Path]:
    """Write a table, if it has rows. Only Posterity reads it, so labels stay as they are."""
    if not rows:
        return []
    header = header_of(rows)
    write_table(path, header, ([row.get(name, "") for name in header] for row in rows), str)
    return [path]


def instant_after(time: float, times: Sequence[float]) -> float:
    """A time so little later that no state moves meanwhile, in an experiment with these times."""
    return time + _INSTANT * (abs(time) or min((t for t in times if 0 < t < math.inf), default=1.0))


def _observable(measured: MeasuredColumn) -> dict[str, object]:
    row: dict[str, object] = {"observableId": measured.label, **dict.fromkeys(FORMULAS[:2], "0")}
    row |= zip(FORMULAS, measured.formulas, strict=False)
    placeholders = {"observable": measured.in_value, "noise": measured.in_noise}
    row |= {f"{kind}Placeholders": ";".join(own) for kind, own in placeholders.items() if own}
    return row | {"noiseDistribution": measured.distribution}


def _measurement(value: MeasuredCell, label: str, time: float) -> dict[str, object]:
    row: dict[str, object] = {"observableId": value.measured.label, "experimentId": label}
    row |= {"time": time, "measurement": value.value}
    overrides = zip(OVERRIDES, (value.in_value, value.in_noise), strict=True)
    row |= {column: ";".join(map(repr, numbers)) for column, numbers in overrides if numbers}
    if value.censored:
        side = "left" if value.censored[0] == -math.inf else "right"
        row |= {KIND: f"{side}-censored", BOUNDS: value.value}
    return row


def _delays(group: Group, model: Model, before_start: set[str]) -> dict[float, tuple[float, float]]:
    """For the times whose doses come an instant late: the first dosing row, and that instant."""
    first_rows: dict[float, float] = {}
    targets: dict[float, set[str]] = {}
    for dose in group.doses:
        # A measurement at the time of an implied dose is a trough.
        row = math.inf if dose.is_implied else dose.row
        first_rows[dose.time] = min(row, first_rows.get(dose.time, row))
        targets.setdefault(dose.time, set()).add(dose.target)
    late = {0.0} if before_start & targets.get(0.0, set()) else set()
    late.update(
        value.time
        for value in group.values
        if value.row < first_rows.get(value.time, -1)
        and (model.events or value.measured.reads & targets[value.time])
    )
    times = [*first_rows, *(value.time for value in group.values)]
    return {time: (first_rows[time], instant_after(time, times)) for time in late}


def _periods(
    group: Group, model: Model, delayed: Mapping[float, tuple[float, float]]
) -> list[tuple[float, str, dict[str, str]]]:
    """The start of each, whether its changes are inputs or a dose, and their formulas."""
    amounts: dict[float, dict[str, float]] = {}
    for dose in group.doses:
        own = amounts.setdefault(delayed[dose.time][1] if dose.time in delayed else dose.time, {})
        own[dose.target] = own.get(dose.target, 0.0) + dose.amount
    inputs = {name: repr(value) for name, value in group.inputs.items()}
    periods = []
    for time in sorted(amounts):
        changes = {}
        for target, amount in amounts[time].items():
            before = inputs.pop(target, target) if time == 0 else target
            changes[target] = f"{before} + {amount!r}{_per_volume(target, model)}"
        periods.append((time, "dose", changes))
    return [(0.0, "inputs", inputs), *periods] if inputs or 0 not in amounts else periods


def _per_volume(target: str, model: Model) -> str:
    """A dose is an amount, and in formulas most species are concentrations."""
    species = model.species.get(target)
    if species is None or species.is_amount:
        return ""
    home = species.compartment
    return "" if home == _NO_COMPARTMENT and model.initial.get(home) is ONE else f" / {home}"
