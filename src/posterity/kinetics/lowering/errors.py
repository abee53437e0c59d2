"""Whether the errors of small states matter to a formula. See `machine/small_states.py`."""

from collections.abc import Iterable, Mapping

from posterity.formulas.expressions import Expr, Formula, apply, in_order, substitute
from posterity.kinetics.layout import Field
from posterity.kinetics.lowering.slots import field_of


def error_of(state: Expr) -> Expr:
    """The variable for the error that small states have left in a state."""
    return field_of(state, Field.ERROR)


def unless_moved(
    flag: Expr,
    values: Iterable[tuple[Expr, Formula]],
    errors: Mapping[Expr, Expr],
    share: Formula,
) -> Expr:
    """`flag`, or 1 if the states' `errors` move a value by this `share` of its size.

    Each value comes with its negligible size, which is added to that.
    """
    values = list(values)
    used = in_order(value for value, _ in values)
    shifted = {state: state + errors[state] for state in used if state in errors}
    for value, negligible in values:
        if (other := substitute([value], shifted)[0]) is not value:
            allowed = (apply("abs", value) + negligible) * share
            flag = apply("select", apply("le", apply("abs", other - value), allowed), flag, 1)
    return flag
