"""Conditions and experiments of both versions, as periods of changes."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from posterity.errors import InputError
from posterity.formulas.parsing import Parsed
from posterity.petab.manifest import FileSet
from posterity.petab.measurements import Measurement
from posterity.petab.tables import MAX_CELLS, Columns, Row, read_petab_table
from posterity.text import quoted

_V1_CONDITIONS = Columns(("conditionId",), (), ("targetId", "targetValue"), ("conditionName",))
_V2_CONDITIONS = Columns(("conditionId", "targetId", "targetValue"))
_EXPERIMENTS = Columns(("experimentId", "time", "conditionId"))


class Change(NamedTuple):
    """A new value for one target. `None` is version 1's NaN, whose meaning varies by target."""

    value: Parsed | None
    row: Row
    target_column: str
    value_column: str


Condition = dict[str, Change]


class TablePeriod(NamedTuple):
    """A period of an experiment, with its changes as the tables state them."""

    start: float
    changes: Mapping[str, Change]


@dataclass(frozen=True)
class Protocols:
    """The conditions, and the experiments that version 2 makes of them."""

    version: int
    conditions: Mapping[str, Condition]
    experiments: Mapping[str, Sequence[TablePeriod]]
    is_ours: bool = False
    """Whether `from_model` wrote the tables, with the liberties that its translation lists."""

    def counterparts(self) -> list[list[str]]:
        """For each target, the names that each set it alone in some condition."""
        names: dict[str, list[str]] = {}
        for changes in self.conditions.values():
            for target, change in changes.items():
                if change.value is not None and len(change.value.names) == 1:
                    names.setdefault(target, []).extend(change.value.names)
        return [list(dict.fromkeys(each)) for each in names.values()]

    def table_periods(self, measurement: Measurement) -> Sequence[TablePeriod]:
        """The experiment in which a measurement is taken."""
        row, setting = measurement.row, measurement.setting
        if not (setting.experiment or setting.preequilibration):
            return [TablePeriod(0.0, {})]
        if self.version == 2:
            return row.look_up("experimentId", "experiment", self.experiments)
        table_periods = [
            TablePeriod(0.0, row.look_up("simulationConditionId", "condition", self.conditions))
        ]
        if setting.preequilibration:
            before = row.look_up("preequilibrationConditionId", "condition", self.conditions)
            table_periods.insert(0, TablePeriod(-math.inf, before))
        return table_periods


def read_protocols(
    files: FileSet,
    version: int,
    aliases: Mapping[str, str],
    names: Container[str],
    measurements: Sequence[Row],
    is_ours: bool,
) -> Protocols:
    """Read the condition and experiment tables. `names` are those that a value may use."""
    if version == 1:
        return Protocols(1, _v1_conditions(files, aliases, names), {})
    condition_rows = read_petab_table(files.conditions, _V2_CONDITIONS).rows
    experiment_rows = read_petab_table(files.experiments, _EXPERIMENTS).rows
    _refuse_other_case(condition_rows, "conditionId", experiment_rows)
    if not is_ours:
        _refuse_other_case(experiment_rows, "experimentId", measurements)
    conditions = _v2_conditions(condition_rows, aliases, names)
    return Protocols(2, conditions, _v2_experiments(experiment_rows, conditions, is_ours), is_ours)


def _refuse_other_case(rows: Sequence[Row], column: str, users: Sequence[Row]) -> None:
    """Rows belong together by their identifier, so one in other letter case would drop out."""
    used = {row.cells.get(column, "") for row in users}
    meant = {name.lower(): name for name in used & {row.text(column) for row in rows}}
    for row in rows:
        if (name := row.text(column)) not in used and name.lower() in meant:
            raise row.error(
                column, f"nothing uses {quoted(name)}; is {meant[name.lower()]!r} meant?"
            )


def _v1_conditions(
    files: FileSet, aliases: Mapping[str, str], names: Container[str]
) -> dict[str, Condition]:
    table = read_petab_table(files.conditions, _V1_CONDITIONS)
    targets = [name for name in table.columns if name not in ("conditionId", "conditionName")]
    if len(targets) * len(table.rows) > MAX_CELLS:
        raise InputError(f"{files.conditions[0]}: more cells than the limit of {MAX_CELLS:,}")
    values: dict[str, Parsed | None] = {"": None}

    def change(row: Row, target: str) -> Change:
        if (text := row.optional(target, names)) not in values:
            if text.lower() == "nan":
                message = f"'{text}' is both PEtab's empty cell and a name in the model; rename it"
                raise row.error(target, message)
            values[text] = row.value(target, aliases, names)
        return Change(values[text], row, target, target)

    return {
        name: {aliases.get(target, target): change(row, target) for target in targets}
        for name, row in table.by_identifier("conditionId", reserved=()).items()
    }


def _v2_conditions(
    rows: Sequence[Row], aliases: Mapping[str, str], names: Container[str]
) -> dict[str, Condition]:
    conditions: dict[str, Condition] = {}
    for row in rows:
        changes = conditions.setdefault(row.identifier("conditionId"), {})
        target = aliases.get(row.text("targetId"), row.text("targetId"))
        if target in changes:
            raise row.error("targetId", f"the condition changes {quoted(target)} twice")
        changes[target] = Change(
            row.value("targetValue", aliases, names), row, "targetId", "targetValue"
        )
    return conditions


def _v2_experiments(
    rows: Sequence[Row], conditions: Mapping[str, Condition], is_ours: bool
) -> dict[str, list[TablePeriod]]:
    experiments: dict[str, dict[float, Condition]] = {}
    for row in rows:
        start = row.number("time")
        if start == math.inf:
            raise row.error("time", "a period starts at a finite time, or at -inf")
        name = (row.text if is_ours else row.identifier)("experimentId")
        changes = experiments.setdefault(name, {}).setdefault(start, {})
        if row.optional("conditionId", conditions):
            condition = row.look_up("conditionId", "condition", conditions)
            if shared := sorted(changes.keys() & condition.keys()):
                message = f"another condition changes {quoted(shared[0])} at the same time"
                raise row.error("conditionId", message)
            changes.update(condition)
    for periods in experiments.values():
        if list(periods) == [-math.inf]:
            periods[0.0] = {}
    return {
        name: [TablePeriod(start, periods[start]) for start in sorted(periods)]
        for name, periods in experiments.items()
    }
