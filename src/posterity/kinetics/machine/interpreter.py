"""Loops that run tapes and elimination tables: code that is too rare or too long to compile."""

from posterity.kinetics.machine.ir import ADDRESS, INT, INT32, REAL, CodeModule, Function, Pointer
from posterity.kinetics.machine.operations import ON_LANES
from posterity.kinetics.tape import ARITY, COLUMNS, NAMES

BLOCKS_AT_ONCE = 8
"""They share the cost of decoding each instruction."""


def write_interpreter(module: CodeModule) -> Function:
    """`interpret(slots, block_slots, rows, tape, length)`, on each block that the rows fill."""
    fn = Function(module, "interpret", [ADDRESS, INT, INT, ADDRESS, INT], fused=False)
    slots, block_slots, rows, tape, length = fn.parameters
    blocks = (rows + (fn.width - 1)) // fn.width
    for group in fn.range(0, (blocks + (BLOCKS_AT_ONCE - 1)) // BLOCKS_AT_ONCE):
        first = group * BLOCKS_AT_ONCE
        for index in fn.range(0, length):
            row = Pointer(tape, INT32) + index * COLUMNS
            target, operands = row[1], [row[2 + k] for k in range(COLUMNS - 2)]
            for opcode in fn.cases(row[0], len(NAMES)):
                op = NAMES[opcode]
                for block in fn.range(first, blocks.at_most(first + BLOCKS_AT_ONCE)):
                    memory = Pointer(slots, REAL, wide=True) + block * block_slots
                    if op == "number":
                        memory[target] = Pointer((row + 2).address, REAL).get()
                    else:
                        memory[target] = ON_LANES[op](*(memory[k] for k in operands[: ARITY[op]]))
    return fn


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
