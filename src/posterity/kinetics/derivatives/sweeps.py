"""Automatic differentiation of interpreted tapes: initial values, events and readings.

A. Griewank and A. Walther, Evaluating Derivatives (2008), chapter 3. `linearise` runs a tape and
keeps two partial derivatives for each instruction. `push` carries a shadow forward through them,
and `pull` back. All three take

    (slots, block_slots, rows, tape, length, partials, mask),

and work on each block of lanes that the rows fill, in the lanes whose `mask` is not zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

from posterity.formulas.expressions import OPERATIONS, symbol
from posterity.kinetics.lowering.calculus import finite, partials
from posterity.kinetics.machine.interpreter import BLOCKS_AT_ONCE, groups_of_blocks
from posterity.kinetics.machine.ir import (
    ADDRESS,
    INT,
    INT32,
    REAL,
    CodeModule,
    Function,
    Pointer,
    Value,
)
from posterity.kinetics.machine.operations import ON_LANES, evaluate
from posterity.kinetics.tape import ARITY, COLUMNS, NAMES, OPCODES

_SIGNATURE = [ADDRESS, INT, INT, ADDRESS, INT, ADDRESS, ADDRESS]


class _Block(NamedTuple):
    """One block at one instruction."""

    memory: Pointer
    partials: Pointer


class _Sweep:
    def __init__(self, module: CodeModule, name: str) -> None:
        self.fn = fn = Function(module, name, _SIGNATURE, fused=False)
        self._slots, self._stride, self._rows, self._tape = fn.parameters[:4]
        self._length, self._partials, mask = fn.parameters[4:]
        self.mask = ~Pointer(mask, REAL, wide=True).get().equals(0)

    def instructions(self, *, backward: bool = False) -> Iterator[Pointer]:
        fn = self.fn
        for first, stop in groups_of_blocks(fn, self._rows):
            self._first, self._stop = first, stop
            for count in fn.range(0, self._length):
                self._index = self._length - 1 - count if backward else count
                yield Pointer(self._tape, INT32) + self._index * COLUMNS

    def blocks(self) -> Iterator[_Block]:
        for block in self.fn.range(self._first, self._stop):
            # A group's blocks lie side by side, as they are used together.
            offset = self._first * self._length + self._index * BLOCKS_AT_ONCE + block - self._first
            yield _Block(
                Pointer(self._slots, REAL, wide=True) + block * self._stride,
                Pointer(self._partials, REAL, wide=True) + offset * 2,
            )

    def write(self, memory: Pointer, slot: Value, value: Value | float) -> None:
        memory[slot] = self.mask.where(value, memory[slot])


def write_linearise(module: CodeModule) -> Function:
    sweep = _Sweep(module, "linearise")
    fn = sweep.fn
    for row in sweep.instructions():
        target, operands = row[1], [row[2 + k] for k in range(COLUMNS - 2)]
        for opcode in fn.cases(row[0], len(NAMES)):
            op = NAMES[opcode]
            for at in sweep.blocks():
                values = [at.memory[slot] for slot in operands[: ARITY[op]]]
                is_number = op == "number"
                result = (
                    Pointer((row + 2).address, REAL).get() if is_number else ON_LANES[op](*values)
                )
                slopes = _slopes(op, result, values) if op in OPERATIONS else [float(not is_number)]
                at.partials[0], at.partials[1] = [*slopes[-2:], 0.0][:2]
                sweep.write(at.memory, target, result)
    return fn


def write_push(module: CodeModule) -> Function:
    sweep = _Sweep(module, "push")
    for row in sweep.instructions():
        target, (a, b) = row[1], _operands(row)
        for at in sweep.blocks():
            change = _times(at.partials[0], at.memory[a]) + _times(at.partials[1], at.memory[b])
            sweep.write(at.memory, target, change)
    return sweep.fn


def write_pull(module: CodeModule) -> Function:
    sweep = _Sweep(module, "pull")
    for row in sweep.instructions(backward=True):
        target, operands = row[1], _operands(row)
        for at in sweep.blocks():
            weight = sweep.mask.where(at.memory[target], 0.0)
            sweep.write(at.memory, target, 0.0)
            for k, slot in enumerate(operands):
                at.memory[slot] = at.memory[slot] + _times(at.partials[k], weight)
    return sweep.fn


def _operands(row: Pointer) -> tuple[Value, Value]:
    """The slots that the two partial derivatives belong to. A number has none, and names slot 0."""
    is_number, chooses = (row[0].equals(OPCODES[op]) for op in ("number", "select"))
    a, b = (is_number.where(0, chooses.where(row[k + 1], row[k])) for k in (2, 3))
    return a, b


def _times(partial: Value, change: Value) -> Value:
    """What is not used has no effect, even if it is NaN."""
    return partial.equals(0).where(0.0, partial * change)


def _slopes(op: str, result: Value, operands: list[Value]) -> list[Value | float]:
    names = [symbol(f"operand {k}") for k in range(len(operands))]
    known = dict(zip([symbol("result"), *names], [result, *operands], strict=True))
    return [*evaluate([finite(each) for each in partials(op, symbol("result"), names)], known)]
