"""The tape that evaluates every reading from the samples.

Readings of one output in one period differ only in their arguments, so their tape is assembled
once and repeated. Each is evaluated a second time, with the states moved by the errors that
small states have left in them, to show whether those matter.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from posterity.errors import UnsupportedError
from posterity.kinetics import limits
from posterity.kinetics.design import Design, Output, Reading
from posterity.kinetics.expressions import (
    TIME,
    Expr,
    Formula,
    as_expr,
    depending_on,
    in_order,
    substitute,
    symbol,
)
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.errors import error_of, unless_moved
from posterity.kinetics.lowering.hoisting import constant_parts
from posterity.kinetics.lowering.scope import Scope
from posterity.kinetics.lowering.slots import Slots
from posterity.kinetics.lowering.timeline import Segment, Stretch, Timeline
from posterity.kinetics.tape import COLUMNS, OPCODES, assemble

ATOL, RTOL, UNRESOLVED = SETTINGS = [
    symbol(name) for name in ("the row's atol", "the row's rtol", "a reading is unresolved")
]


def _placeholder(position: int) -> Expr:
    return symbol(f"placeholder {position}")


def output_formulas(output: Output, equations: Equations) -> list[Expr]:
    """An output's formulas, and then their negligible sizes, over variables and placeholders."""
    numbered = {symbol(name): _placeholder(k) for k, name in enumerate(output.placeholders)}
    negligible = output.negligible or [ATOL / RTOL] * len(output.formulas)
    formulas = substitute([as_expr(f) for f in (*output.formulas, *negligible)], numbered)
    return [equations.meaning(formula) for formula in formulas]


def group_readings(design: Design, timeline: Timeline) -> dict[Stretch, dict[int, list[int]]]:
    """The readings of each output in each period. Their times are noted in the segments."""
    starts = [[period.start for period in e.periods] for e in design.experiments]
    by_period = defaultdict(list)
    for position, reading in enumerate(design.readings):
        period = bisect_right(starts[reading.experiment], reading.time) - 1
        by_period[reading.experiment, period].append(position)
    groups: dict[Stretch, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, positions in by_period.items():
        stretch = timeline.stretch(*place)
        for position in positions:
            reading = design.readings[position]
            stretch.segment.times.add(float(reading.time))
            groups[stretch][reading.output].append(position)
    return groups


@dataclass
class Readout:
    """Builds the tape. `samples` has the first slot of each segment's sample at each time."""

    design: Design
    equations: Equations
    formulas: Sequence[Sequence[Expr]]
    given: Mapping[Expr, Expr]
    sampled: Sequence[Expr]
    samples: Mapping[tuple[Segment, float], int]
    slots: Slots

    def __post_init__(self) -> None:
        most = max((len(output.placeholders) for output in self.design.outputs), default=0)
        self._placeholders = {_placeholder(k): k for k in range(most)}
        self._offsets = {variable: k for k, variable in enumerate(self.sampled)}
        self._errors = {v: error_of(v) for v in self.sampled if error_of(v) in self._offsets}
        self._arguments = {TIME: 0} | self._placeholders | self._offsets
        self.slots.add(self._arguments)
        self._width = max(map(len, self.formulas), default=0) // 2
        self._operations = 0
        self._first_result = self.slots.reserve(self._width)

    def tapes(self, stretch: Stretch, groups: Mapping[int, Sequence[int]]) -> list[np.ndarray]:
        """For the readings of one period."""
        values = {**self.given, **stretch.values}
        scope = Scope({name: value for name, value in values.items() if name not in self._offsets})
        tapes = []
        for output, positions in groups.items():
            readings = [self.design.readings[position] for position in positions]
            formulas = [scope(formula) for formula in self.formulas[output]]
            sized = zip(formulas[: self._width], formulas[self._width :], strict=True)
            formulas[self._width :] = [unless_moved(UNRESOLVED, sized, self._errors, RTOL)]
            bound = self._bound(readings, scope)
            shared = constant_parts(formulas, [*self._arguments, UNRESOLVED])
            tapes.append(self.slots.compute([*shared, *bound.values()]))
            used = [node for node in in_order(formulas) if node in self._arguments]
            loads = [self._load(argument, readings, stretch.segment, bound) for argument in used]
            tapes.append(self._repeated(formulas, loads, np.array(positions)))
        return tapes

    def _bound(self, readings: Sequence[Reading], scope: Scope) -> dict[Formula, Expr]:
        """The bindings that are not plain numbers."""
        names = dict.fromkeys(b for r in readings for b in r.bindings if isinstance(b, Expr | str))
        bound: dict[Formula, Expr] = {name: scope(self.equations.meaning(name)) for name in names}
        moving = depending_on(bound.values(), self._arguments)
        for name, formula in bound.items():
            if formula in moving:
                raise UnsupportedError(f"{name!r} changes in time, so cannot fill a placeholder")
        return bound

    def _load(
        self,
        argument: Expr,
        readings: Sequence[Reading],
        segment: Segment,
        bound: Mapping[Formula, Expr],
    ) -> np.ndarray:
        """For each reading, the instruction that puts an argument in its slot."""
        rows = np.zeros((len(readings), COLUMNS), np.int32)
        rows[:, 0], rows[:, 1] = OPCODES["copy"], self.slots[argument]
        if argument in self._offsets:
            rows[:, 2] = [self.samples[segment, r.time] + self._offsets[argument] for r in readings]
            return rows
        position = self._placeholders.get(argument)
        values = [r.time if position is None else r.bindings[position] for r in readings]
        plain = np.array([value not in bound for value in values])
        numbers = np.array([value for value in values if value not in bound], np.float64)
        rows[plain, 0], rows[plain, 2:4] = OPCODES["number"], numbers[:, None].view(np.int32)
        rows[~plain, 2] = [self.slots[bound[value]] for value in values if value in bound]
        return rows

    def _repeated(
        self, formulas: Sequence[Expr], loads: Sequence[np.ndarray], positions: np.ndarray
    ) -> np.ndarray:
        places, (*formulas, unresolved) = self.slots.places, formulas
        results = [places.get(f, self._first_result + k) for k, f in enumerate(formulas)]
        pairs = [*zip(results, formulas, strict=True), (places[UNRESOLVED], unresolved)]
        body = assemble([(slot, f) for slot, f in pairs if f not in places], places)
        self._operations += len(positions) * (len(loads) + len(body) + self._width)
        limits.require_at_most(self._operations, limits.READOUT_OPERATIONS, "operations in outputs")
        emits = np.zeros((len(positions), self._width, COLUMNS), np.int32)
        emits[..., 0], emits[..., 2] = OPCODES["emit"], results
        emits[..., 1] = positions[:, None] * self._width + np.arange(self._width)
        bodies = np.broadcast_to(body, (len(positions), *body.shape))
        parts = [*(load[:, None] for load in loads), bodies, emits]
        return np.concatenate(parts, axis=1).reshape(-1, COLUMNS)
