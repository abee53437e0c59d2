"""An experiment under another schedule of doses.

A dose is a change that adds to its target's own value. It is an amount, so a species that is a
concentration gains it over its compartment's size.
"""

from collections.abc import Mapping
from typing import TypeAlias

from posterity.formulas.expressions import Expr, as_expr, symbol
from posterity.formulas.parsing import parse
from posterity.kinetics.design import Experiment, Period
from posterity.petab.binding import Binder
from posterity.petab.experiments import Change, TablePeriod
from posterity.petab.prediction.changes import start_of
from posterity.petab.prediction.experiments import Base
from posterity.petab.reactions.symbols import read_by_initial_values
from posterity.petab.reactions.translation import instant_after

Doses: TypeAlias = Mapping[float, Mapping[str, Expr]]
"""At each time, the amount for each target."""


def redosed(base: Base, doses: Doses) -> Experiment:
    """The base with these doses in place of all its own."""
    binder, kept = base.binder, []
    for start, changes in base.periods:
        left = {name: _undosed(name, change, binder) for name, change in changes.items()}
        kept.append(TablePeriod(start, {name: change for name, change in left.items() if change}))
    # A later period that was only a dose goes. The start and any pre-equilibration stay.
    begins = start_of(base.experiment)
    kept = [each for each in kept if each.changes or each.start <= begins]
    periods = {p.start: dict(p.changes) for p in binder.experiment(kept).periods}
    first, model = min(periods), binder.model
    for time, amounts in doses.items():
        if time == first and amounts.keys() & read_by_initial_values(model):
            time = instant_after(time, [*doses])
        own = periods.setdefault(time, {})
        for name, amount in amounts.items():
            is_initial = time == first and name not in binder.table
            before = own.get(name, model.initial[name] if is_initial else symbol(name))
            species = model.species.get(name)
            size = 1 if species is None or species.is_amount else symbol(species.compartment)
            own[name] = as_expr(before) + amount / size
    return Experiment([Period(start, periods[start]) for start in sorted(periods)])


def _undosed(target: str, change: Change, binder: Binder) -> Change | None:
    if change.value is None:
        return change
    if change.value.expr.op == "add" and symbol(target) in change.value.expr.args:
        return None
    # `from_model` writes an input and a dose of the same species at time 0 as one sum.
    before, plus, _ = change.row.text(change.value_column).rpartition(" + ")
    return change._replace(value=parse(before)) if binder.is_ours and plus else change
