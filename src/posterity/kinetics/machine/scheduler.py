"""The loop that hands segments to lanes, runs events, takes samples and steps.

It is the same for every model, so it is compiled once for each CPU, lane count and method.
"""

import math
from collections.abc import Callable
from typing import Protocol

from posterity.kinetics.layout import IDLE, RUNNING, Register
from posterity.kinetics.machine.context import ArgumentLayout
from posterity.kinetics.machine.interpreter import write_recheck
from posterity.kinetics.machine.ir import ADDRESS, INT, CodeModule, Function, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.machine.results import write_copier
from posterity.kinetics.machine.trajectories import Kind, Trajectories
from posterity.kinetics.status import Status

STATUS_BITS = 4
NO_FAILURE = 1 << 62
"""A row's failure is kept as `segment << STATUS_BITS | status`; the smallest is reported."""

_MOST_EVENTS_AT_ONCE = 10_000


class Stepper(Protocol):
    """A way to move all lanes forward."""

    def __init__(self, lanes: Lanes, record: Trajectories) -> None: ...

    def start(self, lane: Value, seed: Pointer) -> None:
        """Prepare one lane for a new segment. There is a seed only if the method needs one."""

    def advance(self) -> None:
        """Try one step in every lane, no further than the clock and the final time."""


def write_scheduler(width: int, method: type[Stepper]) -> CodeModule:
    """A module with `solve`, `interpret`, `recheck` and `copy_out`.

    `solve(context, slots, row_slots, failures, seeds, record, rows, first_segment, stop_segment)`
    """
    module = CodeModule(width)
    scheduler = _Scheduler(Function(module, "solve", [ADDRESS] * 6 + [INT] * 3), method)
    scheduler.write()
    write_recheck(scheduler.lanes.interpreter)
    write_copier(module, inward=False)
    return module


class Tasks:
    """Each segment of a level, for each row that has not failed, or with `goes_on` for all."""

    def __init__(
        self, lanes: Lanes, failures: Pointer, rows: Value, first: Value, stop: Value
    ) -> None:
        self._lanes, self._failures, self._rows, self._stop = lanes, failures, rows, stop
        self._row = lanes.fn.variable(0, INT, wide=False)
        self._segment = lanes.fn.variable(first, INT, wide=False)

    def hand_out(self, start: Callable[[Value], None]) -> None:
        """Give each idle lane the next task, if there is one, and `start` it."""
        lanes, fn = self._lanes, self._lanes.fn
        with fn.when(self._segment.get() < self._stop):
            for lane in fn.lanes_of(~lanes.running()):
                with fn.loop() as (again, end):
                    row, segment = self._row.get(), self._segment.get()
                    fn.jump_if(segment >= self._stop, end)
                    wraps = (row + 1).equals(self._rows)
                    self._row.set(wraps.where(0, row + 1))
                    self._segment.set(wraps.where(segment + 1, segment))
                    stops = lanes.context.numbers["goes_on"].equals(0)
                    fn.jump_if((self._failures[row] < NO_FAILURE) & stops, again)
                    lanes.work_for(lane, row)
                    lanes.segment.lane(lane).set(segment)
                    start(lane)
                    fn.jump_if(lanes.memory.lane(lane)[Register.OUTCOME].equals(RUNNING), end)


class _Scheduler:
    def __init__(self, fn: Function, method: type[Stepper]) -> None:
        context, slots, row_slots, failures, seeds, record, *tasks = fn.parameters
        self.fn = fn
        self.lanes = Lanes(fn, context, slots, row_slots, ArgumentLayout())
        self.record = Trajectories(self.lanes, record)
        self.method = method(self.lanes, self.record)
        self.failures, self.seeds = Pointer(failures, INT), Pointer(seeds, INT)
        self.tasks = Tasks(self.lanes, self.failures, *tasks)

    def write(self) -> None:
        fn, lanes, memory = self.fn, self.lanes, self.lanes.memory
        memory[Register.OUTCOME] = IDLE
        with fn.loop() as (again, end):
            # A period that hands over leaves the events of that moment to the next one.
            handing_over = lanes.running() & (memory[Register.TIME] >= memory[Register.HANDOVER])
            lanes.update(Register.OUTCOME, handing_over, Status.OK)
            self.record.add(memory[Register.OUTCOME] >= 0, Kind.END)
            for lane in fn.lanes_of(memory[Register.OUTCOME] >= 0):
                self._finish_segment(lane)
            self.tasks.hand_out(self._load)
            fn.jump_if(~lanes.running().any(), end)
            self._run_events()
            self._take_due_samples()
            fn.jump_if((memory[Register.OUTCOME] >= 0).any(), again)
            fn.jump_if(self._pass_clock_edges().any(), again)
            self.method.advance()

    def _finish_segment(self, lane: Value) -> None:
        lanes, own = self.lanes, self.lanes.memory.lane(lane)
        segment = lanes.segment.lane(lane).get()
        status = own[Register.OUTCOME].cast("fptosi", INT)
        with self.fn.when(status > Status.OK):
            failure = self.failures + lanes.row.lane(lane).get()
            failure.set(failure.get().at_most(segment << STATUS_BITS | status))
        lanes.row_memory(lane)[lanes.context.numbers["first_count"] + segment] = own[Register.STEPS]
        for slot, end in lanes.handed_over(lane, lanes.row_memory(lane)):
            end.set((status > Status.OK).where(math.nan, own[slot]))
        own[Register.OUTCOME] = IDLE

    def _load(self, lane: Value) -> None:
        lanes, own, arrays = self.lanes, self.lanes.memory.lane(lane), self.lanes.context.arrays
        row, segment = lanes.row.lane(lane).get(), lanes.segment.lane(lane).get()
        values, sources = lanes.row_memory(lane), lanes.sources(lane)
        for position, slot in lanes.entries("loaded"):
            own[slot] = values[sources[position]]
        own[Register.TIME] = arrays["starts"][segment]
        own[Register.HANDOVER] = arrays["handovers"][segment]
        own[Register.FINAL] = arrays["finals"][segment]
        own[Register.OUTCOME] = RUNNING
        own[Register.EVENTS_DUE], own[Register.STEPS] = 1.0, 0.0
        own[Register.LAST_STEP] = own[Register.STEP_LIMIT]
        lanes.aim_at(lane, arrays["cursors"][segment])
        self.method.start(lane, self.seeds + row)

    def _run_events(self) -> None:
        fn, lanes, memory = self.fn, self.lanes, self.lanes.memory
        events_due = lanes.running() & (memory[Register.EVENTS_DUE] > 0)
        with fn.when(events_due):
            can_move = lanes.context.numbers["has_crossings"] > 0
            crossing = events_due & (memory[Register.STEPS] > 0) & can_move
            self.record.add(crossing, Kind.ENTER)
            with fn.when(lanes.context.lengths["fire"] > 0):
                settled = fn.label()
                for count in fn.range(0, _MOST_EVENTS_AT_ONCE):
                    self.record.add(
                        events_due & ((memory[Register.FIRED] > 0) | count.equals(0)), Kind.FIRE
                    )
                    lanes.run("fire")
                    tied = events_due & (memory[Register.TIED] > 0)
                    lanes.update(Register.OUTCOME, tied, Status.RANDOM_EVENT_ORDER)
                    has_error = events_due & (memory[Register.UNRESOLVED] > 0) & lanes.can_repeat()
                    lanes.update(Register.OUTCOME, has_error, Status.UNRESOLVED)
                    fn.jump_if(~(events_due & (memory[Register.FIRED] > 0)).any(), settled)
                endless = events_due & (memory[Register.FIRED] > 0)
                lanes.update(Register.OUTCOME, endless, Status.ENDLESS_EVENTS)
                fn.place(settled)
            self.record.add(events_due, Kind.REFRESH)
            lanes.run("refresh")
            self.record.add(crossing, Kind.LEAVE)
            memory[Register.EVENTS_DUE] = 0.0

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
            lanes.update(Register.EVENTS_DUE, on_edge, 1.0)
        return on_edge
