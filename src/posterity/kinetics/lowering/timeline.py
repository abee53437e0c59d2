"""Experiments into segments: stretches of one trajectory, each with formulas for its start values.

Periods that start alike are one segment, so a shared pre-equilibration is solved once, and so are
conditions that differ only in what the outputs use.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from posterity.errors import InputError
from posterity.formulas.expressions import (
    NAN,
    TIME,
    Expr,
    as_expr,
    number,
    substitute,
    symbol,
)
from posterity.kinetics.design import Design, Period
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.errors import error_of
from posterity.kinetics.lowering.intervals import Enclosure, IntervalExtension
from posterity.kinetics.lowering.scales import scales
from posterity.kinetics.lowering.substitution import Substitution
from posterity.kinetics.lowering.system import System


@dataclass(eq=False)
class Segment:
    """`stop` is when the next period starts: infinity at rest, and None if there is none."""

    level: int
    start: float
    stop: float | None
    values: tuple[Expr, ...]
    ends: list[Expr]
    times: set[float] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Stretch:
    """A period of one experiment: its segment, and the start value of every variable."""

    segment: Segment
    values: Mapping[Expr, Expr]


def input_symbol(name: str) -> Expr:
    """An input, as distinct from a model symbol of its name."""
    return symbol(f"the input {name}")


class Timeline:
    """Follows experiments through their periods, as far as readings ask."""

    def __init__(self, equations: Equations, system: System, design: Design) -> None:
        self._equations, self._system, self._design = equations, system, design
        self.given = {symbol(name): number(value) for name, value in design.constants.items()}
        self.given |= {symbol(name): input_symbol(name) for name in design.inputs}
        self._initial = {symbol(name): value for name, value in equations.model.initial.items()}
        bounds = {input_symbol(n): Enclosure(*map(number, b)) for n, b in design.bounds.items()}
        self._interval = IntervalExtension(bounds)
        self._segments: dict[tuple[object, ...], Segment] = {}
        self._stretches: dict[tuple[object, ...], Stretch] = {}
        self._paths: dict[int, list[Stretch]] = {}
        self.handed_over: dict[Expr, None] = {}
        """The values that conditions assign."""
        self.errors: dict[Expr, Expr] = {}
        """For each state at the end of a segment, the error that small states have left in it."""

    @property
    def segments(self) -> list[Segment]:
        """All that were asked for, level by level."""
        return sorted(self._segments.values(), key=lambda segment: segment.level)

    def stretch(self, experiment: int, period: int) -> Stretch:
        """One period of one experiment."""
        periods = self._design.experiments[experiment].periods
        path = self._paths.setdefault(experiment, [])
        # Stochastic experiments are independent, however alike they are.
        owner = experiment if self._equations.stochastic else None
        for level in range(len(path), period + 1):
            this, before = periods[level], path[-1] if path else None
            stop = periods[level + 1].start if level + 1 < len(periods) else None
            stop = math.inf if this.start == -math.inf and stop is not None else stop
            key = (owner, before, this.start, stop, *this.changes.items())
            if key not in self._stretches:
                values = self._first(this) if before is None else self._later(this, before)
                segment = self._segment(owner, level, _clock(this), stop, values)
                self._stretches[key] = Stretch(segment, values)
            path.append(self._stretches[key])
        return path[period]

    def _first(self, period: Period) -> dict[Expr, Expr]:
        formulas = substitute([as_expr(value) for value in period.changes.values()], self.given)
        changes = dict(zip(map(symbol, period.changes), formulas, strict=True))
        scope = self._scope(self._initial | self.given | changes, period)
        values = self._start_values(scope)
        values |= self._system.memory
        return values | scales({state: values[state] for state in self._system.rates})

    def _later(self, period: Period, before: Stretch) -> dict[Expr, Expr]:
        ends = dict(zip(self._system.carried, before.segment.ends, strict=True))
        old = Substitution({**self.given, **before.values, **ends, TIME: number(period.start)})
        meaning = self._equations.meaning
        symbols = {s: old(meaning(period.changes.get(s.name, s))) for s in self._initial}
        self.handed_over |= dict.fromkeys(symbols[symbol(name)] for name in period.changes)
        self.errors |= {ends[v]: ends[error_of(v)] for v in ends if error_of(v) in ends}
        memory = {variable: ends[variable] for variable in self._system.memory}
        return {**before.values, **self._start_values(self._scope(symbols, period)), **memory}

    def _scope(self, symbols: dict[Expr, Expr], period: Period) -> Substitution:
        return Substitution(symbols | self._equations.computed | {TIME: number(_clock(period))})

    def _start_values(self, scope: Substitution) -> dict[Expr, Expr]:
        for name, amount in self._equations.counted.items():
            _require_molecules(name, self._interval(scope(amount)).high)
        return {variable: scope(start) for variable, start in self._equations.starts.items()}

    def _segment(
        self, owner: object, level: int, start: float, stop: float | None, values: dict[Expr, Expr]
    ) -> Segment:
        loaded = tuple(values[variable] for variable in self._system.variables)
        if NAN in loaded:
            raise InputError(f"'{self._system.variables[loaded.index(NAN)].name}' has no value")
        key = (owner, level, start, stop, loaded)
        if key not in self._segments:
            carried = [] if stop is None else self._system.carried
            ends = [symbol(f"{v.name} after segment {len(self._segments)}") for v in carried]
            times = set() if stop is None else {stop}
            self._segments[key] = Segment(level, start, stop, loaded, ends, times)
        return self._segments[key]


def _require_molecules(name: str, most: Expr) -> None:
    """A species in moles would round to nothing, and silently stay there."""
    if most.op == "number" and 0 < most.value < 0.5:
        raise InputError(
            f"the initial amount of '{name}', {most.value:g}, rounds to no molecules: "
            "stochastic dynamics take one unit of substance as one molecule"
        )


def _clock(period: Period) -> float:
    return 0.0 if period.start == -math.inf else period.start
