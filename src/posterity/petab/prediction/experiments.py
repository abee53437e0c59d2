"""The experiments that a problem's tables define, by the names that users know them by."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from posterity.errors import InputError
from posterity.kinetics.design import Experiment
from posterity.petab.binding import Binder
from posterity.petab.compiling import read_models, reopened
from posterity.petab.experiments import TablePeriod
from posterity.petab.measurements import UNNAMED, Measurement
from posterity.petab.problem import PetabProblem
from posterity.text import listed, quoted, suggestion


@dataclass(frozen=True, eq=False)
class Base:
    """An experiment of the tables, with what was measured in it."""

    binder: Binder
    periods: Sequence[TablePeriod]
    measurements: Sequence[Measurement] = ()
    name: str = ""
    """Of its condition or experiment, which decides its group in a population."""

    @cached_property
    def experiment(self) -> Experiment:
        return self.binder.experiment(self.periods)


class Experiments:
    """`measured` has them by the names of `Layout.conditions`, in the order of the table."""

    def __init__(self, binders: Sequence[Binder]) -> None:
        self._binders = binders
        self.measured: dict[str, Base] = {}
        self._by_condition: dict[str, list[str]] = defaultdict(list)
        for binder in binders:
            rows = defaultdict(list)
            for item in binder.part.measurements:
                rows[item.setting.series or UNNAMED].append(item)
            for name, own in rows.items():
                periods = binder.part.protocols.table_periods(own[0])
                self.measured[name] = Base(
                    binder, periods, own, own[0].setting.experiment or UNNAMED
                )
                self._by_condition[own[0].setting.experiment].append(name)

    def find(self, name: str) -> Base | None:
        """Its model and pre-equilibration may be left out where there is no choice."""
        if name in self.measured:
            return self.measured[name]
        meant = self._by_condition.get(name, [])
        if len(meant) > 1:
            raise InputError(f"{quoted(name)} may mean any of {listed(meant)}")
        if meant:
            return self.measured[meant[0]]
        found = [
            Base(b, periods, (), name) for b in self._binders if (periods := _unmeasured(b, name))
        ]
        if len(found) > 1:
            raise InputError(f"nothing is measured in {quoted(name)}, so its model is not known")
        return found[0] if found else None

    def named(self, name: str) -> Base:
        if (base := self.find(name)) is None:
            hint = suggestion(name, self.measured) or f"; it has {listed(list(self.measured))}"
            raise InputError(f"the problem has no condition or experiment {quoted(name)}{hint}")
        return base


_OPENED: WeakKeyDictionary[PetabProblem, Experiments] = WeakKeyDictionary()


def experiments_of(problem: PetabProblem) -> Experiments:
    """They are kept while the problem lives, since reading a large model takes seconds."""
    if problem not in _OPENED:
        with reopened(problem.source.snapshot, problem.source.parameters) as study:
            parts = zip(study.parts, read_models(study), strict=True)
            binders = [Binder(study.parameters, *each) for each in parts if each[0].measurements]
            _OPENED[problem] = Experiments(binders)
    return _OPENED[problem]


def _unmeasured(binder: Binder, name: str) -> Sequence[TablePeriod]:
    """In version 1 a condition has the pre-equilibration that all measurements share, if any."""
    protocols = binder.part.protocols
    if name in protocols.experiments:
        return protocols.experiments[name]
    before, colon, condition = name.rpartition(":")
    if condition not in protocols.conditions or (before and before not in protocols.conditions):
        return ()
    if not colon:
        before, *others = sorted({m.setting.preequilibration for m in binder.part.measurements})
        if others:
            raise InputError(
                f"name the pre-equilibration of {quoted(name)}, as in '{others[0]}:{name}', "
                f"or write ':{name}' for none"
            )
    rest = [TablePeriod(-math.inf, protocols.conditions[before])] if before else []
    return [*rest, TablePeriod(0.0, protocols.conditions[condition])]
