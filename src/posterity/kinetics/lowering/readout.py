"""The tape that evaluates every reading from the samples.

Readings of one output in one period differ only in their arguments, so their tape is assembled
once and repeated for each distinct set of arguments. A second tape evaluates each with the states
moved by the errors that small states have left in them, to show whether those matter.
"""

from bisect import bisect_right
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.errors import UnsupportedError
from posterity.formulas.expressions import (
    TIME,
    Expr,
    Formula,
    apply,
    as_expr,
    depending_on,
    in_order,
    substitute,
    symbol,
)
from posterity.kinetics import limits
from posterity.kinetics.design import Design, Output, Reading
from posterity.kinetics.layout import LOOSEST, Setting
from posterity.kinetics.lowering.complements import unless_cancelled
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.errors import unless_moved
from posterity.kinetics.lowering.hoisting import constant_parts
from posterity.kinetics.lowering.slots import Slots
from posterity.kinetics.lowering.substitution import Substitution
from posterity.kinetics.lowering.system import System
from posterity.kinetics.lowering.timeline import Segment, Stretch, Timeline
from posterity.kinetics.tape import COLUMNS, assemble, is_operand

SETTINGS = [symbol(f"the row's {setting.name}") for setting in Setting]
RTOL, ATOL, CANCELLATION, _, UNRESOLVED, IMPRECISE, _ = SETTINGS
_HAS_ERRORS = symbol("the sample has errors")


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


class Samples(NamedTuple):
    """The number of each segment's sample at each time, and where values and errors start."""

    numbers: Mapping[tuple[Segment, float], int]
    first_value: int
    first_error: int


@dataclass
class Readout:
    """Builds the `tapes` that fill the slots in `results`, and `rechecks` for rows with errors."""

    design: Design
    equations: Equations
    formulas: Sequence[Sequence[Expr]]
    given: Mapping[Expr, Expr]
    system: System
    samples: Samples
    slots: Slots

    def __post_init__(self) -> None:
        most = max((len(output.placeholders) for output in self.design.outputs), default=0)
        self._placeholders = {_placeholder(k): k for k in range(most)}
        errors = self.system.sampled_errors
        self._errors = {state: apply("select", _HAS_ERRORS, e, 0) for state, e in errors.items()}
        # For each sampled value, its slot in the first sample and the distance to the next.
        self._sampled = {
            name: (first + k, len(names))
            for first, names in (
                (self.samples.first_value, self.system.sampled),
                (self.samples.first_error, [_HAS_ERRORS, *errors.values()]),
            )
            for k, name in enumerate(names)
        }
        self._arguments = dict.fromkeys([TIME, *self._placeholders, *self._sampled])
        self.slots.add(self._arguments)
        self._width = max(map(len, self.formulas), default=0) // 2
        self._operations = 0
        self._first_result = self.slots.reserve(self._width)
        self.results = np.zeros((len(self.design.readings), self._width), np.int32)
        self.tapes: list[np.ndarray] = []
        self.rechecks: list[np.ndarray] = []
        self.recheck_parts: list[tuple[int, int]] = []

    def add(self, stretch: Stretch, groups: Mapping[int, Sequence[int]]) -> None:
        """The readings of one period."""
        values = {**self.given, **stretch.values}
        scope = Substitution(
            {name: value for name, value in values.items() if name not in self._sampled}
        )
        for output, positions in groups.items():
            readings = [self.design.readings[position] for position in positions]
            formulas = [scope(formula) for formula in self.formulas[output]]
            sized = [*zip(formulas[: self._width], formulas[self._width :], strict=True)]
            formulas[self._width :] = [
                unless_cancelled(IMPRECISE, sized, [*self._errors], CANCELLATION),
                unless_moved(UNRESOLVED, sized, self._errors, RTOL * LOOSEST),
            ]
            bound = self._bound(readings, scope)
            shared = constant_parts(formulas, [*self._arguments, UNRESOLVED, IMPRECISE])
            self.tapes.append(self.slots.compute([*shared, *bound.values()]))
            numbers = np.array([self.samples.numbers[stretch.segment, r.time] for r in readings])
            used = [node for node in in_order(formulas) if node in self._arguments]
            loads = {self.slots[name]: self._load(name, readings, numbers, bound) for name in used}
            self._add_tapes(formulas, loads, positions)

    def _add_tapes(
        self, formulas: Sequence[Expr], loads: dict[int, np.ndarray], positions: Sequence[int]
    ) -> None:
        """`loads` has, for each slot that stands in for an argument, the readings' own slots."""
        *read, imprecise, unresolved = formulas
        table = np.array([*loads.values()]).reshape(len(loads), len(positions))
        table, which = np.unique(table, axis=1, return_inverse=True)
        loads, count = dict(zip(loads, table, strict=True)), table.shape[1]
        new = dict.fromkeys(formula for formula in read if formula not in self.slots.places)
        stand_ins = {formula: slot for slot, formula in enumerate(new, self._first_result)}
        for slot in stand_ins.values():
            loads[slot] = self.slots.reserve(count) + np.arange(count)
        body = assemble([(slot, f) for f, slot in stand_ins.items()], self.slots.places)
        self._operations += len(positions) * (len(body) + self._width)
        limits.require_at_most(self._operations, limits.READOUT_OPERATIONS, "operations in outputs")
        self.tapes.append(_repeated(body, loads, count))

        places = ChainMap(stand_ins, self.slots.places)
        for column, slot in enumerate(map(places.__getitem__, read)):
            self.results[positions, column] = loads[slot][which.ravel()] if slot in loads else slot
        checks = (IMPRECISE, imprecise, self.tapes), (UNRESOLVED, unresolved, self.rechecks)
        for flag, value, tapes in checks:
            if value is not flag:
                tapes.append(_repeated(assemble([(places[flag], value)], places), loads, count))
        if unresolved is not UNRESOLVED:
            length = len(self.rechecks[-1]) // count
            self.recheck_parts += [(slot, length) for slot in loads[places[_HAS_ERRORS]].tolist()]

    def _bound(self, readings: Sequence[Reading], scope: Substitution) -> dict[Formula, Expr]:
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
        numbers: np.ndarray,
        bound: Mapping[Formula, Expr],
    ) -> np.ndarray:
        """For each reading, the slot in which an argument lies."""
        if argument in self._sampled:
            first, distance = self._sampled[argument]
            return first + numbers * distance
        position = self._placeholders.get(argument)
        values = [r.time if position is None else r.bindings[position] for r in readings]
        formulas = {value: bound.get(value) or as_expr(value) for value in dict.fromkeys(values)}
        self.tapes.append(self.slots.compute(formulas.values()))
        return np.array([self.slots[formulas[value]] for value in values])


def _repeated(tape: np.ndarray, loads: Mapping[int, np.ndarray], count: int) -> np.ndarray:
    """The tape for each reading, with that reading's slots in place of those that stand in."""
    repeated = np.tile(tape, (count, 1, 1))
    is_slot = is_operand(tape)
    is_slot[:, 1] = True
    for stand_in, slots in loads.items():
        repeated[:, is_slot & (tape == stand_in)] = slots[:, None]
    return repeated.reshape(-1, COLUMNS)
