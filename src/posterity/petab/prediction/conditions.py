"""The conditions that a user asks for: old ones by name, and new ones as changes to an old one."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

from posterity.errors import InputError
from posterity.formulas.expressions import ZERO, Expr, number
from posterity.kinetics.design import Experiment
from posterity.petab.binding import Binder
from posterity.petab.prediction.changes import Changes, changed, start_of
from posterity.petab.prediction.dosing import Doses, redosed
from posterity.petab.prediction.experiments import Base, Experiments, experiments_of
from posterity.petab.prediction.outputs import formula_of
from posterity.petab.problem import PetabProblem
from posterity.text import listed, quoted, suggestion

DOSES = "doses"
"""The key of a condition's own schedule."""


@dataclass(frozen=True, eq=False)
class Case:
    """One condition of a prediction. Its `base` says how the observables were measured."""

    label: str
    base: Base
    experiment: Experiment


def cases_of(problem: PetabProblem, conditions: Any, base: Any) -> list[Case]:
    """For the arguments of `posterity.predict`."""
    known = experiments_of(problem)
    bases = None if base is None else _names(base, "base")
    if not isinstance(conditions, Mapping):
        if conditions is not None and bases is not None:
            raise InputError("base is what new conditions start from; these are all old ones")
        names = bases if conditions is None else _names(conditions, "conditions")
        with _naming("base" if bases else "conditions"):
            old = {name: known.named(name) for name in names} if names else known.measured
        return [Case(name, each, each.experiment) for name, each in old.items()]
    with _naming("base"):
        starts = {name: known.named(name) for name in bases or ()}
    cases = []
    for start, chosen in starts.items() or [("", None)]:
        for name, stated in zip(
            _names([*conditions], "conditions"), conditions.values(), strict=False
        ):
            label = ", ".join(filter(None, (start, name))) if _is_list(base) else name
            with _naming(f"conditions[{quoted(name)}]"):
                cases.append(_new_case(label, known, _base(known, name, chosen), stated))
    return cases


@contextmanager
def _naming(argument: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{argument}: {error}") from None


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _names(value: Any, argument: str) -> list[str]:
    """A group is often known by its number."""
    given = list(value) if _is_list(value) else [value]
    if not given or not all(isinstance(name, str | Real) for name in given):
        raise InputError(f"{argument} must hold one or more names, not {quoted(repr(value))}")
    texts = (name if isinstance(name, str) else str(name).removesuffix(".0") for name in given)
    return list(dict.fromkeys(texts))


def _base(known: Experiments, name: str, chosen: Base | None) -> Base | None:
    """A condition with an old one's name starts from that one."""
    own = known.find(name) if name else None
    if own and chosen and own.experiment != chosen.experiment:
        raise InputError("the problem has another condition of this name; choose a new name")
    return chosen or own


def _new_case(label: str, known: Experiments, base: Base | None, stated: Any) -> Case:
    """Without a base, it must come to the same whichever experiment it starts from."""
    first, *others = [base] if base else known.measured.values()
    experiment = _experiment(first, stated)
    for other in others:
        if other.binder is not first.binder or _experiment(other, stated) != experiment:
            raise InputError(f"say what it starts from, with base: {listed(list(known.measured))}")
    if others or base is None:
        first = Base(first.binder, first.periods, first.binder.part.measurements)
    return Case(label, first, experiment)


def _experiment(base: Base, stated: Any) -> Experiment:
    if not isinstance(stated, Mapping):
        raise InputError(f"a condition is a dict such as {{'k': '0.1 * k'}}, not {stated!r:.60}")
    if DOSES not in stated or (DOSES in base.binder.known and not hasattr(stated[DOSES], "items")):
        return changed(base.experiment, _changes(base, stated), base.binder)
    changes = _changes(base, {key: value for key, value in stated.items() if key != DOSES})
    with _naming(DOSES):
        doses = _doses(base, stated[DOSES])
    for time, amounts in doses.items():
        for name in amounts.keys() & changes.get(time, {}).keys():
            raise InputError(f"{quoted(name)} is both set and dosed at time {time:g}")
    return changed(redosed(base, doses), changes, base.binder)


def _changes(base: Base, stated: Mapping[Any, Any]) -> Changes:
    """A name is set at the start, and a number is the time of further changes."""
    start, first = start_of(base.experiment), base.experiment.periods[0].start
    changes: dict[float, dict[str, Expr]] = {}
    for key, value in stated.items():
        time, values = (start, {key: value}) if isinstance(key, str) else (key, value)
        if not isinstance(values, Mapping):
            raise InputError(f"{key!r:.60} is neither a name, nor a time with a dict of changes")
        own = changes.setdefault(first if time == -math.inf else _time(time, start), {})
        for name, formula in values.items():
            if (target := _target(base.binder, str(name))) in own:
                raise InputError(f"{quoted(str(name))} is set twice at the same time")
            with _naming(f"the value of {quoted(str(name))}"):
                own[target] = _value(base.binder, formula)
    return changes


def _doses(base: Base, stated: Any) -> Doses:
    binder, start = base.binder, start_of(base.experiment)
    if not (isinstance(stated, Mapping) and all(hasattr(own, "items") for own in stated.values())):
        raise InputError("give each species its amounts by time, as in {'Gut': {0: 100, 12: 50}}")
    doses: dict[float, dict[str, Expr]] = {}
    for name, schedule in stated.items():
        target = _target(binder, str(name))
        if binder.kinds.get(target, "compartment") == "compartment":
            raise InputError(f"{quoted(str(name))} is no species of the model")
        for time, given in schedule.items():
            with _naming(f"that of {quoted(str(name))} at {time!r:.30}"):
                own, amount = doses.setdefault(_time(time, start), {}), _value(binder, given)
                if amount.op == "number" and amount.value < 0 and target in binder.model.species:
                    raise InputError("it is negative")
            own[target] = own.get(target, ZERO) + amount
    return doses


def _time(time: Any, start: float) -> float:
    if not isinstance(time, Real) or not math.isfinite(time):
        raise InputError(f"{time!r:.60} is not a time")
    if float(time) < start:
        raise InputError(f"no change can be made at {time}: the experiment starts at {start:g}")
    return float(time)


def _target(binder: Binder, name: str) -> str:
    target = binder.part.aliases.get(name, name)
    is_observable = name in binder.part.observables and target not in binder.known
    if binder.kinds.get(target) == "computed" or is_observable:
        raise InputError(f"the model computes {quoted(name)}, so it cannot be set")
    if target not in binder.known:
        near = suggestion(name, binder.known)
        raise InputError(f"{quoted(name)} is neither in the model nor a parameter{near}")
    return target


def _value(binder: Binder, value: Any) -> Expr:
    if not isinstance(value, str | Real):
        raise InputError(f"it must be a number or a formula, not {value!r:.60}")
    formula = formula_of(value, binder) if isinstance(value, str) else number(float(value))
    if formula.op == "number" and not math.isfinite(formula.value):
        raise InputError("it is not a finite number")
    return formula
