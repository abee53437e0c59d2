"""An experiment with further changes made in it, at its start or at any time.

In a change's formula each name has the value that it would have without the changes of that time.
What the model and the experiment derive from a constant follows that constant.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from posterity.errors import InputError
from posterity.formulas.expressions import (
    TIME,
    Expr,
    as_expr,
    in_order,
    substitute,
    symbol,
    symbols_in,
)
from posterity.kinetics.design import Experiment, Period
from posterity.kinetics.lowering.substitution import Substitution
from posterity.petab.binding import Binder
from posterity.petab.reactions.symbols import computed, running_formulas, written_out
from posterity.text import quoted

Values: TypeAlias = dict[str, Expr]
Changes: TypeAlias = Mapping[float, Values]


def start_of(experiment: Experiment) -> float:
    """The first time after any pre-equilibration."""
    return next(period.start for period in experiment.periods if period.start > -math.inf)


def changed(experiment: Experiment, changes: Changes, binder: Binder) -> Experiment:
    """The experiment's own later changes still take place.

    A change that mentions its own target, such as `0.1 * k`, also applies to each value that the
    experiment gives that constant later.
    """
    if not any(changes.values()):
        return experiment
    old = {p.start: {n: as_expr(v) for n, v in p.changes.items()} for p in experiment.periods}
    constants = _constants(binder)
    sources = {*binder.table, *(name for own in changes.values() for name in own)} & constants
    sources -= {name for own in old.values() for name in own}
    rules, expanded = computed(binder.model), written_out(binder.model)
    periods: list[Period] = []
    derived: Values = {}
    relative: Values = {}
    for time in sorted({*old, *changes}):
        own = {name: _rescaled(name, value, relative) for name, value in old.get(time, {}).items()}
        new = {name: expanded(value) for name, value in changes.get(time, {}).items()}
        for name in new.keys() & constants:
            earlier = {name: relative.pop(name, symbol(name))}
            if name in symbols_in([new[name]]):
                relative[name] = _replaced(new[name], earlier)
        if periods:
            derived = {name: value for name, value in derived.items() if name not in {*own, *new}}
            _require_effect(
                new.keys() & constants, time, [derived, *_from(time, old, changes)], binder
            )
            own = {name: expanded(value) for name, value in own.items()}
            values = _later(own, new, derived, constants)
            setting = {name: _replaced(value, derived) for name, value in own.items()}
        else:
            initial = {n: v for n, v in binder.model.initial.items() if n not in binder.table}
            values = _first(own, new, initial | rules, binder)
            setting = _written_out(initial | rules | own, {*sources, *new})
        derived |= {
            name: value
            for name, value in setting.items()
            if name in constants and name not in new and _is_function_of(value, sources)
        }
        periods.append(Period(time, values))
    return Experiment(periods)


def _first(own: Values, new: Values, definitions: Values, binder: Binder) -> Values:
    """The solver evaluates the initial assignments after these, so the model's constants follow."""
    before = Substitution(_by_symbol(definitions | own))
    values = {name: before(value) for name, value in new.items()}
    parameters = {name: value for name, value in values.items() if name in binder.table}
    return {name: _replaced(value, parameters) for name, value in own.items()} | values


def _later(own: Values, new: Values, derived: Values, constants: set[str]) -> Values:
    """The solver evaluates all of these from the old state."""
    values = {name: _replaced(value, own) for name, value in new.items()}
    parameters = {name: values[name] for name in new.keys() & constants}
    following = {
        name: _replaced(value, parameters)
        for name, value in derived.items()
        if parameters.keys() & symbols_in([value])
    }
    parameters |= following
    return following | {name: _replaced(value, parameters) for name, value in own.items()} | values


def _rescaled(name: str, value: Expr, relative: Values) -> Expr:
    if name not in relative or name in symbols_in([value]):
        return value
    return _replaced(relative[name], {name: value})


def _require_effect(names: set[str], time: float, users: Iterable[Values], binder: Binder) -> None:
    """Otherwise the prediction would silently be that of the old condition."""
    if not names:
        return
    model = binder.model
    formulas = [*running_formulas(model)]
    formulas += [v for values in users for name, v in values.items() if name not in names]
    for name in sorted(
        names - {*symbols_in(formulas), *model.compartments, *binder.observed_names}
    ):
        raise InputError(
            f"from time {time:g} on nothing depends on {quoted(name)}; set a species, or make the "
            "change before any pre-equilibration, at the time -inf"
        )


def _from(time: float, *schedules: Changes) -> list[Values]:
    return [values for each in schedules for start, values in each.items() if start >= time]


def _constants(binder: Binder) -> set[str]:
    model = binder.model
    assigned = (name for event in model.events for name in event.assignments)
    return binder.known - {*model.species, *model.rates, *model.rules, *model.reactions, *assigned}


def _written_out(definitions: Values, kept: set[str]) -> Values:
    write_out = Substitution(_by_symbol({n: v for n, v in definitions.items() if n not in kept}))
    return {name: write_out(name) for name in definitions if name not in kept}


def _is_function_of(formula: Expr, names: set[str]) -> bool:
    nodes = in_order([formula])
    return TIME not in nodes and all(node.name in names for node in nodes if node.op == "symbol")


def _replaced(formula: Expr, values: Values) -> Expr:
    return substitute([formula], _by_symbol(values))[0]


def _by_symbol(values: Values) -> dict[Expr, Expr]:
    return {symbol(name): value for name, value in values.items()}
