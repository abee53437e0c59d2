"""Lowers a model and a design, by symbolic work alone, to the arrays of a program."""

import math

from posterity.kinetics.design import Design
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.jumps import jump_dynamics, refuse_for_jumps
from posterity.kinetics.lowering.ode import ode_dynamics
from posterity.kinetics.lowering.readout import group_readings, output_formulas
from posterity.kinetics.lowering.schedule import build_schedule, fixed_variables
from posterity.kinetics.lowering.system import needed_system
from posterity.kinetics.lowering.timeline import Timeline
from posterity.kinetics.lowering.validation import check_design
from posterity.kinetics.model import Model
from posterity.kinetics.program import Dynamics, Schedule


def lower(model: Model, design: Design, *, stochastic: bool) -> tuple[Dynamics, Schedule]:
    """What each lane does, and what there is to do for each row of inputs."""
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
    fixed = fixed_variables(system, timeline.segments)
    if stochastic:
        dynamics, loaded = jump_dynamics(equations, system, fixed)
    else:
        dynamics, loaded = ode_dynamics(system, fixed, steady=steady)
    return dynamics, build_schedule(design, equations, system, formulas, timeline, groups, loaded)
