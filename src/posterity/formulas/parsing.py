"""PEtab's formula language, parsed without recursion into the solver's expression graph."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from posterity.errors import InputError
from posterity.formulas.expressions import TIME, Expr, number, symbol
from posterity.formulas.functions import call

MAX_NESTING = 2_000
"""Brackets and operators that may be open at one point of a formula."""

_CONSTANTS = {"true": number(1), "false": number(0), "inf": number(math.inf), "time": TIME}
RESERVED = frozenset({*_CONSTANTS, "nan"})

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<function>[A-Za-z_][A-Za-z0-9_]*+)\s*\(
      | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
      | (?P<sign>\*\*|[<>=!]=|&&|\|\||\S)
    )""",
    re.VERBOSE,
)


class Parsed(NamedTuple):
    """A formula's graph, and each name in its text, even one that a factor of 0 removes."""

    expr: Expr
    names: tuple[str, ...]


@dataclass(frozen=True)
class _Operator:
    precedence: int
    arity: int
    build: Callable[..., Expr]


@dataclass
class _Bracket:
    function: str
    arguments: int = 1


_POWER = _Operator(6, 2, partial(call, "power"))
_INFIX = {
    "^": _POWER,
    "**": _POWER,  # Version 1 had no grammar, and its problems use Python's spelling too.
    **{
        sign: _Operator(precedence, 2, partial(call, name))
        for precedence, names in {
            4: {"*": "times", "/": "divide"},
            3: {"+": "plus", "-": "minus"},
            2: {"<": "lt", "<=": "leq", ">": "gt", ">=": "geq", "==": "eq", "!=": "neq"},
            1: {"&&": "and", "||": "or"},
        }.items()
        for sign, name in names.items()
    },
}
_PREFIX = {
    sign: _Operator(5, 1, partial(call, name))
    for sign, name in {"+": "plus", "-": "minus", "!": "not"}.items()
}

_TRIGONOMETRIC = [
    f"{inverse}{name}{hyperbolic}"
    for inverse in ("", "arc")
    for name in ("sin", "cos", "tan", "sec", "csc", "cot")
    for hyperbolic in ("", "h")
]
_FUNCTIONS: dict[str, dict[int, Callable[..., Expr]]] = {
    **{name: {1: partial(call, name)} for name in (*_TRIGONOMETRIC, "exp", "ln", "sqrt")},
    **{name: {1: partial(call, name)} for name in ("abs", "sign")},
    **{name: {2: partial(call, name)} for name in ("min", "max")},
    "pow": {2: partial(call, "power")},
    "log": {1: partial(call, "ln"), 2: lambda x, base: call("log", base, x)},
    "log2": {1: partial(call, "log", 2)},
    "log10": {1: partial(call, "log", 10)},
}


def parse(text: str, aliases: Mapping[str, str] = MappingProxyType({})) -> Parsed:
    """Parse a formula. A name among the `aliases` stands for the model's symbol given there."""
    parser = _Parser(aliases)
    for kind, token, position in _tokens(text):
        try:
            parser.take(kind, token)
        except InputError as error:
            raise InputError(f"{error}, at character {position + 1}") from None
    return parser.finish()


def _tokens(text: str) -> Iterator[tuple[str, str, int]]:
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        yield kind, match[kind], match.start(kind)


class _Parser:
    """Dijkstra's shunting yard."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self.aliases = aliases
        self.names: dict[str, None] = {}
        self.values: list[Expr] = []
        self.waiting: list[_Operator | _Bracket] = []
        self.expects_value = True

    def take(self, kind: str, token: str) -> None:
        if self.expects_value:
            self._take_value(kind, token)
        else:
            self._take_operator(token)
        if len(self.waiting) > MAX_NESTING:
            raise InputError(f"the formula is nested deeper than the limit of {MAX_NESTING:,}")

    def finish(self) -> Parsed:
        if self.expects_value:
            raise InputError("the formula ends where a value should follow")
        self._reduce(0)
        if self.waiting:
            raise InputError("a bracket is never closed")
        return Parsed(self.values[0], tuple(self.names))

    def _take_value(self, kind: str, token: str) -> None:
        if kind in ("number", "name"):
            self.values.append(number(float(token)) if kind == "number" else self._named(token))
            self.expects_value = False
        elif kind == "function":
            if token != "piecewise" and token not in _FUNCTIONS:
                raise InputError(f"PEtab has no function '{token}'")
            self.waiting.append(_Bracket(token))
        elif token == "(":
            self.waiting.append(_Bracket(""))
        elif token in _PREFIX:
            self.waiting.append(_PREFIX[token])
        else:
            raise InputError(f"found {token!r} where a value should be")

    def _named(self, name: str) -> Expr:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        name = self.aliases.get(name, name)
        self.names[name] = None
        return symbol(name)

    def _take_operator(self, token: str) -> None:
        if operator := _INFIX.get(token):
            binds_to_the_right = operator is _POWER
            self._reduce(operator.precedence + binds_to_the_right)
            self.waiting.append(operator)
            self.expects_value = True
        elif token == ",":
            bracket = self._open_bracket()
            if bracket is None or not bracket.function:
                raise InputError("found a comma outside a function; decimals take a point")
            bracket.arguments += 1
            self.expects_value = True
        elif token == ")" and (bracket := self._open_bracket()):
            self.waiting.pop()
            if bracket.function:
                self._build(_function(bracket.function, bracket.arguments), bracket.arguments)
        else:
            raise InputError(f"found {token[:40]!r} where an operator should be")

    def _open_bracket(self) -> _Bracket | None:
        self._reduce(0)
        top = self.waiting[-1] if self.waiting else None
        return top if isinstance(top, _Bracket) else None

    def _reduce(self, precedence: int) -> None:
        while self.waiting:
            top = self.waiting[-1]
            if isinstance(top, _Bracket) or top.precedence < precedence:
                return
            self.waiting.pop()
            self._build(top.build, top.arity)

    def _build(self, build: Callable[..., Expr], arity: int) -> None:
        self.values[-arity:] = [build(*self.values[-arity:])]


def _function(name: str, arguments: int) -> Callable[..., Expr]:
    if name == "piecewise":
        if arguments % 2 == 0:
            raise InputError("piecewise takes pairs of value and condition, then a last value")
        return partial(call, name)
    if arguments not in _FUNCTIONS[name]:
        allowed = " or ".join(map(str, _FUNCTIONS[name]))
        raise InputError(f"'{name}' takes {allowed} argument(s), not {arguments}")
    return _FUNCTIONS[name][arguments]
