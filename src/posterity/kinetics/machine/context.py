"""What the lane loop is given, as packed in Python and as read in machine code."""

from collections.abc import Mapping

import numpy as np

from posterity.kinetics.machine.ir import ADDRESS, INT, INT32, REAL, Pointer, Value

STEP_TAPES = ("stage", "factor", "survey", "spread")
"""Always compiled."""
EVENT_TAPES = ("fire", "refresh", "watch")
"""They must agree to the last bit on whether a switch has flipped, so all are run in one way."""
TAPES = (*STEP_TAPES, *EVENT_TAPES, "rounding")

_ARRAYS = {
    **dict.fromkeys(("loaded", "sampled", "sampled_errors", "carried", "watched"), INT32),
    **dict.fromkeys((*EVENT_TAPES, "rounding"), INT32),
    **dict.fromkeys(("stage_table", "factor_table", "spread_table"), INT32),
    **dict.fromkeys(("sources", "ends", "cursors"), INT32),
    **dict.fromkeys(("starts", "handovers", "finals", "times", "horizons"), REAL),
}
_NUMBERS = (
    "n_states",
    "first_sample",
    "first_error",
    "first_setting",
    "first_count",
    "carries_errors",
    "block_slots",
    *(f"{name}_kernel" for name in TAPES),
)
_DTYPES = {INT32: np.int32, REAL: np.float64}


def pack(fields: Mapping[str, np.ndarray | int]) -> np.ndarray:
    """Addresses, lengths and numbers. The caller keeps the arrays alive."""
    words: list[np.ndarray | int] = []
    for name, kind in _ARRAYS.items():
        array = np.asarray(fields[name])
        if array.dtype != _DTYPES[kind] or not array.flags.c_contiguous:
            raise TypeError(f"'{name}' is not a contiguous array of {kind}")
        words += [array.ctypes.data, len(array)]
    return np.array(words + [fields[name] for name in _NUMBERS], np.int64)


class Context:
    """What `pack` packed, read once at the start of a function."""

    def __init__(self, address: Value) -> None:
        words = Pointer(address, INT)
        self.arrays = {
            name: Pointer(words[2 * index].cast("inttoptr", ADDRESS), kind)
            for index, (name, kind) in enumerate(_ARRAYS.items())
        }
        self.lengths = {name: words[2 * index + 1] for index, name in enumerate(_ARRAYS)}
        self.numbers = {name: words[2 * len(_ARRAYS) + k] for k, name in enumerate(_NUMBERS)}
