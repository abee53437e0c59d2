"""A program loaded on this CPU, and the memory that it works in."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from posterity.kinetics.design import Term
from posterity.kinetics.layout import SMALLEST, Register, Setting, SolveTolerances
from posterity.kinetics.machine import context, jit
from posterity.kinetics.machine.gillespie import Gillespie
from posterity.kinetics.machine.integrator import Integrator
from posterity.kinetics.machine.ir import CodeModule
from posterity.kinetics.machine.kernels import KernelSlots, write_kernel
from posterity.kinetics.machine.results import summing
from posterity.kinetics.machine.rodas import TABLEAU
from posterity.kinetics.machine.scheduler import NO_FAILURE, STATUS_BITS, write_scheduler
from posterity.kinetics.program import EVENT_TAPES, SOLVE_TAPES, STEP_TAPES, Dynamics, Schedule
from posterity.kinetics.status import Status
from posterity.kinetics.tape import temporaries_in

_CHUNK_BYTES = 64 << 20
_CHUNK_ROWS = 4096
# For one step in each segment of a chunk. Ctrl-C is not seen until the chunk ends.
_CHUNK_OPERATIONS = 50_000_000
# Two registers to a slot hide the latency of each operation, as long as all slots stay in cache.
_MOST_SLOTS_FOR_TWO_REGISTERS = 360
_MOST_COMPILED_OPERATIONS = 1500
"""In the tapes that seldom run. Longer ones would take longer to compile than to interpret."""


class Solve(NamedTuple):
    """At most `chunk_rows` rows of inputs, and the arrays to fill for them."""

    inputs: np.ndarray
    seeds: np.ndarray | None
    tolerances: SolveTolerances
    values: np.ndarray
    steps: np.ndarray | None = None
    goes_on: bool = False
    """Whether a failure costs only the readings that come after it in its own experiment."""
    terms: Sequence[Term] | None = None
    """If there are any, `values` gets each row's sum of them in place of its readings."""


class Held(NamedTuple):
    """An array and its address, to ask for which takes as long as a short loop."""

    array: np.ndarray
    address: int

    @classmethod
    def of(cls, array: np.ndarray) -> "Held":
        return cls(array, array.ctypes.data)


@dataclass(frozen=True)
class LoadedDynamics:
    """One variant's machine code, and what the lane loop is given without and with `goes_on`."""

    dynamics: Dynamics
    temporaries: int
    kernels: jit.Library
    fields: dict[str, Any]
    contexts: list[Held]


@dataclass
class Workspace:
    """The slots of each variant's lanes and of the blocks of rows, and each row's failure."""

    lanes: list[Held]
    rows: Held
    failures: Held


class Engine:
    """Solves chunks of rows. Any number of threads may use it at once."""

    def __init__(
        self,
        variants: Sequence[Dynamics],
        schedule: Schedule,
        target: jit.Cpu | None = None,
        width: int | None = None,
    ) -> None:
        self.target = target = target or jit.host()
        busy = max(dynamics.busy_slots for dynamics in variants)
        registers = 2 if busy <= _MOST_SLOTS_FOR_TWO_REGISTERS else 1
        self.width = width or target.register_width * registers
        self._schedule = schedule
        self.tapes = [Held.of(tape) for tape in (*schedule.prepares, schedule.readout)]
        """That of each level, and then the readout."""
        self.results = Held.of(schedule.results)
        self._rechecks = Held.of(schedule.recheck), Held.of(schedule.recheck_parts)
        bounds = pairwise(schedule.level_segments.tolist())
        self.levels = list(zip(schedule.level_variants.tolist(), bounds, strict=True))
        """The variant of each, and its first and stop segment."""
        self.row_temporaries = temporaries_in(schedule.prepare, schedule.readout, schedule.recheck)
        self.block_slots = self.row_temporaries + schedule.n_slots
        by_memory = _CHUNK_BYTES // (8 * self.block_slots)
        by_work = _CHUNK_OPERATIONS // max(schedule.step_operations(variants), 1)
        rows = min(_CHUNK_ROWS, by_memory, by_work)
        self.chunk_rows = max(rows // self.width, 1) * self.width

        driver = _driver(target, self.width, variants[0].stochastic)
        self._solve, self._interpret = driver.function("solve", 9), driver.function("interpret", 5)
        self._recheck, self._copy_out = (
            driver.function("recheck", 7),
            driver.function("copy_out", 6),
        )
        self.variants = [self._load(dynamics) for dynamics in variants]
        # Fresh pages cost about as much as solving a small model, so memory is used again.
        self._spare: SimpleQueue[Workspace] = SimpleQueue()

    def _load(self, dynamics: Dynamics) -> LoadedDynamics:
        schedule, compiled = self._schedule, _worth_compiling(dynamics)
        kernels = self.compile(compiled, KernelSlots(dynamics.n_states))
        fields = (
            vars(dynamics)
            | vars(schedule)
            | {f"{name}_kernel": 0 for name in SOLVE_TAPES}
            | {f"{name}_kernel": kernels.address(name) for name in compiled}
            | {"block_slots": self.block_slots, "n_row_slots": schedule.n_slots}
            | {"has_crossings": len(dynamics.crossing), "has_guards": len(dynamics.guards)}
            | {"most_loaded": schedule.sources.shape[1], "goes_on": 0, "tableau": TABLEAU}
        )
        contexts = [Held.of(context.ArgumentLayout().pack(fields | {"goes_on": k})) for k in (0, 1)]
        temporaries = temporaries_in(*(getattr(dynamics, name) for name in SOLVE_TAPES))
        return LoadedDynamics(dynamics, temporaries, kernels, fields, contexts)

    def solve(self, solve: Solve) -> np.ndarray:
        """Fill in its results, and return the statuses."""
        with self.workspace() as workspace:
            return self.solve_in(workspace, solve)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Memory that no other thread uses meanwhile."""
        try:
            workspace = self._spare.get_nowait()
        except Empty:
            sizes = [(each.temporaries, each.dynamics.n_slots) for each in self.variants]
            rows = self.slots(self.chunk_rows // self.width, self.block_slots)
            workspace = Workspace(
                [Held.of(self.slots(below + above)[below:]) for below, above in sizes],
                Held.of(rows[:, self.row_temporaries :]),
                Held.of(np.zeros(self.chunk_rows, np.int64)),
            )
        yield workspace
        self._spare.put(workspace)

    def solve_in(self, workspace: Workspace, solve: Solve, record: int = 0) -> np.ndarray:
        """As `solve`. `record` is the address of the words of `trajectories`, or 0 for none."""
        inputs, seeds, tolerances, values, steps, goes_on, terms = solve
        schedule, n, (rows, at) = self._schedule, len(inputs), workspace.rows
        for lanes in workspace.lanes:
            set_tolerances(lanes.array, tolerances)
        self._scatter_inputs(inputs, rows)
        first = schedule.first_setting
        own = rows[: math.ceil(n / self.width), first : first + len(Setting)]
        own.mT[:] = *tolerances[: Setting.HAS_ERRORS], *[0] * (len(Setting) - Setting.HAS_ERRORS)
        failures = workspace.failures.array[:n]
        failures[:] = NO_FAILURE
        if goes_on:
            rows[:, schedule.first_sample : schedule.first_error] = np.nan
        shared = at, workspace.failures.address, 0 if seeds is None else seeds.ctypes.data, record
        for prepare, (variant, segments) in zip(self.tapes, self.levels, strict=False):
            self.interpret(prepare, at, self.block_slots, n)
            words, lanes = self.variants[variant].contexts[goes_on], workspace.lanes[variant]
            self._solve(words.address, lanes.address, *shared, n, *segments)
        self.interpret(self.tapes[-1], at, self.block_slots, n)
        if terms is None:
            self.copy_out(at, self.block_slots, values)
        else:
            sums = at + 8 * self.width * (first + Setting.SUM)
            self.add_up(terms, at, n, sums, self.block_slots, slopes=False)
            values[:] = own[:, Setting.SUM].ravel()[:n]
        if steps is not None:
            steps[:] = self._steps(rows, failures)
        status = failures & ((1 << STATUS_BITS) - 1)
        if not goes_on and status.any():
            values[status > 0] = np.nan
        if own[:, Setting.HAS_ERRORS : Setting.SUM].any():
            self._note_doubts(status, own, at, tolerances)
        return status

    def _note_doubts(
        self, status: np.ndarray, settings: np.ndarray, rows: int, tolerances: SolveTolerances
    ) -> None:
        """Mark the rows whose readings need another solve."""
        if tolerances.floor > SMALLEST:
            (_, tape), (parts, table) = self._rechecks
            flag = self._schedule.first_setting + Setting.HAS_ERRORS
            self._recheck(rows, self.block_slots, len(status), tape, table, len(parts), flag)
        for flag, reason, applies in (
            (Setting.UNRESOLVED, Status.UNRESOLVED, tolerances.floor > SMALLEST),
            (Setting.IMPRECISE, Status.IMPRECISE, tolerances.cancellation),
        ):
            if applies and (flags := settings[:, flag].ravel()[: len(status)]).any():
                status[(status == Status.OK) & (flags != 0)] = reason

    def interpret(self, tape: Held, slots: int, block_slots: int, rows: int) -> None:
        """Run a tape on the blocks that hold so many rows."""
        self._interpret(slots, block_slots, rows, tape.address, len(tape.array))

    def copy_out(self, slots: int, block_slots: int, values: np.ndarray) -> None:
        """Fill (rows, readings, formulas) from the blocks of rows, or from a shadow of them."""
        results, table = self.results
        self._copy_out(slots, block_slots, len(values), table, results.size, values.ctypes.data)

    def add_up(
        self, terms: Sequence[Term], slots: int, rows: int, out: int, stride: int, *, slopes: bool
    ) -> None:
        """Call `results.summing` for each of the terms."""
        results, table = self.results
        for term in terms:
            add = summing(self.target, self.width, term.formula, results.shape[1], slopes)
            own = term.readings.ctypes.data, term.data.ctypes.data, len(term.data)
            add(slots, self.block_slots, rows, table, *own, out, stride)

    def compile(self, tapes: dict[str, np.ndarray], slots: KernelSlots) -> jit.Library:
        """A kernel for each tape."""

        def write() -> CodeModule:
            module = CodeModule(self.width)
            for name, tape in tapes.items():
                write_kernel(module, name, tape, slots, fused=name not in EVENT_TAPES)
            return module

        identity = [part for name, tape in tapes.items() for part in (name, tape.tobytes())]
        identity.append(f"kernels on {self.width} lanes, with {slots}")
        return jit.Library(self.target, write, *identity, optimise=False)

    def _steps(self, rows: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """Up to each row's failure. Whether later segments were begun depends on the batch."""
        counts = self.segment_steps(rows, len(failures))
        is_begun = np.arange(counts.shape[1]) <= failures[:, None] >> STATUS_BITS
        return counts.sum(axis=1, where=is_begun)

    def segment_steps(self, rows: np.ndarray, n: int) -> np.ndarray:
        """Those of the last solve, (n, segments), from a workspace's blocks of rows."""
        first, segments = self._schedule.first_count, len(self._schedule.starts)
        blocks = rows[: math.ceil(n / self.width), first : first + segments]
        return blocks.transpose(0, 2, 1).reshape(len(blocks) * self.width, segments)[:n]

    def slots(self, *shape: int) -> np.ndarray:
        """Zeros with a last axis of lanes, aligned to a cache line."""
        size = math.prod(shape) * self.width
        raw = np.zeros(size + 8)
        start = -raw.ctypes.data % 64 // 8
        return raw[start : start + size].reshape(*shape, self.width)

    def _scatter_inputs(self, inputs: np.ndarray, rows: np.ndarray) -> None:
        (blocks, rest), k = divmod(len(inputs), self.width), inputs.shape[1]
        whole = inputs[: blocks * self.width].reshape(blocks, self.width, k)
        rows[:blocks, :k] = whole.transpose(0, 2, 1)
        if rest:
            rows[blocks, :k, :rest] = inputs[-rest:].T


def set_tolerances(lanes: np.ndarray, tolerances: SolveTolerances) -> None:
    """Put them in the registers of all lanes."""
    lanes[Register.RTOL : Register.RTOL + len(tolerances)].T[:] = tolerances


@cache
def _driver(target: jit.Cpu, width: int, stochastic: bool) -> jit.Library:
    method = Gillespie if stochastic else Integrator
    identity = f"{method.__name__} on {width} lanes"
    return jit.Library(target, lambda: write_scheduler(width, method), identity, optimise=True)


def _worth_compiling(dynamics: Dynamics) -> dict[str, np.ndarray]:
    names: list[str] = [*STEP_TAPES]
    for seldom in (EVENT_TAPES, ("rounding",)):
        if sum(len(getattr(dynamics, name)) for name in seldom) <= _MOST_COMPILED_OPERATIONS:
            names += seldom
    return {name: getattr(dynamics, name) for name in names}
