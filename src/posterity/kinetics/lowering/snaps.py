"""Drops each `snap` that would only slow a rate down, or keep a clock from being recognised."""

from collections.abc import Iterable, Sequence

from posterity.formulas.expressions import Expr, apply, depending_on, in_order

_DECISIONS = ("floor", "lt", "le", "eq")


def without_idle_snaps(roots: Sequence[Expr], continuous: Iterable[Expr]) -> list[Expr]:
    """The roots with no `snap` on what follows the `continuous` variables.

    Snaps stay inside a floor or comparison of a logarithm or power, which would otherwise be wrong
    while a state rests at 1000, say. A decision comes out the same under whichever root it lies.
    """
    nodes, moving = in_order(roots), depending_on(roots, continuous)
    inexact: set[Expr] = set()
    kept: dict[Expr, Expr] = {}
    dropped: dict[Expr, Expr] = {}

    def rebuilt(node: Expr, new: dict[Expr, Expr]) -> Expr:
        args = tuple(new.get(arg, arg) for arg in node.args)
        return node if args == node.args else apply(node.op, *args)

    for node in filter(moving.__contains__, nodes):
        is_inexact = node.op in ("log", "pow") or not inexact.isdisjoint(node.args)
        if node.op in _DECISIONS:
            kept[node] = dropped[node] = rebuilt(node, kept if is_inexact else dropped)
            continue
        if is_inexact:
            inexact.add(node)
        kept[node] = rebuilt(node, kept)
        is_snap = node.op == "snap"
        dropped[node] = (
            dropped.get(node.args[0], node.args[0]) if is_snap else rebuilt(node, dropped)
        )
    return [dropped.get(root, root) for root in roots]
