"""Loops that run tapes and elimination tables: code that is too rare or too long to compile."""

from collections.abc import Iterator

from posterity.kinetics.machine.ir import (
    ADDRESS,
    BOOL,
    INT,
    INT32,
    REAL,
    CodeModule,
    Function,
    Pointer,
    Value,
)
from posterity.kinetics.machine.operations import ON_LANES
from posterity.kinetics.tape import ARITY, COLUMNS, NAMES

BLOCKS_AT_ONCE = 8
"""They share the cost of decoding each instruction."""


def groups_of_blocks(fn: Function, rows: Value) -> Iterator[tuple[Value, Value]]:
    """Run the body for the first and the stop block of each group that the rows fill."""
    blocks = (rows + (fn.width - 1)) // fn.width
    for group in fn.range(0, (blocks + (BLOCKS_AT_ONCE - 1)) // BLOCKS_AT_ONCE):
        first = group * BLOCKS_AT_ONCE
        yield first, blocks.at_most(first + BLOCKS_AT_ONCE)


def write_interpreter(module: CodeModule) -> Function:
    """`interpret(slots, block_slots, rows, tape, length)`, on each block that the rows fill."""
    fn = Function(module, "interpret", [ADDRESS, INT, INT, ADDRESS, INT], fused=False)
    slots, block_slots, rows, tape, length = fn.parameters
    for first, stop in groups_of_blocks(fn, rows):
        for index in fn.range(0, length):
            row = Pointer(tape, INT32) + index * COLUMNS
            target, operands = row[1], [row[2 + k] for k in range(COLUMNS - 2)]
            for opcode in fn.cases(row[0], len(NAMES)):
                op = NAMES[opcode]
                for block in fn.range(first, stop):
                    memory = Pointer(slots, REAL, wide=True) + block * block_slots
                    if op == "number":
                        memory[target] = Pointer((row + 2).address, REAL).get()
                    else:
                        memory[target] = ON_LANES[op](*(memory[k] for k in operands[: ARITY[op]]))
    return fn


def write_recheck(interpreter: Function) -> None:
    """`recheck(slots, block_slots, rows, tape, parts, count, flag)`: interpret where it is needed.

    Each part of the tape has a slot that flags it, and a length. The slot `flag` flags them all.
    """
    fn = Function(interpreter.module, "recheck", [ADDRESS, INT, INT, ADDRESS, ADDRESS, INT, INT])
    slots, block_slots, rows, tape, parts, count, flag = fn.parameters
    for first, stop in groups_of_blocks(fn, rows):
        memory, blocks = Pointer(slots, REAL, wide=True) + first * block_slots, stop - first
        done, due = (fn.variable(0, INT, wide=False) for _ in range(2))
        with fn.when(_is_flagged(memory + flag, blocks, block_slots)):
            for index in fn.range(0, count):
                part = Pointer(parts, INT32) + index * 2
                is_due = _is_flagged(memory + part[0], blocks, block_slots)
                due.set(due.get() + is_due.where(part[1], 0))
                # A run of flagged parts is one call.
                with fn.when((due.get() > 0) & (~is_due | (index + 1).equals(count))):
                    start = Pointer(tape, INT32) + done.get() * COLUMNS
                    own = memory.address, block_slots, blocks * fn.width
                    fn.call(interpreter, *own, start.address, due.get())
                done.set(is_due.where(done.get(), done.get() + due.get() + part[1]))
                due.set(is_due.where(due.get(), 0))


def _is_flagged(flags: Pointer, blocks: Value, block_slots: Value) -> Value:
    found = blocks.fn.variable(0, BOOL)
    for block in blocks.fn.range(0, blocks):
        found.set(found.get() | flags[block * block_slots].is_true())
    return found.get().any()


def write_eliminator(module: CodeModule) -> Function:
    """`eliminate(slots, vector, table, length)`, for the tables of `lowering.elimination`.

    Targets, and the second factor of each term, lie in `vector`: the same slots, or their shadow.
    """
    fn = Function(module, "eliminate", [ADDRESS, ADDRESS, ADDRESS, INT])
    memory, vector = (Pointer(address, REAL, wide=True) for address in fn.parameters[:2])
    position = fn.variable(0, INT, wide=False)
    with fn.loop() as (_, end):
        fn.jump_if(position.get() >= fn.parameters[3], end)
        entry = Pointer(fn.parameters[2], INT32) + position.get()
        target, scale, terms = entry[0], entry[1], entry[2]
        value = fn.variable(vector[target])
        for term in fn.range(0, terms):
            pair = entry + (term * 2 + 3)
            value.set(value.get() - memory[pair[0]] * vector[pair[1]])
        with fn.when(scale.equals(target)):
            value.set(1 / value.get())
        with fn.when((scale >= 0) & ~scale.equals(target)):
            value.set(value.get() * memory[scale])
        vector[target] = value.get()
        position.set(position.get() + terms * 2 + 3)
    return fn
