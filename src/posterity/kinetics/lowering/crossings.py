"""How the moment of a switch moves with the inputs, as tapes whose derivatives are the jump.

S. Galán, W. F. Feehery and P. I. Barton, Parametric sensitivity functions for hybrid
discrete/continuous systems, Applied Numerical Mathematics 31 (1999). If a gap g(x, p, t) closes at
τ, then dτ = −(gₓ·dx + gₚ·dp) / ġ. The states gain f·dτ before the events, by the old rates, and
lose it after them, by the new ones. `prepare` gives the values that count as constant in this.
"""

import math
from typing import NamedTuple

from posterity.formulas.expressions import ONE, TIME, ZERO, Expr, apply, symbol, total
from posterity.kinetics.layout import Field
from posterity.kinetics.lowering.calculus import gradients
from posterity.kinetics.lowering.lane import Lane
from posterity.kinetics.lowering.slots import field_of

_MOMENT = symbol("the moment of the switch")
_NEAR = 1e-6
"""Of the time. A switch that flipped further off had no effect then, and did not end the step."""


class Crossing(NamedTuple):
    """New values of symbols. All are empty if no switch can move."""

    prepare: dict[Expr, Expr]
    enter: dict[Expr, Expr]
    leave: dict[Expr, Expr]


def crossing(lane: Lane) -> Crossing:
    """For the switch that has just flipped."""
    gaps = {
        node: _gap(node)
        for node in lane.switches.held
        if not all(arg is TIME or arg.op == "number" for arg in node.args)
    }
    if not gaps:
        return Crossing({}, {}, {})
    rates = dict(zip(lane.states, lane.rates, strict=True))
    speeds = {TIME: ONE, **rates}
    slopes = [
        total(d * speeds[v] for v, d in g.items()) for g in gradients([*gaps.values()], speeds)
    ]
    chosen, nearest = apply("neg", ONE), apply("abs", TIME) * _NEAR
    for index, ((node, gap), slope) in enumerate(zip(gaps.items(), slopes, strict=True)):
        flipped = apply("not", apply("eq", node, lane.switches.held[node]))
        distance = apply("select", flipped, apply("abs", gap / slope), math.inf)
        wins = apply("lt", distance, nearest)
        chosen, nearest = (
            apply("select", wins, index, chosen),
            apply("select", wins, distance, nearest),
        )

    prepare = {field_of(state, Field.LOW): rate for state, rate in rates.items()} | {_MOMENT: TIME}
    delay = ZERO
    for index, (gap, slope) in enumerate(zip(gaps.values(), slopes, strict=True)):
        weight = symbol(f"the weight of gap {index}")
        prepare[weight] = apply("select", apply("eq", chosen, index), -1 / slope, 0)
        delay = delay + apply("select", weight, weight * gap, 0)
    enter = {state: state + field_of(state, Field.LOW) * delay for state in rates}
    leave = {state: state - field_of(state, Field.LOW) * (TIME - _MOMENT) for state in rates}
    return Crossing(prepare, enter | {TIME: _MOMENT + delay}, leave | {TIME: _MOMENT})


def _gap(switch: Expr) -> Expr:
    if switch.op == "floor":
        return switch.args[0] - apply("floor", switch.args[0] + 0.5)
    return switch.args[0] - switch.args[1]
