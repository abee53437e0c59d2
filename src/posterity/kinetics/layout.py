"""Where the solver keeps its working values.

A lane is one element of a SIMD vector, and follows one trajectory. A slot holds one double for each
lane. The registers come first, then a record for each state, then whatever else the model needs.
Tapes keep their temporary values in negative slots.
"""

from enum import IntEnum, auto
from typing import NamedTuple


class Register(IntEnum):
    """Slots with the same meaning for every model."""

    TIME = 0
    RTOL = auto()
    ATOL = auto()
    CANCELLATION = auto()  # a difference below this share of its terms has too few digits; or 0
    FLOOR = auto()  # ATOL; or a lower one, above which small states are under relative control
    STEP_LIMIT = auto()

    OUTCOME = auto()  # RUNNING, IDLE or a Status
    NEXT = auto()  # the time of the next sample
    HORIZON = auto()  # a step that gets this far may pass over samples
    FINAL = auto()  # the last finite time of the segment
    HANDOVER = auto()  # when the next period takes over
    STEPS = auto()  # in this segment
    LAST_STEP = auto()  # the count at which to give up

    EVENTS_DUE = auto()  # events and switches must be evaluated before the next step
    FIRED = auto()
    TIED = auto()  # conflicting events share the highest priority
    CROSSED = auto()  # a watched switch no longer has its held value
    PULSE = auto()  # an input lies far outside its values at the ends of the step
    UNDECIDED = auto()  # either of those two may hold somewhere between EARLIER and STAGE_TIME
    UNRESOLVED = auto()  # a switch or an assigned value depends on a small state
    UNCERTAIN_FLIP = auto()  # a switch has flipped by less than its states' errors
    CHATTERING = auto()  # the last step met a switch right after its start
    CLOCK = auto()  # the next time at which a clock switch flips

    STAGE_TIME = auto()
    SLOPE_WEIGHT = auto()  # of each TIME_SLOPE in this stage
    EARLIER = auto()
    STEP = auto()  # the size to try next, or 0 at the start
    IDEAL = auto()  # the size that the last step's error asked for, or 0
    GROWTH = auto()  # the most by which it may grow
    ELAPSED = auto()  # since the last discontinuity
    MOVED = auto()  # the states' relative change since then, in a solve for derivatives
    HIGHEST = auto()  # the largest size that a state has had in this segment
    HAS_ERROR = auto()  # whether a state has an ERROR
    SHIFT = auto()  # what the step adds to the diagonal of minus the Jacobian
    INVERSE_PIVOTS = auto()  # minus the sum of their squares
    POLE = auto()  # whether the step has passed a pole of a rate
    IMPRECISE = auto()  # whether a state's complement is too small for `rtol`, and grows
    FASTEST = auto()  # the largest size on the Jacobian's diagonal

    STREAM = auto()  # the bits of the random generator
    WAIT_DRAW = auto()
    PICK_DRAW = auto()
    FAULT = auto()


class SolveTolerances(NamedTuple):
    """The registers from `RTOL` on, which are the same in all lanes throughout a solve."""

    rtol: float
    atol: float
    cancellation: float
    floor: float
    step_limit: float


class Setting(IntEnum):
    """Slots of each row of inputs, from the schedule's `first_setting` on."""

    RTOL = 0
    ATOL = 1
    CANCELLATION = 2
    HAS_ERRORS = 3  # in a sample, so that `recheck` is needed
    UNRESOLVED = 4
    IMPRECISE = 5
    SUM = 6  # of the terms of a `Solve`


RUNNING, IDLE = -1.0, -2.0

LOOSEST = 100
"""Times `rtol`: the largest relative error of a step in a state that matters, however small."""
SMALLEST = 1e-295
"""The lowest floor. Below it, increments would lose digits to underflow."""


class Field(IntEnum):
    """Places in a state's record."""

    VALUE = 0
    STAGE = 1  # where the rates are evaluated
    TIME_SLOPE = 2
    PROPOSED = 3
    SCALE = 4  # what the absolute tolerance is multiplied by
    INVERSE_PIVOT = 5
    SOLVED = 6  # is added to the rates and solved for; in a stage, it stands for that increment
    INCREMENTS = 7  # one for each stage
    # The rest are seldom touched.
    PEAK = 15  # the largest size in the segment, while a steady state is sought
    ERROR = 16  # what small states' local errors have added up to in this one
    RECOVERED = 17  # whether that has just become negligible
    LOW = 18  # the range in a part of the step; before that, the magnitude of the rate
    HIGH = 19


FIRST_STATE = len(Register)
RECORD = (Field.HIGH + 1) | 1
"""Odd, so that one field of all the states is spread over all the sets of a cache."""


def state_slot(state: int, field: int = Field.VALUE) -> int:
    """The slot for one field of a state."""
    return FIRST_STATE + RECORD * state + field
