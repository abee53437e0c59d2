"""States so small that the absolute tolerance leaves them few correct digits.

Most never matter, and to resolve them all would cost many times the steps. So a solve only follows
what their errors do: each local error above `LOOSEST` times `rtol` of its state joins a vector e,
which moves by the linearised model, e ← (1 − γhJ)⁻¹ e, on the step's own factors. The solve ends
as `UNRESOLVED` at any sign that e matters. The solver then repeats that row under relative error
control, which holds every state above a far lower `FLOOR` to that share, or to its rounding error.

| Sign | Where |
|---|---|
| e has moved a state that is not small | here |
| No state has been large by the end | here |
| A small state lies in a growing mode | here |
| The solve breaks down beside a state that e has made negative | here |
| e moves an output, or a value that an event or a condition assigns | `lowering/errors.py` |
| A small state decides a switch | `lowering/watch.py` |

A growing mode shows in the factors of σ − J, whose determinant changes sign as σ falls below an
eigenvalue. For the linearised kinetics of scarce species, a pivot is negative exactly then.
"""

from posterity.kinetics.layout import LOOSEST, SMALLEST, Field, Register
from posterity.kinetics.lowering.rounding import ROUNDING
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import BOOL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.status import Status

_GAIN = 1e3
"""Local errors that only add up stay below so many absolute tolerances."""
_ONSET = 1e3
"""A state that grows by this factor in one step has next to no past, and tⁿ has no scale."""


class SmallStates:
    """The part of a step that concerns them."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.fn, self.memory = lanes, lanes.fn, lanes.memory
        settings = self.memory.lane(0)
        self._is_relative = settings[Register.FLOOR] < settings[Register.ATOL]
        self._can_repeat = lanes.can_repeat()
        self._rtol = self.memory[Register.RTOL]
        self._loosest = self._rtol * LOOSEST
        self._level = self.memory[Register.FLOOR] / self._loosest
        self._risen, self._unresolved = self.fn.variable(0, BOOL), self.fn.variable(0, BOOL)

    def relative_error(self, error: Value, is_brief: Value) -> Value:
        """The larger of `error` and, where that is on, the measure of relative error control."""
        result = self.fn.variable(error)
        with self.fn.when(self._is_relative):
            plain = self._relative_error(is_brief, rounded=False)
            result.set(plain.at_least(error))
            # The bound on rounding is dear, and matters only to a step that would be refused.
            refused = self.lanes.running() & (plain > 1) & (error <= 1)
            with self.fn.when(refused):
                self.lanes.interpret("rounding")
                forgiving = self._relative_error(is_brief, rounded=True).at_least(error)
                result.set(refused.where(forgiving, result.get()))
        return result.get()

    def _relative_error(self, is_brief: Value, *, rounded: bool) -> Value:
        memory, worst = self.memory, self.fn.variable(0.0)
        for state in self.lanes.states():
            old, new = abs(state[Field.VALUE]), abs(state[Field.PROPOSED])
            size, floor = old.at_least(new), memory[Register.FLOOR] * state[Field.SCALE]
            in_own_unit = size * self._rtol + state[Field.PEAK] * memory[Register.ATOL]
            if rounded:
                noise = state[Field.LOW] * abs(state[Field.INVERSE_PIVOT]) * ROUNDING
                floor = floor + (noise > 0).where(noise, 0.0)
            ratio = state[Field.SOLVED] / (in_own_unit.at_most(size * self._loosest) + floor)
            ratio = (is_brief & (new > old * _ONSET)).where(0.0, ratio)
            # A step that is too long for a growing mode damps it, with little sign of an error.
            is_small = new * self._loosest < memory[Register.ATOL] * state[Field.SCALE]
            damped = is_small & (new > floor) & (state[Field.INVERSE_PIVOT] < 0)
            worst.set(worst.get().at_least(damped.where(1e3, ratio * ratio)))
        return worst.get()

    def error_inside(self, state: Pointer) -> Value:
        """One lane's error in a state, inside the step that it has just proposed."""
        local, size = state[Field.INCREMENTS + rodas.STAGES - 1], abs(state[Field.PROPOSED])
        spoils = abs(local) > size * self.memory.lane(0)[Register.RTOL] * LOOSEST
        return state[Field.ERROR] + spoils.where(local, 0.0)

    def keep(self, accepted: Value) -> Value:
        """Move the states and their errors on, and return the size of the largest state."""
        fn = self.fn
        largest = fn.variable(0.0)
        self._risen.set(0)
        self._unresolved.set(0)
        for state in self.lanes.states():
            old = abs(state[Field.VALUE])
            value = accepted.where(state[Field.PROPOSED], state[Field.VALUE])
            error = accepted.where(state[Field.NEXT_ERROR], state[Field.ERROR])
            state[Field.VALUE], state[Field.ERROR], new = value, error, abs(value)
            state[Field.PEAK] = peak = state[Field.PEAK].at_least(new)
            largest.set(largest.get().at_least(new))
            level = state[Field.SCALE] * self._level
            self._flag(abs(error) > peak.at_least(level * _GAIN) * self._loosest)
            small = accepted & (old.at_most(new) < level) & (new > 0)
            with fn.when(small):
                self._note(state, small, old, new, new < level)
        return largest.get()

    def _note(self, state: Pointer, small: Value, old: Value, new: Value, stays: Value) -> None:
        local = state[Field.INCREMENTS + rodas.STAGES - 1]
        spoils = small & (abs(local) > old.at_least(new) * self._loosest)
        vanishes = small & (new < SMALLEST * 1e8)
        error = spoils.where(state[Field.ERROR] + local, state[Field.ERROR])
        state[Field.VALUE] = vanishes.where(0.0, state[Field.VALUE])
        state[Field.ERROR] = vanishes.where(0.0, error)
        state[Field.SPOILT] = spoilt = spoils.where(1.0, state[Field.SPOILT])
        self._risen.set(self._risen.get() | (small & ~stays & (spoilt > 0)))
        self._flag(small & stays & (state[Field.INVERSE_PIVOT] < 0))

    def check(self, resting: Value, by_switches: Value) -> None:
        """End the lanes in which a small state matters, or would grow after their rest."""
        memory, suspect = self.memory, (self._risen.get() | resting) & self._can_repeat
        with self.fn.when(suspect):
            memory[Register.SHIFT] = 1 / memory[Register.ELAPSED]
            self.lanes.run_kernel("factor")
            for state in self.lanes.states():
                size = abs(state[Field.VALUE])
                is_small = size < state[Field.SCALE] * self._level
                risen = suspect & (state[Field.SPOILT] > 0) & ~is_small
                asked = risen | (resting & is_small & (size > 0))
                self._flag(asked & (state[Field.INVERSE_PIVOT] < 0))
                state[Field.SPOILT] = risen.where(0.0, state[Field.SPOILT])
        ending = resting | (memory[Register.TIME] >= memory[Register.FINAL])
        with self.fn.when(ending):
            self._flag(ending & self._is_tiny())
        unresolved = (self._unresolved.get() | by_switches) & self.lanes.running()
        self.lanes.update(Register.OUTCOME, unresolved & self._can_repeat, Status.UNRESOLVED)

    def _is_tiny(self) -> Value:
        """A model that starts empty has no unit but that of its largest state."""
        highest = self.fn.variable(0.0)
        for state in self.lanes.states():
            highest.set(highest.get().at_least(state[Field.PEAK] / state[Field.SCALE]))
        return (highest.get() > 0) & (highest.get() * self._rtol < self.memory[Register.FLOOR])

    def to_blame(self) -> Value:
        """The lanes in which a breakdown may come from a small state's wrong sign."""
        negative = self.fn.variable(0, BOOL)
        for state in self.lanes.states():
            negative.set(negative.get() | ((state[Field.SPOILT] > 0) & (state[Field.VALUE] < 0)))
        return negative.get() & self._can_repeat

    def _flag(self, lanes: Value) -> None:
        self._unresolved.set(self._unresolved.get() | lanes)
