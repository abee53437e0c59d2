"""Which parts of the rates can rise and fall again between the points that a step evaluates.

A formula that is monotone during a step shows all of its change at the step's end, where the error
estimate sees it. A pulse needs a turn: a wave, a steep function of a square, or two steep functions
of one variable. Mass action and Michaelis–Menten kinetics have none, and so cost nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from posterity.formulas.expressions import TIME, Expr, depending_on, in_order
from posterity.kinetics.lowering.intervals import RISING

_WAVES = ("sin", "cos", "tan")
_STEEP = (*(op for op in RISING if op not in ("log", "sqrt")), "cosh", "pow", "min", "max", "abs")
_STEEP_DEGREE = 8


@dataclass(frozen=True)
class _Shape:
    variables: frozenset[Expr] = frozenset()
    steep: frozenset[tuple[Expr, Expr]] = frozenset()
    """Each steep function in the formula, with each variable that it depends on."""
    degree: int = 0
    signed: bool = False
    """Whether it has a difference, and so may pass through zero."""
    turns: bool = False
    """Whether it may fall and rise again, though as gently as a square."""
    pulses: bool = False
    saturates: bool = False
    """Whether it divides by something steep."""


def pulses_in(rates: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    """The parts to watch. A pulse on top of a large constant is watched without that constant."""
    shapes = {variable: _Shape(frozenset([variable]), degree=1) for variable in (TIME, *states)}
    found = []
    for node in in_order(rates, shapes):
        operands = [shapes[arg] for arg in node.args if arg in shapes]
        if operands:
            shapes[node] = shape = _shape(node, operands)
            inherited = any(each.pulses for each in operands)
            is_curved = node.op not in ("add", "sub", "neg", "mul", "select")
            is_product = node.op == "mul" and all(each.steep for each in operands)
            if shape.pulses and (not inherited or is_curved or (is_product and operands[1:])):
                found.append(node)
    return found


def steep_functions(rates: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    """Those of states. A state can peak within a step, and these turn its peak into a pulse."""
    of_states = depending_on(rates, states)
    curved = (node for node in in_order(rates) if node.op in ("exp", "tanh", "atan", "pow"))
    return [node for node in curved if node.args[0] in of_states]


def _shape(node: Expr, operands: Sequence[_Shape]) -> _Shape:
    op, a, b = node.op, operands[0], operands[-1]
    variables = frozenset().union(*(each.variables for each in operands))
    steep = frozenset().union(*(each.steep for each in operands))
    is_binary = len(operands) > 1
    shared = a.variables & b.variables if is_binary else frozenset()
    degree = a.degree + b.degree if op == "mul" and is_binary else max(a.degree, b.degree)
    signed = op in ("sub", "log") or any(each.signed for each in operands)
    turned = any(each.turns for each in operands)
    # The constant of (x + c)² may be negative.
    base = node.args[0]
    is_even = op in ("abs", "cosh", "pow") or (op == "mul" and base is node.args[1])
    folds = is_even and (a.signed or base.op == "add")
    folds |= op == "mul" and bool(shared) and a.signed and b.signed
    # Such as t² − 2μt, or n·ln t − t.
    opposed = bool(shared) and op in ("add", "sub", "min", "max") and (signed or TIME in shared)

    is_steep = op in _STEEP or op in _WAVES or degree >= _STEEP_DEGREE > max(a.degree, b.degree)
    divides_by_turn = op == "div" and b.turns and (is_binary or node.args[1].args != ())
    pulses = op in _WAVES or (is_steep and turned) or divides_by_turn
    pulses |= op in ("min", "max") and (is_binary or variables != {TIME})
    for own, other in ((a.steep, b.steep), (b.steep, a.steep)):
        pulses |= not {v for _, v in own - other}.isdisjoint(v for _, v in other)
    # Such as s·(1 − s) or h/(1 + h)², but not the Hill function h/(1 + h).
    is_hill = op == "div" and node.args[1].op == "add" and not a.saturates
    pulses |= op in ("mul", "div") and is_binary and not is_hill and bool(a.steep & b.steep)
    # Such as t·exp(−t).
    pulses |= op in ("mul", "div") and TIME in shared and a.steep != b.steep
    if is_steep:
        steep = frozenset((node, variable) for variable in variables)
    pulses |= any(each.pulses for each in operands)
    saturates = a.saturates or b.saturates or (op == "div" and bool(b.steep))
    return _Shape(variables, steep, degree, signed, turned or folds or opposed, pulses, saturates)
