"""Columns beyond PEtab's that change what a row of the measurement table means.

pyPESTO's `measurementType` and `censoringBounds` are read as censoring. The others are refused,
since a row would otherwise be taken for an exact value.
"""

import math

from posterity.errors import UnsupportedError
from posterity.petab.noise import NoiseModel, Range
from posterity.petab.tables import Row, folded
from posterity.text import quoted

KIND, BOUNDS = "measurementType", "censoringBounds"
_CENSORED = ("left-censored", "right-censored", "interval-censored")
_EXACT = ("", "quantitative", "relative")
_RANKED = ("ordinal", "semiquantitative", "nonlinearmonotone")

_NOISE = ("noiseDistribution", "observableTransformation")
"""The first drafts of PEtab had these in the measurement table."""
CENSORING_FLAGS = ("CENS", "censored", "censoring", "BLQ", "BQL", "BLOQ")
_FLAGS = {
    "measurementCategory": "an ordinal measurement, which is not supported",
    **dict.fromkeys(CENSORING_FLAGS, f"a censored value; state that with {KIND} and {BOUNDS}"),
    **dict.fromkeys(("MDV", "EVID"), "a row that is no measurement; remove the row"),
}
_UNSET = ("", "0", "0.0", "false", "no", "none", ".")
OTHER_COLUMNS = (*_NOISE, *_FLAGS)
MARKS = (KIND, BOUNDS, *CENSORING_FLAGS)
"""The columns that say that a row is censored."""


def read_censoring(row: Row, noise: NoiseModel) -> Range | None:
    """The range in which a row's value is known to lie, if that is all that is known of it."""
    kind = _kind(row)
    _refuse_other_meanings(row, noise)
    bounds = row.numbers(BOUNDS)
    if kind is None:
        if bounds:
            raise row.error(KIND, f"a row with {BOUNDS} must be one of {', '.join(_CENSORED)}")
        return None
    is_interval = kind == "interval-censored"
    if len(bounds) != 1 + is_interval:
        wanted = "two bounds, as lower;upper" if is_interval else "one bound"
        raise row.error(BOUNDS, f"a row that is {kind} takes {wanted}")
    low = -math.inf if kind == "left-censored" else bounds[0]
    high = math.inf if kind == "right-censored" else bounds[-1]
    if why := noise.why_empty(low, high):
        raise row.error(BOUNDS, why)
    low = -math.inf if (noise.is_log or noise.is_count) and low <= 0 else low
    if (low, high) == (-math.inf, math.inf):
        raise row.error(BOUNDS, "every value lies in this range; remove the row")
    return low, high


def _kind(row: Row) -> str | None:
    if not (text := row.optional(KIND)) or folded(text) in _EXACT:
        return None
    if folded(text) in _RANKED:
        message = f"{quoted(text)} measurements are not supported; exact and censored ones are"
        raise UnsupportedError(str(row.error(KIND, message)))
    return row.choice(KIND, _CENSORED)


def _refuse_other_meanings(row: Row, noise: NoiseModel) -> None:
    for column in sorted(row.cells.keys() & _FLAGS.keys()):
        text = row.optional(column)
        is_stated = column in CENSORING_FLAGS and row.optional(BOUNDS)
        if text.lower() not in _UNSET and not is_stated:
            raise row.error(column, f"in other tools {quoted(text)} here marks {_FLAGS[column]}")
    for column, stated in zip(_NOISE, noise, strict=False):
        if column in row.cells and row.optional(column).lower() not in ("", stated):
            message = f"the observable table has {stated!r}, and only that table sets the noise"
            raise row.error(column, message)
