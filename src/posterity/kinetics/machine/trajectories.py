"""The record of a solve, from which `derivatives/` repeats its steps.

Each segment leaves a doubly linked list of entries in one array of doubles. A step's entry holds
the states at its start. Any other holds all the lane's `variables`, just before the tape that its
kind names. The samples between two entries' cursors were taken after the first of them.
"""

from enum import IntEnum

from posterity.kinetics.layout import FIRST_STATE, RECORD, Register
from posterity.kinetics.machine.ir import ADDRESS, INT, REAL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes


class Kind(IntEnum):
    """What an entry stands for."""

    STEP = 0
    ENTER = 1
    FIRE = 2
    REFRESH = 3
    LEAVE = 4
    END = 5


class Head(IntEnum):
    """The first doubles of an entry. The last three are for steps."""

    PREVIOUS = 0
    NEXT = 1
    KIND = 2
    CURSOR = 3
    TIME = 4
    SIZE = 5
    FRACTION = 6  # of the step that was kept
    END = 7


class Word(IntEnum):
    """The integers that describe a record."""

    CAPACITY = 0
    USED = 1  # past the capacity, the record is void and this is what it needs
    ENTRIES = 2  # their address
    ENDS = 3  # the address of each row's and segment's first and last entry
    SEGMENTS = 4


class Trajectories:
    """A record, in machine code. A null address means that none is kept."""

    def __init__(self, lanes: Lanes, address: Value) -> None:
        self.lanes, self.fn = lanes, lanes.fn
        self.is_kept = ~address.cast("ptrtoint", INT).equals(0)
        self._words = Pointer(address, INT)
        self.position = lanes.fn.variable(-1, INT)
        """Of each lane's entry at hand."""

    def entry(self, position: Value) -> Pointer:
        return Pointer(self._words[Word.ENTRIES].cast("inttoptr", ADDRESS), REAL) + position

    def ends(self, lane: Value) -> Pointer:
        """The positions of the first and the last entry of a lane's segment."""
        row, segment = self.lanes.row.lane(lane).get(), self.lanes.segment.lane(lane).get()
        table = Pointer(self._words[Word.ENDS].cast("inttoptr", ADDRESS), INT)
        return table + (row * self._words[Word.SEGMENTS] + segment) * 2

    def add_steps(self, mask: Value, h: Value, fraction: Value, end: Value) -> None:
        """Note the step that these lanes are about to keep."""
        count = self.lanes.context.numbers["n_states"]
        with self.fn.when(self.is_kept):
            for lane in self.fn.lanes_of(mask):
                entry, own = self._append(lane, Kind.STEP, count), self.lanes.memory.lane(lane)
                for place, value in ((Head.SIZE, h), (Head.FRACTION, fraction), (Head.END, end)):
                    entry[place] = value[lane]
                for state in self.fn.range(0, count):
                    entry[state + len(Head)] = own[state * RECORD + FIRST_STATE]

    def add(self, mask: Value, kind: Kind) -> None:
        """Note all the variables of these lanes."""
        lanes = self.lanes
        with self.fn.when(self.is_kept):
            for lane in self.fn.lanes_of(mask):
                entry = self._append(lane, kind, lanes.context.lengths["variables"])
                for place, slot in lanes.entries("variables"):
                    entry[place + len(Head)] = lanes.memory.lane(lane)[slot]
                if kind == Kind.END:
                    stop = lanes.context.arrays["cursors"][lanes.segment.lane(lane).get() + 1]
                    entry[Head.CURSOR] = stop.cast("sitofp", REAL)
                    self.ends(lane)[1] = self.position.lane(lane).get()
                    self.position.lane(lane).set(-1)

    def _append(self, lane: Value, kind: Kind, count: Value) -> Pointer:
        words, previous = self._words, self.position.lane(lane).get()
        start = words[Word.USED]
        words[Word.USED] = stop = start + count + len(Head)
        position = (stop > words[Word.CAPACITY]).where(0, start)
        self.position.lane(lane).set(position)
        with self.fn.when(previous < 0):
            self.ends(lane)[0] = position
        with self.fn.when(previous >= 0):
            self.entry(previous)[Head.NEXT] = position.cast("sitofp", REAL)
        entry = self.entry(position)
        entry[Head.PREVIOUS], entry[Head.KIND] = previous.cast("sitofp", REAL), kind
        entry[Head.CURSOR] = self.lanes.cursor.lane(lane).get().cast("sitofp", REAL)
        entry[Head.TIME] = self.lanes.memory.lane(lane)[Register.TIME]
        return entry
