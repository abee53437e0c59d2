"""How a solve ended."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome for one vector of inputs. Anything but `OK` leaves a row of NaN."""

    OK = 0
    NOT_FINITE = 1
    BLOW_UP = 2
    STEP_TOO_SMALL = 3
    TOO_MANY_STEPS = 4
    NO_STEADY_STATE = 5
    ENDLESS_EVENTS = 6
    BAD_PROPENSITY = 7
    RANDOM_EVENT_ORDER = 8
    UNRESOLVED = 9
    """Never reported: the solver repeats such a row under relative error control."""
    IMPRECISE = 10
    """Nor is this: it repeats the row at a tighter `rtol`."""

    @property
    def is_limit(self) -> bool:
        """Whether the model may well have a solution, which the solver could not find."""
        return self not in (Status.OK, Status.NOT_FINITE, Status.BLOW_UP, Status.BAD_PROPENSITY)

    @property
    def reason(self) -> str:
        """What went wrong, in words."""
        return _REASONS[self]


_REASONS = {
    Status.OK: "solved",
    Status.NOT_FINITE: "a state or a rate was not a finite number",
    Status.BLOW_UP: "the solution grew without bound",
    Status.STEP_TOO_SMALL: "the step size fell to nothing",
    Status.TOO_MANY_STEPS: "the limit on steps was reached",
    Status.NO_STEADY_STATE: "no steady state was reached",
    Status.ENDLESS_EVENTS: "events or switches set each other off without end",
    Status.BAD_PROPENSITY: "a propensity was negative",
    Status.RANDOM_EVENT_ORDER: "rival events tied in priority: random order is not supported",
    Status.UNRESOLVED: "a state that matters fell below the absolute tolerance",
    Status.IMPRECISE: "a difference that matters fell below the relative tolerance",
}
