"""The loop that hands segments to lanes, settles events, takes samples and steps.

It is the same for every model, so it is compiled once for each CPU, lane count and method.
"""

from typing import Protocol

from posterity.kinetics.layout import IDLE, RUNNING, Register
from posterity.kinetics.machine.ir import ADDRESS, INT, Function, Module, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.status import Status

STATUS_BITS = 4
NO_FAILURE = 1 << 62
"""A row's failure is kept as `segment << STATUS_BITS | status`; the smallest is reported."""

_MOST_EVENTS_AT_ONCE = 10_000


class Method(Protocol):
    """A way to move all lanes forward."""

    def __init__(self, lanes: Lanes) -> None: ...

    def start(self, lane: Value, seed: Value) -> None:
        """Prepare one lane for a new segment."""

    def advance(self) -> None:
        """Try one step in every lane, no further than the clock and the final time."""


def write_scheduler(width: int, method: type[Method]) -> Module:
    """A module with `solve` and `interpret`.

    `solve(context, slots, row_slots, failures, seeds, rows, first_segment, stop_segment)`
    """
    module = Module(width)
    scheduler = _Scheduler(Function(module, "solve", [ADDRESS] * 5 + [INT] * 3), method)
    scheduler.write()
    return module


class _Scheduler:
    def __init__(self, fn: Function, method: type[Method]) -> None:
        context, slots, row_slots, failures, seeds, self.rows, first, self.stop = fn.parameters
        self.fn = fn
        self.lanes = Lanes(fn, context, slots, row_slots)
        self.method = method(self.lanes)
        self.failures, self.seeds = Pointer(failures, INT), Pointer(seeds, INT)
        self.next_row = fn.variable(0, INT, wide=False)
        self.next_segment = fn.variable(first, INT, wide=False)

    def write(self) -> None:
        fn, lanes, memory = self.fn, self.lanes, self.lanes.memory
        memory[Register.OUTCOME] = IDLE
        with fn.loop() as (again, end):
            # A period that hands over leaves the events of that moment to the next one.
            handing_over = lanes.running() & (memory[Register.TIME] >= memory[Register.HANDOVER])
            lanes.update(Register.OUTCOME, handing_over, Status.OK)
            for lane in fn.lanes_of(memory[Register.OUTCOME] >= 0):
                self._retire(lane)
            with fn.when(self.next_segment.get() < self.stop):
                for lane in fn.lanes_of(~lanes.running()):
                    self._refill(lane)
            fn.jump_if(~lanes.running().any(), end)
            self._settle()
            self._take_due_samples()
            fn.jump_if((memory[Register.OUTCOME] >= 0).any(), again)
            fn.jump_if(self._pass_clock_edges().any(), again)
            self.method.advance()

    def _retire(self, lane: Value) -> None:
        lanes, own = self.lanes, self.lanes.memory.lane(lane)
        segment = lanes.segment.lane(lane).get()
        status = own[Register.OUTCOME].cast("fptosi", INT)
        with self.fn.when(status > Status.OK):
            failure = self.failures + lanes.row.lane(lane).get()
            failure.set(failure.get().at_most(segment << STATUS_BITS | status))
        lanes.row_memory(lane)[lanes.context.numbers["first_count"] + segment] = own[Register.STEPS]
        first = lanes.context.arrays["ends"][segment]
        with self.fn.when(first >= 0):
            end = lanes.row_memory(lane) + first
            for position, slot in lanes.entries("carried"):
                end[position] = own[slot]
        own[Register.OUTCOME] = IDLE

    def _refill(self, lane: Value) -> None:
        """Give the lane the next task whose row has not failed, if there is one."""
        fn = self.fn
        with fn.loop() as (again, end):
            row, segment = self.next_row.get(), self.next_segment.get()
            fn.jump_if(segment >= self.stop, end)
            wraps = (row + 1).equals(self.rows)
            self.next_row.set(wraps.where(0, row + 1))
            self.next_segment.set(wraps.where(segment + 1, segment))
            fn.jump_if(self.failures[row] < NO_FAILURE, again)
            self._load(lane, row, segment)
            fn.jump_if(self.lanes.memory.lane(lane)[Register.OUTCOME].equals(RUNNING), end)

    def _load(self, lane: Value, row: Value, segment: Value) -> None:
        lanes, own, arrays = self.lanes, self.lanes.memory.lane(lane), self.lanes.context.arrays
        lanes.work_for(lane, row)
        lanes.segment.lane(lane).set(segment)
        values = lanes.row_memory(lane)
        sources = arrays["sources"] + segment * lanes.context.lengths["loaded"]
        for position, slot in lanes.entries("loaded"):
            own[slot] = values[sources[position]]
        own[Register.TIME] = arrays["starts"][segment]
        own[Register.HANDOVER] = arrays["handovers"][segment]
        own[Register.FINAL] = arrays["finals"][segment]
        own[Register.OUTCOME] = RUNNING
        own[Register.UNSETTLED], own[Register.STEPS] = 1.0, 0.0
        own[Register.LAST_STEP] = own[Register.STEP_LIMIT]
        lanes.aim_at(lane, arrays["cursors"][segment])
        self.method.start(lane, self.seeds[row])

    def _settle(self) -> None:
        fn, lanes, memory = self.fn, self.lanes, self.lanes.memory
        unsettled = lanes.running() & (memory[Register.UNSETTLED] > 0)
        with fn.when(unsettled):
            with fn.when(lanes.context.lengths["fire"] > 0):
                settled = fn.label()
                for _ in fn.range(0, _MOST_EVENTS_AT_ONCE):
                    lanes.run("fire")
                    tied = unsettled & (memory[Register.TIED] > 0)
                    lanes.update(Register.OUTCOME, tied, Status.RANDOM_EVENT_ORDER)
                    spoilt = unsettled & (memory[Register.UNRESOLVED] > 0) & lanes.can_repeat()
                    lanes.update(Register.OUTCOME, spoilt, Status.UNRESOLVED)
                    fn.jump_if(~(unsettled & (memory[Register.FIRED] > 0)).any(), settled)
                endless = unsettled & (memory[Register.FIRED] > 0)
                lanes.update(Register.OUTCOME, endless, Status.ENDLESS_EVENTS)
                fn.place(settled)
            lanes.run("refresh")
            memory[Register.UNSETTLED] = 0.0

    def _take_due_samples(self) -> None:
        lanes, memory = self.lanes, self.lanes.memory
        due = lanes.running() & (memory[Register.NEXT] <= memory[Register.TIME])
        for lane in self.fn.lanes_of(due):
            lanes.take_sample(lane, memory.lane(lane).__getitem__)

    def _pass_clock_edges(self) -> Value:
        """`time > 1` is false at 1 and true for the step after it: move on to the next double."""
        lanes, time = self.lanes, self.lanes.memory[Register.TIME]
        on_edge = lanes.running() & (lanes.memory[Register.CLOCK] <= time)
        with self.fn.when(on_edge):
            later = time + (abs(time) * (1.01 * 2.0**-53)).at_least(1e-300)
            lanes.update(Register.TIME, on_edge, later)
            lanes.update(Register.UNSETTLED, on_edge, 1.0)
        return on_edge
