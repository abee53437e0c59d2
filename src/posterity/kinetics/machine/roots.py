"""The first moment in a step at which a watched switch flips, or a pulse shows itself.

This is interval bisection. A part of the step is passed over only if interval arithmetic shows
that nothing happens in it, so a switch is found however briefly it holds.
"""

from typing import NamedTuple

from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import BOOL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes

_MOST_INTERVALS = 300
"""Bounds can be too wide at any width, as those of x − x are. Past this, only points count."""
_MOST_PROBES = _MOST_INTERVALS + 130
_COARSEST, _FINEST = 2.0**-34, 2.0**-60  # of the step
_HALF_AN_ULP = 2.0**-54  # of the time, so that a whole-numbered moment is hit exactly


class Detection(NamedTuple):
    """For each lane, what the step met."""

    crossed: Value
    """A switch flips just before `fraction` of the step."""
    pulse: Value
    """At `fraction`, an input has a value that the step's ends do not suggest."""
    fraction: Value
    late: Value
    """A switch that stayed within the tolerances has flipped by the end."""
    unresolved: Value
    """Whether it has depends on a state below its absolute tolerance."""
    imprecise: Value
    """Or on a difference that is small beside the relative one."""


def time_at(lanes: Lanes, fraction: Value, h: Value, end: Value) -> Value:
    """The time at a fraction of the step, exact at its end."""
    return (fraction < 1).where((lanes.memory[Register.TIME] + fraction * h).at_most(end), end)


def search(lanes: Lanes, candidates: Value, h: Value, end: Value) -> Detection:
    """Look through the step that each of the candidates has just proposed."""
    fn, memory = lanes.fn, lanes.memory
    before, after, width = fn.variable(0.0), fn.variable(1.0), fn.variable(1.0)
    active, crossed, pulse, late, unresolved, imprecise = (fn.variable(0, BOOL) for _ in range(6))
    with fn.when(lanes.context.lengths["watch"] > 0):
        for _, slot in lanes.entries("watched"):
            state = memory + slot
            curvature = rodas.Interpolant.of(state).curvature()
            _bound(state, state[Field.VALUE], state[Field.PROPOSED], curvature)
        memory[Register.STAGE_TIME] = end
        lanes.run("screen")
        active.set(candidates & (memory[Register.UNDECIDED] > 0))
        late.set(memory[Register.CROSSED] > 0)
        unresolved.set(memory[Register.UNRESOLVED] > 0)
        imprecise.set(memory[Register.UNCERTAIN_FLIP] > 0)
    done = fn.label()
    for probe in fn.range(0, _MOST_PROBES):
        fn.jump_if(~active.get().any(), done)
        start, going = before.get(), active.get()
        stop = (start + width.get()).at_most(after.get())
        _enclose(lanes, start, stop, h, end)
        lanes.run("watch")
        finest = abs(memory[Register.STAGE_TIME]) / h * _HALF_AN_ULP
        finest = finest.at_most(_COARSEST).at_least(stop * (2 * _HALF_AN_ULP)).at_least(_FINEST)
        is_wide = stop - start > finest * 2

        flips = going & (memory[Register.CROSSED] > 0)
        shows = going & ~flips & (memory[Register.PULSE] > 0)
        undecided = (memory[Register.UNDECIDED] > 0) & is_wide & (probe < _MOST_INTERVALS)
        passed = going & ~flips & ~shows & ~undecided
        after.set((flips | shows).where(stop, after.get()))
        before.set(passed.where(stop, start))
        crossed.set((crossed.get() | flips) & ~shows)
        pulse.set(pulse.get() | shows)
        left = after.get() - before.get()
        onward = crossed.get().where(left * 0.5, (stop - start) * 2)
        width.set(passed.where(onward, (stop - start) * 0.5))
        active.set(going & ~shows & (left > crossed.get().where(finest * 2, 0.0)))
    fn.place(done)
    return Detection(
        crossed.get(), pulse.get(), after.get(), late.get(), unresolved.get(), imprecise.get()
    )


def _enclose(lanes: Lanes, start: Value, stop: Value, h: Value, end: Value) -> None:
    """Set the time and the watched states at `stop`, and their ranges since `start`."""
    for _, slot in lanes.entries("watched"):
        state = lanes.memory + slot
        path = rodas.Interpolant.of(state)
        reached = (stop < 1).where(path.at(stop), state[Field.PROPOSED])
        _bound(state, path.at(start), reached, path.curvature() * (stop - start) * (stop - start))
    lanes.memory[Register.EARLIER] = time_at(lanes, start, h, end)
    lanes.memory[Register.STAGE_TIME] = time_at(lanes, stop, h, end)


def _bound(state: Pointer, a: Value, b: Value, curvature: Value) -> None:
    bound = curvature * 0.125
    # Where the slope keeps its sign, the ends are the extremes.
    margin = (abs(b - a) > bound * 4).where(0.0, bound)
    state[Field.STAGE] = b
    state[Field.LOW], state[Field.HIGH] = a.at_most(b) - margin, a.at_least(b) + margin
