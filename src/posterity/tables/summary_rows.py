"""Finds rows of numbers that are not data: totals, means and their like, and a header of times.

Read as data, such a row would shift a posterior without any sign. A row is suspect by its label, or
because it equals a statistic of other rows more closely than a datum would by chance.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.tables.numeric import Table

_NEVER_DATA = re.compile(
    r"(grand |sub ?|overall )?(totals?|sums?|means?|averages?|avg|medians?)|variance|s e m|sem"
    r"|(standard|std?) ?(dev|deviation|err|error)|std|units?|times?|id|dataset|name"
)
_STATISTICS: dict[str, tuple[Callable[[Floats], float], str]] = {
    "sum": (np.sum, "total sum all"),
    "mean": (np.mean, "mean average all"),
    "standard deviation": (lambda x: x.std(ddof=1), "sd"),
    "standard error": (lambda x: x.std(ddof=1) / len(x) ** 0.5, "se"),
    "variance": (lambda x: x.var(ddof=1), "var"),
    "median": (np.median, "median"),
    "minimum": (np.min, "min minimum"),
    "maximum": (np.max, "max maximum"),
    "count": (len, "n count"),
}
"""Each with the words that may stand for it, or may be part of a dataset's name."""
_UNMARKED = ("sum", "mean", "standard deviation")
"""The statistics that are looked for in rows whose label gives no hint."""
_LAST_ROWS = 6
"""How many rows at the foot of a table are tested whatever their label."""
_MOST_COLUMNS, _MOST_GROUPS, _MOST_COMPARED = 50, 100, 200
"""Bounds on the work for a large file."""
_FALSE_ALARMS = 1e-4
"""The chance that one test refuses a row of true data."""
_RARE = 0.1
"""A mark of a header counts only if a smaller share of the other rows have it."""
_FAR = 3
"""How many ranges of its column a value must lie outside that range to be unlike data."""


def is_summary_label(label: str) -> bool:
    """Whether a row with this label, and no number in it, is a total, a mean or their like."""
    return bool(_NEVER_DATA.fullmatch(_words(label))) and not re.search(r"\d", label)


def _words(label: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"[(\[].*", "", label.lower())))


def refuse_summary_rows(
    table: Table, groups: Iterable[Sequence[int]] = (), replicates: bool = False
) -> None:
    """Refuse a row that is labelled as a statistic, or whose numbers are one of other rows.

    `groups` are the rows of each dataset, which may end in a total of their own. The ids of
    `replicates` only number them, so a word among those is enough.
    """
    suspects: dict[int, tuple[str, list[str]]] = {}
    for column, labels in table.label_columns.items():
        for row in _lone_words(labels):
            words = _words(labels[row])
            is_odd = _is_odd(labels, row)
            if _NEVER_DATA.fullmatch(words) or (
                is_odd and replicates and column.lower() != "dataset"
            ):
                raise InputError(
                    f"{table.place(row)}: the row {labels[row]!r} does not look like data. Remove "
                    "it; or, if it is data, label it like the others"
                )
            used = set(words.split())
            meant = [name for name, each in _STATISTICS.items() if used & set(each[1].split())]
            if meant or is_odd:
                suspects[row] = labels[row], meant or list(_STATISTICS)
    values = table.values[:, :_MOST_COLUMNS]
    tests = list(_candidates(values, list(suspects)[:_MOST_GROUPS], groups))
    # An unmarked row is refused no more often in a file of many datasets than in one of few.
    allowed = _FALSE_ALARMS * min(1, _LAST_ROWS / len(tests))
    for row, others in tests:
        label, names = suspects.get(row, ("", []))
        found = _statistic(values[row], values[others], names, 1.0) if names else None
        if found := found or _statistic(values[row], values[others], _UNMARKED, allowed):
            remedy = "label it like the others" if label else "move it among the others"
            raise InputError(
                f"{table.place(row)}: {f'the row {label!r}' if label else 'this row'} holds the "
                f"{found} of other rows. Remove it; or, if it is data, {remedy}"
            )


def refuse_numeric_header(table: Table) -> None:
    """Refuse a first row that has a mark of times or doses, where the other rows lack it."""
    if table.names is not None or len(table.values) < 2 or np.isnan(table.values[0]).any():
        return
    first, others = table.values[0], table.values[1 : 1 + _MOST_COMPARED]
    digits = _digits(first)
    marks = (
        lambda row: len(row) > 2 and _is_progression(row),
        lambda row: len(row) > 3 and _rises(row),
        lambda row: len(row) > 1 and _digits(row) <= digits,
        lambda row: len(row) > 2 and row[0] == 0,
    )
    # Only a progression may fall, as dilutions do. pandas heads a column that has no name by 0.
    tried = marks if _rises(first) and first[0] >= 0 and digits <= 3 else marks[:1]
    is_unnamed = first.tolist() == [0] and np.mean(others % 1 == 0) < _RARE
    is_marked = any(mark(first) and np.mean([*map(mark, others)]) < _RARE for mark in tried)
    if is_unnamed or is_marked or (len(tried) > 1 and _lies_apart(first, others)):
        shown = ", ".join(f"{value:g}" for value in first[:5]) + ", ..." * (len(first) > 5)
        raise InputError(
            f"{table.place(0)}: {shown} is unlike the other rows, so it may be a header or data; "
            "put a header of names in its place, or above it"
        )


def _lies_apart(row: Floats, others: Floats) -> bool:
    """Whether most of a row's values are far outside the range of their column."""
    if len(row) < 3 or len(others) < 2:
        return False
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = _FAR * np.maximum(high - low, _step(float(row[-1])))
    return bool(np.mean((row < low - margin) | (row > high + margin)) > 0.5)


def _lone_words(labels: list[str]) -> Iterator[int]:
    """The rows whose label has no digit, and is not that of a run of rows."""
    words = {label for label in set(labels) if not _has_digit(label)}
    for row, label in enumerate(labels if words else ()):
        if label in words and labels[max(row - 1, 0) : row + 2].count(label) == 1:
            yield row


def _is_odd(labels: list[str], row: int) -> bool:
    """Whether a label without digits stands among numbered ones, or a blank among any."""
    near = labels[max(row - 2 * _LAST_ROWS, 0) : row + 2 * _LAST_ROWS]
    usual = sum(map(_has_digit if labels[row] else bool, near))
    return usual >= max(2, len(near) / 3)


def _has_digit(label: str) -> bool:
    return any(map(str.isdigit, label))


def _candidates(
    values: Floats, suspects: list[int], groups: Iterable[Sequence[int]]
) -> Iterator[tuple[int, slice | Sequence[int]]]:
    """The rows in which a statistic may stand, each with the rows that it would be of."""
    count = len(values)
    plain = np.delete(np.arange(count), suspects).tolist() if suspects else []
    for previous, row in zip([-1, *suspects], suspects, strict=False):
        yield from ((row, plain), (row, slice(previous + 1, row)))
    yield from ((row, slice(row)) for row in range(max(count - _LAST_ROWS, 1), count))
    yield 0, slice(1, count)
    for rows, _ in zip(groups, range(_MOST_GROUPS), strict=False):
        if 1 < len(rows) < count:
            yield rows[-1], rows[:-1]


@np.errstate(all="ignore")
def _statistic(row: Floats, others: Floats, names: Sequence[str], allowed: float) -> str | None:
    """The statistic that each value of a row is, if the chance of that is `allowed` or less."""
    found = []
    for value, column in zip(row.tolist(), others.T, strict=True):
        column = column[np.isfinite(column)]
        if math.isfinite(value) and len(column) > 1:
            if not (matches := list(_matches(value, column, names))):
                return None
            found.append(min(matches))
    # Columns may be as good as copies of each other, so their chances do not multiply.
    chance, name = min(found, default=(math.inf, ""))
    return name if chance <= allowed else None


def _matches(value: float, column: Floats, names: Sequence[str]) -> Iterator[tuple[float, str]]:
    """The statistics that round to `value`, each with the chance that a datum would do so."""
    n, mean, sd = len(column), column.mean(), column.std(ddof=1)
    step = min(map(_step, column[:20].tolist()))
    for name in names:
        # A spreadsheet adds up the digits that it holds, and saves those that it shows.
        hidden = step * n**0.5 if name == "sum" and step < 1 else 0
        shown = min(_step(value), max(step, sd / 10))
        tolerance = (shown + hidden) / 2 + 1e-12 * abs(value)
        if abs(value - _STATISTICS[name][0](column)) <= tolerance:
            # The chance under Student's t of 3 degrees, or the share of such data if larger.
            spread = max(sd, step)
            density = 0.37 / spread / (1 + ((value - mean) / spread) ** 2 / 3) ** 2
            share = float(np.mean(np.abs(column - value) <= tolerance))
            yield min(1.0, max(2 * tolerance * density, share, 0.0 if n > 2 else 0.5)), name


def _step(value: float) -> float:
    """The unit of the last decimal, or one for a whole number."""
    return 10.0 ** min(0, int(Decimal(repr(value)).normalize().as_tuple().exponent))


def _digits(row: Floats) -> int:
    """The most significant digits in a row."""
    numbers = row[:_MOST_COLUMNS].tolist()
    return max(len(Decimal(repr(value)).normalize().as_tuple().digits) for value in numbers)


def _rises(row: Floats) -> bool:
    return bool((row[1:] > row[:-1]).all())


@np.errstate(all="ignore")
def _is_progression(row: Floats) -> bool:
    """Whether it moves in equal steps, or by equal factors."""
    steps, factors = np.diff(row), row[1:] / row[:-1]
    is_even = np.allclose(steps, steps[0], atol=0) or np.allclose(factors, factors[0], atol=0)
    return bool(steps.all() and is_even and (_rises(row) or (len(row) > 3 and _rises(-row))))
