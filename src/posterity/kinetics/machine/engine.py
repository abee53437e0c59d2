"""A program loaded on this CPU, and the memory that it works in."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from posterity.kinetics.layout import SMALLEST, Register, Setting
from posterity.kinetics.machine import context, jit
from posterity.kinetics.machine.gillespie import Gillespie
from posterity.kinetics.machine.integrator import Integrator
from posterity.kinetics.machine.ir import CodeModule
from posterity.kinetics.machine.kernels import write_kernel
from posterity.kinetics.machine.scheduler import NO_FAILURE, STATUS_BITS, write_scheduler
from posterity.kinetics.program import Dynamics, Schedule
from posterity.kinetics.status import Status
from posterity.kinetics.tape import temporaries_in

_CHUNK_BYTES = 32 << 20
_CHUNK_ROWS = 4096
# For one step in each segment of a chunk. Ctrl-C is not seen until the chunk ends.
_CHUNK_OPERATIONS = 50_000_000
# Two registers to a slot hide the latency of each operation, as long as all slots stay in cache.
_MOST_SLOTS_FOR_TWO_REGISTERS = 300
_SELDOM_TOUCHED = 6  # of each state's slots
_OPERATIONS_OF_A_CALL = 2000  # interpreted in the time that a call from Python takes
_MOST_COMPILED_OPERATIONS = 1500
"""In the tapes that seldom run. Longer ones would take longer to compile than to interpret."""


class Solve(NamedTuple):
    """At most `chunk_rows` rows of inputs, and the arrays to fill for them."""

    inputs: np.ndarray
    seeds: np.ndarray
    settings: dict[int, float]
    values: np.ndarray
    steps: np.ndarray | None = None
    goes_on: bool = False
    """Whether a failure costs only the readings that come after it in its own experiment."""


@dataclass
class Workspace:
    """The slots of the lanes and of the blocks of rows, and each row's failure."""

    lanes: np.ndarray
    rows: np.ndarray
    failures: np.ndarray


class Engine:
    """Solves chunks of rows. Any number of threads may use it at once."""

    def __init__(
        self,
        dynamics: Dynamics,
        schedule: Schedule,
        target: jit.Cpu | None = None,
        width: int | None = None,
    ) -> None:
        self.target = target = target or jit.host()
        touched = dynamics.n_slots - _SELDOM_TOUCHED * dynamics.n_states
        registers = 2 if touched <= _MOST_SLOTS_FOR_TWO_REGISTERS else 1
        self.width = width or target.register_width * registers
        self._dynamics, self._schedule, self._prepares = dynamics, schedule, schedule.prepares
        self.lane_temporaries = temporaries_in(*(getattr(dynamics, n) for n in context.TAPES))
        self.row_temporaries = temporaries_in(schedule.prepare, schedule.readout, schedule.recheck)
        self.block_slots = self.row_temporaries + schedule.n_slots
        by_memory = _CHUNK_BYTES // (8 * self.block_slots)
        by_work = _CHUNK_OPERATIONS // (dynamics.step_operations * max(len(schedule.starts), 1))
        rows = min(_CHUNK_ROWS, by_memory, by_work)
        self.chunk_rows = max(rows // self.width, 1) * self.width

        self._driver = driver = _driver(target, self.width, dynamics.stochastic)
        self._solve = function_at(driver.address("solve"), 9)
        self._interpret = function_at(driver.address("interpret"), 7)
        compiled = _worth_compiling(dynamics)
        self._kernels = self.compile(compiled)
        self.fields = (
            vars(dynamics)
            | vars(schedule)
            | {f"{name}_kernel": 0 for name in context.TAPES}
            | {f"{name}_kernel": self._kernels.address(name) for name in compiled}
            | {"block_slots": self.block_slots, "n_row_slots": schedule.n_slots}
            | {"has_crossings": len(dynamics.crossing), "has_guards": len(dynamics.guards)}
        )
        self.fields["goes_on"] = 0
        self._contexts = [
            context.ArgumentLayout().pack(self.fields | {"goes_on": each}) for each in (0, 1)
        ]
        # Fresh pages cost about as much as solving a small model, so memory is used again.
        self._spare: SimpleQueue[Workspace] = SimpleQueue()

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
            lanes = self.slots(self.lane_temporaries + self._dynamics.n_slots)
            rows = self.slots(self.chunk_rows // self.width, self.block_slots)
            workspace = Workspace(
                lanes[self.lane_temporaries :],
                rows[:, self.row_temporaries :],
                np.zeros(0, np.int64),
            )
        yield workspace
        self._spare.put(workspace)

    def solve_in(
        self, workspace: Workspace, solve: Solve, record: np.ndarray | None = None
    ) -> np.ndarray:
        """As `solve`. `record` has the words of `trajectories`, if the steps are to be kept."""
        inputs, seeds, settings, values, steps, goes_on = solve
        lanes, rows, schedule, n = workspace.lanes, workspace.rows, self._schedule, len(inputs)
        for register, setting in settings.items():
            lanes[register] = setting
        self._scatter_inputs(inputs, rows)
        own = rows[: math.ceil(n / self.width), schedule.first_setting :]
        own[:, : len(Setting)] = 0
        for name in ("ATOL", "RTOL", "CANCELLATION"):
            own[:, Setting[name]] = settings[Register[name]]
        workspace.failures = failures = np.full(n, NO_FAILURE, np.int64)
        if goes_on:
            rows[:, schedule.first_sample : schedule.first_error] = np.nan
        addresses = [
            array.ctypes.data for array in (self._contexts[goes_on], lanes, rows, failures, seeds)
        ]
        addresses.append(0 if record is None else record.ctypes.data)
        segments = schedule.level_segments.tolist()
        for level, prepare in enumerate(self._prepares):
            self.interpret(prepare, rows, values)
            self._solve(*addresses, n, segments[level], segments[level + 1])
        self.interpret(schedule.readout, rows, values)
        status = failures & ((1 << STATUS_BITS) - 1)
        if steps is not None:
            steps[:] = self._steps(rows, failures)
        if settings[Register.FLOOR] > SMALLEST:
            gap = _OPERATIONS_OF_A_CALL // max(len(schedule.recheck), 1)
            for first, stop in _runs(own[:, Setting.HAS_ERRORS].max(axis=1) > 0, gap):
                self.interpret(
                    schedule.recheck, rows[first:], values[: (stop - first) * self.width]
                )
            flagged = own[:, Setting.UNRESOLVED].ravel()[:n] != 0
            status[(status == Status.OK) & flagged] = Status.UNRESOLVED
        if settings[Register.CANCELLATION]:
            flagged = own[:, Setting.IMPRECISE].ravel()[:n] != 0
            status[(status == Status.OK) & flagged] = Status.IMPRECISE
        values[(failures < NO_FAILURE) & (not goes_on)] = np.nan
        return status

    def interpret(self, tape: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        """Run a tape on the blocks that hold as many rows as `values` has."""
        results = (values.ctypes.data, values[0].size, len(values))
        stride = rows.strides[0] // rows.strides[1]
        self._interpret(rows.ctypes.data, tape.ctypes.data, len(tape), *results, stride)

    def compile(self, tapes: dict[str, np.ndarray], shadow: float = math.inf) -> jit.Library:
        """A kernel for each tape. Its slots from `shadow` on lie in a second memory."""

        def write() -> CodeModule:
            module = CodeModule(self.width)
            for name, tape in tapes.items():
                write_kernel(
                    module, name, tape, fused=name not in context.EVENT_TAPES, shadow=shadow
                )
            return module

        identity = [part for name, tape in tapes.items() for part in (name, tape.tobytes())]
        identity.append(f"kernels on {self.width} lanes, with a shadow at {shadow}")
        return jit.Library(self.target, write, *identity, optimise=False)

    def _steps(self, rows: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """Up to each row's failure. Whether later segments were begun depends on the batch."""
        n, first, segments = len(failures), self._schedule.first_count, len(self._schedule.starts)
        blocks = rows[: math.ceil(n / self.width), first : first + segments]
        counts = blocks.transpose(0, 2, 1).reshape(len(blocks) * self.width, segments)[:n]
        return counts.sum(axis=1, where=np.arange(segments) <= failures[:, None] >> STATUS_BITS)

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


def _runs(flags: np.ndarray, gap: int) -> Iterable[tuple[int, int]]:
    """The start and the end of each run of true values, which goes on over `gap` false ones."""
    at = np.flatnonzero(flags)
    breaks = np.flatnonzero(np.diff(at) > gap + 1)
    starts, lasts = np.append(at[:1], at[breaks + 1]), np.append(at[breaks], at[-1:])
    return zip(starts.tolist(), (lasts + 1).tolist(), strict=True)


def function_at(address: int, n_words: int) -> Callable[..., None]:
    """A function of addresses and integers, which runs without the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_words)(address)


@cache
def _driver(target: jit.Cpu, width: int, stochastic: bool) -> jit.Library:
    method = Gillespie if stochastic else Integrator
    identity = f"{method.__name__} on {width} lanes"
    return jit.Library(target, lambda: write_scheduler(width, method), identity, optimise=True)


def _worth_compiling(dynamics: Dynamics) -> dict[str, np.ndarray]:
    names: list[str] = [*context.STEP_TAPES]
    if sum(len(getattr(dynamics, n)) for n in context.EVENT_TAPES) <= _MOST_COMPILED_OPERATIONS:
        names += context.EVENT_TAPES
    return {name: getattr(dynamics, name) for name in names}
