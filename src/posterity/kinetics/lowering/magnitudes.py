"""How large the rounding error of a formula can be: a first-order running error bound.

N. J. Higham, Accuracy and Stability of Numerical Algorithms (2002), section 3.3. A difference of
large terms, such as 1 + tanh(t − μ) long before μ, has a far larger error than its value suggests.
"""

from collections.abc import Iterable, Sequence

from posterity.formulas.expressions import ZERO, Expr, apply, depending_on, in_order, total

ROUNDING = 1e-13
"""Of a magnitude: a few hundred units in the last place, as a step adds up its stages."""


def magnitudes(roots: Sequence[Expr], moving: Iterable[Expr]) -> list[Expr]:
    """For each root, the size of which its rounding error is a fixed share."""
    changing = depending_on(roots, moving)
    found: dict[Expr, Expr] = {}
    for node in in_order(roots):
        # A constant is rounded too, but alike at every point of a step.
        found[node] = _magnitude(node, found) if node in changing else ZERO
    return [found[root] for root in roots]


def _magnitude(node: Expr, found: dict[Expr, Expr]) -> Expr:
    sizes = [found[arg] for arg in node.args]
    op, args = node.op, node.args
    if op in ("add", "sub", "min", "max", "neg", "abs"):
        return total(sizes)
    if op == "mul":
        return sizes[0] * apply("abs", args[1]) + sizes[1] * apply("abs", args[0])
    if op == "div" and sizes[0] is not ZERO:
        return sizes[0] / apply("abs", args[1])
    if op == "select":
        return apply("select", args[0], *sizes[1:])
    # Near its zeros, such a function keeps the absolute error of its argument.
    return apply("abs", node) + float(op in ("log", "sin", "cos"))
