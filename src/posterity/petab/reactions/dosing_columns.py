"""The columns by which NONMEM and similar programs change what a row means.

`MDV` and `EVID` mark rows without a measurement, and `doses.py` reads the columns that describe a
dose. The others are refused, since their rows would be misread.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from posterity.petab.censoring import CENSORING_FLAGS
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.symbols import MeasuredColumn
from posterity.tables.cells import to_number
from posterity.tables.records import Records, is_missing
from posterity.text import quoted

DURATIONS = ("DUR", "TINF")
INFUSION_COLUMNS = ("RATE", *DURATIONS)
DOSE_COLUMNS = ("ADDL", "II", "SS", *INFUSION_COLUMNS)
"""They have their meaning only in a table with doses."""
_MEANINGS = {"ADDL": "further doses", **dict.fromkeys(INFUSION_COLUMNS, "an infusion")}
_KINDS_OF_ROW = ("CMT", "DVID", "YTYPE")
FLAG_COLUMNS = ("MDV", "EVID", *_KINDS_OF_ROW, *CENSORING_FLAGS)


class DosingColumns:
    """Those of a table. One that the user has named for another purpose is an ordinary column."""

    def __init__(
        self, records: Records, arguments: Arguments, measured: Sequence[MeasuredColumn]
    ) -> None:
        self.records, self._arguments = records, arguments
        others = [name for each in measured for name in (*each.in_value, *each.in_noise)]
        claimed = {at for name in (*arguments.columns, *others) for at in records.find(name)}
        self._cells: dict[str, list[str]] = {
            name: records.texts(name)
            for name in (*DOSE_COLUMNS, *FLAG_COLUMNS)
            if (found := records.find(name)) and found[0] not in claimed
        }

    def number(self, name: str, row: int) -> float:
        """0 if the cell is empty, or the table has no such column."""
        text = self._cells[name][row] if name in self._cells else ""
        return self.records.number(row, name, text) if _is_set(text) else 0.0

    def unmeasured_rows(self, dosing: Collection[int]) -> set[int]:
        """The rows that are marked as holding no measurement. `dosing` are those with a dose."""
        self._check_events(dosing)
        skipped = {*self._marks("MDV"), *self._marks("EVID")}
        filled = {column: self._filled(column, skipped) for column in self._arguments.observe}
        self._check_doses(dosing, {row for own in filled.values() for row in own})
        for name in CENSORING_FLAGS:
            for row in self._marks(name):
                cells = [own[row] for own in filled.values() if row in own]
                if row not in skipped and not any(text[0] in "<>≤≥" for text in cells):
                    why = "the row is marked as censored; write its value with its limit, as <0.1"
                    raise self.records.error(row, name, why)
        rows = {
            column: [row for row in self._filled(column, ()) if row in dosing]
            for column in self._arguments.doses.values()
        } | {column: list(own) for column, own in filled.items()}
        for name in _KINDS_OF_ROW:
            self._refuse_mixed(name, rows)
        return skipped

    def _marks(self, name: str) -> dict[int, str]:
        return {row: text for row, text in enumerate(self._cells.get(name, ())) if _is_set(text)}

    def _filled(self, column: str, skipped: Collection[int]) -> dict[int, str]:
        cells = enumerate(self.records.texts(column, "observe"))
        return {row: text for row, text in cells if not is_missing(text) and row not in skipped}

    def _check_events(self, dosing: Collection[int]) -> None:
        error, events = self.records.error, self._marks("EVID")
        for row, text in events.items():
            if to_number(text) not in (1, 2):
                raise error(row, "EVID", f"{quoted(text)} marks a reset; start another group")
            if to_number(text) == 1 and not self._arguments.doses:
                raise error(row, "EVID", "this row is a dose; name its column in doses")
        # Some tables carry the last amount into each row, and tell doses only by their EVID.
        if any(to_number(text) == 1 for text in events.values()):
            for row in sorted(dosing):
                if to_number(text := self._cells["EVID"][row]) in (0, 2):
                    why = f"{text} marks a row without a dose, but it has an amount; empty that"
                    raise error(row, "EVID", why)

    def _check_doses(self, dosing: Collection[int], measured: Collection[int]) -> None:
        rates = self._marks("RATE") if self._arguments.doses else {}
        for row, text in self._marks("SS").items():
            # A constant infusion at steady state has a rate and no amount.
            if row in dosing or row in rates:
                why = f"{quoted(text)} marks dosing at steady state; state the doses before it"
                raise self.records.error(row, "SS", why)
        # A column that also has values beside measurements may hold anything, such as a heart rate.
        for name, meaning in _MEANINGS.items():
            cells = self._marks(name)
            on_doses = [row for row in cells if row in dosing]
            if on_doses and any(row in measured and row not in dosing for row in cells):
                why = (
                    f"{quoted(cells[on_doses[0]])} would mark {meaning}, but rows without a dose "
                    "have a value too; empty those, or rename the column"
                )
                raise self.records.error(on_doses[0], name, why)

    def _refuse_mixed(self, name: str, columns: dict[str, list[int]]) -> None:
        kinds = self._marks(name)
        for column, rows in columns.items():
            marked = [row for row in rows if row in kinds]
            first = next((kinds[row] for row in marked), "")
            for row in marked:
                if kinds[row] != first:
                    why = "holds several things; give each its own column"
                    raise self.records.error(row, name, f"the column {quoted(column)} {why}")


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
