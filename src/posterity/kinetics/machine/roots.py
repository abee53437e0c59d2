"""Finding the first moment in a step at which a watched switch flips."""

from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import BOOL, INT, Value
from posterity.kinetics.machine.lanes import Lanes

_PROBES = 4  # A switch that flips and flips back between two of them is missed.
_EXTRA_HALVINGS = 14  # beyond those that reach the relative tolerance


def time_at(lanes: Lanes, fraction: Value, h: Value, end: Value) -> Value:
    """The time at a fraction of the step, exact at its end."""
    return (fraction < 1).where((lanes.memory[Register.TIME] + fraction * h).at_most(end), end)


def first_crossing(lanes: Lanes, candidates: Value, h: Value, end: Value) -> tuple[Value, Value]:
    """Which of the candidates cross a switch, and the fraction of the step just past it, or 1."""
    fn = lanes.fn
    before, after, found = fn.variable(0.0), fn.variable(1.0), fn.variable(0, BOOL)
    digits = 1023 - (lanes.memory.lane(0)[Register.RTOL].cast("bitcast", INT) >> 52)
    done = fn.label()
    fn.jump_if(lanes.context.lengths["watch"].equals(0), done)
    for probe in fn.range(0, digits + (_PROBES + _EXTRA_HALVINGS)):
        scanning = probe < _PROBES
        active = scanning.where(candidates & ~found.get(), found.get())
        fn.jump_if(~scanning & ~active.any(), done)
        middle = (before.get() + after.get()) * 0.5
        fraction = scanning.where(before.get() + 1 / _PROBES, middle)
        crossed = active & _is_crossed(lanes, fraction, time_at(lanes, fraction, h, end))
        before.set((active & ~crossed).where(fraction, before.get()))
        after.set(crossed.where(fraction, after.get()))
        found.set(found.get() | crossed)
    fn.place(done)
    return found.get(), after.get()


def _is_crossed(lanes: Lanes, fraction: Value, time: Value) -> Value:
    weights = rodas.weights_at(fraction)
    for _, slot in lanes.entries("watched"):
        state = lanes.memory + slot
        state[Field.STAGE] = rodas.interpolated(state, weights)
    lanes.memory[Register.STAGE_TIME] = time
    lanes.interpret("watch")
    return lanes.memory[Register.CROSSED] > 0
