"""Discontinuities. Each is held at one value during a step, and the step ends where it flips.

A clock is a comparison that is linear in time and free of states, so its moment is known ahead.
Any other switch is watched, and located inside the step.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from posterity.kinetics.expressions import (
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    in_order,
    number,
    substitute,
    symbol,
)
from posterity.kinetics.lowering.calculus import gradients

_COMPARISONS = ("lt", "le", "eq")
_DISCONTINUOUS = (*_COMPARISONS, "floor")
PARTIAL = ("sqrt", "log", "pow")


def with_plain_clocks(roots: Sequence[Expr], states: Iterable[Expr]) -> list[Expr]:
    """Rewrite each clock to compare time itself with a moment, so that it flips exactly there."""
    timed, of_states = depending_on(roots, [TIME]), depending_on(roots, states)
    curved: set[Expr] = set()
    plain = {}
    for node in in_order(roots):
        if node not in timed or node in of_states:
            continue
        straight_operands = curved.isdisjoint(node.args)
        if node.op in _COMPARISONS and straight_operands:
            plain[node] = _plain_clock(node)
        if not (straight_operands and _keeps_linear(node, timed)):
            curved.add(node)
    return substitute(roots, plain)


def _keeps_linear(node: Expr, timed: set[Expr]) -> bool:
    if node.op == "mul":
        return not timed.issuperset(node.args)
    if node.op == "div":
        return node.args[1] not in timed
    return node.op in ("time", "add", "sub", "neg")


def _plain_clock(comparison: Expr) -> Expr:
    op, gap = comparison.op, comparison.args[0] - comparison.args[1]
    slope = gradients([gap], [TIME])[0].get(TIME, ZERO)
    offset = substitute([gap], {TIME: ZERO})[0]
    moment = -offset / slope
    timed = apply("select", apply("lt", 0, slope), apply(op, TIME, moment), apply(op, moment, TIME))
    return apply("select", slope, timed, apply(op, offset, 0))


class Switches:
    """The discontinuities of rates and triggers, whose clocks are plain."""

    def __init__(
        self, rates: Sequence[Expr], triggers: Sequence[Expr], states: Sequence[Expr]
    ) -> None:
        roots = [*rates, *triggers]
        moving, of_states = depending_on(roots, [TIME, *states]), depending_on(roots, states)
        guards = _guards(rates, moving) & of_states
        candidates = [*(n for n in in_order(rates) if n not in guards), *in_order(triggers)]
        found = dict.fromkeys(n for n in candidates if n.op in _DISCONTINUOUS and n in moving)
        self.held = {node: symbol(f"switch {index}") for index, node in enumerate(found)}
        self._frozen = {node: held for node, held in self.held.items() if node not in guards}
        self._moments = {
            node: node.args[node.args[0] is TIME]
            for node in found
            if node.op in _COMPARISONS and [arg for arg in node.args if arg in moving] == [TIME]
        }
        self.watched = [node for node in found if node not in self._moments]

    def frozen(self, formulas: Sequence[Expr]) -> list[Expr]:
        """The formulas with each switch at its held value."""
        return substitute(formulas, self._frozen)

    def next_clock(self) -> Expr:
        """The first moment of a clock that is not past."""
        moments = dict.fromkeys(self._moments.values())
        ahead = [apply("select", apply("le", TIME, at), at, math.inf) for at in moments]
        return reduce(partial(apply, "min"), ahead) if ahead else number(math.inf)

    def crossed(self) -> Expr:
        """Whether a watched switch differs from its held value."""
        same = (apply("eq", node, self.held[node]) for node in self.watched)
        return apply("not", reduce(partial(apply, "and"), same))


def waves_in_switches(roots: Sequence[Expr]) -> list[Expr]:
    """Periodic functions of time that decide a switch. Steps must be short enough to see them."""
    timed = depending_on(roots, [TIME])
    deciding = in_order(node for node in in_order(roots) if node.op in _DISCONTINUOUS)
    return [node for node in deciding if node.op in ("sin", "cos") and node in timed]


def _guards(rates: Sequence[Expr], moving: set[Expr]) -> set[Expr]:
    """Conditions as in `x > 0 ? sqrt(x) : 0`. Held past their edge, they would give NaN."""
    nodes = in_order(rates)
    risky = depending_on(rates, (node for node in nodes if node.op in PARTIAL and node in moving))
    choices = (
        node for node in nodes if node.op == "select" and not risky.isdisjoint(node.args[1:])
    )
    return set(in_order(choice.args[0] for choice in choices))
