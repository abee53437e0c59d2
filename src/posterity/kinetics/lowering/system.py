"""The part of a model that the readings depend on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from posterity.formulas.expressions import ZERO, Expr, in_order
from posterity.kinetics import limits
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.errors import error_of
from posterity.kinetics.lowering.events import EventRound, event_round
from posterity.kinetics.lowering.scales import scale_of


@dataclass(frozen=True)
class System:
    """States move by their rates, `carried` variables change at all, and `variables` matter.

    `memory` has the solver's own variables that pass from period to period, with first values.
    """

    rates: dict[Expr, Expr]
    events: EventRound
    memory: dict[Expr, Expr]
    variables: list[Expr]
    carried: list[Expr]
    sampled: list[Expr]
    sampled_errors: dict[Expr, Expr]


def needed_system(
    equations: Equations,
    read: Sequence[Expr],
    handed_over: Sequence[Expr],
    *,
    whole: bool,
    has_later_periods: bool,
) -> System:
    """What the formulas that are read or handed over need; if `whole`, every state."""
    events = event_round(equations)
    all_rates = {state: rate for state, rate in equations.rates.items() if rate is not ZERO}
    derived = [
        equations.meaning(s) for variable, s in equations.starts.items() if s is not variable
    ]
    event_formulas = [*events.updates, *events.updates.values()]
    roots = [*read, *handed_over, *derived, *event_formulas, *(all_rates if whole else ())]
    needed = _closure(roots, all_rates)
    rates = {state: rate for state, rate in all_rates.items() if state in needed}
    limits.require_at_most(len(rates), limits.STATES, "states")

    errors = {} if equations.stochastic else {state: error_of(state) for state in rates}
    notes = dict.fromkeys(errors.values() if has_later_periods else (), ZERO)
    memory = events.memory | notes
    carried = list(dict.fromkeys([*rates, *events.updates, *notes]))
    used = in_order([*carried, *rates.values(), *event_formulas])
    variables = [node for node in used if node in equations.starts or node in memory]
    variables += [] if equations.stochastic else map(scale_of, rates)
    seen = set(in_order(read))
    sampled = [variable for variable in carried if variable in seen]
    sampled_errors = {state: errors[state] for state in sampled if state in errors}
    return System(rates, events, memory, variables, carried, sampled, sampled_errors)


def _closure(roots: Iterable[Expr], rates: dict[Expr, Expr]) -> set[Expr]:
    found: set[Expr] = set()
    while new := in_order(roots, found):
        found.update(new)
        roots = [rates[node] for node in new if node in rates]
    return found
