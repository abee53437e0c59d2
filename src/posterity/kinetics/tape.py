"""Formulas as straight-line programs over slots: the form that is stored, and run or compiled.

A tape is an int32 array with a row (opcode, target, a, b, c) for each instruction. `number` keeps
its double in the bits of a and b.
"""

import struct
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from posterity.formulas.expressions import (
    OPERATIONS,
    Expr,
    apply,
    in_order,
    number,
    symbol,
    symbols_in,
)

NAMES = ("number", "copy", *OPERATIONS)
OPCODES = {name: code for code, name in enumerate(NAMES)}
_BINARY = ("add", "sub", "mul", "div", "pow", "min", "max", "snap", "lt", "le", "eq", "and", "or")
ARITY = dict.fromkeys(NAMES, 1) | dict.fromkeys(_BINARY, 2) | {"number": 0, "select": 3}
COLUMNS = 5
SLOW, SLOW_AT_ONCE = ("pow", "exp", "log"), 3
"""Each is a long chain of instructions, in which a CPU mostly waits unless it has several to do."""
_ARITIES = np.array([ARITY[name] for name in NAMES])


def assemble(assignments: Sequence[tuple[int, Expr]], slots: Mapping[Expr, int]) -> np.ndarray:
    """A tape that writes formulas to slots, as if all at once. It reads the nodes in `slots`."""
    nodes = _scheduled([formula for _, formula in assignments], slots)
    last_use = {arg: index for index, node in enumerate(nodes) for arg in node.args}
    last_use |= {formula: len(nodes) for _, formula in assignments}
    busy_until = {slots[node]: index for node, index in last_use.items() if node in slots}
    targets = defaultdict(list)
    for slot, formula in assignments:
        targets[formula].append(slot)

    place = {node: slots[node] for node in last_use if node in slots}
    temporaries = _Temporaries()
    rows = []
    # A value that is only moved could be overwritten before the move.
    written = {slot for slot, _ in assignments}
    for node in targets:
        if node in slots and slots[node] in written:
            place[node] = temporaries.take()
            rows.append(_row("copy", place[node], [slots[node]]))
    for index, node in enumerate(nodes):
        operands = [place[arg] for arg in node.args]
        temporaries.release(
            place[arg] for arg in node.args if last_use[arg] == index and arg not in slots
        )
        free = [slot for slot in targets.get(node, ()) if busy_until.get(slot, 0) <= index]
        place[node] = free[0] if free else temporaries.take()
        if node.op == "number":
            operands = list(struct.unpack("ii", struct.pack("d", node.value)))
        rows.append(_row(node.op, place[node], operands))
    rows += [_row("copy", slot, [place[f]]) for slot, f in assignments if place[f] != slot]
    return np.array(rows, np.int32).reshape(-1, COLUMNS)


def _scheduled(formulas: Sequence[Expr], known: Container[Expr]) -> list[Expr]:
    """As `in_order`, but the slow operations that need no other come first, and together."""
    nodes, first = in_order(formulas, known), defaultdict(list)
    late: set[Expr] = set()
    for node in nodes:
        if late and not late.isdisjoint(node.args):
            late.add(node)
        elif node.op in SLOW:
            late.add(node)
            first[node.op].append(node)
    roots: list[Expr] = []
    for alike in first.values():
        for start in range(0, len(alike) - 1, SLOW_AT_ONCE):
            bundle = alike[start : start + SLOW_AT_ONCE]
            roots += [*(arg for node in bundle for arg in node.args), *bundle]
    return in_order([*roots, *formulas], known) if roots else nodes


def slot_symbol(slot: int) -> Expr:
    """The symbol for what a slot holds."""
    return symbol(f"slot {slot}")


def slots_in(formulas: Iterable[Expr]) -> list[int]:
    """The slots that formulas over `slot_symbol` read."""
    return [int(name.removeprefix("slot ")) for name in symbols_in(formulas)]


def disassemble(tape: np.ndarray) -> dict[int, Expr]:
    """The formula that a tape leaves in each slot, over the slots' contents before it."""
    contents: dict[int, Expr] = {}
    for opcode, target, *operands in tape.tolist():
        op = NAMES[opcode]
        args = [contents.get(slot) or slot_symbol(slot) for slot in operands[: ARITY[op]]]
        if op == "number":
            contents[target] = number(number_in(*operands[:2]))
        else:
            contents[target] = args[0] if op == "copy" else apply(op, *args)
    return contents


def number_in(low: int, high: int) -> float:
    """The double that a `number` instruction holds."""
    return struct.unpack("d", struct.pack("ii", low, high))[0]


def slots_read(tapes: Iterable[np.ndarray]) -> set[int]:
    """Those that are an operand in one of the tapes."""
    return {slot for tape in tapes for slot in tape[is_operand(tape)].tolist()}


def is_operand(tape: np.ndarray) -> np.ndarray:
    """Which of its entries name a slot that is read."""
    operand = np.arange(COLUMNS) - 2
    return (operand >= 0) & (operand < _ARITIES[tape[:, :1]])


def temporaries_in(*tapes: np.ndarray) -> int:
    """How many slots below zero the tapes use."""
    return max(-int(tape[:, 1].min(initial=0)) for tape in tapes)


def _row(op: str, target: int, operands: Sequence[int]) -> tuple[int, ...]:
    return (OPCODES[op], target, *operands, 0, 0)[:COLUMNS]


class _Temporaries:
    def __init__(self) -> None:
        self._free: list[int] = []
        self._lowest = 0

    def take(self) -> int:
        if self._free:
            return self._free.pop()
        self._lowest -= 1
        return self._lowest

    def release(self, slots: Iterable[int]) -> None:
        self._free.extend(dict.fromkeys(slots))
