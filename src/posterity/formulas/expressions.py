"""Formulas as a graph in which equal subformulas are one object.

Nothing here recurses, so depth costs no stack. Truth values are the numbers 0 and 1, and any
number but 0 counts as true.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from posterity.formulas.rounding import snap


class Expr:
    """A node of the graph. Build it with `symbol`, `number`, `apply` and arithmetic."""

    __slots__ = ("__weakref__", "args", "name", "op", "value")
    op: str
    args: tuple[Expr, ...]
    name: str
    value: float

    def __add__(self, other: Formula) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Formula) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Formula) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Formula) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Formula) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Formula) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Formula) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Formula) -> Expr:
        return apply("div", other, self)

    def __pow__(self, other: Formula) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __repr__(self) -> str:
        return {"symbol": self.name, "number": repr(self.value)}.get(self.op, f"{self.op}(...)")


Formula: TypeAlias = Expr | float | str
"""A graph, a number, or the name of a symbol."""

_NODES: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


def _node(op: str, args: tuple[Expr, ...] = (), name: str = "", value: float = 0.0) -> Expr:
    key = (op, name, *map(id, args))
    node = _NODES.get(key)
    if node is None:
        node = Expr()
        node.op, node.args, node.name, node.value = op, args, name, value
        node = _NODES.setdefault(key, node)
    return node


def symbol(name: str) -> Expr:
    """A named quantity. No name is special."""
    return _node("symbol", name=name)


def number(value: float) -> Expr:
    """A constant."""
    value = float(value) + 0.0
    return _node("number", name=value.hex(), value=value)


ZERO, ONE, NAN = number(0), number(1), number(math.nan)
TIME = _node("time")


def as_expr(formula: Formula) -> Expr:
    """The graph for a formula."""
    if isinstance(formula, Expr):
        return formula
    return symbol(formula) if isinstance(formula, str) else number(formula)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.inf


OPERATIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": np.divide,
    "pow": np.float_power,  # With AVX-512, `np.power` misses some whole powers by a last bit.
    "neg": operator.neg,
    "abs": abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "gamma": _gamma,
    "min": np.minimum,
    "max": np.maximum,
    "snap": snap,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "and": lambda a, b: bool(a) and bool(b),
    "or": lambda a, b: bool(a) or bool(b),
    "select": lambda condition, yes, no: yes if condition else no,
}
"""Every operation that machine code exists for, with its value on numbers."""

_LARGEST_MULTIPLIED_POWER = 16


def apply(op: str, *operands: Formula) -> Expr:
    """An operation on formulas, with constants folded and neutral operands dropped."""
    args = tuple(map(as_expr, operands))
    if op in OPERATIONS and all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            return number(OPERATIONS[op](*(arg.value for arg in args)))
    return _simplified(op, args) or _node(op, args)


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    match op:
        case "add" if a is ZERO or b is ZERO:
            return b if a is ZERO else a
        case "add" if b.op == "neg":
            return _node("sub", (a, b.args[0]))
        case "sub" if a is ZERO or b is ZERO:
            return -b if a is ZERO else a
        case "mul" if a is ZERO or b is ZERO:
            return ZERO
        case "mul" if a.op == "number" and abs(a.value) == 1:
            return b if a is ONE else -b
        case "mul" if b.op == "number" and abs(b.value) == 1:
            return a if b is ONE else -a
        case "div" if a is ZERO or b is ONE:
            return a
        case "snap" if b is ZERO:
            return a
        case "neg" if a.op == "neg":
            return a.args[0]
        case "pow" if b.op == "number":
            return _constant_power(a, b.value)
        case "select" if a.op == "number" or args[1] is b:
            return args[1] if a.value else b
    return None


def _constant_power(base: Expr, exponent: float) -> Expr | None:
    if abs(exponent) > _LARGEST_MULTIPLIED_POWER or (2 * exponent) % 1 != 0:
        return None
    power = apply("sqrt", base) if exponent % 1 else ONE
    for bit in f"{int(abs(exponent)):b}"[::-1]:
        power = power * base if bit == "1" else power
        base = base * base
    return power if exponent >= 0 else 1 / power


def total(terms: Iterable[Expr]) -> Expr:
    """The sum of the terms."""
    return sum(terms, ZERO)


def piecewise(pieces: Sequence[tuple[Formula, Formula]], otherwise: Formula = NAN) -> Expr:
    """The value of the first (value, condition) pair whose condition holds."""
    result = as_expr(otherwise)
    for value, condition in reversed(pieces):
        result = apply("select", condition, value, result)
    return result


def in_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each node under the roots once, after its operands. Leaves out what is `known`."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return order


def symbols_in(formulas: Iterable[Formula]) -> list[str]:
    """The names that the formulas use."""
    return [node.name for node in in_order(map(as_expr, formulas)) if node.op == "symbol"]


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots with all the replacements made at once."""
    new: dict[Expr, Expr] = {}
    for node in in_order(roots, replacements):
        args = tuple(replacements.get(arg) or new[arg] for arg in node.args)
        new[node] = node if args == node.args else apply(node.op, *args)
    return [replacements.get(root) or new[root] for root in roots]


def depending_on(roots: Iterable[Expr], leaves: Iterable[Expr]) -> set[Expr]:
    """The leaves, and the nodes under the roots that use one of them."""
    found = set(leaves)
    for node in in_order(roots):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
