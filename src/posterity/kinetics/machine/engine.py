"""A program loaded on this CPU, and the memory that it works in."""

import ctypes
import math
from functools import cache
from queue import Empty, SimpleQueue

import numpy as np

from posterity.kinetics.layout import SMALLEST, Register
from posterity.kinetics.machine import context, jit
from posterity.kinetics.machine.gillespie import Gillespie
from posterity.kinetics.machine.integrator import Integrator
from posterity.kinetics.machine.ir import Module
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
_MOST_COMPILED_OPERATIONS = 1500
"""In the tapes that seldom run. Longer ones would take longer to compile than to interpret."""


class Engine:
    """Solves chunks of rows. Any number of threads may use it at once."""

    def __init__(
        self,
        dynamics: Dynamics,
        schedule: Schedule,
        target: jit.Target | None = None,
        width: int | None = None,
    ) -> None:
        target = target or jit.host()
        small = (
            dynamics.n_slots - _SELDOM_TOUCHED * dynamics.n_states <= _MOST_SLOTS_FOR_TWO_REGISTERS
        )
        self.width = width or target.register_width * (2 if small else 1)
        self._dynamics, self._schedule = dynamics, schedule
        self._lane_temporaries = temporaries_in(*(getattr(dynamics, n) for n in context.TAPES))
        self._row_temporaries = temporaries_in(schedule.prepare, schedule.readout, schedule.recheck)
        self._block_slots = self._row_temporaries + schedule.n_slots
        by_memory = _CHUNK_BYTES // (8 * self._block_slots)
        by_work = _CHUNK_OPERATIONS // (dynamics.step_operations * max(len(schedule.starts), 1))
        rows = min(_CHUNK_ROWS, by_memory, by_work)
        self.chunk_rows = max(rows // self.width, 1) * self.width

        self._driver = driver = _driver(target, self.width, dynamics.stochastic)
        self._solve = _function(driver.address("solve"), 8)
        self._interpret = _function(driver.address("interpret"), 7)
        compiled = _worth_compiling(dynamics)
        self._kernels = _kernels(target, self.width, compiled)
        self._context = context.pack(
            vars(dynamics)
            | vars(schedule)
            | {f"{name}_kernel": 0 for name in context.TAPES}
            | {f"{name}_kernel": self._kernels.address(name) for name in compiled}
            | {"block_slots": self._block_slots}
        )
        # Fresh pages cost about as much as solving a small model, so memory is used again.
        self._spare_memory: SimpleQueue[tuple[np.ndarray, np.ndarray]] = SimpleQueue()

    def solve(
        self,
        inputs: np.ndarray,
        seeds: np.ndarray,
        values: np.ndarray,
        settings: dict[int, float],
        steps: np.ndarray | None = None,
    ) -> np.ndarray:
        """Fill `values`, and `steps` if given, for at most `chunk_rows` rows. Returns statuses."""
        try:
            lane_memory, row_memory = self._spare_memory.get_nowait()
        except Empty:
            lane_memory = self._slots(self._lane_temporaries + self._dynamics.n_slots)
            row_memory = self._slots(self.chunk_rows // self.width, self._block_slots)
        lanes, rows = lane_memory[self._lane_temporaries :], row_memory[:, self._row_temporaries :]
        for register, setting in settings.items():
            lanes[register] = setting
        self._spread(inputs, rows)

        schedule, n = self._schedule, len(inputs)
        own = rows[: math.ceil(n / self.width), schedule.first_setting :]
        own[:, 0], own[:, 1], own[:, 2:4] = settings[Register.ATOL], settings[Register.RTOL], 0
        failures = np.full(n, NO_FAILURE, np.int64)
        arrays = [array.ctypes.data for array in (self._context, lanes, rows, failures, seeds)]
        segments, tapes = schedule.level_segments.tolist(), schedule.level_tapes.tolist()
        for level in range(len(segments) - 1):
            self._run_tape(schedule.prepare[tapes[level] : tapes[level + 1]], rows, values)
            self._solve(*arrays, n, segments[level], segments[level + 1])
        self._run_tape(schedule.readout, rows, values)
        status = failures & ((1 << STATUS_BITS) - 1)
        if steps is not None:
            steps[:] = self._steps(rows, failures)
        if settings[Register.FLOOR] > SMALLEST:
            for first, stop in _runs(own[:, 3].max(axis=1) > 0):
                self._run_tape(
                    schedule.recheck, rows[first:], values[: (stop - first) * self.width]
                )
            status[(status == Status.OK) & (own[:, 2].ravel()[:n] != 0)] = Status.UNRESOLVED
        self._spare_memory.put((lane_memory, row_memory))
        values[failures < NO_FAILURE] = np.nan
        return status

    def _steps(self, rows: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """Up to each row's failure. Whether later segments were begun depends on the batch."""
        n, first, segments = len(failures), self._schedule.first_count, len(self._schedule.starts)
        blocks = rows[: math.ceil(n / self.width), first : first + segments]
        counts = blocks.transpose(0, 2, 1).reshape(len(blocks) * self.width, segments)[:n]
        return counts.sum(axis=1, where=np.arange(segments) <= failures[:, None] >> STATUS_BITS)

    def _slots(self, *shape: int) -> np.ndarray:
        """Zeros with a last axis of lanes, aligned to a cache line."""
        size = math.prod(shape) * self.width
        raw = np.zeros(size + 8)
        start = -raw.ctypes.data % 64 // 8
        return raw[start : start + size].reshape(*shape, self.width)

    def _spread(self, inputs: np.ndarray, rows: np.ndarray) -> None:
        (blocks, rest), k = divmod(len(inputs), self.width), inputs.shape[1]
        whole = inputs[: blocks * self.width].reshape(blocks, self.width, k)
        rows[:blocks, :k] = whole.transpose(0, 2, 1)
        if rest:
            rows[blocks, :k, :rest] = inputs[-rest:].T

    def _run_tape(self, tape: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        results = (values.ctypes.data, values[0].size, len(values))
        self._interpret(rows.ctypes.data, tape.ctypes.data, len(tape), *results, self._block_slots)


def _runs(flags: np.ndarray) -> list[list[int]]:
    """The start and the end of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def _function(address: int, n_words: int) -> "ctypes._CFunctionType":
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_words)(address)


@cache
def _driver(target: jit.Target, width: int, stochastic: bool) -> jit.Library:
    method = Gillespie if stochastic else Integrator
    identity = f"{method.__name__} on {width} lanes"
    return jit.Library(target, lambda: write_scheduler(width, method), identity, optimise=True)


def _worth_compiling(dynamics: Dynamics) -> dict[str, np.ndarray]:
    names: list[str] = [*context.STEP_TAPES]
    if sum(len(getattr(dynamics, n)) for n in context.EVENT_TAPES) <= _MOST_COMPILED_OPERATIONS:
        names += context.EVENT_TAPES
    return {name: getattr(dynamics, name) for name in names}


def _kernels(target: jit.Target, width: int, tapes: dict[str, np.ndarray]) -> jit.Library:
    def write() -> Module:
        module = Module(width)
        for name, tape in tapes.items():
            write_kernel(module, name, tape, fused=name in context.STEP_TAPES)
        return module

    identity = (part for name, tape in tapes.items() for part in (name, tape.tobytes()))
    return jit.Library(target, write, f"kernels on {width} lanes", *identity, optimise=False)
