"""Small differences of large states, such as the 1 − p of a fraction that has all but saturated.

The relative tolerance applies to p, and may leave its complement no correct digit. If that
complement is observed, or grows again, the solve ends as `IMPRECISE`, and the solver repeats the
row at a tighter `rtol`.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from posterity.formulas.expressions import Expr, Formula, apply, depending_on, in_order
from posterity.kinetics.layout import Field, Register
from posterity.kinetics.lowering.errors import unless_moved
from posterity.kinetics.lowering.slots import field_of, register

_GOLDEN = 0.6180339887
_GROWING = 1.001
"""The shift over a state's pivot passes 1 if the state's rate rises with it."""


def unless_cancelled(
    flag: Expr, values: Iterable[tuple[Expr, Formula]], states: Sequence[Expr], share: Expr
) -> Expr:
    """`flag`, or 1 if moving the states by this `share` would move a difference by all its size."""
    differences = [(value, size) for value, size in values if _differences([value], states)]
    used = set(in_order(value for value, _ in differences))
    # Unequal shifts do not cancel in a difference or a ratio.
    shifts = {x: x * share * (1 - k * _GOLDEN % 1 / 2) for k, x in enumerate(states) if x in used}
    return unless_moved(flag, differences, shifts, 1.0)


def growing_complements(rates: Sequence[Expr], states: Sequence[Expr]) -> dict[Expr, Expr]:
    """Whether a state x is very near an unstable point c, where its rate has the factor c − x."""
    found, moving = [], depending_on(rates, states)
    for state, rate in zip(states, rates, strict=True):
        products = (n for n in in_order([rate]) if n.op == "mul" and moving.issuperset(n.args))
        factors = {arg for node in products for arg in node.args}
        for gap in filter(factors.__contains__, _differences([rate], [state])):
            if not moving.issuperset(gap.args):
                inverse = field_of(state, Field.INVERSE_PIVOT) * register(Register.SHIFT)
                grows = apply("or", apply("lt", inverse, 0), apply("lt", _GROWING, inverse))
                limit = apply("abs", gap.args[0]) * register(Register.CANCELLATION)
                found.append(apply("and", grows, apply("lt", apply("abs", gap), limit)))
    return {register(Register.IMPRECISE): reduce(partial(apply, "or"), found)} if found else {}


def _differences(roots: Sequence[Expr], states: Iterable[Expr]) -> list[Expr]:
    moving = depending_on(roots, states)
    return [node for node in in_order(roots) if node.op == "sub" and node in moving]
