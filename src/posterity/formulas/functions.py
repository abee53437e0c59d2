"""The functions of MathML and PEtab, by their MathML names, in terms of the graph's operations.

`rounding` explains each `snap`.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import ONE, ZERO, Expr, Formula, apply, as_expr, piecewise


def call(name: str, *operands: Formula) -> Expr:
    """The function `name`, one of `FUNCTIONS`, applied to the operands."""
    if name not in FUNCTIONS:
        raise UnsupportedError(f"the function '{name}' is not supported")
    try:
        return FUNCTIONS[name](*map(as_expr, operands))
    except TypeError:
        raise InputError(f"'{name}' cannot take {len(operands)} arguments") from None


def _unary(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x)


def _reciprocal_of(op: str) -> Callable[[Expr], Expr]:
    return lambda x: 1 / apply(op, x)


def _of_reciprocal(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, 1 / x)


def _folded(op: str, *start: Expr) -> Callable[..., Expr]:
    return lambda *args: reduce(partial(apply, op), (*start, *args))


def _compared(op: str, a: Expr, b: Expr) -> Expr:
    return apply(op, apply("snap", a, b), b)


def _chained(op: str, *, swap: bool = False) -> Callable[..., Expr]:
    def relation(*args: Expr) -> Expr:
        links = [_compared(op, b, a) if swap else _compared(op, a, b) for a, b in pairwise(args)]
        return reduce(partial(apply, "and"), links) if links else ONE

    return relation


def _xor(*args: Expr) -> Expr:
    return reduce(lambda a, b: apply("eq", a, apply("not", b)), args, ZERO)


def _snapped(x: Expr) -> Expr:
    return apply("snap", x, 1)


def _radicand(x: Expr) -> Expr:
    """Where a ≥ b holds within rounding, the root of a − b must exist."""
    return apply("snap", *x.args) - x.args[1] if x.op == "sub" else x


def _power(base: Expr, exponent: Expr) -> Expr:
    is_whole = exponent.op == "number" and exponent.value.is_integer()
    power = (base if is_whole else _radicand(base)) ** exponent
    # Any other form is multiplied out, and as exact as its base.
    return _snapped(power) if power.op in ("pow", "number") else power


def _quotient(a: Expr, b: Expr) -> Expr:
    ratio = _snapped(a / b)
    return apply("select", apply("lt", ratio, 0), -apply("floor", -ratio), apply("floor", ratio))


def _piecewise(*args: Expr) -> Expr:
    pieces = list(zip(args[::2], args[1::2], strict=False))
    return piecewise(pieces, args[-1] if len(args) % 2 else math.nan)


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_RECIPROCALS = dict(zip(("csc", "sec", "cot", "csch", "sech", "coth"), _TRIGONOMETRIC, strict=True))

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{op: _unary(op) for op in ("abs", "exp", "not", *_TRIGONOMETRIC)},
    **{f"arc{op}": _unary(f"a{op}") for op in _TRIGONOMETRIC},
    **{name: _reciprocal_of(op) for name, op in _RECIPROCALS.items()},
    **{f"arc{name}": _of_reciprocal(f"a{op}") for name, op in _RECIPROCALS.items()},
    "plus": _folded("add", ZERO),
    "times": _folded("mul", ONE),
    "minus": lambda a, b=None: -a if b is None else a - b,
    "divide": lambda a, b: a / b,
    "power": _power,
    "sqrt": lambda x: apply("sqrt", _radicand(x)),
    "root": lambda degree, x: _power(x, 1 / degree),
    "ln": _unary("log"),
    "log": lambda base, x: _snapped(apply("log", x) / apply("log", base)),
    "floor": lambda x: apply("floor", _snapped(x)),
    "ceiling": lambda x: -apply("floor", -_snapped(x)),
    "factorial": lambda x: apply("gamma", x + 1),
    "sign": lambda x: apply("lt", 0, x) - apply("lt", x, 0),
    "quotient": _quotient,
    "rem": lambda a, b: apply("snap", a, b) - b * _quotient(a, b),
    "min": _folded("min"),
    "max": _folded("max"),
    "lt": _chained("lt"),
    "leq": _chained("le"),
    "gt": _chained("lt", swap=True),
    "geq": _chained("le", swap=True),
    "eq": _chained("eq"),
    "neq": lambda a, b: apply("not", _compared("eq", a, b)),
    "and": _folded("and", ONE),
    "or": _folded("or", ZERO),
    "xor": _xor,
    "implies": lambda a, b: apply("or", apply("not", a), b),
    "piecewise": _piecewise,
}
"""`log` and `root` take the base and the degree first; `piecewise` takes value, condition, …"""
