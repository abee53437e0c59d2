"""A measurement, repeated at other times or at other values of what its condition sets."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats, generator
from posterity.kinetics.design import Experiment, Period, Reading
from posterity.kinetics.solver import Solver
from posterity.petab.binding import Binder
from posterity.petab.compiling import without_collecting
from posterity.petab.measurements import UNNAMED
from posterity.petab.population import by_group
from posterity.petab.prediction.experiments import Base, experiments_of
from posterity.petab.prediction.subjects import Subjects
from posterity.petab.problem import PetabProblem

_VALUES_IN_A_SOLVE = 2**22


@dataclass(frozen=True, eq=False)
class Sweep:
    """The `measurement` at this place of the table, with each of `values` for time or `target`."""

    measurement: int
    values: Floats
    target: str = ""


def solve_sweeps(
    problem: PetabProblem, sweeps: Sequence[Sweep], theta: Floats, subject: str = "known"
) -> Iterator[tuple[Sweep, Floats]]:
    """Each with the arguments of its noise, the prediction first: (arguments, draws, values).

    A draw that cannot be solved is NaN. `subject` is as in `predict`.
    """
    known, measurements = experiments_of(problem).measured, problem.source.measurements
    bases = {s: known[measurements[s.measurement].setting.series or UNNAMED] for s in sweeps}
    _, rtol, atol, max_steps = problem.simulator.options
    for batch in _batches(bases, _VALUES_IN_A_SOLVE // len(theta)):
        solver, subjects = _solver(problem, {sweep: bases[sweep] for sweep in batch}, subject)
        own = theta if subjects is None else subjects.draws(theta, generator(0))
        values, _ = solver.run(own, rtol, atol, max_steps=max_steps)
        ends = np.cumsum([len(sweep.values) for sweep in batch])
        yield from zip(batch, np.split(np.moveaxis(values, 2, 0), ends[:-1], axis=2), strict=True)


def _batches(bases: dict[Sweep, Base], readings: int) -> Iterator[list[Sweep]]:
    """Sweeps of one model, with those of one experiment side by side."""
    grouped: dict[Binder, dict[Base, list[Sweep]]] = defaultdict(lambda: defaultdict(list))
    for sweep, base in bases.items():
        grouped[base.binder][base].append(sweep)
    for experiments in grouped.values():
        batch: list[Sweep] = []
        size = 0
        for sweep in (each for own in experiments.values() for each in own):
            if batch and size + len(sweep.values) > readings:
                yield batch
                batch, size = [], 0
            batch.append(sweep)
            size += len(sweep.values)
        yield batch


@without_collecting()
def _solver(
    problem: PetabProblem, bases: dict[Sweep, Base], subject: str
) -> tuple[Solver, Subjects | None]:
    binder = next(iter(bases.values())).binder
    experiments: dict[tuple[Base, str, float], int] = {}
    outputs: dict[str, int] = {}
    readings = []
    for sweep, base in bases.items():
        item = problem.source.measurements[sweep.measurement]
        output, bindings = (
            outputs.setdefault(item.setting.observable, len(outputs)),
            binder.bindings(item),
        )
        for value in sweep.values.tolist():
            key = (base, sweep.target, value) if sweep.target else (base, "", 0.0)
            time = item.setting.time if sweep.target else value
            number = experiments.setdefault(key, len(experiments))
            readings.append(Reading(number, time, output, bindings))
    design = dataclasses.replace(
        binder.design(),
        experiments=[_setting(base.experiment, name, value) for base, name, value in experiments],
        outputs=[binder.output(binder.part.observables[name]) for name in outputs],
        readings=readings,
    )
    model = binder.model
    subjects = Subjects.of(problem.source.parameters, [key[0] for key in experiments], subject)
    if subjects is not None:
        model, design = by_group(model, design, subjects.used, subjects.owners)
    return Solver.build(model, design), subjects


def _setting(experiment: Experiment, target: str, value: float) -> Experiment:
    """With this value in place of the last that it gives the target."""
    periods = list(experiment.periods)
    for place in [at for at, period in enumerate(periods) if target in period.changes][-1:]:
        periods[place] = Period(periods[place].start, {**periods[place].changes, target: value})
    return Experiment(periods)
