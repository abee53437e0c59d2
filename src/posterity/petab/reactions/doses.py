"""The doses of a table, with NONMEM's additional doses and infusions written out.

`ADDL` repeats a row's dose at intervals of `II`. `RATE`, `DUR` or `TINF` spreads it over time.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from posterity.petab.reactions.dosing_columns import DURATIONS, INFUSION_COLUMNS, DosingColumns
from posterity.tables.records import MAX_RECORDS, Records

_ROUNDED_DURATION = 0.01
"""How far, relatively, a stated duration may be from the amount over the rate."""
_SHORTEST_INFUSION = 1e-8
"""Relative to its time. Rounding the end of a shorter one would change the amount."""


class Dose(NamedTuple):
    """An amount given at once, or at a steady `rate` until `end`."""

    row: int
    time: float
    target: str
    amount: float
    is_implied: bool = False
    """Whether it follows from the dose of its row, and has no row of its own."""
    rate: float = 0.0
    end: float = math.nan


def stated_doses(
    records: Records, times: Sequence[float], columns: Mapping[str, str], species: Container[str]
) -> list[Dose]:
    """One for each filled cell of the `columns`, which are named by their targets."""
    found = []
    for target, column in columns.items():
        for row, amount in enumerate(records.numbers(column, "doses")):
            if math.isinf(amount) or (target in species and amount < 0):
                raise records.error(row, column, f"a dose of {amount:g} is not possible")
            if abs(amount) > 0:
                found.append(Dose(row, times[row], target, amount))
    return found


def all_doses(columns: DosingColumns, stated: Sequence[Dose], times: Iterable[float]) -> list[Dose]:
    """Each stated dose, followed by its additional ones. `times` are those of the table."""
    own_times = {_rounded(time): time for time in times}

    def later(time: float, wait: float) -> float:
        """So that three intervals of 0.1 end at the table's 0.3."""
        rounded = _rounded(time + wait)
        return own_times.get(rounded, rounded)

    found: list[Dose] = []
    for first in stated:
        count, interval = _repeats(columns, first.row, MAX_RECORDS - len(found))
        rate = _rate(columns, first, first.time + count * interval)
        for number in range(count + 1):
            time = later(first.time, number * interval) if number else first.time
            end = later(time, first.amount / rate) if rate else math.nan
            found.append(first._replace(time=time, is_implied=number > 0, rate=rate, end=end))
    return found


def _rounded(time: float) -> float:
    return float(f"{time:.13g}")


def _repeats(columns: DosingColumns, row: int, room: int) -> tuple[int, float]:
    """How many doses follow that of a row, and at what interval."""
    records = columns.records
    if not (count := columns.number("ADDL", row)):
        return 0, 0.0
    if not 0 < count < math.inf or count % 1:
        why = f"the number of additional doses must be whole and positive, not {count:g}"
        raise records.error(row, "ADDL", why)
    if count >= room:
        raise records.error(row, "ADDL", f"more doses than the limit of {MAX_RECORDS:,}")
    if not 0 < (interval := columns.number("II", row)) < math.inf:
        why = "additional doses need a positive interval in the column II"
        raise records.error(row, "ADDL", why)
    return int(count), interval


def _rate(columns: DosingColumns, dose: Dose, last_time: float) -> float:
    """Of an infusion; 0 for a bolus."""
    rate = 0.0
    for name in INFUSION_COLUMNS:
        if not (value := columns.number(name, dose.row)):
            continue
        own = dose.amount / value if name in DURATIONS else value
        if name == "RATE" and value in (-1, -2):
            why = f"{value:g} asks for an estimated rate or duration, which is not supported"
        elif not (0 < value < math.inf and dose.amount > 0):
            why = f"an infusion of {dose.amount:g} with the {name} {value:g} is not possible"
        elif dose.amount / own < _SHORTEST_INFUSION * last_time:
            why = "the infusion is too short to simulate; leave the cell empty for a bolus"
        elif rate and not math.isclose(own, rate, rel_tol=_ROUNDED_DURATION):
            why = f"{value:g} differs from the amount over the rate, {dose.amount / rate:g}"
        else:
            rate = rate or own
            continue
        raise columns.records.error(dose.row, name, why)
    return rate
