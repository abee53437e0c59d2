"""Interval arithmetic: formulas for the least and greatest value that another formula can take.

R. E. Moore, Interval Analysis (1966). The bounds are exact where each variable occurs once, and
otherwise too wide by an amount that shrinks with the variables' ranges.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import NamedTuple

from posterity.formulas.expressions import ZERO, Expr, Formula, apply, in_order

RISING = ("exp", "log", "sqrt", "asin", "atan", "sinh", "tanh", "asinh", "acosh", "atanh")
_DOMAINS = {
    "log": (0, math.inf),
    "sqrt": (0, math.inf),
    "acosh": (1, math.inf),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)),
}


class Enclosure(NamedTuple):
    low: Expr
    high: Expr

    @property
    def size(self) -> Expr:
        """The largest magnitude."""
        return apply("max", -self.low, self.high)

    @property
    def surely(self) -> Expr:
        """Whether no value is zero."""
        return apply("or", apply("lt", 0, self.low), apply("lt", self.high, 0))

    @property
    def possibly(self) -> Expr:
        """Whether some value is not zero."""
        return apply("or", self.low, self.high)

    def within(self, low: Formula, high: Formula) -> Expr:
        """Whether all values lie in this range. False where a bound is NaN."""
        return apply("and", apply("le", low, self.low), apply("le", self.high, high))


class IntervalExtension:
    """The interval of any formula, given those of the variables that move."""

    def __init__(self, variables: Mapping[Expr, Enclosure]) -> None:
        self._found = dict(variables)

    def __call__(self, formula: Expr) -> Enclosure:
        for node in in_order([formula], self._found):
            operands = [self._found[arg] for arg in node.args]
            if all(each.low is each.high for each in operands):
                self._found[node] = Enclosure(node, node)
            else:
                self._found[node] = _bounds(node.op, operands)
        return self._found[formula]


def _bounds(op: str, operands: list[Enclosure]) -> Enclosure:
    if op in _RULES:
        return _RULES[op](*operands)
    (x,) = operands
    if op in _DOMAINS:
        x = Enclosure(*(_clipped(end, *_DOMAINS[op]) for end in x))
    if op in ("abs", "cosh"):
        return Enclosure(apply(op, _clipped(ZERO, *x)), apply(op, x.size))
    ends = Enclosure(apply(op, x.low), apply(op, x.high))
    if op in RISING or op == "floor":
        return ends
    if op == "acos":
        return Enclosure(ends.high, ends.low)
    if op in ("sin", "cos"):
        crest = math.pi / 2 if op == "sin" else 0
        low, high = hull(ends)
        return Enclosure(
            apply("select", _passes(x, crest + math.pi, 2 * math.pi), -1, low),
            apply("select", _passes(x, crest, 2 * math.pi), 1, high),
        )
    poles = _passes(x, math.pi / 2, math.pi) if op == "tan" else apply("lt", *x)
    return _unbounded_if(poles, ends)


def hull(values: Iterable[Expr]) -> Enclosure:
    """The least and the greatest of the values."""
    distinct = dict.fromkeys(values)
    return Enclosure(*(reduce(partial(apply, op), distinct) for op in ("min", "max")))


def _clipped(x: Expr, low: Formula, high: Formula) -> Expr:
    return apply("min", apply("max", x, low), high)


def _passes(x: Enclosure, phase: float, period: float) -> Expr:
    return apply("lt", *(apply("floor", (end - phase) / period) for end in x))


def _unbounded_if(condition: Expr, otherwise: Enclosure) -> Enclosure:
    return Enclosure(
        apply("select", condition, -math.inf, otherwise.low),
        apply("select", condition, math.inf, otherwise.high),
    )


def _product(a: Enclosure, b: Enclosure) -> Enclosure:
    if a is b:
        low, high = _bounds("abs", [a])
        return Enclosure(low * low, high * high)
    # Zero times an unbounded range is zero.
    return hull(_unless_nan(x * y, ZERO) for x in a for y in b)


def _quotient(a: Enclosure, b: Enclosure) -> Enclosure:
    pole = apply("and", apply("lt", b.low, 0), apply("le", 0, b.high))
    return _product(a, _unbounded_if(pole, Enclosure(1 / b.high, 1 / b.low)))


def _power(base: Enclosure, exponent: Enclosure) -> Enclosure:
    nearest = _clipped(ZERO, *base)
    return hull(_unless_nan(x**y, nearest**y) for x in (*base, nearest) for y in exponent)


def _unless_nan(x: Expr, otherwise: Expr) -> Expr:
    return apply("select", apply("eq", x, x), x, otherwise)


def _ordering(op: str, a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(apply(op, a.high, b.low), apply(op, a.low, b.high))


def _equality(a: Enclosure, b: Enclosure) -> Enclosure:
    return _logical("and", _ordering("le", a, b), _ordering("le", b, a))


def _logical(op: str, a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(apply(op, a.surely, b.surely), apply(op, a.possibly, b.possibly))


def _choice(condition: Enclosure, yes: Enclosure, no: Enclosure) -> Enclosure:
    def end(op: str, a: Expr, b: Expr) -> Expr:
        either = apply(op, _unless_nan(a, b), _unless_nan(b, a))
        return apply("select", condition.surely, a, apply("select", condition.possibly, either, b))

    return Enclosure(end("min", yes.low, no.low), end("max", yes.high, no.high))


def _endwise(op: str, a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(apply(op, a.low, b.low), apply(op, a.high, b.high))


_RULES: dict[str, Callable[..., Enclosure]] = {
    **{op: partial(_endwise, op) for op in ("add", "min", "max", "snap")},
    **{op: partial(_ordering, op) for op in ("lt", "le")},
    **{op: partial(_logical, op) for op in ("and", "or")},
    "sub": lambda a, b: Enclosure(a.low - b.high, a.high - b.low),
    "neg": lambda x: Enclosure(-x.high, -x.low),
    "mul": _product,
    "div": _quotient,
    "pow": _power,
    "eq": _equality,
    "not": lambda x: Enclosure(apply("not", x.possibly), apply("not", x.surely)),
    "select": _choice,
}
