"""Small models for the solver's tests, written as text."""

import libsbml
import numpy as np

from posterity.formulas.expressions import as_expr
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.model import Event, Model, Reaction, Species
from posterity.kinetics.sbml.mathml import MathReader
from posterity.kinetics.solver import Solver

NO_INPUTS = np.zeros((1, 0))


def formula(text):
    if not isinstance(text, str):
        return as_expr(text)
    tree = libsbml.parseL3Formula(text)
    return MathReader(libsbml.Model(3, 2)).read(tree)


def formulas(texts):
    return {name: formula(text) for name, text in texts.items()}


def event(trigger, priority=None, **assignments):
    rank = None if priority is None else formula(priority)
    return Event(trigger, formula(trigger), formulas(assignments), rank)


def ode(initial, events=(), **rates):
    return Model(formulas(initial), rates=formulas(rates), events=events)


def network(species, reactions, parameters=None, size=1.0, reversible=False, **more):
    """Species by concentration in the compartment `cell`; reactions as (law, changes)."""
    return Model(
        formulas({"cell": size, **species, **(parameters or {})}),
        {name: Species("cell") for name in species},
        ["cell"],
        {
            f"r{k}": Reaction(formula(law), formulas(changes), reversible)
            for k, (law, changes) in enumerate(reactions)
        },
        **more,
    )


def time_course(model, outputs, times, inputs=(), periods=None, dynamics="deterministic"):
    experiment = Experiment(periods or [Period(0.0)])
    readings = [Reading(0, time, 0) for time in times]
    design = Design(inputs, [experiment], [Output([formula(o) for o in outputs])], readings)
    return Solver.build(model, design, dynamics)


def solved(model, outputs, times, periods=None, **tolerances):
    """Values (times, outputs) of a solve that must succeed."""
    values, status = time_course(model, outputs, times, periods=periods).run(
        NO_INPUTS, **tolerances
    )
    assert status.tolist() == [0]
    return values[0]


def outcome(model, times, periods=None):
    values, status = time_course(model, ["x"], times, periods=periods).run(NO_INPUTS)
    assert np.isnan(values).all() == (status[0] != 0)
    return status[0]
