"""Discontinuities. Each is held at one value during a step, and the step ends where it flips.

A clock is a comparison that is linear in time and free of states, so its moment is known ahead.
Any other switch is watched, and located inside the step.

Steps also end at breakpoints: the moments at which something linear in time is zero inside a curved
function. Corners are then met exactly, and no steady state is declared ahead of an input.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

from posterity.formulas.expressions import (
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    in_order,
    number,
    substitute,
    symbol,
    total,
)
from posterity.kinetics.lowering.calculus import gradients

_COMPARISONS = ("lt", "le", "eq")
_DISCONTINUOUS = (*_COMPARISONS, "floor")
_WITHOUT_BREAKPOINT = (*_DISCONTINUOUS, "select", "not", "and", "or")
_EARLIEST_STEADY_STATE = 1e6
_INSTANT = 1e-12  # of the time: thousands of doubles, so that rounding cannot hide it
PARTIAL = ("sqrt", "log", "pow")


def with_plain_clocks(roots: Sequence[Expr], states: Iterable[Expr]) -> list[Expr]:
    """Rewrite each clock to compare time itself with a moment, so that it flips exactly there."""
    linear = _linear_in_time(roots, states)
    comparisons = (node for node in in_order(roots) if node.op in _COMPARISONS)
    clocks = (node for node in comparisons if _is_clock(node, linear))
    return substitute(roots, {node: _plain_clock(node) for node in clocks})


def with_instants(
    triggers: Sequence[Expr], rates: Mapping[Expr, Expr]
) -> tuple[list[Expr], set[Expr]]:
    """The triggers, with equalities such as rem(time, 12) = 0 made to hold for an instant.

    No double need make the two sides equal. The gap between them counts as zero while it is so
    small that its present slope would close it within `_INSTANT` of the time. Also returns these
    new conditions.
    """
    linear, nodes = _linear_in_time(triggers, rates), in_order(triggers)
    floors = [node for node in nodes if node.op == "floor" and node in linear]
    jumping = depending_on(triggers, floors)
    speeds, brief, whole = {TIME: number(1), **rates}, {}, {}
    for node in nodes:
        touches = node.op == "eq" or (node.op == "le" and node in jumping)
        if touches and node in linear and not _is_clock(node, linear):
            gap = node.args[0] - node.args[1]
            slope = total(d * speeds[v] for v, d in gradients([gap], speeds)[0].items())
            if slope is not ZERO:
                gap = apply("abs", gap) if node.op == "eq" else gap
                brief[node] = apply("le", gap, apply("abs", slope * TIME) * _INSTANT)
            elif node in jumping:  # As ceiling(x) = floor(x).
                snapped = {f: apply("floor", apply("snap", f.args[0], 1)) for f in floors}
                whole[node] = substitute([node], snapped)[0]
    # Beside an instant at 24, `time > 24` must stay false for all of it.
    clocks = {n: _widened_clock(n) for n in nodes if n.op in _COMPARISONS and _is_clock(n, linear)}
    changed = depending_on(triggers, [*brief, *whole])
    new = substitute(triggers, brief | whole | clocks)
    return [n if t in changed else t for t, n in zip(triggers, new, strict=True)], {*brief.values()}


def _widened_clock(clock: Expr) -> Expr:
    """A plain clock that treats all times within 3 × `_INSTANT` of its moment as that moment."""
    moment = clock.args[clock.args[0] is TIME]
    early, late = (moment + apply("abs", moment) * (k * _INSTANT) for k in (-3, 3))
    if clock.op == "eq":
        return apply("and", apply("le", early, TIME), apply("le", TIME, late))
    if clock.args[0] is TIME:
        return apply(clock.op, TIME, early if clock.op == "lt" else late)
    return apply(clock.op, late if clock.op == "lt" else early, TIME)


def _linear_in_time(roots: Sequence[Expr], states: Iterable[Expr]) -> dict[Expr, bool]:
    """For each node that moves, whether it is linear in time and free of states."""
    timed = depending_on(roots, [TIME])
    linear = dict.fromkeys(depending_on(roots, states), False)
    for node in in_order(roots):
        if node in timed and node not in linear:
            straight = all(linear.get(arg, True) for arg in node.args)
            linear[node] = straight and _keeps_linear(node, timed)
    return linear


def _is_clock(node: Expr, linear: Mapping[Expr, bool]) -> bool:
    return node in linear and all(linear.get(arg, True) for arg in node.args)


def _keeps_linear(node: Expr, timed: set[Expr]) -> bool:
    if node.op == "mul":
        return not timed.issuperset(node.args)
    if node.op == "div":
        return node.args[1] not in timed
    return node.op in ("time", "add", "sub", "neg")


def _plain_clock(comparison: Expr) -> Expr:
    op = comparison.op
    slope, offset = _line(comparison.args[0] - comparison.args[1])
    moment = -offset / slope
    timed = apply("select", apply("lt", 0, slope), apply(op, TIME, moment), apply(op, moment, TIME))
    return apply("select", slope, timed, apply(op, offset, 0))


def _line(linear: Expr) -> tuple[Expr, Expr]:
    """The slope in time, and the value at time 0."""
    return gradients([linear], [TIME])[0].get(TIME, ZERO), substitute([linear], {TIME: ZERO})[0]


def _breakpoints(roots: Sequence[Expr], states: Sequence[Expr]) -> Iterator[Expr]:
    """Such as the centre of exp(−(t − μ)²), the rise of tanh(t − μ), or the corner of min(t, μ)."""
    linear, timed = _linear_in_time(roots, states), depending_on(roots, [TIME])
    lines: list[Expr] = []
    for node in in_order(roots):
        if node.op in ("min", "max"):
            lines += [node.args[0] - node.args[1]] if _is_clock(node, linear) else []
        elif node.op not in _WITHOUT_BREAKPOINT and not _keeps_linear(node, timed):
            lines += filter(linear.get, node.args)
    for slope, offset in map(_line, dict.fromkeys(lines)):
        if offset is not ZERO:
            yield -offset / slope


class Switches:
    """The discontinuities of rates and triggers, whose clocks are plain."""

    def __init__(
        self,
        rates: Sequence[Expr],
        triggers: Sequence[Expr],
        states: Sequence[Expr],
        instants: Iterable[Expr],
    ) -> None:
        self.instants = set(instants)
        roots = [*rates, *triggers]
        self._moving = moving = depending_on(roots, [TIME, *states])
        found = [node for node in in_order(roots) if node.op in _DISCONTINUOUS and node in moving]
        self.held = {node: symbol(f"switch {index}") for index, node in enumerate(found)}
        self._moments = {
            node: node.args[node.args[0] is TIME]
            for node in found
            if node.op in _COMPARISONS and [arg for arg in node.args if arg in moving] == [TIME]
        }
        self.watched = [node for node in found if node not in self._moments]
        # With its `floor` held, the time of day is linear too, with breakpoints each day.
        held = self.frozen([*rates, *(arg for node in self.watched for arg in node.args)])
        live = {name: node for node, name in self.held.items()}
        self._stops = [*self._moments.values(), *substitute([*_breakpoints(held, states)], live)]

    def delay_steady_state(self, frozen_rates: Sequence[Expr]) -> None:
        """An input such as t⁴/(K⁴ + t⁴) is flat at first, and must not pass for a steady state."""
        if TIME in in_order([*frozen_rates, *self.watched]):
            self._stops.append(number(_EARLIEST_STEADY_STATE))

    def frozen(self, formulas: Sequence[Expr]) -> list[Expr]:
        """The formulas with each switch at its held value."""
        nodes, new = in_order(formulas), dict(self.held)
        partial_functions = (node for node in nodes if node.op in PARTIAL and node in self._moving)
        risky, watched = (
            depending_on(formulas, partial_functions),
            depending_on(formulas, self.watched),
        )
        for node in nodes:
            args = tuple(new.get(arg, arg) for arg in node.args)
            if (
                node.op == "select"
                and node.args[0] in watched
                and not risky.isdisjoint(node.args[1:])
            ):
                new[node] = _held_unless_nan(node.args[0], args[1], args[2], args[0])
            elif args != node.args and node not in self.held:
                new[node] = apply(node.op, *args)
        return [new.get(formula, formula) for formula in formulas]

    def next_clock(self) -> Expr:
        """The first moment of a clock or breakpoint that is not past."""
        moments = dict.fromkeys(self._stops)
        ahead = [apply("select", apply("le", TIME, at), at, math.inf) for at in moments]
        return reduce(partial(apply, "min"), ahead) if ahead else number(math.inf)

    def crossed(self) -> Expr:
        """Whether a watched switch differs from its held value."""
        same = (apply("eq", node, self.held[node]) for node in self.watched)
        return apply("not", reduce(partial(apply, "and"), same))


def _held_unless_nan(choice: Expr, yes: Expr, no: Expr, held: Expr) -> Expr:
    """Held past its edge, `x > 0 ? sqrt(x) : 0` would be NaN, and the step would never cross."""
    is_yes, is_no = (apply("eq", branch, branch) for branch in (yes, no))
    keeps_yes, keeps_no = apply("or", is_yes, choice), apply("or", is_no, apply("not", choice))
    return apply("select", apply("select", held, keeps_yes, apply("not", keeps_no)), yes, no)
