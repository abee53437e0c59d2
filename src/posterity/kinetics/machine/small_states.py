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

from posterity.kinetics.layout import LOOSEST, Field, Register
from posterity.kinetics.lowering.magnitudes import ROUNDING
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import BOOL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.status import Status

_GAIN = 1e3
"""Errors that only pass from state to state stay below so many absolute tolerances."""
_OUTGROWN = 0.1  # of the error that one step may add
_MANY_STEPS = 1000
_ONSET = 1e3
"""A state that grows by this factor in a step has only just left 0, where no step is accurate."""


class SmallStates:
    """Tracks the errors of small states through each step."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.fn, self.memory = lanes, lanes.fn, lanes.memory
        settings = self.memory.lane(0)
        self._is_relative = settings[Register.FLOOR] < settings[Register.ATOL]
        self._can_repeat = lanes.can_repeat()
        self._rtol = self.memory[Register.RTOL]
        self._loosest = self._rtol * LOOSEST
        self._level = self.memory[Register.FLOOR] / self._loosest
        self._risen, self._unresolved = self.fn.variable(0, BOOL), self.fn.variable(0, BOOL)

    def start(self, fresh: Value) -> None:
        """Clear what the last segment left in these lanes."""
        with self.fn.when(fresh):
            forgets = fresh & self.lanes.context.numbers["carries_errors"].equals(0)
            for state in self.lanes.states():
                state[Field.PEAK] = fresh.where(abs(state[Field.VALUE]), state[Field.PEAK])
                state[Field.ERROR] = forgets.where(0.0, state[Field.ERROR])

    def relative_error(self, error: Value, is_brief: Value) -> Value:
        """The larger of `error` and, where that is on, the measure of relative error control."""
        result = self.fn.variable(error)
        with self.fn.when(self._is_relative):
            plain = self._relative_error(is_brief, rounded=False)
            result.set(error.at_least(plain))
            # The bound on rounding is costly, so only a lane with many or refused steps uses it.
            memory = self.memory
            is_slow = (memory[Register.GROWTH] <= 1) | (memory[Register.STEPS] > _MANY_STEPS)
            refused = self.lanes.running() & is_slow & (plain > 1) & (error <= 1)
            with self.fn.when(refused):
                self.lanes.run("rounding")
                with_rounding = self._relative_error(is_brief, rounded=True).at_least(error)
                result.set(refused.where(with_rounding, result.get()))
        return result.get()

    def _relative_error(self, is_brief: Value, *, rounded: bool) -> Value:
        memory, worst = self.memory, self.fn.variable(0.0)
        for state in self.lanes.states():
            old, new = abs(state[Field.VALUE]), abs(state[Field.PROPOSED])
            size, floor = rodas.reference_size(state), memory[Register.FLOOR] * state[Field.SCALE]
            unit = state[Field.SCALE].at_most(memory[Register.HIGHEST].at_least(size))
            in_own_unit = size * self._rtol + unit * memory[Register.ATOL]
            if rounded:
                noise = state[Field.LOW] * abs(state[Field.INVERSE_PIVOT]) * ROUNDING
                floor = floor + (noise > 0).where(noise, 0.0)
            ratio = state[rodas.LOCAL_ERROR] / (in_own_unit.at_most(size * self._loosest) + floor)
            ratio = (is_brief & (new > old * _ONSET)).where(0.0, ratio)
            # A step that is too long for a growing mode damps it, with little sign of an error.
            is_small = new * self._loosest < memory[Register.ATOL] * state[Field.SCALE]
            damped = is_small & (new > floor) & (state[Field.INVERSE_PIVOT] < 0)
            worst.set(worst.get().at_least(damped.where(1e3, ratio * ratio)))
        return worst.get()

    def follow(self, accepted: Value, trial: rodas.StepEstimate) -> None:
        """Propagate the errors over the step, and add its own."""
        fn, memory = self.fn, self.memory
        self._risen.set(0)
        self._unresolved.set(0)
        with fn.when(accepted & (trial.lowest_inverse_pivot < 0)):
            for state in self.lanes.states():
                self._flag(accepted & self._grows(state, abs(state[Field.PROPOSED])))
        following = accepted & (trial.loses_digits | (memory[Register.HAS_ERROR] > 0))
        with fn.when(following):
            shift = memory[Register.SHIFT]
            for state in self.lanes.states():
                state[Field.SOLVED] = state[Field.ERROR] * shift
            self.lanes.run("substitute")
            gain = self._loosest * _GAIN
            excess, risen, left = fn.variable(0.0), fn.variable(0.0), fn.variable(0.0)
            for state in self.lanes.states():
                new, level = abs(state[Field.PROPOSED]), self._level_of(state)
                local, moved = state[rodas.LOCAL_ERROR], state[Field.SOLVED]
                allowed = rodas.reference_size(state) * self._loosest
                gained = abs(moved) - abs(state[Field.ERROR])
                excess.set(excess.get().at_least(gained - allowed.at_least(level * gain)))
                error = moved + (abs(local) > allowed).where(local, 0.0)
                # An error is dropped once negligible, unless it grows in a small state.
                keeps = ((new < level) & (gained > 0)) | (abs(error) > allowed * _OUTGROWN)
                recovers = ~keeps & (abs(state[Field.ERROR]) > 0)
                risen.set(risen.get().at_least(recovers.where(gained, 0.0)))
                state[Field.RECOVERED] = recovers.as_number()
                error = keeps.where(error, 0.0)
                left.set(left.get() + abs(error))
                state[Field.ERROR] = following.where(error, state[Field.ERROR])
            self._flag(following & (excess.get() > 0))
            self._risen.set(following & (risen.get() > 0))
            self.lanes.update(Register.HAS_ERROR, following, (left.get() > 0).as_number())

    def check(self, resting: Value, by_switches: Value) -> None:
        """End the lanes in which a small state matters, or would grow after a steady state."""
        memory = self.memory
        ending = resting | (memory[Register.TIME] >= memory[Register.FINAL])
        # No later step will see the growth that the last one has passed over.
        last = ending & (memory[Register.HAS_ERROR] > 0)
        suspect = (self._risen.get() | resting | last) & self.lanes.running() & self._can_repeat
        with self.fn.when(suspect):
            memory[Register.SHIFT] = 1 / memory[Register.ELAPSED]
            self.lanes.run("factor")
            for state in self.lanes.states():
                size = abs(state[Field.VALUE])
                has_error = ~state[Field.ERROR].equals(0)
                risen = self._risen.get() & (state[Field.RECOVERED] > 0)
                self._flag(risen & (state[Field.INVERSE_PIVOT] < 0))
                self._flag((resting | (last & has_error)) & self._grows(state, size))
        # A model that starts empty has no unit but that of its largest state.
        highest = memory[Register.HIGHEST] * self._rtol
        tiny = ending & (highest > 0) & (highest < memory[Register.FLOOR])
        with self.fn.when(tiny):
            unit = self.fn.variable(1.0)
            for state in self.lanes.states():
                unit.set(unit.get().at_most(state[Field.SCALE]))
            self._flag(tiny & (highest < memory[Register.FLOOR] * unit.get()))
        unresolved = (self._unresolved.get() | by_switches) & self.lanes.running()
        self.lanes.update(Register.OUTCOME, unresolved & self._can_repeat, Status.UNRESOLVED)

    def explains_failure(self) -> Value:
        """The lanes in which a breakdown may come from a small state's wrong sign."""
        negative = self.fn.variable(0, BOOL)
        for state in self.lanes.states():
            negative.set(
                negative.get() | (~state[Field.ERROR].equals(0) & (state[Field.VALUE] < 0))
            )
        return negative.get() & self._can_repeat

    def _level_of(self, state: Pointer) -> Value:
        """The size below which a state is small."""
        return state[Field.SCALE] * self._level

    def _grows(self, state: Pointer, size: Value) -> Value:
        return (size > 0) & (size < self._level_of(state)) & (state[Field.INVERSE_PIVOT] < 0)

    def _flag(self, lanes: Value) -> None:
        self._unresolved.set(self._unresolved.get() | lanes)
