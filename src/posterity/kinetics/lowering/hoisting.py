"""Loop-invariant code motion: what is constant during steps is taken out of their formulas."""

from collections.abc import Iterable, Sequence

from posterity.formulas.expressions import ONE, Expr, apply, depending_on, in_order


def gather_factors(roots: Sequence[Expr], moving: Iterable[Expr]) -> list[Expr]:
    """Regroup each product as one constant factor times the rest: k·x·y/V into (k/V)·(x·y)."""
    changing = depending_on(roots, moving)
    split: dict[Expr, tuple[Expr, Expr]] = {}

    def whole(node: Expr) -> Expr:
        return split[node][0] * split[node][1]

    for node in in_order(roots):
        if node not in changing:
            split[node] = (node, ONE)
        elif node.op in ("mul", "div", "neg"):
            factors, rests = zip(*(split[arg] for arg in node.args), strict=True)
            if node.op == "div" and rests[1] is not ONE:
                split[node] = (factors[0], rests[0] / whole(node.args[1]))
            else:
                rest = rests[0] * rests[-1] if node.op == "mul" else rests[0]
                split[node] = (apply(node.op, *factors), rest)
        else:
            split[node] = (ONE, apply(node.op, *map(whole, node.args)) if node.args else node)
    return [whole(root) for root in roots]


def constant_parts(roots: Sequence[Expr], moving: Iterable[Expr]) -> list[Expr]:
    """The largest parts of the formulas that use nothing moving."""
    changing = depending_on(roots, moving)
    operands = (arg for node in in_order(roots) if node in changing for arg in node.args)
    return [node for node in dict.fromkeys([*roots, *operands]) if node not in changing]
