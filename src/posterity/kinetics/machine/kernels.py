"""Tapes compiled into straight-line code: the only machine code that is particular to a model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.kinetics.layout import RECORD, Field, state_slot
from posterity.kinetics.machine.ir import ADDRESS, INT, REAL, CodeModule, Function, Pointer, Value
from posterity.kinetics.machine.operations import ON_LANES
from posterity.kinetics.tape import ARITY, NAMES, SLOW, SLOW_AT_ONCE, number_in

# LLVM's time grows faster than the length of a function, so long tapes are cut into pieces.
_PIECE = 400
_SIGNATURE = [ADDRESS, ADDRESS, INT]


class KernelSlots(NamedTuple):
    """What `kernel(slots, second, shift)` must know to find a slot."""

    n_states: int
    shadow: float = math.inf
    """Slots from here on lie in the second memory."""

    def is_shifted(self, own: int) -> bool:
        """Whether it is a state's `SOLVED`, which the shift turns into one of its increments."""
        return own in range(state_slot(0, Field.SOLVED), state_slot(self.n_states), RECORD)


def write_kernel(
    module: CodeModule, name: str, tape: np.ndarray, slots: KernelSlots, *, fused: bool
) -> None:
    """Add a function that runs the tape.

    Unless it is `fused`, a formula has the same bits in every kernel.
    """
    rows = tape.tolist()
    kept = _kept_in_memory(rows)
    numbers: dict[int, float] = {}
    whole = Function(module, name, _SIGNATURE, fused=fused)
    if len(rows) <= _PIECE:
        _write_piece(whole, rows, kept, numbers, slots)
        return
    for start in range(0, len(rows), _PIECE):
        piece = Function(module, f"{name}_{start}", _SIGNATURE, fused=fused)
        _write_piece(
            piece, rows[start : start + _PIECE], kept[start : start + _PIECE], numbers, slots
        )
        whole.call(piece, *whole.parameters)


def _write_piece(
    fn: Function,
    rows: Sequence[list[int]],
    kept: Sequence[bool],
    numbers: dict[int, float],
    slots: KernelSlots,
) -> None:
    memories = [Pointer(address, REAL, wide=True) for address in fn.parameters[:2]]
    shifted = [memory + fn.parameters[2] for memory in memories]
    values: dict[int, Value] = {}

    def place(slot: int) -> Pointer:
        which, own = (0, slot) if slot < slots.shadow else (1, slot - int(slots.shadow))
        return (shifted if slots.is_shifted(own) else memories)[which] + own

    def read(slot: int) -> Value:
        if slot in numbers:
            return fn.coerce(numbers[slot], REAL, True)
        if slot not in values:
            values[slot] = place(slot).get()
        return values[slot]

    for bundle in _bundles(rows):
        op = NAMES[rows[bundle[0]][0]]
        if op == "number":
            _, target, low, high, _ = rows[bundle[0]]
            numbers[target] = number_in(low, high)
        else:
            calls = [[read(slot) for slot in rows[k][2 : 2 + ARITY[op]]] for k in bundle]
            for k, value in zip(bundle, fn.side_by_side(ON_LANES[op], calls), strict=True):
                values[rows[k][1]] = value
                numbers.pop(rows[k][1], None)
        for k in bundle:
            if (target := rows[k][1]) >= 0 or (kept[k] and op != "number"):
                place(target).set(read(target))


def _bundles(rows: Sequence[list[int]]) -> list[list[int]]:
    """The instructions one by one, but for neighbouring slow ones that do not need each other."""
    bundles: list[list[int]] = []
    for index, (opcode, target, *operands) in enumerate(rows):
        last = bundles[-1] if bundles and NAMES[opcode] in SLOW else []
        used = (target, *operands[: ARITY[NAMES[opcode]]]) if last else ()
        joins = all(rows[k][0] == opcode and rows[k][1] not in used for k in last)
        if joins and 0 < len(last) < SLOW_AT_ONCE:
            last.append(index)
        else:
            bundles.append([index])
    return bundles


def _kept_in_memory(rows: Sequence[list[int]]) -> list[bool]:
    """For each instruction, whether a later piece reads its result."""
    last_reader: dict[int, int] = {}
    kept = []
    for index in reversed(range(len(rows))):
        opcode, target, *operands = rows[index]
        kept.append(last_reader.pop(target, index) // _PIECE > index // _PIECE)
        for slot in operands[: ARITY[NAMES[opcode]]]:
            last_reader.setdefault(slot, index)
    return kept[::-1]
