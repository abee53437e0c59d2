"""The lane loop that walks through recorded segments, forward or backward.

`replay(context, slots, shadows, row_shadows, failures, record, rows, first_segment, stop_segment,
directions)`. It is the same for every model. Each direction has a shadow of the lanes and one of
the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from posterity.kinetics.derivatives import sweeps
from posterity.kinetics.layout import FIRST_STATE, IDLE, RECORD, RUNNING, Register
from posterity.kinetics.machine.context import ArgumentLayout
from posterity.kinetics.machine.ir import ADDRESS, INT, INT32, CodeModule, Function, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.machine.results import write_copier
from posterity.kinetics.machine.scheduler import Tasks
from posterity.kinetics.machine.trajectories import Head, Kind, Trajectories

TAPES = {Kind.ENTER: "enter", Kind.FIRE: "fire", Kind.REFRESH: "refresh", Kind.LEAVE: "leave"}


def layout(kernels: tuple[str, ...]) -> ArgumentLayout:
    """What a replay is given beside the context of a solve."""
    return ArgumentLayout(
        arrays=dict.fromkeys(
            ("crossing", "enter", "leave", *(f"{k}_table" for k in kernels)), INT32
        ),
        numbers=(
            "crossing_kernel",
            "shadow_slots",
            "partials_slot",
            *(f"{k}_kernel" for k in kernels),
        ),
    )


class Replay(ABC):
    """What the forward and the backward pass share."""

    backward: ClassVar[bool]
    kernels: ClassVar[tuple[str, ...]]

    def __init__(self, module: CodeModule) -> None:
        self.fn = fn = Function(module, "replay", [ADDRESS] * 6 + [INT] * 4)
        context, slots, shadows, row_shadows, failures, record = fn.parameters[:6]
        self._rows, first, stop, self._directions = fn.parameters[6:]
        self.lanes = lanes = Lanes(fn, context, slots, row_shadows, layout(self.kernels))
        self.memory, self._shadows = lanes.memory, Pointer(shadows, lanes.memory.kind, wide=True)
        self._record = Trajectories(lanes, record)
        self._tasks = Tasks(lanes, Pointer(failures, INT), self._rows, first, stop)
        self._linearise = sweeps.write_linearise(module)
        self._sweep = (sweeps.write_pull if self.backward else sweeps.write_push)(module)
        self._kind = fn.variable(0.0)
        self.h, self.fraction, self.end = (fn.variable(1.0) for _ in range(3))
        self._stop = fn.variable(0, INT)

    @classmethod
    def module(cls, width: int) -> CodeModule:
        module = CodeModule(width)
        cls(module)._write()
        if cls.backward:
            write_copier(module, inward=True)
        return module

    @abstractmethod
    def begin(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        """Seed one lane's shadow, which is zero, from its row's."""

    @abstractmethod
    def finish(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        """Hand one lane's shadow back to its row."""

    @abstractmethod
    def step(self) -> None:
        """Differentiate the step, and its samples, in every lane."""

    @abstractmethod
    def sample(self, shadow: Pointer, sample: Pointer) -> None:
        """Differentiate the copying of one slot to a sample."""

    def directions(self, only_moving: bool = True) -> Iterator[tuple[Value, Pointer]]:
        """Run the body for each direction and its shadow, unless that is zero in all lanes."""
        for direction in self.fn.range(0, self._directions):
            shadow = self._shadows + direction * self.lanes.context.numbers["shadow_slots"]
            moving = self.lanes.running() & (shadow[Register.STEPS] > 0)
            with self.fn.when(moving if only_moving else self._directions > 0):
                yield direction, shadow

    def row(self, lane: Value, direction: Value) -> Pointer:
        """One direction's shadow of the row that a lane works for."""
        blocks = (self._rows + (self.fn.width - 1)) // self.fn.width
        distance = blocks * self.lanes.context.numbers["block_slots"]
        return self.lanes.row_memory(lane) + direction * distance

    def has_samples(self, mask: Value) -> Iterator[Value]:
        """Run the body for each of these lanes whose entry has samples."""
        return self.fn.lanes_of(mask & (self.lanes.cursor.get() < self._stop.get()))

    def cursors(self, lane: Value) -> Iterator[Value]:
        """Run the body for each sample of a lane's entry."""
        return self.fn.range(self.lanes.cursor.lane(lane).get(), self._stop.lane(lane).get())

    def sampled(self, row: Pointer, cursor: Value) -> Iterator[tuple[Value, Pointer]]:
        """Run the body for each sampled slot, and its place in a row's sample."""
        context = self.lanes.context
        first = row + (context.numbers["first_sample"] + cursor * context.lengths["sampled"])
        for position, slot in self.lanes.entries("sampled"):
            yield slot, first + position

    def _write(self) -> None:
        fn, lanes = self.fn, self.lanes
        self.memory[Register.OUTCOME] = IDLE
        with fn.loop() as (_, end):
            self._tasks.hand_out(self._start)
            fn.jump_if(~lanes.running().any(), end)
            between = lanes.running() & (self._kind.get() > Kind.STEP)
            with fn.when(between):
                self._between_steps(between)
            # Steps wait until every lane has one, so that they need no mask.
            with fn.when(~between.any()):
                self.step()
            moving = between.any().where(between, lanes.running())
            for lane in fn.lanes_of(moving):
                self._move_on(lane)

    def _start(self, lane: Value) -> None:
        self.memory.lane(lane)[Register.OUTCOME] = RUNNING
        for direction, shadow in self.directions(only_moving=False):
            own = shadow.lane(lane)
            own[Register.TIME] = 0.0
            for _, slot in self.lanes.entries("variables"):
                own[slot] = 0.0
            self.begin(lane, own, self.row(lane, direction))
        self._load(lane, self._record.ends(lane)[int(self.backward)])

    def _move_on(self, lane: Value) -> None:
        entry = self._record.entry(self._record.position.lane(lane).get())
        is_last = entry[Head.PREVIOUS] < 0 if self.backward else entry[Head.KIND].equals(Kind.END)
        with self.fn.when(is_last):
            for direction, shadow in self.directions(only_moving=False):
                self.finish(lane, shadow.lane(lane), self.row(lane, direction))
            self.memory.lane(lane)[Register.OUTCOME] = IDLE
        with self.fn.when(~is_last):
            self._load(lane, self._link(entry))

    def _link(self, entry: Pointer) -> Value:
        return entry[Head.PREVIOUS if self.backward else Head.NEXT].cast("fptosi", INT)

    def _load(self, lane: Value, position: Value) -> None:
        fn, lanes, own = self.fn, self.lanes, self.memory.lane(lane)
        entry = self._record.entry(position)
        self._record.position.lane(lane).set(position)
        self._kind.lane(lane).set(kind := entry[Head.KIND])
        after = kind.equals(Kind.END).where(position, entry[Head.NEXT].cast("fptosi", INT))
        lanes.cursor.lane(lane).set(entry[Head.CURSOR].cast("fptosi", INT))
        self._stop.lane(lane).set(self._record.entry(after)[Head.CURSOR].cast("fptosi", INT))
        with fn.when(kind.equals(Kind.STEP)):
            own[Register.TIME] = entry[Head.TIME]
            for variable, place in (
                (self.h, Head.SIZE),
                (self.fraction, Head.FRACTION),
                (self.end, Head.END),
            ):
                variable.lane(lane).set(entry[place])
            for state in fn.range(0, lanes.context.numbers["n_states"]):
                own[state * RECORD + FIRST_STATE] = entry[state + len(Head)]
            # A record is far larger than the cache, and the lanes' entries lie interleaved.
            coming = self._record.entry(self._link(entry))
            for line in fn.range(0, (lanes.context.numbers["n_states"] + len(Head)) // 8 + 2):
                (coming + line * 8).prefetch()
        with fn.when(kind > Kind.STEP):
            self._restore(lane)

    def _restore(self, lane: Value) -> None:
        entry, own = (
            self._record.entry(self._record.position.lane(lane).get()),
            self.memory.lane(lane),
        )
        own[Register.TIME] = entry[Head.TIME]
        for place, slot in self.lanes.entries("variables"):
            own[slot] = entry[place + len(Head)]

    def _between_steps(self, mask: Value) -> None:
        if self.backward:
            self._samples_between(mask)
        for kind, name in TAPES.items():
            own = mask & self._kind.get().equals(kind)
            with self.fn.when(own):
                self.memory[Register.EVENTS_DUE] = own.as_number()
                if kind in (Kind.ENTER, Kind.LEAVE):
                    self.lanes.run("crossing")
                self._run_sweep(self._linearise, self.memory, name)
                for _, shadow in self.directions():
                    self._run_sweep(self._sweep, shadow, name)
                # The steps before this entry had the values that it started from.
                for lane in self.fn.lanes_of(own) if self.backward else ():
                    self._restore(lane)
        if not self.backward:
            self._samples_between(mask)

    def _samples_between(self, mask: Value) -> None:
        for direction, shadow in self.directions():
            for lane in self.has_samples(mask):
                for cursor in self.cursors(lane):
                    for slot, sample in self.sampled(self.row(lane, direction), cursor):
                        self.sample(shadow.lane(lane) + slot, sample)

    def _run_sweep(self, sweep: Function, memory: Pointer, name: str) -> None:
        context, one = self.lanes.context, self.fn.index(1)
        tape, length = context.arrays[name].address, context.lengths[name]
        partials = (self.memory + context.numbers["partials_slot"]).address
        mask = (self.memory + Register.EVENTS_DUE).address
        self.fn.call(sweep, memory.address, one, one, tape, length, partials, mask)
