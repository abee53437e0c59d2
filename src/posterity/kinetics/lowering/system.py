"""The part of a model that the readings depend on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from posterity.kinetics import limits
from posterity.kinetics.expressions import ZERO, Expr, in_order, symbol
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.events import EventRound, event_round
from posterity.kinetics.lowering.scales import scale_of
from posterity.kinetics.lowering.switches import waves_in_switches


@dataclass(frozen=True)
class System:
    """States move by their rates, `carried` variables change at all, and `variables` matter."""

    rates: dict[Expr, Expr]
    events: EventRound
    variables: list[Expr]
    carried: list[Expr]
    sampled: list[Expr]


def needed_system(
    equations: Equations, read: Sequence[Expr], handed_over: Sequence[Expr], *, whole: bool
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
    # These states exist only for their effect on the step size.
    for k, wave in enumerate(waves_in_switches([*rates.values(), *events.triggers])):
        rates[symbol(f"wave {k}")], events.memory[symbol(f"wave {k}")] = wave, ZERO
    limits.require_at_most(len(rates), limits.STATES, "states")

    carried = list(dict.fromkeys([*rates, *events.updates]))
    used = in_order([*carried, *rates.values(), *event_formulas])
    variables = [node for node in used if node in equations.starts or node in events.memory]
    variables += [] if equations.stochastic else map(scale_of, rates)
    seen = set(in_order(read))
    return System(rates, events, variables, carried, [v for v in carried if v in seen])


def _closure(roots: Iterable[Expr], rates: dict[Expr, Expr]) -> set[Expr]:
    found: set[Expr] = set()
    while new := in_order(roots, found):
        found.update(new)
        roots = [rates[node] for node in new if node in rates]
    return found
