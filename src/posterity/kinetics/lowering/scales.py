"""Absolute tolerances that follow the model's units.

A tolerance of 1e-9 would ignore a model in mol/L altogether, and would let a stiff step damp away a
small inoculum that ought to grow. So each state's tolerance shrinks with its initial value, or, if
that is zero, with the largest initial value. It never grows. A model that starts empty gets its
unit while it is solved, from the largest state so far.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from posterity.kinetics.expressions import TIME, ZERO, Expr, apply, depending_on, symbol

_SMALLEST = 1e-30


def scale_of(state: Expr) -> Expr:
    """The variable by which a state's absolute tolerance is multiplied."""
    return symbol(f"the scale of {state.name}")


def scales(initial: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Those variables' values, from the states' values at the start of an experiment."""
    sizes = {state: apply("min", apply("abs", value), 1) for state, value in initial.items()}
    largest = reduce(partial(apply, "max"), dict.fromkeys(sizes.values()), ZERO)
    usual = apply("select", apply("lt", _SMALLEST, largest), largest, 1)
    return {
        scale_of(state): apply("select", apply("lt", _SMALLEST, size), size, usual)
        for state, size in sizes.items()
    }


def has_cancelling_tail(rates: Sequence[Expr], states: Sequence[Expr]) -> bool:
    """Whether an input such as 1 + tanh(t − μ) or 1 − 1 / (1 + exp(t − μ)) rises through rounding.

    The first values of an empty model are then noise, and no measure of its unit.
    """
    inputs = depending_on(rates, [TIME]) - depending_on(rates, states)
    growths = depending_on(rates, (node for node in inputs if node.op == "exp"))
    logistic = (node for node in inputs if node.op == "div" and node.args[1] in growths)
    steps = depending_on(rates, logistic)
    return any(node.op == "tanh" or (node.op == "sub" and node in steps) for node in inputs)
