"""Sparse derivatives of formulas. Comparisons and `floor` count as constant."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from posterity.formulas.expressions import ONE, ZERO, Expr, apply, depending_on, in_order
from posterity.formulas.functions import call
from posterity.kinetics import limits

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
    # There is no operation for the digamma function, and this is right to ten digits.
    "gamma": lambda y, x: ((apply("gamma", x + 1e-5) - apply("gamma", x - 1e-5)) / 2e-5,),
    "min": lambda y, a, b: (apply("le", a, b), apply("lt", b, a)),
    "max": lambda y, a, b: (apply("le", b, a), apply("lt", a, b)),
    "select": lambda y, c, a, b: (ZERO, apply("select", c, 1, 0), apply("not", c)),
}
_STEPWISE = ("floor", "lt", "le", "eq", "not", "and", "or")
_POLYNOMIAL = ("add", "sub", "mul", "neg", "select", *_STEPWISE)


def partials(op: str, result: Expr, operands: Sequence[Expr]) -> tuple[Expr, ...]:
    """The derivatives of an operation by its operands."""
    return (ZERO,) * len(operands) if op in _STEPWISE else _PARTIALS[op](result, *operands)


def finite(slope: Expr) -> Expr:
    """The slope, or 0 where it is not finite, as that of 1 / (1 + (K/x)⁴) is not at x = 0."""
    return apply("select", apply("lt", apply("abs", slope), math.inf), slope, 0)


def singular(roots: Sequence[Expr], moving: Iterable[Expr]) -> set[Expr]:
    """The parts of the roots that may not be finite, though all the moving variables are."""
    curved = (n for n in depending_on(roots, moving) if n.args and n.op not in _POLYNOMIAL)
    return depending_on(roots, curved)


def tangents(roots: Sequence[Expr], changes: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots' derivatives in one direction: forward-mode differentiation."""
    found = dict(changes)
    for node, slopes in _linearised(roots, changes):
        found[node] = sum((slope * found[arg] for arg, slope in slopes), ZERO)
    return [found.get(root, ZERO) for root in roots]


def adjoints(seeds: Sequence[tuple[Expr, Expr]], variables: Collection[Expr]) -> Gradient:
    """The derivatives of Σ root·weight, with the weights held: reverse-mode differentiation."""
    found: Gradient = {}
    for root, weight in seeds:
        found[root] = found.get(root, ZERO) + weight
    for node, slopes in reversed(_linearised([root for root, _ in seeds], variables)):
        for arg, slope in slopes:
            found[arg] = found.get(arg, ZERO) + slope * found.get(node, ZERO)
    return found


def _linearised(
    roots: Sequence[Expr], variables: Collection[Expr]
) -> list[tuple[Expr, list[tuple[Expr, Expr]]]]:
    """Each node that moves, with its finite slope by each operand that does."""
    moving = depending_on(roots, variables)
    nodes = [node for node in in_order(roots) if node in moving and node.args]
    slopes = [partials(node.op, node, node.args) for node in nodes]
    flat = [slope for own in slopes for slope in own]
    risky = singular(flat, (node for node in in_order(flat) if node.op == "symbol"))
    return [
        (
            node,
            [
                (a, finite(s) if s in risky else s)
                for a, s in zip(node.args, own, strict=True)
                if a in moving
            ],
        )
        for node, own in zip(nodes, slopes, strict=True)
    ]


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
    gradient: Gradient = {}
    for operand, partial in zip(operands, _PARTIALS[node.op](node, *node.args), strict=True):
        _accumulate(gradient, operand, partial)
    return gradient


def _accumulate(gradient: Gradient, other: Gradient, factor: Expr) -> Gradient:
    for variable, slope in other.items():
        gradient[variable] = gradient.get(variable, ZERO) + factor * slope
    return gradient
