"""Loops that run tapes and elimination tables: code that is too rare or too long to compile."""

from posterity.kinetics.machine.ir import ADDRESS, INT, INT32, REAL, Function, Module, Pointer
from posterity.kinetics.machine.operations import ON_LANES
from posterity.kinetics.tape import ARITY, COLUMNS, NAMES


def write_interpreter(module: Module) -> Function:
    """`interpret(slots, tape, length, results, columns, rows)`; only `emit` uses the last three."""
    fn = Function(module, "interpret", [ADDRESS, ADDRESS, INT, ADDRESS, INT, INT])
    slots, tape, length, results, columns, rows = fn.parameters
    memory = Pointer(slots, REAL, wide=True)
    for index in fn.range(0, length):
        row = Pointer(tape, INT32) + index * COLUMNS
        target = row[1]
        for opcode in fn.cases(row[0], len(NAMES)):
            op = NAMES[opcode]
            if op == "number":
                memory[target] = Pointer((row + 2).address, REAL).get()
            elif op == "emit":
                source = Pointer((memory + row[2]).address, REAL)
                for lane in fn.range(0, rows):
                    Pointer(results, REAL)[lane * columns + target] = source[lane]
            else:
                memory[target] = ON_LANES[op](*(memory[row[2 + k]] for k in range(ARITY[op])))
    return fn


def write_block_interpreter(module: Module, interpret: Function) -> None:
    """`interpret_blocks(…, block_slots)`: the same for any number of rows, a block at a time."""
    fn = Function(module, "interpret_blocks", [ADDRESS, ADDRESS, INT, ADDRESS, INT, INT, INT])
    slots, tape, length, results, columns, rows, block_slots = fn.parameters
    for block in fn.range(0, (rows + (fn.width - 1)) // fn.width):
        first = block * fn.width
        memory = Pointer(slots, REAL, wide=True) + block * block_slots
        out = Pointer(results, REAL) + first * columns
        filled = (rows - first).at_most(fn.width)
        fn.call(interpret, memory.address, tape, length, out.address, columns, filled)


def write_eliminator(module: Module) -> Function:
    """`eliminate(slots, table, length)`, for the tables of `lowering.elimination`."""
    fn = Function(module, "eliminate", [ADDRESS, ADDRESS, INT])
    memory = Pointer(fn.parameters[0], REAL, wide=True)
    position = fn.variable(0, INT, wide=False)
    with fn.loop() as (_, end):
        fn.jump_if(position.get() >= fn.parameters[2], end)
        entry = Pointer(fn.parameters[1], INT32) + position.get()
        target, scale, terms = entry[0], entry[1], entry[2]
        value = fn.variable(memory[target])
        for term in fn.range(0, terms):
            pair = entry + (term * 2 + 3)
            value.set(value.get() - memory[pair[0]] * memory[pair[1]])
        with fn.when(scale.equals(target)):
            value.set(1 / value.get())
        with fn.when((scale >= 0) & ~scale.equals(target)):
            value.set(value.get() * memory[scale])
        memory[target] = value.get()
        position.set(position.get() + terms * 2 + 3)
    return fn
