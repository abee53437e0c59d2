"""A model with its experiments as plain arrays, the same on every CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from posterity.kinetics.layout import Register
from posterity.kinetics.tape import COLUMNS, slots_read

STEP_TAPES = ("stage", "factor", "screen", "substitute", "guards")
"""Always compiled."""
EVENT_TAPES = ("fire", "refresh", "watch")
"""They must agree to the last bit on whether a switch has flipped, so they are never fused."""
SOLVE_TAPES = (*STEP_TAPES, *EVENT_TAPES, "rounding")
TAPES = (*SOLVE_TAPES, "rates", "crossing", "enter", "leave")


def _empty_tape() -> np.ndarray:
    return np.zeros((0, COLUMNS), np.int32)


def _empty_table() -> np.ndarray:
    return np.zeros(0, np.int32)


@dataclass(frozen=True)
class Dynamics:
    """What a lane does to follow one trajectory. Slots are those of `layout`."""

    stochastic: bool
    n_states: int
    n_counted: int  # in the mean error of a step, which includes the states that stay at zero
    n_slots: int
    loaded: np.ndarray  # slots filled at the start of a segment
    variables: np.ndarray  # those, and all that `refresh` computes from them
    sampled: np.ndarray  # slots saved at each sample time
    sampled_errors: np.ndarray  # and after them, unless they are all zero
    carried: np.ndarray  # slots saved at the end, for the next period
    watched: np.ndarray  # records of the states that `screen` and `watch` read
    fire: np.ndarray  # tape: execute at most one event
    refresh: np.ndarray  # tape: switches, the clock, and the constants that depend on them
    watch: np.ndarray  # tape: has a switch been crossed, or a pulse passed over?
    stage: np.ndarray  # compiled tape: one Rosenbrock stage, or one jump
    factor: np.ndarray = field(default_factory=_empty_tape)  # compiled tape: factors, first rates
    screen: np.ndarray = field(default_factory=_empty_tape)  # compiled tape: is `watch` needed?
    guards: np.ndarray = field(default_factory=_empty_tape)  # compiled tape: poles, complements
    rounding: np.ndarray = field(default_factory=_empty_tape)  # tape: the rates' magnitudes
    substitute: np.ndarray = field(default_factory=_empty_tape)  # compiled tape: a solve alone
    is_split: bool = False  # whether `stage` leaves its solve to `substitute`
    # The parts of the compiled tapes that are too long to compile, as elimination tables.
    factor_table: np.ndarray = field(default_factory=_empty_table)
    substitute_table: np.ndarray = field(default_factory=_empty_table)
    # For derivatives alone.
    rates: np.ndarray = field(default_factory=_empty_tape)  # tape: `stage` without its solve
    pattern: np.ndarray = field(default_factory=_empty_table)  # the Jacobian's rows and columns
    factors: np.ndarray = field(default_factory=_empty_table)  # the slots of its factors
    crossing: np.ndarray = field(default_factory=_empty_tape)  # the tapes of `lowering.crossings`
    enter: np.ndarray = field(default_factory=_empty_tape)
    leave: np.ndarray = field(default_factory=_empty_tape)

    @property
    def busy_slots(self) -> int:
        """About how many slots each step touches."""
        return (
            len(slots_read([self.stage, self.factor, self.substitute]))
            + 12 * self.n_states
            + len(Register)
        )

    @property
    def step_operations(self) -> int:
        """About how many vector operations one step or jump takes."""
        stage = len(self.stage) + self.is_split * (
            len(self.substitute) + len(self.substitute_table)
        )
        if self.stochastic:
            return stage + 100
        once = len(self.factor) + len(self.factor_table) + len(self.screen)
        return 8 * (stage + 12 * self.n_states + 20) + once


@dataclass(frozen=True)
class Schedule:
    """The segments to be solved for each vector of inputs, and how results are read from them.

    Slots are those of that vector's own memory, which starts with the inputs. Segments are sorted
    into levels, each of which needs only the levels before it, and has one `Dynamics`.
    """

    inputs: np.ndarray
    n_slots: int
    results: np.ndarray  # (readings, formulas) slots, which `readout` fills
    level_segments: np.ndarray  # where each level starts among the segments
    level_tapes: np.ndarray  # and in `prepare`
    level_variants: np.ndarray  # which of the dynamics solve it
    prepare: np.ndarray  # tape: the segments' start values
    readout: np.ndarray  # tape: the readings
    recheck: np.ndarray  # tape: do the errors of small states move a reading?
    recheck_parts: np.ndarray  # for each sample's part of it, its flag's slot and its length
    starts: np.ndarray
    handovers: np.ndarray
    finals: np.ndarray
    sources: np.ndarray  # (segments, most loaded) slots of the start values
    ends: np.ndarray  # the first slot for a segment's carried values, or -1
    cursors: np.ndarray  # where each segment starts in `times`
    times: np.ndarray
    horizons: np.ndarray
    first_setting: int  # slot; the `Setting`s of the row
    carries_errors: bool  # whether segments are given their states' errors
    first_count: int  # slot; each segment leaves its count of steps
    first_sample: int  # slot; the samples follow in the order of `times`
    first_error: int  # slot; likewise their errors, each set after a flag for whether it is there

    @property
    def prepares(self) -> list[np.ndarray]:
        """The part of `prepare` for each level."""
        return [self.prepare[start:stop] for start, stop in pairwise(self.level_tapes.tolist())]

    def step_operations(self, variants: Sequence[Dynamics]) -> int:
        """Those of one step in each segment."""
        each = np.array([dynamics.step_operations for dynamics in variants])
        return int(each[self.level_variants] @ np.diff(self.level_segments))
