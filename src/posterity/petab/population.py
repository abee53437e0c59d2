"""Varying parameters of a compiled problem: each experiment reads its own group's columns of θ.

The tables and their binding know only one group's values. So all groups share one compiled model,
and their trajectories run side by side in its lanes.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.formulas.expressions import NAN, as_expr, substitute, symbol
from posterity.kinetics.design import Design, Experiment, Period
from posterity.kinetics.model import Model
from posterity.petab.measurements import UNNAMED, Measurement
from posterity.petab.parameters import Parameters
from posterity.petab.simulator import Simulator
from posterity.petab.study import Study, Subproblem
from posterity.priors.hierarchy import Hierarchy
from posterity.simulation.groups import MOST_GROUPS, Groups, label_of
from posterity.text import listed, quoted, suggestion


def with_groups(study: Study, stated: Any = None) -> Study:
    """With a group for each experiment, if a parameter varies: the `stated` one, or its own."""
    table = study.parameters
    if table.population is None:
        if stated is not None:
            raise InputError("groups need a prior with a Varying parameter")
        return study
    names = dict.fromkeys(item.setting.experiment or UNNAMED for item in study.measurements)
    if study.manifest.arguments:  # A subject without measurements is a subject too.
        names = dict.fromkeys(study.parts[0].protocols.experiments) | names
    groups = table.groups or {name: name for name in names}
    groups = groups if stated is None else _checked_groups(stated, list(names))
    labels = list(dict.fromkeys(groups.values()))
    if len(labels) > MOST_GROUPS:
        raise InputError(f"there are {len(labels):,} groups; the most is {MOST_GROUPS:,}")
    table = dataclasses.replace(
        table, population=table.population.for_groups(labels), groups=groups
    )
    return dataclasses.replace(study, parameters=table)


def _checked_groups(stated: Any, names: Sequence[str]) -> dict[str, str]:
    if not isinstance(stated, Mapping):
        raise InputError("groups must be a dict from each condition or experiment to its group")
    for name in stated:
        if name not in names:
            near = suggestion(str(name), names)
            raise InputError(f"groups: nothing is measured in {quoted(str(name))}{near}")
    if lacking := [name for name in names if name not in stated]:
        raise InputError(f"groups: give {listed(lacking)} a group too")
    return {name: label_of(stated[name], f"groups[{quoted(name)}]") for name in names}


def groups_of(table: Parameters, measurements: Sequence[Measurement]) -> Groups | None:
    """The group of each measurement."""
    if table.hierarchy is None:
        return None
    places = {label: place for place, label in enumerate(table.hierarchy.labels)}
    labels = (table.groups[item.setting.experiment or UNNAMED] for item in measurements)
    return Groups(table.hierarchy.labels, np.array([places[label] for label in labels]))


def for_population(
    model: Model, design: Design, table: Parameters, part: Subproblem
) -> tuple[Model, Design]:
    """What the binder made of a part, for the whole population's θ."""
    if table.hierarchy is None:
        return model, design
    groups, owners = groups_of(table, part.measurements), [0] * len(design.experiments)
    assert groups is not None
    for reading, group in zip(design.readings, groups.index.tolist(), strict=True):
        owners[reading.experiment] = group
    return by_group(model, design, table.hierarchy, owners)


def by_group(
    model: Model, design: Design, hierarchy: Hierarchy, owners: Sequence[int]
) -> tuple[Model, Design]:
    """The design takes the hierarchy's θ, and each experiment the values of its owner."""
    inputs = [f"column {column}" for column in range(len(hierarchy.bounds))]
    varying = {}
    for place, column in enumerate(hierarchy.pooled_columns.tolist()):
        if column in hierarchy.typical:
            varying[design.inputs[place]] = place
        else:
            inputs[column] = design.inputs[place]

    def own(experiment: Experiment, group: int) -> Experiment:
        (first, *later), columns = experiment.periods, hierarchy.group_columns[group]
        values = {name: symbol(inputs[columns[place]]) for name, place in varying.items()}
        by_symbol = {symbol(name): value for name, value in values.items()}
        formulas = substitute([as_expr(each) for each in first.changes.values()], by_symbol)
        changes = values | dict(zip(first.changes, formulas, strict=True))
        return Experiment([Period(first.start, changes), *later])

    # A parameter that only the tables know must be in the model for a period to set it.
    initial = dict.fromkeys(varying, NAN) | dict(model.initial)
    return dataclasses.replace(model, initial=initial), dataclasses.replace(
        design,
        inputs=inputs,
        experiments=[own(*each) for each in zip(design.experiments, owners, strict=True)],
        bounds={name: ends for name, ends in design.bounds.items() if name not in varying},
    )


def group_log_likelihoods(
    simulator: Simulator, measured: Floats, groups: Groups, theta: Floats
) -> Floats:
    return groups.totals(simulator.salvaged_log_likelihood(measured, theta))
