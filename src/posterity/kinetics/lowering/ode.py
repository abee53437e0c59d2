"""The kernels of a Rosenbrock step: factorising its matrix, one stage, and a solve alone."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from posterity.formulas.expressions import (
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    in_order,
    substitute,
)
from posterity.kinetics.layout import Field, Register, state_slot
from posterity.kinetics.lowering.calculus import finite, gradients, singular
from posterity.kinetics.lowering.complements import growing_complements
from posterity.kinetics.lowering.crossings import crossing
from posterity.kinetics.lowering.elimination import Elimination, Entry, Step, compiled_or_tabled
from posterity.kinetics.lowering.hoisting import gather_factors
from posterity.kinetics.lowering.lane import Lane, Lowered
from posterity.kinetics.lowering.magnitudes import magnitudes
from posterity.kinetics.lowering.poles import past_a_pole
from posterity.kinetics.lowering.scales import scale_of
from posterity.kinetics.lowering.slots import field_of, register
from posterity.kinetics.lowering.switches import PARTIAL
from posterity.kinetics.lowering.variants import Variant
from posterity.kinetics.lowering.watch import EventDetector
from posterity.kinetics.tape import assemble, slot_symbol

_UNDERSHOOT = 100  # in units of the absolute tolerance
_MOST_FUSED_ENTRIES = 3000
"""Past this, a stage gains nothing from its own copy of the solve, which would crowd the cache."""


def ode_dynamics(variant: Variant, n_counted: int) -> Lowered:
    """`n_counted` is the number of states with those that the variant leaves out."""
    system, steady = variant.system, any(math.inf in each.times for each in variant.segments)
    lane = Lane(system, variant.fixed, list(system.rates.values()), stochastic=False)
    if steady:
        lane.switches.delay_steady_state(lane.rates)
    moving = [TIME, *lane.states]
    rates = gather_factors(_clipping_undershoot(lane.rates, lane.states), moving)
    columns = {variable: column for column, variable in enumerate(moving, -1)}
    slopes = {
        (row, columns[variable]): slope if variable is TIME else -slope
        for row, gradient in enumerate(gradients(rates, moving))
        for variable, slope in gradient.items()
    }
    slopes = dict(zip(slopes, _finite([*slopes.values()], moving), strict=True))
    lane.hoist([*rates, *slopes.values()])

    n = len(lane.states)
    time_slopes = {row: slopes.pop((row, -1)) for row in range(n) if (row, -1) in slopes}
    extras = {state_slot(row, Field.TIME_SLOPE): slope for row, slope in time_slopes.items()}
    if steady:
        diagonal = (apply("abs", slopes.get((k, k), ZERO)) for k in range(n))
        extras[Register.FASTEST] = reduce(partial(apply, "max"), diagonal, ZERO)
    elimination = Elimination(n, slopes)
    places = {
        (i, j): state_slot(i, Field.INVERSE_PIVOT) if i == j else lane.slots.reserve(1)
        for i, j in elimination.entries
    }
    weight = register(Register.SLOPE_WEIGHT)
    held = [field_of(state, Field.SOLVED) for state in lane.states]
    right = [*held]
    for row, rate in enumerate(rates):
        # The first stage's rates share most of their work with the Jacobian.
        extras[state_slot(row, Field.INCREMENTS)] = rate + time_slopes.get(row, ZERO) * weight
        if row in time_slopes:
            right[row] += field_of(lane.states[row], Field.TIME_SLOPE) * weight
        right[row] += rate
    factor, factor_table = _factor(lane, elimination, places, slopes, extras)
    alone, alone_table = _solve(lane, elimination, places, held)
    is_split = len(places) > _MOST_FUSED_ENTRIES or len(alone_table) > 0
    stage = _into_solved(lane, right) if is_split else _solve(lane, elimination, places, right)[0]
    sizes = dict(zip(lane.states, magnitudes(rates, moving), strict=True))
    watch = EventDetector(lane)
    jump = crossing(lane)
    lane.slots.add([*watch.memory, *watch.peaks, *jump.prepare])
    return lane.dynamics(
        n_counted,
        watched=watch.states,
        screen=lane.tape(watch.screen),
        watch=lane.tape(watch.probe),
        guards=lane.tape(past_a_pole(rates, lane.states) | growing_complements(rates, lane.states)),
        rounding=lane.tape({field_of(state, Field.LOW): size for state, size in sizes.items()}),
        factor=factor,
        factor_table=factor_table,
        stage=stage,
        is_split=is_split,
        substitute=alone,
        substitute_table=alone_table,
        rates=_into_solved(lane, rates),
        pattern=np.array(list(slopes), np.int32).reshape(-1, 2),
        factors=np.array(list(places.values()), np.int32),
        crossing=lane.tape(jump.prepare),
        enter=lane.tape(jump.enter),
        leave=lane.tape(jump.leave),
    )


def _finite(slopes: Sequence[Expr], moving: Sequence[Expr]) -> list[Expr]:
    """A slope that is NaN would stop the solver, whereas a wrong one costs it a few steps."""
    slopes = gather_factors(slopes, moving)
    risky = singular(slopes, moving)
    return [finite(slope) if slope in risky else slope for slope in slopes]


def _factor(
    lane: Lane,
    elimination: Elimination,
    places: Mapping[Entry, int],
    negated_jacobian: Mapping[Entry, Expr],
    extras: Mapping[int, Expr],
) -> tuple[np.ndarray, np.ndarray]:
    matrix = {slot: negated_jacobian.get(entry, ZERO) for entry, slot in places.items()}
    pivots = [places[k, k] for k in range(len(lane.states))]
    for slot in pivots:
        matrix[slot] += register(Register.SHIFT)
    steps = elimination.factor_steps(places)
    # Taking the squares of the inverse pivots from zero is one more step of the same kind.
    matrix[Register.INVERSE_PIVOTS] = ZERO
    steps.append(Step(Register.INVERSE_PIVOTS, -1, [slot for slot in pivots for _ in range(2)]))
    results, table = compiled_or_tabled(steps, matrix)
    return assemble([*results.items(), *extras.items()], lane.slots.places), table


def _solve(
    lane: Lane,
    elimination: Elimination,
    places: Mapping[Entry, int],
    right: Sequence[Expr],
) -> tuple[np.ndarray, np.ndarray]:
    """Solve into each state's `SOLVED`."""
    vector = [state_slot(k, Field.SOLVED) for k in range(len(right))]
    held = {slot: slot_symbol(slot) for slot in places.values()}
    contents = held | dict(zip(vector, right, strict=True))
    results, table = compiled_or_tabled(elimination.solve_steps(places, vector), contents)
    return _into_solved(lane, [results[slot] for slot in vector], held), table


def _into_solved(
    lane: Lane, formulas: Sequence[Expr], held: Mapping[int, Expr] | None = None
) -> np.ndarray:
    """A tape for formulas of a stage, which may also read what some slots hold."""
    slots = lane.at_stage() | {content: slot for slot, content in (held or {}).items()}
    return assemble([(state_slot(k, Field.SOLVED), f) for k, f in enumerate(formulas)], slots)


def _clipping_undershoot(rates: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    """Under roots, logarithms and powers, a state that is negative within tolerance counts as 0."""
    of_states = depending_on(rates, states)
    risky = [node for node in in_order(rates) if node.op in PARTIAL and node.args[0] in of_states]
    floor = register(Register.ATOL) * -_UNDERSHOOT
    lifted = {}
    for state in set(states).intersection(in_order(node.args[0] for node in risky)):
        undershot = apply("and", apply("lt", floor * scale_of(state), state), apply("lt", state, 0))
        lifted[state] = apply("select", undershot, 0, state)
    return substitute(rates, dict(zip(risky, substitute(risky, lifted), strict=True)))
