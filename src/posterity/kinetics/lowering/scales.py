"""Absolute tolerances that follow the model's units.

A tolerance of 1e-9 would leave every state of a model in mol/L to the slower solve under relative
error control. So each state's tolerance shrinks with its initial value, or, if that is zero, with
the largest initial value. It never grows.
"""

from collections.abc import Mapping
from functools import partial, reduce

from posterity.formulas.expressions import ZERO, Expr, apply
from posterity.kinetics.layout import Field
from posterity.kinetics.lowering.slots import field_of

_SMALLEST = 1e-30


def scale_of(state: Expr) -> Expr:
    """The variable by which a state's absolute tolerance is multiplied."""
    return field_of(state, Field.SCALE)


def scales(initial: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Those variables' values, from the states' values at the start of an experiment."""
    sizes = {state: apply("min", apply("abs", value), 1) for state, value in initial.items()}
    largest = reduce(partial(apply, "max"), dict.fromkeys(sizes.values()), ZERO)
    usual = apply("select", apply("lt", _SMALLEST, largest), largest, 1)
    return {
        scale_of(state): apply("select", apply("lt", _SMALLEST, size), size, usual)
        for state, size in sizes.items()
    }
