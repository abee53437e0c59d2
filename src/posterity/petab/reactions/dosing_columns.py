"""The columns by which NONMEM and its kin change what a row means.

`MDV` and `EVID` are obeyed. The others are refused, since their rows would be misread.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from posterity.petab.censoring import CENSORING_FLAGS
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.symbols import MeasuredColumn
from posterity.tables.cells import to_number
from posterity.tables.records import Records, is_missing
from posterity.text import quoted

_INFUSION = "an infusion; give the model a rate, and change it through doses"
_ON_DOSES = {
    "ADDL": "further doses; give each dose a row",
    "SS": "dosing at steady state; give each dose a row",
    **dict.fromkeys(("RATE", "DUR", "TINF"), _INFUSION),
}
_KINDS_OF_ROW = ("CMT", "DVID", "YTYPE")
SPECIAL_COLUMNS = ("MDV", "EVID", "II", *_ON_DOSES, *_KINDS_OF_ROW, *CENSORING_FLAGS)


def unmeasured_rows(
    records: Records,
    arguments: Arguments,
    measured: Sequence[MeasuredColumn],
    dosing: Collection[int],
) -> set[int]:
    """The rows that are marked as holding no measurement."""
    others = [name for each in measured for name in (*each.in_value, *each.in_noise)]
    claimed = {at for name in (*arguments.columns, *others) for at in records.find(name)}

    def marks(name: str) -> dict[int, str]:
        if not (found := records.find(name)) or found[0] in claimed:
            return {}
        return {row: text for row, text in enumerate(records.texts(name)) if _is_set(text)}

    for name, meaning in _ON_DOSES.items():
        for row, text in marks(name).items():
            if row in dosing:
                raise records.error(row, name, f"in other tools {quoted(text)} marks {meaning}")
    for row, text in marks("EVID").items():
        if to_number(text) not in (1, 2):
            raise records.error(row, "EVID", f"{quoted(text)} marks a reset; start another group")
        if to_number(text) == 1 and not arguments.doses:
            raise records.error(row, "EVID", "this row is a dose; name its column in doses")
    skipped = {*marks("MDV"), *marks("EVID")}
    filled = {column: _filled(records, column, skipped) for column in arguments.observe}
    for name in CENSORING_FLAGS:
        for row in marks(name):
            cells = [own[row] for own in filled.values() if row in own]
            if row not in skipped and not any(text[0] in "<>≤≥" for text in cells):
                why = "the row is marked as censored; write its value with its limit, as <0.1"
                raise records.error(row, name, why)
    doses = {column: _filled(records, column, ()) for column in arguments.doses.values()}
    rows = {c: [row for row in own if row in dosing] for c, own in doses.items()} | {
        column: list(own) for column, own in filled.items()
    }
    for name in _KINDS_OF_ROW:
        _refuse_mixed(records, name, marks(name), rows)
    return skipped


def refuse_placeholders(
    records: Records, column: str, on_doses: Sequence[tuple[str, int, float]]
) -> None:
    """Some tables fill the dosing rows with 0. `on_doses` has their groups, rows and values."""
    is_repeated = max(Counter(label for label, _, _ in on_doses).values(), default=0) > 1
    if is_repeated and not any(value for _, _, value in on_doses):
        why = "the dosing rows all hold 0, which would count as measured; leave these cells empty"
        raise records.error(on_doses[0][1], column, why)


def _is_set(text: str) -> bool:
    return not (is_missing(text) or text.lower() in ("false", "no") or to_number(text) == 0)


def _filled(records: Records, column: str, skipped: Collection[int]) -> dict[int, str]:
    cells = enumerate(records.texts(column, "observe"))
    return {row: text for row, text in cells if not is_missing(text) and row not in skipped}


def _refuse_mixed(
    records: Records, name: str, kinds: dict[int, str], columns: dict[str, list[int]]
) -> None:
    for column, rows in columns.items():
        marked: Iterable[int] = [row for row in rows if row in kinds]
        first = next((kinds[row] for row in marked), "")
        for row in marked:
            if kinds[row] != first:
                why = f"the column {quoted(column)} holds several things; give each its own column"
                raise records.error(row, name, why)
