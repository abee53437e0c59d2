"""libsbml's trees into formulas, with the model's own functions written out."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence

import libsbml

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import TIME, ZERO, Expr, in_order, number, substitute, symbol
from posterity.formulas.functions import FUNCTIONS, call
from posterity.kinetics import limits
from posterity.kinetics.model import rate_of
from posterity.kinetics.sbml.elements import DERIVATIVE
from posterity.kinetics.sbml.syntax import UNSIGNED_NUMBER, scientific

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

_LEVEL_1_TOKEN = re.compile(
    rf"(?P<number>{UNSIGNED_NUMBER})|(?P<name>[A-Za-z_]\w*+)(?!\s*\()|\w+|\S"
)
_LEVEL_1_CONSTANTS = ("pi", "exponentiale", "true", "false", "INF", "NaN")
_LEVEL_1_RATE_LAWS = (
    *("massi", "massr", "hilli", "hillr", "hillmr", "hillmmr", "isouur", "ppbr"),
    *("ordbbr", "ordbur", "ordubr", "uai", "uaii", "ualii", "uar", "ucii", "ucir", "ucti", "uctr"),
    *("uhmi", "uhmr", "umai", "umar", "umi", "umr", "unii", "unir", "usii", "usir"),
    *("uuci", "uucr", "uuhr", "uui", "uur"),
)


def by_id(elements: Iterable[libsbml.SBase]) -> dict[str, libsbml.SBase]:
    """The elements by their ids, which must differ."""
    found: dict[str, libsbml.SBase] = {}
    for element in elements:
        if found.setdefault(element.getId(), element) is not element:
            raise InputError(f"the id '{element.getId()}' is used twice")
    return found


class MathReader:
    """Reads the formulas of one model."""

    def __init__(self, model: libsbml.Model) -> None:
        self._definitions = by_id(model.getListOfFunctionDefinitions())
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

    def read_text(self, text: str, declared: Container[str], local: Mapping[str, Expr]) -> Expr:
        """The formula for a text of Level 1.

        libsbml parses only its structure: it would take a species Pi for π, and cut long integers.
        """
        operands: dict[str, Expr] = {}
        tokens = []
        for match in _LEVEL_1_TOKEN.finditer(text):
            token = match[0]
            is_constant = token in _LEVEL_1_CONSTANTS and not (token in local or token in declared)
            if match.lastgroup and not is_constant:
                value = number(float(token)) if match["number"] else symbol(token)
                operands[name := f"x{len(operands)}"] = local.get(token, value)
                token = name
            elif token in _LEVEL_1_RATE_LAWS:
                raise UnsupportedError(f"the predefined rate law '{token}' is not supported")
            tokens.append(token)
        tree = libsbml.parseFormula(" ".join(tokens)) if text.isascii() else None
        if tree is None:
            raise InputError(f"the formula {text[:80]!r} cannot be read")
        return self.read(tree, operands)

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
            return number(scientific(repr(node.getMantissa()), node.getExponent()))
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
        meaning = _annotated_meaning(self._definitions.get(name))
        if meaning.endswith(DERIVATIVE) and len(args) == 1:
            return _rate_of(args[0], in_function=bool(self._calling))
        if "distribution" in meaning.lower():
            raise UnsupportedError(f"the random function '{name}' ({meaning}) is not supported")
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


def _annotated_meaning(function: libsbml.FunctionDefinition | None) -> str:
    """The address by which COPASI, Antimony and libsbml say what a dummy body stands for."""
    if function is None or not function.isSetAnnotation():
        return ""
    return function.getAnnotation().getChild(0).getAttrValue("definition")


def _rate_of(operand: Expr, *, in_function: bool) -> Expr:
    if operand.op == "number":  # a local parameter
        return ZERO
    if operand.op != "symbol" or in_function:
        raise UnsupportedError("rateOf anything but a symbol of the model is not supported")
    return rate_of(operand.name)
