"""The kernel for one jump of Gillespie's direct method, and what cannot be simulated that way."""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from itertools import accumulate

from posterity.errors import UnsupportedError
from posterity.formulas.expressions import (
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    in_order,
    substitute,
)
from posterity.kinetics.layout import Register
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.hoisting import gather_factors
from posterity.kinetics.lowering.lane import Lane, Lowered
from posterity.kinetics.lowering.slots import register
from posterity.kinetics.lowering.system import System
from posterity.kinetics.status import Status
from posterity.kinetics.tape import assemble

_Changes = dict[Expr, Expr]


def refuse_for_jumps(what: str) -> UnsupportedError:
    """The error for something that Gillespie's method cannot do."""
    return UnsupportedError(f"stochastic dynamics cannot have {what}")


def jump_dynamics(equations: Equations, system: System, fixed: Mapping[Expr, Expr]) -> Lowered:
    """Each kinetic law is its reaction's propensity."""
    for name in equations.model.rates:
        raise refuse_for_jumps(f"the rate rule for '{name}'")
    changes = {name: _changes(equations, name, system, fixed) for name in equations.model.reactions}
    reactions = {name: change for name, change in changes.items() if change}
    lane = Lane(system, fixed, [equations.meaning(name) for name in reactions], stochastic=True)
    for (name, change), rate in zip(reactions.items(), lane.rates, strict=True):
        _require_propensity(name, rate, change, equations.model.reactions[name].reversible)
    if TIME in in_order(lane.switches.watched):
        raise refuse_for_jumps("a trigger or condition that is not linear in time")
    rates = list(map(_if_enough, gather_factors(lane.rates, lane.states), reactions.values()))
    lane.hoist(rates)
    jump = _jump(rates, list(reactions.values()))
    stage = assemble([(lane.slots[target], value) for target, value in jump], lane.slots.places)
    watch = {register(Register.CROSSED): lane.switches.crossed()} if lane.switches.watched else {}
    return lane.dynamics(len(lane.states), stage=stage, watch=lane.tape(watch))


def _jump(rates: list[Expr], changes: list[_Changes]) -> Iterator[tuple[Expr, Expr]]:
    bounds = [ZERO, *accumulate(rates)]
    stop = apply("min", register(Register.NEXT), register(Register.CLOCK))
    arrival = TIME - apply("log", register(Register.WAIT_DRAW)) / apply("abs", bounds[-1])
    jumps = apply("lt", arrival, stop)
    yield TIME, apply("select", jumps, arrival, stop)

    pick = apply("select", jumps, register(Register.PICK_DRAW) * bounds[-1], -1)
    passed = [apply("le", bound, pick) for bound in bounds]
    counts: _Changes = {}
    for k, change in enumerate(changes):
        for state, step in change.items():
            counts[state] = counts.get(state, state) + step * (passed[k] - passed[k + 1])
    yield from counts.items()

    lowest = reduce(partial(apply, "min"), rates, ZERO)
    fault = apply("lt", lowest, 0) * Status.BAD_PROPENSITY
    finite = apply("lt", bounds[-1], float("inf"))
    yield register(Register.FAULT), apply("select", finite, fault, Status.NOT_FINITE)


def _if_enough(rate: Expr, changes: _Changes) -> Expr:
    """No reaction takes a count below zero, even by a law such as k·A² at A = 1."""
    for state, step in changes.items():
        stops_itself = step.value == -1 and substitute([rate], {state: ZERO})[0] is ZERO
        if step.value < 0 and not stops_itself:
            rate = apply("select", apply("le", -step, state), rate, 0)
    return rate


def _changes(
    equations: Equations, name: str, system: System, fixed: Mapping[Expr, Expr]
) -> _Changes:
    changes = {}
    for species, formula in equations.model.reactions[name].changes.items():
        change = substitute([equations.meaning(formula)], fixed)[0]
        if change.op != "number" or not change.value.is_integer():
            what = f"the reaction '{name}', which changes '{species}' by no fixed whole number"
            raise refuse_for_jumps(what)
        if change is not ZERO and equations.variable(species) in system.rates:
            changes[equations.variable(species)] = change
    return changes


def _require_propensity(name: str, rate: Expr, changes: _Changes, reversible: bool) -> None:
    if TIME in in_order([rate]):
        raise refuse_for_jumps(f"the rate law of '{name}', which varies continuously in time")
    made = depending_on([rate], (state for state, step in changes.items() if step.value > 0))
    used = depending_on([rate], (state for state, step in changes.items() if step.value < 0))
    for forward, backward in _differences(rate):
        if backward in made and (reversible or forward in used):
            what = f"the net rate of the reversible reaction '{name}': split it in two"
            raise refuse_for_jumps(what)


def _differences(rate: Expr) -> Iterator[tuple[Expr, ...]]:
    """Each positive and negative term of one sum, outside denominators and conditions."""
    outside = {node.args[1] for node in in_order([rate]) if node.op == "div"}
    outside |= {node.args[0] for node in in_order([rate]) if node.op == "select"}
    negative: set[Expr] = set()
    for node in in_order([rate], outside):
        signs = [arg in negative for arg in node.args]
        if node.op in ("add", "sub") and signs[0] != (signs[1] ^ (node.op == "sub")):
            yield node.args[:: -1 if signs[0] else 1]
        is_product = node.op in ("mul", "div", "neg")
        if node.value < 0 or (is_product and (sum(signs) + (node.op == "neg")) % 2):
            negative.add(node)
