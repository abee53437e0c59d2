"""What the lane loop is given, as packed in Python and as read in machine code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from posterity.kinetics.machine.ir import ADDRESS, INT, INT32, REAL, Pointer, Value
from posterity.kinetics.program import EVENT_TAPES, SOLVE_TAPES

_ARRAYS = {
    **dict.fromkeys(
        ("loaded", "variables", "sampled", "sampled_errors", "carried", "watched"), INT32
    ),
    **dict.fromkeys((*EVENT_TAPES, "rounding"), INT32),
    **dict.fromkeys(("factor_table", "substitute_table"), INT32),
    **dict.fromkeys(("sources", "ends", "cursors"), INT32),
    **dict.fromkeys(("starts", "handovers", "finals", "times", "horizons", "tableau"), REAL),
}
_NUMBERS = (
    "n_states",
    "n_counted",
    "most_loaded",
    "first_sample",
    "first_error",
    "first_setting",
    "first_count",
    "carries_errors",
    "block_slots",
    "n_row_slots",
    "has_crossings",
    "has_guards",
    "is_split",
    "goes_on",
    *(f"{name}_kernel" for name in SOLVE_TAPES),
)
_DTYPES = {INT32: np.int32, REAL: np.float64}


@dataclass(frozen=True)
class ArgumentLayout:
    """The arrays and numbers that a lane loop takes beyond those that all do."""

    arrays: Mapping[str, str] = field(default_factory=dict)
    numbers: tuple[str, ...] = ()

    def pack(self, fields: Mapping[str, np.ndarray | int]) -> np.ndarray:
        """Addresses, lengths and numbers. The caller keeps the arrays alive."""
        words: list[np.ndarray | int] = []
        for name, kind in {**_ARRAYS, **self.arrays}.items():
            array = np.asarray(fields[name])
            if array.dtype != _DTYPES[kind] or not array.flags.c_contiguous:
                raise TypeError(f"'{name}' is not a contiguous array of {kind}")
            words += [array.ctypes.data, len(array)]
        return np.array(words + [fields[name] for name in _NUMBERS + self.numbers], np.int64)


class LoopArguments:
    """What `ArgumentLayout.pack` packed, read once at the start of a function."""

    def __init__(self, address: Value, layout: ArgumentLayout) -> None:
        words, arrays = Pointer(address, INT), {**_ARRAYS, **layout.arrays}
        self.arrays = {
            name: Pointer(words[2 * index].cast("inttoptr", ADDRESS), kind)
            for index, (name, kind) in enumerate(arrays.items())
        }
        self.lengths = {name: words[2 * index + 1] for index, name in enumerate(arrays)}
        names = _NUMBERS + layout.numbers
        self.numbers = {name: words[2 * len(arrays) + k] for k, name in enumerate(names)}
