"""Event detection: the formulas that say whether a step passes over a switch or a pulse.

`screen` bounds them over the whole step by interval arithmetic, which nearly always rules both out.
Otherwise `machine/roots.py` bisects the step, and `probe` tests each part and its end point.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

from posterity.formulas.expressions import (
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    in_order,
    substitute,
    symbol,
    total,
)
from posterity.kinetics.layout import LOOSEST, Field, Register
from posterity.kinetics.lowering.calculus import gradients
from posterity.kinetics.lowering.intervals import Enclosure, IntervalExtension, hull
from posterity.kinetics.lowering.lane import Lane
from posterity.kinetics.lowering.magnitudes import ROUNDING, magnitudes
from posterity.kinetics.lowering.pulses import pulses_in, steep_functions
from posterity.kinetics.lowering.slots import field_of, register

_OVERSHOOT = 0.25
"""How far a formula may leave the range between its values at a step's ends, by their size."""
_ON_A_SWITCH = 1e-3
"""The most of its range in a step that a gap has at the start, if it starts on the switch."""
_SLACK = 3.0
"""The same for its interval bounds, away from zero, since they are wider than its true range."""


class EventDetector:
    """`screen` and `probe` give new values to registers, and to what `memory` and `peaks` name."""

    def __init__(self, lane: Lane) -> None:
        switches, triggers, self._lane, self._states = (
            lane.switches,
            lane.triggers,
            lane,
            lane.states,
        )
        rates = dict(zip(lane.states, lane.live_rates, strict=True))
        self._rates = dict(zip(lane.states, lane.rates, strict=True))
        ranges = {s: Enclosure(field_of(s, Field.LOW), field_of(s, Field.HIGH)) for s in rates}
        ranges[TIME] = Enclosure(register(Register.EARLIER), register(Register.STAGE_TIME))
        self._interval = IntervalExtension(ranges)
        self._point = {state: field_of(state, Field.STAGE) for state in rates}
        self._point[TIME] = register(Register.STAGE_TIME)
        self.memory: dict[Expr, Expr] = {}
        self.peaks: dict[Expr, Expr] = {}
        self._found: dict[Register, list[Expr]] = {}
        self._screened: dict[Register, list[Expr]] = {}

        matters = self._influence([*rates.values(), *triggers], switches.watched)
        for node in switches.watched:
            self._add_switch(node, switches.held[node], matters[node], node in switches.instants)
        pulses = pulses_in(list(self._rates.values()), self._states)
        steep = [
            n for n in steep_functions([*self._rates.values()], self._states) if n not in pulses
        ]
        matters = self._influence(list(self._rates.values()), [*pulses, *steep])
        for node in steep:
            self._add_extremum(node, matters[node])
        for node, size in zip(pulses, magnitudes(pulses, self._point), strict=True):
            self._add_pulse(node, size, matters[node])

    @property
    def screen(self) -> dict[Expr, Expr]:
        if not self._found:
            return {}
        found = self._screened | {Register.UNDECIDED: self._found[Register.UNDECIDED]}
        flags = _any(
            found,
            (Register.UNDECIDED, Register.CROSSED, Register.UNRESOLVED, Register.UNCERTAIN_FLIP),
        )
        values = [*self.memory.values(), *substitute(list(flags.values()), self.memory)]
        values = substitute(values, {register(Register.EARLIER): TIME})
        return dict(zip([*self.memory, *flags], values, strict=True)) | self.peaks

    @property
    def probe(self) -> dict[Expr, Expr]:
        flags = (Register.UNDECIDED, Register.CROSSED, Register.PULSE)
        return _any(self._found, flags) if self._found else {}

    @property
    def states(self) -> list[Expr]:
        """Those whose values or ranges in the step are read."""
        read = set(in_order([*self.screen.values(), *self.probe.values()]))
        return [s for s in self._states if read & {self._point[s], *self._interval(s)}]

    def _add_switch(self, node: Expr, held: Expr, matters: Expr, is_instant: bool) -> None:
        flipped = apply("and", matters, apply("not", apply("eq", self._at_point(node), held)))
        undecided = apply("and", matters, apply("not", self._interval(node).within(held, held)))
        if node.op != "floor" and not is_instant:
            gap = node.args[0] - node.args[1]
            absolute, relative = self._tolerances(gap)
            if absolute is not ZERO:
                if not self._is_idle_at_zero(node):
                    near = apply("le", apply("abs", self._at_point(gap)), absolute)
                    small = apply("and", near, apply("lt", LOOSEST * relative, absolute))
                    _note(self._screened, Register.UNRESOLVED, apply("and", matters, small))
                # A lane can chatter on a switch whose gap stays within the states' errors. There
                # is then no moment of crossing to find, so the switch flips at the step's end.
                size = self._interval(gap).size
                uncertain = apply(
                    "lt", size, LOOSEST * relative * apply("lt", 0, register(Register.CANCELLATION))
                )
                _note(self._screened, Register.UNCERTAIN_FLIP, apply("and", flipped, uncertain))
                is_on = apply("le", apply("abs", gap), size * _ON_A_SWITCH)
                close = apply("and", is_on, apply("le", size, absolute + relative))
                close = apply("and", close, register(Register.CHATTERING))
                _note(self._screened, Register.CROSSED, apply("and", close, flipped))
                apart = self._remembered(apply("not", close))
                flipped, undecided = apply("and", apart, flipped), apply("and", apart, undecided)
        _note(self._found, Register.CROSSED, flipped)
        _note(self._found, Register.UNDECIDED, apply("or", undecided, flipped))

    def _is_idle_at_zero(self, switch: Expr) -> bool:
        """Whether it flips where its states are zero, and changes nothing there, as guards do."""
        lane, zeros = self._lane, {node: ZERO for node in in_order([switch]) if node in self._rates}
        powers = (node for node in in_order(lane.live_rates) if node.op == "pow")
        zeros |= {node: ZERO for node in powers if node.args[0] in zeros}
        formulas = [*lane.live_rates, *lane.triggers]
        affected = depending_on(formulas, [switch])
        rates = [rate for rate in lane.live_rates if rate in affected]
        on, off = (substitute(rates, zeros | {switch: value}) for value in (ONE, ZERO))
        events = zip(lane.triggers, lane.effects, strict=True)
        effects = [effect for trigger, effect in events if trigger in affected]
        same = [switch.args, *(pair for effect in effects for pair in effect.items())]
        return on == off and all(len(set(substitute(pair, zeros))) == 1 for pair in same)

    def _add_pulse(self, node: Expr, magnitude: Expr, matters: Expr) -> None:
        point = self._at_point(node)
        ends = hull([node, point])
        peak = symbol(f"the peak of pulse {len(self.peaks)}")
        earlier = apply("select", register(Register.STEPS), peak, 0)
        self.peaks[peak] = apply("max", earlier, apply("abs", node))
        # Nothing counts that is lost in rounding, or within the tolerance of an earlier pulse.
        share = register(Register.RTOL) * register(Register.FLOOR) / register(Register.ATOL)
        noise = ROUNDING * (magnitude + self._at_point(magnitude)) + share * self.peaks[peak]
        margin = _OVERSHOOT * ends.size + noise
        below, above = apply("min", ends.low, 0) * _SLACK, apply("max", ends.high, 0) * _SLACK
        self._add_range(node, ends.low - margin, ends.high + margin, matters, (below, above))

    def _add_extremum(self, node: Expr, matters: Expr) -> None:
        """Watch the argument of a steep function, in that function's own unit."""
        argument = node.args[0]
        ends = hull([argument, self._at_point(argument)])
        unit = ends.size / apply("abs", node.args[1]) if node.op == "pow" else ONE
        absolute, relative = self._tolerances(argument, rounded=False)
        margin = _OVERSHOOT * unit + LOOSEST * (absolute + relative)
        self._add_range(argument, ends.low - margin, ends.high + margin, matters, (ZERO, ZERO))

    def _add_range(
        self, node: Expr, low: Expr, high: Expr, matters: Expr, slack: tuple[Expr, Expr]
    ) -> None:
        point, (low, high, below, above) = (
            self._at_point(node),
            map(self._remembered, (low, high, *slack)),
        )
        outside = apply("or", apply("lt", point, low), apply("lt", high, point))
        undecided = apply("not", self._interval(node).within(low + below, high + above))
        _note(self._found, Register.PULSE, apply("and", matters, outside))
        _note(self._found, Register.UNDECIDED, apply("and", matters, undecided))

    def _tolerances(self, gap: Expr, *, rounded: bool = True) -> tuple[Expr, Expr]:
        """The errors that the states' absolute and relative tolerances allow in a formula."""
        slopes = gradients([gap], self._states)[0]
        noises = magnitudes([self._rates[s] if rounded else ZERO for s in slopes], self._point)
        absolute, relative = [], []
        for (state, slope), noise in zip(slopes.items(), noises, strict=True):
            weight, values = apply("abs", self._at_point(slope)), self._interval(state)
            tolerance = register(Register.FLOOR) * field_of(state, Field.SCALE)
            absolute.append(weight * apply("select", values.possibly, tolerance, 0))
            rounding = ROUNDING * noise * apply("abs", field_of(state, Field.INVERSE_PIVOT))
            relative.append(weight * (register(Register.RTOL) * values.size + rounding))
        return total(absolute), total(relative)

    def _influence(self, roots: Sequence[Expr], parts: Iterable[Expr]) -> dict[Expr, Expr]:
        """Whether each part can affect a root. An input that is off must not limit the steps."""
        above = depending_on(roots, parts)
        matters = dict.fromkeys(roots, ONE)
        for node in reversed(in_order(roots)):
            for position, arg in enumerate(node.args):
                if arg in above and matters.get(arg) is not ONE:
                    passed = _both(matters[node], self._passes_on(node, position))
                    is_first = arg not in matters or passed is ONE
                    matters[arg] = passed if is_first else apply("or", matters[arg], passed)
        return matters

    def _passes_on(self, node: Expr, position: int) -> Expr:
        if node.op == "mul" and node.args[0] is not node.args[1]:
            return self._interval(node.args[1 - position]).possibly
        if node.op in ("div", "select") and position == 1:
            return self._interval(node.args[0]).possibly
        if node.op == "select" and position == 2:
            return apply("not", self._interval(node.args[0]).surely)
        return ONE

    def _at_point(self, formula: Expr) -> Expr:
        return substitute([formula], self._point)[0]

    def _remembered(self, formula: Expr) -> Expr:
        """A symbol for a value of the whole step, which the probes of its parts read."""
        if formula.op == "number":
            return formula
        name = symbol(f"screened value {len(self.memory)}")
        self.memory[name] = formula
        return name


def _note(found: dict[Register, list[Expr]], flag: Register, condition: Expr) -> None:
    found.setdefault(flag, []).append(condition)


def _any(found: Mapping[Register, list[Expr]], flags: Iterable[Register]) -> dict[Expr, Expr]:
    return {register(f): reduce(partial(apply, "or"), found.get(f, [ZERO])) for f in flags}


def _both(a: Expr, b: Expr) -> Expr:
    return b if a is ONE else a if b is ONE else apply("and", a, b)
