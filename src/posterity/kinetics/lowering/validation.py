"""Refusing a design that does not fit its model."""

import math
from itertools import pairwise

from posterity.errors import InputError
from posterity.formulas.expressions import as_expr
from posterity.kinetics.design import Design
from posterity.kinetics.lowering.equations import Equations


def check_design(design: Design, equations: Equations) -> None:
    """Raise `InputError` for the first thing that is wrong."""
    given = [*design.inputs, *design.constants]
    if len(set(given)) < len(given):
        twice = next(name for name in given if given.count(name) > 1)
        raise InputError(f"'{twice}' is given a value twice")
    periods = [period for experiment in design.experiments for period in experiment.periods]
    kinds = equations.model.kinds
    for name in dict.fromkeys(name for period in periods for name in period.changes):
        if name not in kinds:
            raise InputError(f"a condition sets '{name}', which is not in the model")
        given.append(name)
    for name in given:
        if kinds.get(name) == "computed":
            raise InputError(f"'{name}' cannot be set: the model computes it by a rule or reaction")

    changes = (value for period in periods for value in period.changes.values())
    equations.require_known(map(as_expr, changes), "a condition", given)
    bindings = {b for r in design.readings for b in r.bindings if not isinstance(b, float)}
    equations.require_known(map(as_expr, bindings), "a measurement", given)
    for output in design.outputs:
        known, formulas = [*given, *output.placeholders], [*output.formulas, *output.negligible]
        if len(output.negligible) not in (0, len(output.formulas)):
            raise InputError("an output needs a negligible size for each formula, or none")
        equations.require_known(map(as_expr, formulas), "an observable", known)
    if len({len(output.formulas) for output in design.outputs}) > 1:
        raise InputError("all outputs must have the same number of formulas")
    _check_times(design)


def _check_times(design: Design) -> None:
    earliest = []
    for position, experiment in enumerate(design.experiments):
        starts = [period.start for period in experiment.periods]
        if not starts or not all(a < b for a, b in pairwise([*starts, math.inf])):
            raise InputError(f"the periods of experiment {position} must start in order: {starts}")
        earliest.append(next(filter(math.isfinite, starts), math.inf))
    for position, reading in enumerate(design.readings):
        if not reading.time >= earliest[reading.experiment]:
            raise InputError(f"reading {position} is at time {reading.time}, before its experiment")
        if len(reading.bindings) != len(design.outputs[reading.output].placeholders):
            raise InputError(f"reading {position} must have a value for each placeholder")
