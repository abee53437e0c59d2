"""Where the solver keeps its working values.

A slot holds one double for each lane. The registers come first, then a record for each state,
then whatever else the model needs. Tapes keep their temporary values in negative slots.
"""

from enum import IntEnum, auto


class Register(IntEnum):
    """Slots with the same meaning for every model."""

    TIME = 0
    RTOL = auto()
    ATOL = auto()
    STEP_LIMIT = auto()

    OUTCOME = auto()  # RUNNING, IDLE or a Status
    NEXT = auto()  # the time of the next sample
    HORIZON = auto()  # a step that gets this far may pass over samples
    FINAL = auto()  # the last finite time of the segment
    HANDOVER = auto()  # when the next period takes over
    STEPS = auto()  # in this segment
    LAST_STEP = auto()  # the count at which to give up

    UNSETTLED = auto()  # events and switches are to be looked at
    FIRED = auto()
    TIED = auto()  # among rival events of the highest priority
    CROSSED = auto()  # a watched switch no longer has its held value
    CLOCK = auto()  # the next time at which a clock switch flips

    STAGE_TIME = auto()
    STEP = auto()  # the size to try next, or 0 at the start
    GROWTH = auto()  # the most by which it may grow
    ELAPSED = auto()  # since the last discontinuity
    PEAK = auto()  # the largest size that a state has had in this segment
    SHIFT = auto()  # what the step adds to the diagonal of minus the Jacobian
    INVERSE_PIVOTS = auto()  # minus the sum of their squares
    FASTEST = auto()  # the largest size on the Jacobian's diagonal

    STREAM = auto()  # the bits of the random generator
    WAIT_DRAW = auto()
    PICK_DRAW = auto()
    FAULT = auto()


RUNNING, IDLE = -1.0, -2.0


class Field(IntEnum):
    """Places in a state's record."""

    VALUE = 0
    STAGE = 1  # where the rates are evaluated
    SOLVED = 2  # is added to the rates, and then replaced by the linear system's solution
    TIME_SLOPE = 3
    PROPOSED = 4
    SCALE = 5  # what the absolute tolerance is multiplied by
    INCREMENTS = 6  # one for each stage


FIRST_STATE = len(Register)
RECORD = Field.INCREMENTS + 8


def state_slot(state: int, field: int = Field.VALUE) -> int:
    """The slot for one field of a state."""
    return FIRST_STATE + RECORD * state + field
