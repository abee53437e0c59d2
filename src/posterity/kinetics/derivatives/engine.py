"""Derivatives for a chunk of rows: a recorded solve, and then sweeps over its tapes and steps."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from queue import Empty, SimpleQueue

import numpy as np

from posterity.kinetics.derivatives.adjoint import Adjoint
from posterity.kinetics.derivatives.formulas import StepFormulas, StepKernel
from posterity.kinetics.derivatives.forward import Forward
from posterity.kinetics.derivatives.replay import TAPES, Replay, layout
from posterity.kinetics.machine import jit
from posterity.kinetics.machine.engine import Engine, Solve, function_at
from posterity.kinetics.machine.interpreter import BLOCKS_AT_ONCE
from posterity.kinetics.machine.trajectories import Head, Word
from posterity.kinetics.program import Dynamics, Schedule
from posterity.kinetics.tape import ARITY, COLUMNS, NAMES, OPCODES, temporaries_in

Weights = Callable[[np.ndarray], np.ndarray]
"""From values (rows, readings, formulas), a sum's derivative by each of them."""

_CHUNK_BYTES = 24 << 20
_RECORD_BYTES = 256 << 20
"""A record grows past this only for a single row, which the limit on steps bounds."""
_USUAL_STEPS = 100  # of a segment, for the size of a chunk
_SHADOW_BYTES = 64 << 20
"""If the directions need more memory than this, they are done in groups."""


class SensitivitySolver:
    """Gradients and sensitivities of one model. Any number of threads may use it at once."""

    def __init__(self, engine: Engine, dynamics: Dynamics, schedule: Schedule) -> None:
        self._engine, self._dynamics, self._schedule = engine, dynamics, schedule
        self._formulas = StepFormulas(dynamics)
        self._block_slots = engine.block_slots + schedule.sources.size
        self._tapes = [*schedule.prepares, schedule.readout]
        self._levels = range(len(self._tapes) - 1)
        steps = len(schedule.starts) * _USUAL_STEPS * (len(Head) + dynamics.n_states)
        row_bytes = 8 * (steps + 2 * self._block_slots + 2 * sum(map(len, self._tapes)))
        blocks = max(_CHUNK_BYTES // (row_bytes * engine.width), 2)
        self.chunk_rows = min(blocks * engine.width, engine.chunk_rows)
        self._ones = np.ones(engine.width)
        self._spare: SimpleQueue[_Memory] = SimpleQueue()

    @cached_property
    def moving_inputs(self) -> np.ndarray:
        """Which inputs the trajectories depend on. The others enter only the readings."""
        needed = set(self._schedule.sources.ravel().tolist())
        for opcode, target, *operands in self._schedule.prepare[::-1].tolist():
            if target in needed:
                needed.remove(target)
                needed.update(operands[: ARITY[NAMES[opcode]]])
        return np.isin(np.arange(len(self._schedule.inputs)), list(needed))

    def gradient(self, solve: Solve, weights: Weights, out: np.ndarray) -> np.ndarray:
        """Fill `out`, (rows, inputs), by the adjoint. Returns the statuses."""
        code = self._backward
        statuses: list[np.ndarray] = []
        for part, own, memory in self._recorded(solve, code, statuses):
            n, seeds = len(own.inputs), np.ascontiguousarray(weights(own.values))
            lanes, shadows, row_shadows = code.memory(memory, n, 1, own.settings)
            rows = row_shadows[0]
            self._sweep(code.sweep, rows, -1, memory, seeds)
            for level in reversed(self._levels):
                if self.moving_inputs.any():
                    code.replay(memory, lanes, shadows, row_shadows, n, level)
                    self._engine.interpret(self._gathers[level], rows, seeds)
                self._sweep(code.sweep, rows, level, memory, seeds)
            out[part] = np.concatenate(rows[:, : out.shape[1]].mT)[:n]
        return np.concatenate(statuses)

    def sensitivities(self, solve: Solve, out: np.ndarray) -> np.ndarray:
        """Fill `out`, (inputs, rows, readings, formulas), going forward. Returns the statuses."""
        code = self._forward
        statuses: list[np.ndarray] = []
        block_bytes = 8 * self._block_slots * (len(solve.inputs) + self._engine.width)
        at_once = max(_SHADOW_BYTES // block_bytes, 1)
        moving, others = (np.flatnonzero(self.moving_inputs == each) for each in (True, False))
        groups = [*np.split(moving, range(at_once, len(moving), at_once)), *others[:, None]]
        for part, own, memory in self._recorded(solve, code, statuses):
            n = len(own.inputs)
            for group in filter(len, groups):
                lanes, shadows, row_shadows = code.memory(memory, n, len(group), own.settings)
                row_shadows[np.arange(len(group)), :, group] = 1
                for level in self._levels:
                    for rows in row_shadows:
                        self._sweep(code.sweep, rows, level, memory, own.values)
                    if group[0] in moving:
                        code.replay(memory, lanes, shadows, row_shadows, n, level)
                for column, rows in zip(group, row_shadows, strict=True):
                    self._sweep(code.sweep, rows, -1, memory, out[column, part])
        return np.concatenate(statuses)

    def _recorded(
        self, solve: Solve, code: "_ReplayCode", statuses: list[np.ndarray]
    ) -> Iterator[tuple[slice, Solve, "_Memory"]]:
        """Solve the rows in order, in as few parts as fit in a record, and note their statuses."""
        try:
            memory = self._spare.get_nowait()
        except Empty:
            memory = _Memory(self._engine, self._schedule, self._tapes, self.chunk_rows)
        start, size, room = 0, len(solve.inputs), len(self._dynamics.variables)
        while start < len(solve.inputs):
            part = slice(start, start + size)
            own = Solve(solve.inputs[part], solve.seeds[part], solve.settings, solve.values[part])
            with self._engine.workspace() as workspace:
                status = self._engine.solve_in(workspace, own, memory.record(room))
                used, capacity = memory.words[[Word.USED, Word.CAPACITY]].tolist()
                if used > capacity:
                    # The next try has room for all of this, or for a part of half the size or less.
                    parts = min(math.ceil(8 * used / _RECORD_BYTES), size)
                    room, size = used // parts, size // parts
                    continue
                memory.failures = workspace.failures
                for index in range(len(self._tapes)):
                    self._sweep(code.linearise, workspace.rows, index, memory, own.values)
            statuses.append(status)
            yield part, own, memory
            start += size
        self._spare.put(memory)

    def _sweep(
        self,
        sweep: Callable[..., None],
        rows: np.ndarray,
        index: int,
        memory: "_Memory",
        results: np.ndarray,
    ) -> None:
        tape, stride = self._tapes[index], rows.strides[0] // rows.strides[1]
        addresses = (memory.partials[index], self._ones, results)
        sweep(
            rows.ctypes.data,
            stride,
            tape.ctypes.data,
            len(tape),
            *(a.ctypes.data for a in addresses),
            results[0].size,
            len(results),
        )

    @cached_property
    def _gathers(self) -> list[np.ndarray]:
        """For each level, a tape that adds up what its segments have left for their sources."""
        schedule = self._schedule
        sources = schedule.sources.ravel()
        tape = np.zeros((len(sources), COLUMNS), np.int32)
        tape[:, 0], tape[:, 1], tape[:, 2] = OPCODES["add"], sources, sources
        tape[:, 3] = schedule.n_slots + np.arange(len(sources))
        return np.split(tape, schedule.level_segments[1:-1] * schedule.sources.shape[1])

    @cached_property
    def _forward(self) -> "_ReplayCode":
        return self._replay_code(Forward, self._formulas.forward)

    @cached_property
    def _backward(self) -> "_ReplayCode":
        return self._replay_code(Adjoint, self._formulas.backward)

    def _replay_code(self, kind: type[Replay], kernels: dict[str, StepKernel]) -> "_ReplayCode":
        named = dict(zip(kind.kernels, kernels.values(), strict=True))
        sizes = self._formulas.n_slots, self._block_slots
        return _ReplayCode(kind, named, self._engine, self._dynamics, self._schedule, *sizes)


class _Memory:
    """What one thread keeps from chunk to chunk, as fresh pages of memory are slow."""

    def __init__(
        self, engine: Engine, schedule: Schedule, tapes: list[np.ndarray], rows: int
    ) -> None:
        groups = math.ceil(rows / (engine.width * BLOCKS_AT_ONCE))
        self.partials = [engine.slots(groups * BLOCKS_AT_ONCE * 2 * len(tape)) for tape in tapes]
        self._ends = np.zeros((rows, len(schedule.starts), 2), np.int64)
        self._entries = np.empty(_CHUNK_BYTES // 8)
        self.words = np.zeros(len(Word), np.int64)
        self.failures = np.zeros(0, np.int64)
        self.shadows: dict[type[Replay], tuple[np.ndarray, np.ndarray]] = {}

    def record(self, least: int) -> np.ndarray:
        """An empty record with room for at least so many doubles."""
        if len(self._entries) < least + len(Head):
            self._entries = np.empty(int(1.25 * least) + len(Head))
        addresses = self._entries.ctypes.data, self._ends.ctypes.data
        self.words[:] = len(self._entries), 0, *addresses, self._ends.shape[1]
        return self.words


class _ReplayCode:
    """The machine code for going through a record in one direction."""

    def __init__(
        self,
        kind: type[Replay],
        kernels: dict[str, StepKernel],
        engine: Engine,
        dynamics: Dynamics,
        schedule: Schedule,
        lane_slots: int,
        block_slots: int,
    ) -> None:
        self._kind, self._engine, self._levels = kind, engine, schedule.level_segments.tolist()
        self._driver = driver = _driver(engine.target, engine.width, kind)
        self._replay = function_at(driver.address("replay"), 10)
        self.linearise = function_at(driver.address("linearise"), 9)
        self.sweep = function_at(driver.address("pull" if kind.backward else "push"), 9)

        tapes = {name: kernel.tape for name, kernel in kernels.items()}
        self._kernels = engine.compile(tapes, shadow=lane_slots)
        # In a table, each slot's role says in which memory it lies.
        self._tables = {
            f"{name}_table": _within(k.table, lane_slots) for name, k in kernels.items()
        }
        swept = [getattr(dynamics, name) for name in TAPES.values()]
        self._below = max(
            engine.lane_temporaries, temporaries_in(*tapes.values(), *swept, dynamics.crossing)
        )
        self._lane_slots, self._block_slots = lane_slots, block_slots
        self._partials = 2 * BLOCKS_AT_ONCE * max(map(len, swept))
        self._context = layout(kind.kernels).pack(
            engine.fields
            | self._tables
            | {f"{name}_kernel": self._kernels.address(name) for name in tapes}
            | {"crossing_kernel": 0, "partials_slot": lane_slots, "block_slots": block_slots}
            | {"shadow_slots": self._below + lane_slots}
        )

    def memory(
        self, kept: _Memory, rows: int, directions: int, settings: dict[int, float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lanes, and zeros for their shadows and for those of the rows."""
        engine, size = self._engine, self._below + self._lane_slots
        shape = directions, math.ceil(rows / engine.width), self._block_slots, engine.width
        needed = (size * (1 + directions) + self._partials, math.prod(shape[:3]))
        held = kept.shadows.get(self._kind)
        if held is None or any(len(each) < n for each, n in zip(held, needed, strict=True)):
            held = kept.shadows[self._kind] = engine.slots(needed[0]), engine.slots(needed[1])
        lanes, row_shadows = (each[:n] for each, n in zip(held, needed, strict=True))
        lanes[size + self._partials :] = row_shadows[:] = 0
        lanes = lanes[self._below :]
        for register, setting in settings.items():
            lanes[register] = setting
        shadows = lanes[size + self._partials :]
        return lanes, shadows, row_shadows.reshape(shape)[:, :, engine.row_temporaries :]

    def replay(
        self,
        kept: _Memory,
        lanes: np.ndarray,
        shadows: np.ndarray,
        row_shadows: np.ndarray,
        rows: int,
        level: int,
    ) -> None:
        """Go through the segments of one level."""
        arrays = (self._context, lanes, shadows, row_shadows, kept.failures, kept.words)
        first, stop = self._levels[level : level + 2]
        self._replay(*(array.ctypes.data for array in arrays), rows, first, stop, len(row_shadows))


def _within(table: np.ndarray, lane_slots: int) -> np.ndarray:
    """A table's slots, each within its own memory. Its other numbers are all smaller."""
    return np.where(table >= lane_slots, table - lane_slots, table).astype(np.int32)


@cache
def _driver(target: jit.Cpu, width: int, kind: type[Replay]) -> jit.Library:
    identity = f"{kind.__name__} on {width} lanes"
    return jit.Library(target, lambda: kind.module(width), identity, optimise=True)
