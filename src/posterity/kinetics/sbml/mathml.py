"""libsbml's trees into formulas, with the model's own functions written out."""

import math
from collections.abc import Mapping, Sequence

import libsbml

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics import limits
from posterity.kinetics.expressions import TIME, ZERO, Expr, in_order, number, substitute, symbol
from posterity.kinetics.functions import FUNCTIONS, call
from posterity.kinetics.model import rate_of

_NAMES = {
    getattr(libsbml, constant): name
    for name in FUNCTIONS
    for prefix in ("", "FUNCTION_", "LOGICAL_", "RELATIONAL_")
    if hasattr(libsbml, constant := f"AST_{prefix}{name.upper()}")
}
_LEAVES = {
    libsbml.AST_NAME_TIME: TIME,
    libsbml.AST_NAME_AVOGADRO: number(6.02214179e23),  # as SBML level 3 fixes it
    libsbml.AST_CONSTANT_E: number(math.e),
    libsbml.AST_CONSTANT_PI: number(math.pi),
    libsbml.AST_CONSTANT_TRUE: number(1),
    libsbml.AST_CONSTANT_FALSE: number(0),
}
_DEFAULT_FIRST_OPERAND = {"log": 10, "root": 2}
_DEEPEST_CALLS = 100


class MathReader:
    """Reads the formulas of one model."""

    def __init__(self, model: libsbml.Model) -> None:
        self._definitions = {f.getId(): f for f in model.getListOfFunctionDefinitions()}
        self._functions: dict[str, tuple[list[Expr], Expr, int]] = {}
        self._calling: list[str] = []
        self._operations = 0

    def read(self, tree: libsbml.ASTNode, local: Mapping[str, Expr] | None = None) -> Expr:
        """The formula for a tree, in which `local` names hide the model's."""
        nodes, pending = [], [tree]
        while pending:
            node = pending.pop()
            nodes.append((node, count := node.getNumChildren()))
            pending.extend(map(node.getChild, range(count)))
        self._count(len(nodes))
        values: list[Expr] = []
        for node, count in reversed(nodes):
            first = len(values) - count
            values[first:] = [self._convert(node, values[first:], local or {})]
        return values[0]

    def _convert(
        self, node: libsbml.ASTNode, args: Sequence[Expr], local: Mapping[str, Expr]
    ) -> Expr:
        kind = node.getType()
        if kind == libsbml.AST_NAME:
            return local.get(node.getName()) or symbol(node.getName())
        if kind in _NAMES:
            name = _NAMES[kind]
            if name in _DEFAULT_FIRST_OPERAND and len(args) == 1:
                return call(name, _DEFAULT_FIRST_OPERAND[name], *args)
            return call(name, *args)
        if kind in _LEAVES:
            return _LEAVES[kind]
        if kind == libsbml.AST_REAL_E:
            return number(_scientific(node.getMantissa(), node.getExponent()))
        if node.isNumber():
            return number(node.getValue())
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), args)
        if kind == libsbml.AST_FUNCTION_RATE_OF and len(args) == 1:
            return _rate_of(args[0], in_function=bool(self._calling))
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise UnsupportedError("a delay equation (the csymbol 'delay') is not supported")
        raise UnsupportedError(f"the MathML element '{node.getName()}' is not supported")

    def _call(self, name: str, args: Sequence[Expr]) -> Expr:
        if name not in self._functions:
            self._functions[name] = self._define(name)
        parameters, body, size = self._functions[name]
        if len(args) != len(parameters):
            raise InputError(f"'{name}' takes {len(parameters)} arguments, not {len(args)}")
        self._count(size)
        return substitute([body], dict(zip(parameters, args, strict=True)))[0]

    def _define(self, name: str) -> tuple[list[Expr], Expr, int]:
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise InputError(f"the function '{name}' is not defined")
        if name in self._calling:
            raise InputError(f"the function '{name}' calls itself")
        limits.require_at_most(len(self._calling), _DEEPEST_CALLS, "functions calling each other")
        arguments = map(definition.getArgument, range(definition.getNumArguments()))
        local = {arg.getName(): symbol(f"{arg.getName()} in {name}") for arg in arguments}
        self._calling.append(name)
        body = self.read(definition.getBody(), local)
        self._calling.pop()
        return list(local.values()), body, len(in_order([body]))

    def _count(self, operations: int) -> None:
        self._operations += operations
        limits.require_at_most(self._operations, limits.OPERATIONS, "operations in its formulas")


def _scientific(mantissa: float, exponent: int) -> float:
    """Rounded once, as the number would be if it were typed in one piece."""
    digits, _, own_exponent = repr(mantissa).partition("e")
    return float(f"{digits}e{exponent + int(own_exponent or 0)}")


def _rate_of(operand: Expr, *, in_function: bool) -> Expr:
    if operand.op == "number":  # a local parameter
        return ZERO
    if operand.op != "symbol" or in_function:
        raise UnsupportedError("rateOf anything but a symbol of the model is not supported")
    return rate_of(operand.name)
