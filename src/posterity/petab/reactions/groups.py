"""A table's rows as groups, each with its inputs, doses and measured values."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from posterity.errors import InputError
from posterity.petab.measurements import UNNAMED
from posterity.petab.noise import Range
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.doses import Dose, all_doses, stated_doses
from posterity.petab.reactions.dosing_columns import DosingColumns, refuse_placeholders
from posterity.petab.reactions.symbols import MeasuredColumn
from posterity.tables.records import Records, is_missing, one_line
from posterity.tables.summary_rows import is_summary_label
from posterity.text import quoted

_LIMIT = re.compile(r"([<>]=?|[≤≥])\s*(.*)")
_UNSTATED_LIMIT = re.compile(r"(?i)[<>].*|n\.?d\.?|b[lq]o?[qld]|[lu]?lo[qd]")


class MeasuredCell(NamedTuple):
    """One filled cell, with its row's values of the other columns that its formulas use."""

    row: int
    time: float
    measured: MeasuredColumn
    value: float
    censored: Range | None
    in_value: Sequence[float]
    in_noise: Sequence[float]


@dataclass
class Group:
    """An experiment of its own. Doses and values are in the order of their columns and rows."""

    label: str
    inputs: dict[str, float] = field(default_factory=dict)
    doses: list[Dose] = field(default_factory=list)
    values: list[MeasuredCell] = field(default_factory=list)


def read_groups(
    records: Records,
    arguments: Arguments,
    measured: Sequence[MeasuredColumn],
    species: Container[str],
) -> list[Group]:
    """The groups in order of appearance, with those in which nothing was measured."""
    times = records.numbers(arguments.time, "time")
    labels = _labels(records, arguments.group)
    doses = stated_doses(records, times, arguments.doses, species)
    dosing_columns = DosingColumns(records, arguments, measured)
    dosing_rows = {dose.row for dose in doses}
    skipped = dosing_columns.unmeasured_rows(dosing_rows)
    values = [value for each in measured for value in _values(records, times, each, skipped)]
    _refuse_summaries(records, labels, dosing_rows | {value.row for value in values})
    groups = {label: Group(label) for label in labels if label}

    def group_of(row: int, time: float, what: str) -> Group:
        if math.isnan(time):
            raise records.error(row, arguments.time, f"the {what} in this row has no time")
        if time < 0 or (time == math.inf and what == "dose"):
            why = f"a {what} cannot be at time {time:g}; the model starts at 0"
            raise records.error(row, arguments.time, why)
        if not labels[row]:
            column = next(c for c in arguments.group if is_missing(records.texts(c)[row]))
            text = records.texts(column)[row]
            hint = f"{quoted(text)} stands for an empty cell" if text else "name it in every row"
            raise records.error(row, column, f"the {what} has no group; {hint}")
        return groups[labels[row]]

    for dose in all_doses(dosing_columns, doses, times):
        group_of(dose.row, dose.time, "dose").doses.append(dose)
    for value in values:
        group_of(value.row, value.time, "measurement").values.append(value)
    for name, column in arguments.inputs.items():
        _read_input(records, name, column, labels, groups, bool(arguments.group))
    for each in measured:
        own = [(labels[v.row], v.row, v.value) for v in values if v.measured is each]
        refuse_placeholders(records, each.column, [v for v in own if v[1] in dosing_rows])
    _warn_of_repeated_doses(records, list(groups.values()))
    return [group for group in groups.values() if len(group.inputs) == len(arguments.inputs)]


def _labels(records: Records, columns: Sequence[str]) -> list[str]:
    """Each row's group; empty if a cell is. Those of several columns are joined."""
    if not columns:
        return [UNNAMED] * len(records)
    rows = list(zip(*(records.texts(column, "group") for column in columns), strict=True))
    spelt = {cells: tuple(map(_label, cells)) for cells in rows}
    if len({", ".join(each) for each in spelt.values()}) < len(set(spelt.values())):
        raise InputError("group: two groups' labels read the same when joined by commas")
    return ["" if any(map(is_missing, cells)) else ", ".join(spelt[cells]) for cells in rows]


def _label(text: str) -> str:
    """pandas writes a column of whole numbers as 1.0, 2.0 once a cell in it is empty."""
    return one_line(re.sub(r"^(\d+)\.0$", r"\1", text))


def _refuse_summaries(records: Records, labels: Sequence[str], used: set[int]) -> None:
    """A time course may well be of a total, such as that of a protein. One row is not."""
    for names in (labels, [str(cell) for cell in records.columns[0]]):
        counts = Counter(names)
        suspects = {name for name in counts if len(counts) > 1 and is_summary_label(name)}
        for row in sorted(row for row in used if names[row] in suspects):
            if counts[names[row]] == 1 or "total" not in names[row].lower():
                raise InputError(
                    f"{records.place(row)}: the row {quoted(names[row])} does not look like data. "
                    "Remove it; or, if it is data, give it another label"
                )


def _values(
    records: Records, times: Sequence[float], measured: MeasuredColumn, skipped: Container[int]
) -> list[MeasuredCell]:
    column, found = measured.column, []
    texts = records.texts(column, "observe")
    others = {name: records.texts(name) for name in (*measured.in_value, *measured.in_noise)}
    for row, text in enumerate(texts):
        if is_missing(text) or row in skipped:
            continue
        own = {name: _needed(records, row, name, others[name][row], measured) for name in others}
        in_value, in_noise = ([own[n] for n in ns] for ns in (measured.in_value, measured.in_noise))
        value, censored = _cell(records, row, measured, text)
        found.append(MeasuredCell(row, times[row], measured, value, censored, in_value, in_noise))
    if not found:
        raise InputError(f"observe: {records.source} has no value in the column {quoted(column)}")
    return found


def _needed(records: Records, row: int, column: str, text: str, measured: MeasuredColumn) -> float:
    value, user = records.number(row, column, text), quoted(measured.column)
    if not math.isfinite(value):
        raise records.error(row, column, f"the measurement of {user} needs a number here")
    is_scale = measured.formulas[1:2] == [column] and not measured.noise_model.is_count
    if is_scale and value <= 0:
        raise records.error(row, column, f"the noise of {user} must be positive, not {value:g}")
    return value


def _cell(
    records: Records, row: int, measured: MeasuredColumn, text: str
) -> tuple[float, Range | None]:
    """An exact value, or the limit of a censored one with its range."""
    column, noise, limit = measured.column, measured.noise_model, _LIMIT.fullmatch(text)
    try:
        value = records.number(row, column, limit[2] if limit else text)
    except InputError:
        if "," in text or not _UNSTATED_LIMIT.fullmatch(text):
            raise
        value = math.nan
    if math.isnan(value):
        why = f"{quoted(text)} is not a number; write a censored value with its limit, as <0.1"
        raise records.error(row, column, why)
    if not limit:
        if why := noise.why_impossible(value):
            hint = "; write a value below a limit as <0.1" if noise.is_log and value == 0 else ""
            raise records.error(row, column, why + hint)
        return value, None
    is_below = limit[1][0] in "<≤"
    if noise.is_count and math.isfinite(value):
        is_strict = limit[1] in "<>" and value % 1 == 0
        value = math.floor(value) - is_strict if is_below else math.ceil(value) + is_strict
    ends = (-math.inf, value) if is_below else (value, math.inf)
    is_all = not is_below and value <= 0 and (noise.is_log or noise.is_count)
    if math.isinf(value) or is_all or noise.why_empty(*ends):
        which = "no" if noise.why_empty(*ends) else "every"
        raise records.error(
            row, column, f"{which} value of {measured.distribution} noise is {text}"
        )
    return value, ends


def _read_input(
    records: Records,
    name: str,
    column: str,
    labels: Sequence[str],
    groups: dict[str, Group],
    is_grouped: bool,
) -> None:
    """It may stand in any or all of a group's rows. A group without data need not have it."""
    for row, value in enumerate(records.numbers(column, "inputs")):
        if math.isinf(value):
            raise records.error(row, column, "the value is infinite")
        if math.isnan(value) or not labels[row]:
            continue
        if (first := groups[labels[row]].inputs.setdefault(name, value)) != value:
            scope = f"the group {quoted(labels[row])}" if is_grouped else "the table"
            raise records.error(
                row,
                column,
                f"{value:.15g} differs from {first:.15g} above, but an input has one value in "
                f"{scope}; if these rows are other experiments, add this column to group",
            )
    for group in groups.values():
        if group.values and name not in group.inputs:
            why = f"no row of the group {quoted(group.label)} has a value for '{name}'"
            raise records.error(group.values[0].row, column, why)


def _warn_of_repeated_doses(records: Records, groups: Sequence[Group]) -> None:
    """Many tables repeat a subject's one dose in each of its rows."""
    dosed = [group for group in groups if group.doses]
    times = ({dose.time for dose in group.doses if not dose.is_implied} for group in dosed)
    if any(len(own) > 2 for own in times) and all(
        {dose.row for dose in group.doses} >= {value.row for value in group.values}
        and len({(dose.target, dose.amount) for dose in group.doses}) == 1
        for group in dosed
    ):
        warnings.warn(
            f"{records.source}: every measured row of a group has the same dose, and each adds it "
            "again. If it was given once, at time 0, name the column in inputs and not in doses",
            stacklevel=5,
        )
