"""The readings of a solve, out of the rows' slots: as an array, or added up where they lie.

A likelihood is such a sum. For a small model, NumPy would take longer over it than the solve does.
"""

from collections.abc import Iterator
from functools import cache

from posterity.formulas.expressions import Expr
from posterity.kinetics.design import DATUM, formula_of_reading
from posterity.kinetics.lowering.calculus import gradients
from posterity.kinetics.machine import jit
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
from posterity.kinetics.machine.operations import evaluate
from posterity.kinetics.tape import assemble

_COPIER = [ADDRESS, INT, INT, ADDRESS, INT, ADDRESS]
_COLUMNS_AT_ONCE = 64
"""Their slots stay in the cache while each lane takes its own values."""


def write_copier(module: CodeModule, *, inward: bool) -> None:
    """`copy_out(slots, block_slots, rows, table, columns, array)`, or `add_in` for the reverse.

    The array has a row for each row of inputs, and the table has the slot of each of its columns.
    """
    fn = Function(module, "add_in" if inward else "copy_out", _COPIER)
    slots, block_slots, rows, table, columns, array = fn.parameters
    for block, memory in _blocks(fn, slots, block_slots, rows):
        for part in fn.range(0, (columns + (_COLUMNS_AT_ONCE - 1)) // _COLUMNS_AT_ONCE):
            first = part * _COLUMNS_AT_ONCE
            for lane in fn.range(0, (rows - block * fn.width).at_most(fn.width)):
                row = Pointer(array, REAL) + (block * fn.width + lane) * columns
                for column in fn.range(first, columns.at_most(first + _COLUMNS_AT_ONCE)):
                    own = memory.lane(lane) + Pointer(table, INT32)[column]
                    if inward:
                        own.set(own.get() + row[column])
                    else:
                        row[column] = own.get()


@cache
def summing(target: jit.Cpu, width: int, formula: Expr, n_formulas: int, slopes: bool) -> jit.Code:
    """`add(slots, block_slots, rows, results, readings, data, count, sums, sums' block_slots)`.

    It adds the formula of each of the readings to the one slot at `sums`. With `slopes`, it adds
    the formula's derivatives to the readings' own slots in the shadow at `sums` instead.
    """
    names = [formula_of_reading(k) for k in range(n_formulas)]

    def write() -> CodeModule:
        fn = Function(
            CodeModule(width), "add", [ADDRESS, INT, INT, *[ADDRESS] * 3, INT, ADDRESS, INT]
        )
        slots, block_slots, rows, results, readings, data, count, sums, stride = fn.parameters
        for block, memory in _blocks(fn, slots, block_slots, rows):
            out, total = Pointer(sums, REAL, wide=True) + block * stride, fn.variable(0.0)
            for index in fn.range(0, count):
                own = Pointer(results, INT32) + Pointer(readings, INT32)[index] * n_formulas
                places = {name: own[k] for k, name in enumerate(names)}
                known = {name: memory[slot] for name, slot in places.items()}
                known[DATUM] = fn.coerce(Pointer(data, REAL)[index], REAL, True)
                if slopes:
                    found = gradients([formula], names)[0]
                    for name, slope in zip(found, evaluate(found.values(), known), strict=True):
                        out[places[name]] = out[places[name]] + slope
                else:
                    total.set(total.get() + evaluate([formula], known)[0])
            if not slopes:
                out.set(out.get() + total.get())
        return fn.module

    tape = assemble([(0, formula)], {name: k for k, name in enumerate([DATUM, *names], 1)})
    identity = f"a sum of {n_formulas} formulas on {width} lanes, with slopes: {slopes}"
    return jit.Library(target, write, identity, tape.tobytes(), optimise=True).function("add", 9)


def _blocks(
    fn: Function, slots: Value, block_slots: Value, rows: Value
) -> Iterator[tuple[Value, Pointer]]:
    for block in fn.range(0, (rows + (fn.width - 1)) // fn.width):
        yield block, Pointer(slots, REAL, wide=True) + block * block_slots
