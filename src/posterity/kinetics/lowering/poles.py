"""Steps that take a state through zero and past the pole of a saturating rate.

Beyond its pole at x = −K, the rate V·x / (K + x) is about V again. A step much longer than K/V sees
the same rate at all its stages, finds no error, and goes on consuming what is no longer there.
"""

from collections.abc import Sequence
from functools import partial, reduce

from posterity.formulas.expressions import Expr, apply, depending_on, in_order, substitute
from posterity.kinetics.layout import Field, Register
from posterity.kinetics.lowering.calculus import singular
from posterity.kinetics.lowering.slots import field_of, register


def past_a_pole(rates: Sequence[Expr], states: Sequence[Expr]) -> dict[Expr, Expr]:
    """Whether states that were positive have turned the sign of a polynomial denominator."""
    moving = depending_on(rates, states)
    denominators = dict.fromkeys(n.args[1] for n in in_order(rates) if n.op == "div")
    curved = singular(list(denominators), states)
    sums = [d for d in denominators if d in moving and d not in curved and d.op == "add"]
    ends = {state: field_of(state, Field.PROPOSED) for state in states}
    # A state that was negative before the step is allowed to be.
    held = {
        s: apply("select", apply("lt", s, 0), end, apply("max", end, 0)) for s, end in ends.items()
    }
    pairs = zip(substitute(sums, ends), substitute(sums, held), strict=True)
    turned = [apply("lt", reached * allowed, 0) for reached, allowed in pairs]
    return {register(Register.POLE): reduce(partial(apply, "or"), turned)} if turned else {}
