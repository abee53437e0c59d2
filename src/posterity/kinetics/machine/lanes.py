"""The lanes as a stepping method sees them: their memory, the model's code, and sampling."""

from collections.abc import Callable, Iterator

from posterity.kinetics.layout import (
    FIRST_STATE,
    RECORD,
    RUNNING,
    SMALLEST,
    Field,
    Register,
    Setting,
)
from posterity.kinetics.machine.context import ArgumentLayout, LoopArguments
from posterity.kinetics.machine.interpreter import write_eliminator, write_interpreter
from posterity.kinetics.machine.ir import ADDRESS, INT, REAL, Function, Operand, Pointer, Value
from posterity.kinetics.status import Status

_EXTRA_STEPS_FOR_A_SAMPLE = 0.05  # of the limit


class Lanes:
    """Each lane works on one segment for one row of inputs, with a time and step of its own.

    Nothing that a lane computes may depend on its neighbours: code that runs because some lane
    needs it must leave the other lanes as they were.
    """

    def __init__(
        self, fn: Function, context: Value, slots: Value, rows: Value, layout: ArgumentLayout
    ) -> None:
        self.fn = fn
        self.context = LoopArguments(context, layout)
        self.memory = Pointer(slots, REAL, wide=True)
        self.interpreter = write_interpreter(fn.module)
        self._eliminator = write_eliminator(fn.module)
        self._rows = Pointer(rows, REAL)
        self.row = fn.variable(0, INT)
        self._row_offset = fn.variable(0, INT)
        self.segment = fn.variable(0, INT)
        self.cursor = fn.variable(0, INT)

    def running(self) -> Value:
        """Which lanes are under way."""
        return self.memory[Register.OUTCOME].equals(RUNNING)

    def can_repeat(self) -> Value:
        """Whether there is a lower floor left, at which to solve an `UNRESOLVED` row again."""
        return self.memory.lane(0)[Register.FLOOR] > SMALLEST

    def update(self, slot: int, mask: Value, value: Operand) -> None:
        """Set a register in some lanes."""
        self.memory[slot] = mask.where(value, self.memory[slot])

    def count_step(self) -> Value:
        """Count one more step, and say which lanes have had too many."""
        self.memory[Register.STEPS] = steps = self.memory[Register.STEPS] + 1
        return steps > self.memory[Register.LAST_STEP]

    def states(self) -> Iterator[Pointer]:
        """Run the body for the record of each state."""
        for state in self.fn.range(0, self.context.numbers["n_states"]):
            yield self.memory + (state * RECORD + FIRST_STATE)

    def states_in(self, shadow: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        """The same, with the state's record in a memory of the same layout."""
        for state in self.fn.range(0, self.context.numbers["n_states"]):
            slot = state * RECORD + FIRST_STATE
            yield self.memory + slot, shadow + slot

    def is_state(self, slot: Value) -> Value:
        """Whether a variable's slot starts the record of a state."""
        return slot < self.context.numbers["n_states"] * RECORD + FIRST_STATE

    def entries(self, table: str) -> Iterator[tuple[Value, Value]]:
        """Run the body for each position and entry of a table."""
        for position in self.fn.range(0, self.context.lengths[table]):
            yield position, self.context.arrays[table][position]

    def run(self, name: str, shadow: Pointer | None = None, stage: int | None = None) -> None:
        """Run one of the model's tapes, compiled if it is, and any table that completes it.

        In a `stage`, each state's `SOLVED` is that stage's increment.
        """
        fn, context, memory = self.fn, self.context, self.memory.address
        address, second = context.numbers[f"{name}_kernel"], shadow or self.memory
        shift = fn.index(0 if stage is None else Field.INCREMENTS + stage - Field.SOLVED)
        call = address.cast("inttoptr", ADDRESS), memory, second.address, shift
        if name in context.arrays:
            one, tape = fn.index(1), context.arrays[name].address
            with fn.when(address.equals(0)):
                fn.call(self.interpreter, memory, one, one, tape, context.lengths[name])
            with fn.when(~address.equals(0)):
                fn.call(*call)
        else:
            fn.call(*call)
        if (table := f"{name}_table") in context.arrays:
            words, length = context.arrays[table].address, context.lengths[table]
            with fn.when(length > 0):
                fn.call(self._eliminator, memory, (second + shift).address, words, length)

    def work_for(self, lane: Value, row: Value) -> None:
        """Give a lane its row of inputs."""
        width = self.fn.width
        self.row.lane(lane).set(row)
        block = row // width * self.context.numbers["block_slots"]
        self._row_offset.lane(lane).set(block * width + row % width)

    def row_memory(self, lane: Value) -> Pointer:
        """The slots of the row of inputs that a lane works for."""
        first = self._rows + self._row_offset.lane(lane).get()
        return Pointer(first.address, REAL, stride=self.fn.width)

    def sources(self, lane: Value) -> Pointer:
        """The slots of its row from which a lane's `loaded` slots start."""
        segment = self.segment.lane(lane).get()
        return self.context.arrays["sources"] + segment * self.context.numbers["most_loaded"]

    def handed_over(self, lane: Value, row: Pointer) -> Iterator[tuple[Value, Pointer]]:
        """Run the body for each slot that a next period takes, and its place in the row."""
        first = self.context.arrays["ends"][self.segment.lane(lane).get()]
        with self.fn.when(first >= 0):
            for position, slot in self.entries("carried"):
                yield slot, row + (first + position)

    def aim_at(self, lane: Value, cursor: Value) -> None:
        """Make a sample time the lane's next one."""
        own = self.memory.lane(lane)
        self.cursor.lane(lane).set(cursor)
        own[Register.NEXT] = self.context.arrays["times"][cursor]
        own[Register.HORIZON] = self.context.arrays["horizons"][cursor]
        # The rows are larger than the cache, and the next step would wait for the sample's stores.
        sample = self._sample(lane, cursor)
        for position, _ in self.entries("sampled"):
            (sample + position).prefetch()
        self._errors(lane, cursor).prefetch()

    def take_sample(self, lane: Value, value_in: Callable[[Value], Value]) -> None:
        """Save a lane's sampled slots, then aim at its next time or finish."""
        cursor = self.cursor.lane(lane).get()
        sample = self._sample(lane, cursor)
        for position, slot in self.entries("sampled"):
            sample[position] = value_in(slot)
        self._sample_errors(lane, cursor)
        stop = self.context.arrays["cursors"][self.segment.lane(lane).get() + 1]
        more = cursor + 1 < stop
        own = self.memory.lane(lane)
        own[Register.OUTCOME] = more.where(RUNNING, Status.OK)
        earned = own[Register.STEP_LIMIT] * _EXTRA_STEPS_FOR_A_SAMPLE
        own[Register.LAST_STEP] = own[Register.LAST_STEP] + earned
        self.aim_at(lane, more.where(cursor + 1, cursor))

    def _sample(self, lane: Value, cursor: Value) -> Pointer:
        first = self.context.numbers["first_sample"] + cursor * self.context.lengths["sampled"]
        return self.row_memory(lane) + first

    def _errors(self, lane: Value, cursor: Value) -> Pointer:
        size = self.context.lengths["sampled_errors"] + 1
        return self.row_memory(lane) + (self.context.numbers["first_error"] + cursor * size)

    def _sample_errors(self, lane: Value, cursor: Value) -> None:
        own, errors = self.memory.lane(lane), self._errors(lane, cursor)
        size = self.fn.variable(0.0, wide=False)
        with self.fn.when(own[Register.HAS_ERROR] > 0):
            for _, slot in self.entries("sampled_errors"):
                size.set(size.get() + abs(own[slot]))
        errors[0] = size.get().is_true().as_number()
        with self.fn.when(size.get().is_true()):
            for position, slot in self.entries("sampled_errors"):
                errors[position + 1] = own[slot]
            self.row_memory(lane)[self.context.numbers["first_setting"] + Setting.HAS_ERRORS] = 1.0
