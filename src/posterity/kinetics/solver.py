"""The entry point: a model and its experiments, solved for many vectors of inputs at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics.design import Design, Term
from posterity.kinetics.layout import SMALLEST, SolveTolerances
from posterity.kinetics.lowering import lower
from posterity.kinetics.machine.engine import Engine, Solve
from posterity.kinetics.model import Model
from posterity.kinetics.program import Dynamics, Schedule
from posterity.kinetics.status import Status

if TYPE_CHECKING:
    from posterity.kinetics.derivatives.engine import SensitivitySolver
    from posterity.kinetics.derivatives.sparsity import Sparsity

Rows: TypeAlias = slice | np.ndarray
Tiers: TypeAlias = Sequence[Sequence[SolveTolerances]]
"""For the first solve and each tighter one, the tolerances of each floor."""

RTOL = 1e-6
ATOL = 1e-9

MOST_STEPS = 20_000
"""In one period, at the default `rtol`; tighter ones get more. Each sample time passed adds 5%."""
MOST_JUMPS = 10_000_000
"""The same for a stochastic trajectory."""

_LOWER_FLOORS = (1e-8, 1e-30, 0.0)
"""Times `atol`, for each further solve of a row in which a small state matters."""
_MORE_STEPS = 5
"""Those solves may take so many times the steps."""
_TIGHTENING, _TIGHTEST = 1e-3, 1e-13
"""Of `rtol`, for each further solve of a row in which a small difference matters."""
_OPERATION_MICROSECONDS = 5e-5


class Solver:
    """A `Design` compiled for a `Model`.

    The result for a row of inputs is the same, bit for bit, whatever the batch and the number of
    threads. A pickled solver holds no machine code, and compiles again on the CPU that loads it.
    """

    def __init__(self, dynamics: Sequence[Dynamics], schedule: Schedule) -> None:
        self._dynamics, self._schedule = dynamics, schedule
        self._stochastic = dynamics[0].stochastic

    @classmethod
    def build(cls, model: Model, design: Design, dynamics: str = "deterministic") -> Solver:
        """Prepare ODEs ("deterministic") or Gillespie's method ("stochastic")."""
        if dynamics not in ("deterministic", "stochastic"):
            raise InputError(f"dynamics must be 'deterministic' or 'stochastic', not {dynamics!r}")
        return cls(*lower(model, design, stochastic=dynamics == "stochastic"))

    def compile(self) -> Solver:
        """Make the machine code now, and not at the first run. Returns this solver."""
        _ = self._engine
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns that `run` takes."""
        return tuple(self._schedule.inputs.tolist())

    @property
    def n_states(self) -> int:
        """The most states that are solved at once: those that leave zero and reach an output."""
        return max(dynamics.n_states for dynamics in self._dynamics)

    def run(
        self,
        inputs: np.ndarray,
        rtol: float | None = None,
        atol: float | None = None,
        threads: int = 1,
        seeds: np.ndarray | None = None,
        max_steps: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values (rows, readings, formulas) and a `Status` for each row of inputs.

        A row that fails is all NaN. Stochastic dynamics need `seeds`, an integer for each row.
        `max_steps` replaces `MOST_STEPS` or `MOST_JUMPS`.
        """
        tiers, rows = self._tolerances(rtol, atol, max_steps), self._engine.chunk_rows
        return self._solve(inputs, tiers, self._plainly, rows, threads, seeds)

    def total(
        self,
        inputs: np.ndarray,
        terms: Sequence[Term],
        rtol: float | None = None,
        atol: float | None = None,
        max_steps: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `run`, with each row's sum of the terms in place of its values."""
        tiers = self._tolerances(rtol, atol, max_steps)
        return self._solve(inputs, tiers, self._plainly, self._engine.chunk_rows, terms=terms)

    def salvage(
        self, inputs: np.ndarray, rtol: float, atol: float, max_steps: int | None
    ) -> np.ndarray:
        """For rows that `run` failed on, the readings that come before a failure or beside it."""
        engine, last = self._engine, self._tolerances(rtol, atol, max_steps)[0][-1]

        def work(solve: Solve, _: Rows) -> np.ndarray:
            return engine.solve(solve._replace(goes_on=True))

        return self._solve(inputs, [[last._replace(cancellation=0)]], work, engine.chunk_rows)[0]

    def gradient(
        self,
        inputs: np.ndarray,
        weights: Callable[[np.ndarray], np.ndarray] | Sequence[Term],
        rtol: float | None = None,
        atol: float | None = None,
        max_steps: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `run`, and the gradient (rows, inputs) of a function of each row's values.

        `weights` maps some rows' values to that function's derivatives by them. Or it is a list of
        terms, and then the first result is their `total`. This is the adjoint method, whose cost
        does not grow with the number of inputs.
        """
        solver, gradient = self._sensitivity_solver, np.empty(np.shape(inputs))
        function, terms = (weights, None) if callable(weights) else (None, weights)

        def work(solve: Solve, rows: Rows) -> np.ndarray:
            own = np.empty(solve.inputs.shape)
            status = solver.gradient(solve, function, own)
            gradient[rows] = own
            return status

        tiers = self._tolerances(rtol, atol, max_steps)
        values, status = self._solve(inputs, tiers, work, solver.chunk_rows, terms=terms)
        gradient[status > 0] = np.nan
        return values, status, gradient

    def sensitivities(
        self,
        inputs: np.ndarray,
        rtol: float | None = None,
        atol: float | None = None,
        max_steps: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `run`, and the values' derivatives (inputs, rows, readings, formulas)."""
        values, status, slopes = self.compressed_sensitivities(inputs, rtol, atol, max_steps)
        slopes = self.sparsity.expanded(slopes)
        slopes[:, status != Status.OK] = np.nan
        return values, status, slopes

    def compressed_sensitivities(
        self,
        inputs: np.ndarray,
        rtol: float | None = None,
        atol: float | None = None,
        max_steps: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same by the colours of `sparsity`. Those of a row that fails mean nothing."""
        solver, schedule = self._sensitivity_solver, self._schedule
        slopes = np.empty((self.sparsity.count, len(inputs), *schedule.results.shape))

        def work(solve: Solve, rows: Rows) -> np.ndarray:
            own = slopes[:, rows] if isinstance(rows, slice) else np.empty(slopes[:, rows].shape)
            status = solver.sensitivities(solve, own)
            if not isinstance(rows, slice):
                slopes[:, rows] = own
            return status

        tiers = self._tolerances(rtol, atol, max_steps)
        values, status = self._solve(inputs, tiers, work, solver.chunk_rows)
        return values, status, slopes

    @property
    def sparsity(self) -> Sparsity:
        """Which inputs share a sensitivity, and which cost no solve."""
        return self._sensitivity_solver.sparsity

    def steps(
        self, inputs: np.ndarray, rtol: float | None = None, atol: float | None = None
    ) -> np.ndarray:
        """How many steps or jumps each row of inputs takes, rejected ones included."""
        counts, engine = np.zeros(len(inputs), np.int64), self._engine

        def work(solve: Solve, rows: Rows) -> np.ndarray:
            steps = np.empty(len(solve.inputs), np.int64)
            status = engine.solve(solve._replace(steps=steps))
            counts[rows] += steps
            return status

        tiers = self._tolerances(rtol, atol, None)
        self._solve(inputs, tiers, work, engine.chunk_rows, seeds=np.arange(len(inputs)))
        return counts

    def cost(
        self, inputs: np.ndarray, rtol: float | None = None, atol: float | None = None
    ) -> float:
        """Nominal microseconds for one row like these, from counts of operations and no clock.

        It is rounded to a power of √2, so that the last bits of a CPU's arithmetic rarely move it.
        """
        schedule = self._schedule
        step = schedule.step_operations(self._dynamics) / max(len(schedule.starts), 1)
        stepping = step * self.steps(inputs, rtol, atol).mean()
        reading = len(schedule.readout) + schedule.results.size
        interpreted = len(schedule.prepare) + reading + 100 * len(schedule.starts)
        operations = stepping + 10 * interpreted + 1000
        return 2 ** (round(2 * math.log2(operations * _OPERATION_MICROSECONDS)) / 2)

    def _plainly(self, solve: Solve, _: Rows) -> np.ndarray:
        return self._engine.solve(solve)

    def _solve(
        self,
        inputs: np.ndarray,
        tiers: Tiers,
        work: Callable[[Solve, Rows], np.ndarray],
        chunk_rows: int,
        threads: int = 1,
        seeds: np.ndarray | None = None,
        terms: Sequence[Term] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Do the `work` in chunks, and again for the rows in which a small value matters."""
        inputs = np.asarray(inputs, np.float64)
        if inputs.ndim != 2 or inputs.shape[1] != len(self._schedule.inputs):
            raise InputError(f"inputs must have shape (n, {len(self.inputs)}), not {inputs.shape}")
        if threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        n, seeds = len(inputs), self._seeds(seeds, len(inputs))
        values = np.empty((n, *self._schedule.results.shape) if terms is None else n)
        status, width = np.empty(n, np.int64), self._engine.width

        def solve(tolerances: SolveTolerances, rows: Rows) -> None:
            own = values[rows]
            own_seeds = None if seeds is None else np.ascontiguousarray(seeds[rows], np.uint64)
            status[rows] = work(Solve(inputs[rows], own_seeds, tolerances, own, terms=terms), rows)
            if not isinstance(rows, slice):
                values[rows] = own

        def solve_again(tolerances: SolveTolerances, reason: Status) -> None:
            again = np.flatnonzero(status == reason)
            chunks = [again[chunk] for chunk in _chunks(len(again), chunk_rows, width, threads)]
            _each(partial(solve, tolerances), chunks, threads)

        for attempt, (first, *floors) in enumerate(tiers):
            if attempt:
                solve_again(first, Status.IMPRECISE)
            else:
                _each(partial(solve, first), _chunks(n, chunk_rows, width, threads), threads)
            if status.max(initial=0) < Status.UNRESOLVED:
                break
            for tolerances in floors:
                solve_again(tolerances, Status.UNRESOLVED)
        return values, status

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All of the solver, free of pickle and the same on every CPU."""
        return {
            _array_name(type(part), index, name): np.asarray(value)
            for index, part in [(0, self._schedule), *enumerate(self._dynamics)]
            for name, value in vars(part).items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Solver:
        """The inverse of `to_arrays`. The arrays are a program: take them from no one else."""

        def restored(part: Any, index: int) -> Any:
            values = (arrays[_array_name(part, index, field.name)] for field in fields(part))
            return part(*(value if value.ndim else value.item() for value in values))

        count = len({name.partition(".")[0] for name in arrays}) - 1
        return cls([restored(Dynamics, index) for index in range(count)], restored(Schedule, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self._dynamics, self._schedule)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._dynamics, self._schedule)

    @cached_property
    def _sensitivity_solver(self) -> SensitivitySolver:
        from posterity.kinetics.derivatives.engine import SensitivitySolver

        if self._stochastic:
            raise UnsupportedError("stochastic dynamics have no derivatives")
        return SensitivitySolver(self._engine, self._schedule)

    def _tolerances(self, rtol: float | None, atol: float | None, max_steps: int | None) -> Tiers:
        rtol, atol = RTOL if rtol is None else rtol, ATOL if atol is None else atol
        if not 1e-14 <= rtol < 1:
            raise InputError(f"rtol must be at least 1e-14 and below 1, not {rtol}")
        if not 0 < atol < math.inf:
            raise InputError(f"atol must be positive and finite, not {atol}")
        if max_steps is not None and not 1 <= max_steps < math.inf:
            raise InputError(f"max_steps must be at least 1 and finite, not {max_steps}")
        return _tiers(float(rtol), float(atol), max_steps, self._stochastic)

    def _seeds(self, seeds: np.ndarray | None, n: int) -> np.ndarray | None:
        if seeds is None and not self._stochastic:
            return None
        if seeds is None or np.shape(seeds) != (n,):
            raise InputError(f"seeds must hold an integer for each of the {n} rows")
        return np.asarray(seeds)


@lru_cache
def _tiers(rtol: float, atol: float, max_steps: int | None, stochastic: bool) -> Tiers:
    floors = [(atol, 1), *((max(atol * f, SMALLEST), _MORE_STEPS) for f in _LOWER_FLOORS)]
    tiers = []
    for tighter in (rtol, rtol * _TIGHTENING, rtol * _TIGHTENING**2):
        own = max(tighter, min(rtol, _TIGHTEST))
        steps = MOST_JUMPS if stochastic else MOST_STEPS * max(RTOL / own, 1) ** 0.25
        # A difference may lose a factor of 1,000 of the first solve's accuracy.
        is_last = own <= max(_TIGHTEST, rtol * _TIGHTENING**2)
        share = 0 if is_last else own / rtol * _TIGHTENING
        tiers.append(
            [
                SolveTolerances(own, atol, share, floor, max_steps or steps * k)
                for floor, k in floors
            ]
        )
    return tiers


def _array_name(kind: type, index: int, field: str) -> str:
    return f"{kind.__name__}{index or ''}.{field}"


def _each(function: Callable[[Any], None], chunks: Sequence[Any], threads: int) -> None:
    if threads == 1 or len(chunks) < 2:
        list(map(function, chunks))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(function, chunks))


def _chunks(n: int, most_rows: int, width: int, threads: int) -> list[slice]:
    """Equal parts, as many for each thread, in whole blocks of lanes."""
    parts = max(math.ceil(n / (most_rows * threads)), 1) * threads
    size = max(math.ceil(n / (parts * width)), 1) * width
    return [slice(start, start + size) for start in range(0, n, size)]
