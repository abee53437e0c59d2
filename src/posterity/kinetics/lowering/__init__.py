"""Lowers a model and a design, by symbolic work alone, to the arrays of a program."""

import math

from posterity.formulas.expressions import substitute
from posterity.kinetics.design import Design
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.jumps import jump_dynamics, refuse_for_jumps
from posterity.kinetics.lowering.ode import ode_dynamics
from posterity.kinetics.lowering.readout import group_readings, output_formulas
from posterity.kinetics.lowering.schedule import SegmentStart, build_schedule
from posterity.kinetics.lowering.system import needed_system
from posterity.kinetics.lowering.timeline import Timeline
from posterity.kinetics.lowering.validation import check_design
from posterity.kinetics.lowering.variants import variant, variants_of
from posterity.kinetics.model import Model
from posterity.kinetics.program import Dynamics, Schedule


def lower(model: Model, design: Design, *, stochastic: bool) -> tuple[list[Dynamics], Schedule]:
    """What a lane does in each variant, and what there is to do for each row of inputs."""
    equations = Equations(model, stochastic=stochastic)
    check_design(design, equations)
    steady = any(reading.time == math.inf for reading in design.readings) or any(
        experiment.periods[0].start == -math.inf for experiment in design.experiments
    )
    if steady and stochastic:
        raise refuse_for_jumps("pre-equilibration or a measurement at steady state")

    formulas = [output_formulas(output, equations) for output in design.outputs]
    bindings = dict.fromkeys(b for r in design.readings for b in r.bindings if type(b) is not float)
    read = [*(f for output in formulas for f in output), *map(equations.meaning, bindings)]
    later = [period for experiment in design.experiments for period in experiment.periods[1:]]
    handed_over = [
        equations.meaning(value) for period in later for value in period.changes.values()
    ]
    # A steady state is one of the whole model, whether or not all of it is measured.
    system = needed_system(
        equations, read, handed_over, whole=steady or stochastic, has_later_periods=bool(later)
    )
    timeline = Timeline(equations, system, design)
    groups = group_readings(design, timeline)
    if stochastic:
        variants = [variant(system, timeline.segments, system.rates)]
        lowered = [jump_dynamics(equations, system, variants[0].fixed)]
    else:
        variants = variants_of(system, timeline.segments)
        lowered = [ode_dynamics(each, len(system.rates)) for each in variants]
    starts = {
        segment: SegmentStart(
            index, substitute(loaded, dict(zip(system.variables, segment.values, strict=True)))
        )
        for index, (each, (_, loaded)) in enumerate(zip(variants, lowered, strict=True))
        for segment in each.segments
    }
    schedule = build_schedule(design, equations, system, formulas, timeline, groups, starts)
    return [dynamics for dynamics, _ in lowered], schedule
