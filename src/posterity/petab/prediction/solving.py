"""Runs the conditions of a prediction side by side, in a solver that is built for them."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.formulas.expressions import NAN, Formula
from posterity.kinetics.design import Output, Reading
from posterity.kinetics.solver import Solver
from posterity.kinetics.status import Status
from posterity.petab.compiling import without_collecting
from posterity.petab.noise import Noise, NoiseModel
from posterity.petab.population import by_group
from posterity.petab.prediction.changes import start_of
from posterity.petab.prediction.conditions import Case
from posterity.petab.prediction.outputs import Quantity, Reader
from posterity.petab.prediction.subjects import Subjects
from posterity.petab.simulator import SolverOptions, slices
from posterity.text import quoted

_TOLERANCES = [(10.0**-digits, 10.0 ** -(digits + 4)) for digits in range(8, 13)]
"""Relative and absolute. A likelihood needs less, since its errors are judged against the noise."""
_ACCURACY, _NEGLIGIBLE, _PILOT_ROWS = 2e-6, 1e-4, 16
"""The relative error allowed in so many rows, down to this share of a time course's peak."""
_VALUES_IN_A_SOLVE, _FEWEST_ROWS = 2**22, 64


class _Program(NamedTuple):
    """A solver, each reading's place among a draw's values, and the readings that get noise."""

    solver: Solver
    places: np.ndarray
    noisy: np.ndarray
    noise: Noise


@dataclass(frozen=True, eq=False)
class Request:
    """What to predict. Unless `is_strict`, an output that a condition leaves undefined is NaN."""

    cases: Sequence[Case]
    outputs: Sequence[str]
    times: Floats
    noise: bool
    is_strict: bool
    options: SolverOptions
    subjects: Subjects | None = None

    def checked(self) -> "Request":
        """This request, once its outputs have been understood."""
        drawn = [each.noise for own in self._read for each in own.values()]
        if self.noise and not any(drawn):
            raise InputError("noise is that of the observables, and none of the outputs is one")
        return self

    def part(self, some: slice) -> "Request":
        """The request for some of the cases, each still with its own subject."""
        subjects = self.subjects
        if subjects is not None:
            subjects = dataclasses.replace(subjects, groups=subjects.groups[some])
        return dataclasses.replace(self, cases=self.cases[some], subjects=subjects)

    def solve(
        self, theta: Floats, rng: np.random.Generator, threads: int
    ) -> tuple[Floats, dict[str, Counter[str]]]:
        """Values (draws, cases, outputs, times), and for each case why solves failed.

        A failed solve, and a time before a case starts, are NaN.
        """
        theta = theta if self.subjects is None else self.subjects.draws(theta, rng)
        values = np.full((len(theta), len(self.cases), len(self.outputs), len(self.times)), np.nan)
        flat, failures = values.reshape(len(theta), -1), {}

        def solve(cases: list[int], rows: np.ndarray) -> np.ndarray:
            program = self._program({case: self._read[case] for case in cases})
            if program is None:
                return np.zeros(len(rows), int)
            return self._fill(flat, program, theta, rows, rng, threads)

        for _, group in groupby(range(len(self.cases)), lambda case: self.cases[case].base.binder):
            status = solve(cases := list(group), np.arange(len(theta)))
            failed = np.flatnonzero(status)
            for case in cases if len(failed) else ():
                # One case's failure must not spoil the others.
                own = solve([case], failed) if len(cases) > 1 else status
                if reasons := Counter(Status(code).reason for code in own if code):
                    failures[self.cases[case].label] = reasons
        return values, failures

    @cached_property
    def _read(self) -> list[dict[int, Quantity]]:
        """For each case, the outputs that it defines, by their places."""
        return [self._quantities(case) for case in self.cases]

    def _quantities(self, case: Case) -> dict[int, Quantity]:
        reader, found = Reader(case.base, self.times, _targets([case])), {}
        for place, text in enumerate(self.outputs):
            try:
                found[place] = reader.quantity(text, self.noise)
            except InputError as error:
                if self.is_strict:
                    where = f" under {quoted(case.label)}" if len(self.cases) > 1 else ""
                    raise InputError(f"the output {quoted(text)}{where}: {error}") from None
        return found

    @without_collecting()
    def _program(self, quantities: dict[int, dict[int, Quantity]]) -> _Program | None:
        cases, times = [self.cases[case] for case in quantities], self.times.tolist()
        outputs: dict[tuple[tuple[Formula, ...], tuple[str, ...]], int] = {}
        readings: list[Reading] = []
        places: list[int] = []
        noise: dict[int, NoiseModel] = {}
        for experiment, (case, own) in enumerate(quantities.items()):
            reached = np.flatnonzero(self.times >= start_of(self.cases[case].experiment)).tolist()
            for place, (output, bindings, drawn) in own.items():
                key = (tuple(output.formulas), tuple(output.placeholders))
                number = outputs.setdefault(key, len(outputs))
                if drawn:
                    noise |= dict.fromkeys(range(len(places), len(places) + len(reached)), drawn)
                readings += [Reading(experiment, times[t], number, bindings[t]) for t in reached]
                places += [(case * len(self.outputs) + place) * len(times) + t for t in reached]
        if not readings:
            return None
        binder, width = cases[0].base.binder, max(len(key[0]) for key in outputs)
        design = dataclasses.replace(
            binder.design(),
            experiments=[case.experiment for case in cases],
            outputs=[Output((*f, *[0.0] * (width - len(f))), names) for f, names in outputs],
            readings=readings,
        )
        # A parameter that only the tables know must be in the model for a condition to set it.
        initial = dict.fromkeys(_targets(cases), NAN) | dict(binder.model.initial)
        model = dataclasses.replace(binder.model, initial=initial)
        if self.subjects is not None:
            owners = [self.subjects.owners[case] for case in quantities]
            model, design = by_group(model, design, self.subjects.used, owners)
        solver = Solver.build(model, design, self.options.dynamics)
        return _Program(solver, np.array(places), np.array([*noise], int), Noise([*noise.values()]))

    def _fill(
        self,
        flat: Floats,
        program: _Program,
        theta: Floats,
        rows: np.ndarray,
        rng: np.random.Generator,
        threads: int,
    ) -> np.ndarray:
        """Write these rows, and return their statuses."""
        status, places = np.zeros(len(rows), int), program.places
        tight = self._tolerances(program, theta[rows[:: -(-len(rows) // _PILOT_ROWS)]])
        for chunk in slices(len(rows), max(_VALUES_IN_A_SOLVE // len(places), _FEWEST_ROWS)):
            seeds = rng.integers(2**64, size=len(rows[chunk]), dtype=np.uint64)
            values, status[chunk] = self._run(
                program.solver, theta[rows[chunk]], tight, seeds, threads
            )
            if len(program.noisy):
                values[:, program.noisy, 0] = _measured(
                    program.noise, values[:, program.noisy], rng
                )
            flat[rows[chunk, None], places] = values[..., 0]
        return status

    def _tolerances(self, program: _Program, theta: Floats) -> tuple[float, float]:
        """The first whose values the next confirm. A sensitive model amplifies errors."""
        dynamics, rtol, atol, max_steps = self.options
        choices = [(min(rtol, relative), min(atol, small)) for relative, small in _TOLERANCES]
        if dynamics == "stochastic":
            return rtol, atol
        solves = (program.solver.run(theta, *each, max_steps=max_steps)[0] for each in choices)
        _, starts, course = np.unique(program.places // len(self.times), True, True)
        for choice, (rough, fine) in zip(choices, pairwise(solves), strict=False):
            sizes = np.abs(fine[..., 0])
            sizes += _NEGLIGIBLE * np.fmax.reduceat(sizes, starts, axis=1)[:, course]
            with np.errstate(invalid="ignore"):
                if not (np.abs(rough - fine)[..., 0] > _ACCURACY * sizes + choice[1]).any():
                    return choice
        return choices[-1]

    def _run(
        self,
        solver: Solver,
        theta: Floats,
        tight: tuple[float, float],
        seeds: np.ndarray,
        threads: int,
    ) -> tuple[Floats, np.ndarray]:
        """A row that the `tight` tolerances defeat is solved as it was for its likelihood."""
        _, rtol, atol, max_steps = self.options
        values, status = solver.run(theta, *tight, threads, seeds, max_steps)
        if len(again := np.flatnonzero(status)) and tight != (rtol, atol):
            values[again], status[again] = solver.run(
                theta[again], rtol, atol, threads, max_steps=max_steps
            )
        return values, status


def _targets(cases: Sequence[Case]) -> list[str]:
    return [name for case in cases for period in case.experiment.periods for name in period.changes]


def _measured(noise: Noise, values: Floats, rng: np.random.Generator) -> Floats:
    """Noise in proportion to a prediction of 0, as before a first dose, leaves it 0."""
    y, sigma, *df = values.transpose(2, 0, 1)
    drawn = noise.draw(y, sigma, rng.standard_normal(y.shape), *df)
    return np.where(noise.is_log & (y <= 0) & (y > -_TOLERANCES[0][1]), 0.0, drawn)
