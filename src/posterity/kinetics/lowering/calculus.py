"""Sparse derivatives of formulas. Comparisons and `floor` count as constant."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from posterity.errors import UnsupportedError
from posterity.kinetics import limits
from posterity.kinetics.expressions import ONE, ZERO, Expr, apply, in_order
from posterity.kinetics.functions import call

Gradient = dict[Expr, Expr]


def _unless_zero(x: Expr, slope: Expr, at_zero: Expr = ZERO) -> Expr:
    """An infinite slope would stop the solver; a wrong one at one point costs a few steps."""
    return apply("select", x, slope, at_zero)


# The partial derivatives, from the result and the operands.
_PARTIALS: dict[str, Callable[..., tuple[Expr, ...]]] = {
    "add": lambda y, a, b: (ONE, ONE),
    "sub": lambda y, a, b: (ONE, -ONE),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, -(y * (1 / b))),
    "pow": lambda y, a, b: (
        _unless_zero(a, b * y / a, apply("eq", b, 1)),
        _unless_zero(a, y * apply("log", a)),
    ),
    "snap": lambda y, x, unit: (ONE, ZERO),
    "neg": lambda y, x: (-ONE,),
    "abs": lambda y, x: (call("sign", x),),
    "sqrt": lambda y, x: (_unless_zero(x, 0.5 / y),),
    # Finite, or the flat side of a steep 1 / (1 + exp(x)) would have the slope 0 · ∞.
    "exp": lambda y, x: (apply("min", y, 1e200),),
    "log": lambda y, x: (_unless_zero(x, 1 / x),),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "asin": lambda y, x: (_unless_zero(1 - x * x, (1 - x * x) ** -0.5),),
    "acos": lambda y, x: (_unless_zero(1 - x * x, -((1 - x * x) ** -0.5)),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "asinh": lambda y, x: ((x * x + 1) ** -0.5,),
    "acosh": lambda y, x: (_unless_zero(x * x - 1, (x * x - 1) ** -0.5),),
    "atanh": lambda y, x: (1 / (1 - x * x),),
}
_STEPWISE = ("floor", "lt", "le", "eq", "not", "and", "or")


def gradients(roots: Sequence[Expr], variables: Iterable[Expr]) -> list[Gradient]:
    """For each root, its derivative by each variable that it depends on."""
    found: dict[Expr, Gradient] = {variable: {variable: ONE} for variable in variables}
    nodes = in_order(roots)
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    work = 0
    for node in nodes:
        operands = [found.get(arg, {}) for arg in node.args]
        if node.op in _STEPWISE or not any(operands):
            continue
        if node.op in ("add", "sub") and uses[node.args[0]] == 1:
            # Extending a long sum in place keeps its cost linear.
            found[node] = _accumulate(operands[0], operands[1], ONE if node.op == "add" else -ONE)
            work += len(operands[1])
        else:
            found[node] = _chain(node, operands)
            work += len(found[node])
        limits.require_at_most(work, limits.OPERATIONS, "operations in its Jacobian")
    return [{v: d for v, d in found.get(root, {}).items() if d is not ZERO} for root in roots]


def _chain(node: Expr, operands: Sequence[Gradient]) -> Gradient:
    if node.op in ("select", "min", "max"):
        ordered = node.args[:: -1 if node.op == "max" else 1]
        condition = node.args[0] if node.op == "select" else apply("le", *ordered)
        yes, no = operands[-2:]
        return {v: apply("select", condition, yes.get(v, ZERO), no.get(v, ZERO)) for v in yes | no}
    if node.op not in _PARTIALS:
        raise UnsupportedError("a rate with the factorial of a changing number is not supported")
    gradient: Gradient = {}
    for operand, partial in zip(operands, _PARTIALS[node.op](node, *node.args), strict=True):
        _accumulate(gradient, operand, partial)
    return gradient


def _accumulate(gradient: Gradient, other: Gradient, factor: Expr) -> Gradient:
    for variable, slope in other.items():
        gradient[variable] = gradient.get(variable, ZERO) + factor * slope
    return gradient
