"""SBML's rules for simultaneous events, as one round of assignments repeated until none fires.

A round looks at all triggers and then executes the one pending event of highest priority. Among
events without one it takes the first in the file. SBML breaks ties of stated priorities at random;
here a tie ends the solve, unless the order cannot matter.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from posterity.formulas.expressions import ONE, ZERO, Expr, apply, in_order, number, symbol, total
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.model import Event

EVENTS_DUE = symbol("events are due")
_LOGICAL = ("lt", "le", "eq", "not", "and", "or")


@dataclass
class EventRound:
    """`updates` are the new values; `memory` has the events' own variables, with first values."""

    triggers: list[Expr] = field(default_factory=list)
    updates: dict[Expr, Expr] = field(default_factory=dict)
    memory: dict[Expr, Expr] = field(default_factory=dict)
    effects: list[dict[Expr, Expr]] = field(default_factory=list)
    """What each event would do to the variables, were it to fire alone."""
    assigned: list[tuple[Expr, Expr]] = field(default_factory=list)
    """Each event's values, with the condition under which they are computed."""
    fired: Expr = ZERO
    tied: Expr = ZERO


def event_round(equations: Equations) -> EventRound:
    """One round for all of a model's events."""
    result, events = EventRound(), equations.model.events
    queued = [_queue(equations, event, index, result) for index, event in enumerate(events)]
    winner, best = number(-1), number(-math.inf)
    for index, (event, (waiting, _)) in enumerate(zip(events, queued, strict=True)):
        priority = equations.meaning(-math.inf if event.priority is None else event.priority)
        ahead = apply("or", apply("lt", winner, 0), apply("lt", best, priority))
        wins = apply("and", waiting, ahead)
        winner, best = apply("select", wins, index, winner), apply("select", wins, priority, best)
    for index, (waiting, values) in enumerate(queued):
        fires = apply("eq", winner, index)
        result.updates[_pending(index)] = waiting - fires
        formulas = events[index].assignments.values()
        result.assigned += [(fires, equations.meaning(formula)) for formula in formulas]
        for variable, value in equations.assignments(values).items():
            otherwise = result.updates.get(variable, variable)
            result.updates[variable] = apply("select", fires, value, otherwise)
    result.fired = apply("le", 0, winner)
    leaders = (
        apply("and", queued[index][0], apply("eq", equations.meaning(priority), best))
        for index, priority in _conflicting(equations).items()
    )
    result.tied = apply("lt", 1, total(leaders))
    return result


def _conflicting(equations: Equations) -> dict[int, Expr]:
    """The stated priorities of events that assign what another such event assigns or reads."""
    ranked = {k: e for k, e in enumerate(equations.model.events) if e.priority is not None}
    written: set[Expr] = set()
    users: dict[Expr, set[int]] = defaultdict(set)
    for index, event in ranked.items():
        targets = [equations.variable(name) for name in event.assignments]
        formulas = [event.trigger, *event.assignments.values()]
        written.update(targets)
        for node in in_order([*targets, *map(equations.meaning, formulas)]):
            users[node].add(index)
    conflicting = {
        index for variable in written if len(users[variable]) > 1 for index in users[variable]
    }
    return {index: ranked[index].priority or ZERO for index in sorted(conflicting)}


def _pending(index: int) -> Expr:
    return symbol(f"executions due of event {index}")


def _queue(
    equations: Equations, event: Event, index: int, result: EventRound
) -> tuple[Expr, dict[str, Expr]]:
    """How many executions of the event are due, and the values that it would assign."""
    trigger = equations.meaning(event.trigger)
    if trigger.op not in _LOGICAL:
        trigger = apply("not", apply("eq", trigger, 0))
    was_true = symbol(f"the last trigger of event {index}")
    is_true = apply("select", EVENTS_DUE, trigger, was_true)
    turned = apply("lt", was_true, is_true)
    result.triggers.append(trigger)
    result.memory |= {was_true: ONE if event.initially_true else ZERO, _pending(index): ZERO}
    result.updates[was_true] = is_true

    values = {name: equations.meaning(value) for name, value in event.assignments.items()}
    result.effects.append(equations.assignments(values))
    if event.values_from_trigger_time:
        for name, value in values.items():
            saved = symbol(f"the value for {name} from event {index}")
            result.memory[saved] = ZERO
            result.updates[saved] = values[name] = apply("select", turned, value, saved)
    waiting = _pending(index) + turned
    return (waiting if event.persistent else waiting * is_true), values
