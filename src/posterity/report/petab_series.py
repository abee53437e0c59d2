"""A compiled problem's measurements as series: their names, their places, and their curves."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from posterity.arrays import Floats
from posterity.petab import PetabProblem
from posterity.petab.compiling import reopened
from posterity.petab.experiments import Change, TablePeriod
from posterity.petab.prediction.sweeps import Sweep
from posterity.report.lettering import symbols, typeset, without_prefix
from posterity.report.panels import FEWEST_FOR_A_COURSE, PanelSeries, grouped
from posterity.report.style import plain

_TIMES, _DOSES = 100, 32
"""About how many points a curve has."""
_MOST_JUMPS = 200
_MOST_PIECES = 12


class Tables:
    """A measurement is known by its place in the measurement table."""

    def __init__(self, problem: PetabProblem) -> None:
        self.measurements = problem.source.measurements
        self._fixed = problem.source.parameters.fixed
        with reopened(problem.source.snapshot, problem.source.parameters) as study:
            self._parts = study.parts
        stated = problem.source.snapshot.get("arguments") or {}
        self.time_label = plain(stated.get("time", "time"))
        """For a problem of `from_model`, the name of the table's own column."""
        self._group = ", ".join(stated.get("group", ()))
        self._periods: dict[str, Sequence[TablePeriod]] = {}
        for part in self._parts:
            for item in part.measurements:
                if item.setting.series not in self._periods:
                    self._periods[item.setting.series] = part.protocols.table_periods(item)

    @property
    def has_several_conditions(self) -> bool:
        return len(self._periods) > 1

    def observable(self, place: int) -> str:
        return self.measurements[place].setting.observable

    def observable_name(self, observable: str) -> str:
        return self._observable_names[observable]

    def condition_name(self, place: int) -> str:
        return self._condition_names[self.measurements[place].setting.series]

    def moment(self, place: int) -> str:
        time = self.measurements[place].setting.time
        return f"t = {time:g}" if math.isfinite(time) else "steady state"

    def is_target(self, name: str) -> bool:
        conditions = (c for part in self._parts for c in part.protocols.conditions.values())
        return any(self._resolved(name) in changes for changes in conditions)

    def x(self, places: Iterable[int], axis: str) -> Floats:
        """The times, or the last value that each one's experiment sets; NaN if it is no number."""
        if axis == "time":
            return np.array([self.measurements[at].setting.time for at in places])
        target = self._resolved(axis)
        return np.array([self._number(self._last_changes(at).get(target)) for at in places])

    def ticks(self, places: Sequence[int], axis: str) -> list[str]:
        """Labels that tell these measurements apart, except for replicates."""
        values = self.x(places, axis) if axis not in ("time", "condition") else np.array([np.nan])
        conditions = [self.condition_name(at) for at in places]
        is_number = np.isfinite(values).all() and len(set(values)) == len(set(conditions))
        columns = [
            [self.observable_name(self.observable(at)) for at in places],
            [f"{value:g}" for value in values] if is_number else conditions,
            [self.moment(at) for at in places],
        ]
        varied: list[list[str]] = []
        for column in columns:  # Each must tell more of them apart than those before it.
            varied += [column] * (len(grouped(*varied, column)) > max(len(grouped(*varied)), 1))
        fallback = columns[2] if axis == "time" or not any(columns[1]) else columns[1]
        return [", ".join(parts) for parts in zip(*(varied or [fallback]), strict=True)]

    def shared(self, places: Sequence[int]) -> str:
        """The observable, condition and time, where all these measurements have the same."""
        columns = [
            {self.observable_name(self.observable(at)) for at in places},
            set(map(self.condition_name, places)) if self.has_several_conditions else set(),
            set(map(self.moment, places)),
        ]
        return ", ".join(min(column) for column in columns if len(column) == 1)

    def stated_errors(self, places: Iterable[int]) -> Floats | None:
        """The numbers in the column noiseParameters, if each row has one, in the data's units."""
        items = [self.measurements[at] for at in places]
        stated = [item.setting.noise_overrides for item in items]
        is_linear = not any(item.noise_model.is_log or item.noise_model.is_count for item in items)
        is_number = all(len(each) == 1 and isinstance(each[0], float) for each in stated)
        return np.array(stated).ravel() if is_linear and is_number else None

    def dose_responses(self, places: Sequence[int]) -> dict[str, list[int]]:
        """Those measured alike under conditions that differ in one number, by what it sets."""
        found: dict[str, list[int]] = defaultdict(list)
        for own in grouped(self._piece(at, "dose") for at in places).values():
            alike = [places[at] for at in own]
            changes = [self._last_changes(at) for at in alike]
            targets = dict.fromkeys(name for each in changes for name in each)
            varied = [t for t in targets if len({_formula(each.get(t)) for each in changes}) > 1]
            if len(varied) == 1 and self._is_sweep(alike, varied[0]):
                found[varied[0]] += alike
        return dict(found)

    def series(
        self, places: Sequence[int], axis: str, offset: float = 0.0, is_log: bool = False
    ) -> list[PanelSeries]:
        """One for each curve of the model that these lie on, such as for each gel's scale."""
        pieces = self._split(places, (self._piece(at, axis) for at in places))
        sizes = [len(set(self.x(own, axis))) for own in pieces]
        is_smooth = len(pieces) == 1 or (len(pieces) <= _MOST_PIECES and np.median(sizes) > 1)
        if not is_smooth:
            pieces = self._split(places, map(self.observable, places))
        series = []
        for label, own in zip(self._labels(pieces, axis), pieces, strict=True):
            sweep = self._sweep(own, axis, offset, is_log) if is_smooth else None
            positions = self.x(own, axis) + offset
            series.append(
                PanelSeries(label, np.array(own), positions, offsets=(offset, 0.0), sweep=sweep)
            )
        return series

    @cached_property
    def _observable_names(self) -> dict[str, str]:
        rows = {name: each.row for part in self._parts for name, each in part.observables.items()}
        return symbols({name: row.optional("observableName") for name, row in rows.items()})

    @cached_property
    def _condition_names(self) -> dict[str, str]:
        """By experiment. A pre-equilibration is named only where it makes a difference."""
        settings = {item.setting.series: item.setting for item in self.measurements}
        uses = grouped(setting.experiment for setting in settings.values())
        stated, fallback = {}, {}
        for series, setting in settings.items():
            rows = (c.row for period in self._periods[series][-1:] for c in period.changes.values())
            name = next((row.optional("conditionName") for row in rows), "")
            if self._group and (len(series) < 3 or series.replace(".", "").isdigit()):
                name = f"{self._group} {series}"
            is_alone = len(uses[setting.experiment,]) == 1
            stated[series] = name if is_alone else ""
            fallback[series] = setting.experiment if is_alone else series
        return symbols(stated, fallback)

    def _resolved(self, name: str) -> str:
        return next((p.aliases[name] for p in self._parts if name in p.aliases), name)

    def _last_changes(self, place: int) -> dict[str, Change]:
        periods = self._periods[self.measurements[place].setting.series]
        return {name: change for period in periods for name, change in period.changes.items()}

    def _number(self, change: Change | None) -> float:
        if change is None or change.value is None:
            return math.nan
        expr = change.value.expr
        return expr.value if expr.op == "number" else self._fixed.get(expr.name, math.nan)

    def _piece(self, place: int, axis: str) -> tuple[object, ...]:
        """What the measurements on one curve share."""
        s = self.measurements[place].setting
        return s.observable, s.value_overrides, s.series if axis == "time" else (s.model, s.time)

    @staticmethod
    def _split(places: Sequence[int], keys: Iterable[object]) -> list[list[int]]:
        return [[places[at] for at in own] for own in grouped(keys).values()]

    def _labels(self, pieces: list[list[int]], axis: str) -> list[str]:
        """What sets each apart from the others."""
        firsts = [own[0] for own in pieces]
        overrides = [self.measurements[at].setting.value_overrides for at in firsts]
        columns = [
            [self.observable_name(self.observable(at)) for at in firsts],
            list(map(self.condition_name if axis == "time" else self.moment, firsts)),
        ]
        columns = [column for column in columns if len(set(column)) > 1]
        if len(set(zip(*columns, strict=True))) < len(pieces) > 1:
            columns.append(
                without_prefix([typeset(";".join(map(str, each))) for each in overrides])
            )
        return [", ".join(parts) for parts in zip(*columns, strict=True)] or [""] * len(pieces)

    def _is_sweep(self, places: Sequence[int], target: str) -> bool:
        """Whether their experiments differ in nothing but the last number given to the target."""
        doses, others = self.x(places, target), set()
        for series in {self.measurements[at].setting.series for at in places}:
            changes = [
                (period.start, name, _formula(change))
                for period in self._periods[series]
                for name, change in period.changes.items()
            ]
            last = [each for each in changes if each[1] == target][-1:]
            others.add(frozenset(changes).difference(last).union(each[:2] for each in last))
        is_varied = np.isfinite(doses).all() and len(set(doses)) >= FEWEST_FOR_A_COURSE
        return bool(is_varied) and len(others) == 1

    def _sweep(self, places: list[int], axis: str, offset: float, is_log: bool) -> Sweep | None:
        x = np.unique(self.x(places, axis))
        if axis != "time":
            target = self._resolved(axis)
            doses = _between(x, _DOSES, is_log) if self._is_sweep(places, target) else None
            return None if doses is None else Sweep(places[0], doses, target)
        series = self.measurements[places[0]].setting.series
        starts = np.array([p.start for p in self._periods[series] if p.start > -math.inf])
        # An offset moves the origin, and what comes before that is not part of the plot.
        first = x[0] if is_log else max(starts[0], min(x[0], -offset if offset else -math.inf))
        if first >= x[-1]:
            return None
        jumps = starts[(first < starts) & (starts <= x[-1])][:_MOST_JUMPS]
        knots = np.unique([first, *jumps, *x[:: -(-len(x) // _TIMES)], x[-1]])
        # A curve is steepest just after a change, and may jump at it.
        nearby = np.array([-1e-6, *np.geomspace(3e-4, 3e-2, 1 + 24 // (1 + len(jumps)))])
        around = np.add.outer([first, *jumps], nearby * (x[-1] - first)).ravel()
        even, dense = _between(knots[[0, -1]], _TIMES, is_log), _between(knots, _TIMES // 2, is_log)
        times = np.unique(np.r_[even, dense, around])
        return Sweep(places[0], times[(first <= times) & (times <= x[-1])])


def _formula(change: Change | None) -> object:
    return None if change is None or change.value is None else change.value.expr


def _between(knots: Floats, count: int, is_log: bool) -> Floats:
    """About `count` values, as many between each pair of knots."""
    each = max(count // (len(knots) - 1), 1) + 1
    parts = [
        np.geomspace(low, high, each)
        if low > 0 and (is_log or high > 4 * low)
        else np.linspace(low, high, each)
        for low, high in pairwise(knots)
    ]
    return np.unique(np.concatenate(parts))
