"""Derivatives for a chunk of rows: a recorded solve, and then sweeps over its tapes and steps."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from queue import Empty, SimpleQueue

import numpy as np

from posterity.kinetics.derivatives.adjoint import Adjoint
from posterity.kinetics.derivatives.formulas import StepFormulas
from posterity.kinetics.derivatives.forward import Forward
from posterity.kinetics.derivatives.replay import TAPES, Replay, layout
from posterity.kinetics.derivatives.sparsity import Sparsity
from posterity.kinetics.layout import SolveTolerances
from posterity.kinetics.machine import jit
from posterity.kinetics.machine.engine import (
    Engine,
    Held,
    LoadedDynamics,
    Solve,
    Workspace,
    set_tolerances,
)
from posterity.kinetics.machine.interpreter import BLOCKS_AT_ONCE
from posterity.kinetics.machine.kernels import KernelSlots
from posterity.kinetics.machine.scheduler import NO_FAILURE
from posterity.kinetics.machine.trajectories import Head, Word
from posterity.kinetics.program import Schedule
from posterity.kinetics.tape import COLUMNS, OPCODES, temporaries_in

Weights = Callable[[np.ndarray], np.ndarray]
"""From values (rows, readings, formulas), a sum's derivative by each of them."""

_CHUNK_BYTES = 24 << 20
_RECORD_BYTES = 256 << 20
"""A record grows past this only for a single row, which the limit on steps bounds."""
_USUAL_STEPS = 100  # of a segment, for the size of a chunk
_SHADOW_BYTES = 64 << 20
"""If the directions need more memory than this, they are done in groups."""
_SHARED_COST = 1.5
"""What the directions of a lane share in a step, in units of what each adds."""
_LEAST_GAIN = 1.3
"""Copies mix the directions, so that fewer are zero in all lanes and can be skipped."""


class SensitivitySolver:
    """Gradients and sensitivities of one model. Any number of threads may use it at once."""

    def __init__(self, engine: Engine, schedule: Schedule) -> None:
        self._engine, self._schedule = engine, schedule
        variants = [each.dynamics for each in engine.variants]
        self._formulas = [StepFormulas(dynamics) for dynamics in variants]
        self._most_variables = max(len(dynamics.variables) for dynamics in variants)
        self._block_slots = engine.block_slots + schedule.sources.size
        self._tapes = [tape.array for tape in engine.tapes]
        self._levels = range(len(self._tapes) - 1)
        steps = (
            len(schedule.starts) * _USUAL_STEPS * (len(Head) + max(d.n_states for d in variants))
        )
        row_bytes = 8 * (steps + 2 * self._block_slots + 2 * sum(map(len, self._tapes)))
        blocks = max(_CHUNK_BYTES // (row_bytes * engine.width), 2)
        self.chunk_rows = min(blocks * engine.width, engine.chunk_rows)
        self._ones = Held.of(np.ones(engine.width))
        self._spare: SimpleQueue[_Memory] = SimpleQueue()

    @cached_property
    def sparsity(self) -> Sparsity:
        return Sparsity.of([each.dynamics for each in self._engine.variants], self._schedule)

    def gradient(self, solve: Solve, weights: Weights | None, out: np.ndarray) -> np.ndarray:
        """Fill `out`, (rows, inputs), by the adjoint. Returns the statuses.

        Without `weights`, it is the gradient of the sum of the solve's terms.
        """
        code, engine, stride = self._backward, self._engine, self._block_slots
        status = np.empty(len(out), np.int64)
        for part, own, memory, slots in self._recorded(solve, code, status):
            n = len(own.inputs)
            lanes = code.lanes(memory, 1, own.tolerances)
            shadow, at = self._row_shadows(memory, n, 1)
            if weights is None:
                engine.add_up(own.terms or (), slots, n, at, stride, slopes=True)
            else:
                seeds = np.ascontiguousarray(weights(own.values), np.float64)
                results, table = engine.results
                self._add_in(at, stride, n, table, results.size, seeds.ctypes.data)
            self._sweep(code.sweep, at, stride, n, -1, memory)
            for level in reversed(self._levels):
                if self.sparsity.moving:
                    code.replay(memory, lanes, at, n, level, 1)
                    engine.interpret(self._gathers[level], at, stride, n)
                self._sweep(code.sweep, at, stride, n, level, memory)
            out[part] = shadow[0, :, : out.shape[1]].mT.reshape(-1, out.shape[1])[:n]
        return status

    def sensitivities(self, solve: Solve, out: np.ndarray) -> np.ndarray:
        """Fill `out`, (colours, rows, readings, formulas), going forward. Returns the statuses."""
        code, stride, sparsity = self._forward, self._block_slots, self.sparsity
        status = np.empty(len(solve.inputs), np.int64)
        block_bytes = 8 * self._block_slots * (len(solve.inputs) + self._engine.width)
        at_once = max(_SHADOW_BYTES // block_bytes, 1)
        moving, others = np.split(np.arange(sparsity.count), [sparsity.moving])
        groups = [*np.split(moving, range(at_once, len(moving), at_once)), *others[:, None]]
        for part, own, memory, _ in self._recorded(solve, code, status):
            n = len(own.inputs)
            for group in filter(len, groups):
                each = self._directions_in_a_lane(memory, n, len(group))
                copies = math.ceil(len(group) / each)
                lanes = code.lanes(memory, each, own.tolerances)
                shadows, first = self._row_shadows(memory, n, each * copies)
                directions, inputs = np.nonzero(sparsity.colours == group[:, None])
                shadows[directions, :, inputs] = 1
                places = [first + shadows.strides[0] * k for k in range(len(group))]
                tasks = memory.repeat(n, copies)
                for level in self._levels:
                    for at in places:
                        self._sweep(code.sweep, at, stride, n, level, memory)
                    if group[0] < sparsity.moving:
                        code.replay(memory, lanes, first, tasks, level, each)
                for column, at in zip(group, places, strict=True):
                    self._sweep(code.sweep, at, stride, n, -1, memory)
                    self._engine.copy_out(at, stride, out[column, part])
        return status

    def _directions_in_a_lane(self, memory: "_Memory", rows: int, directions: int) -> int:
        """As many as is quickest. Copies of a row in other lanes take the rest.

        That repeats its steps' factorisations, but fills the lanes that a long solve leaves idle.
        """
        if directions == 1:
            return 1
        workspace, width = memory.workspace, self._engine.width
        is_solved = workspace.failures.array[:rows] == NO_FAILURE
        steps = self._engine.segment_steps(workspace.rows.array, rows)[is_solved]
        each = np.unique(np.ceil(directions / np.arange(1, width + 1)))
        copies, rounds = np.ceil(directions / each), np.zeros(len(each))
        for _, (first, stop) in self._engine.levels:
            own = steps[:, first:stop]
            longest = own.max(initial=0)
            waiting = np.maximum(copies / width - 1 / max(own.size, 1), 0) * own.sum()
            rounds += longest + waiting
        costs = (rounds + 1) * (_SHARED_COST + each)
        return int(each[costs.argmin()]) if _LEAST_GAIN * costs.min() < costs[-1] else directions

    def _recorded(
        self, solve: Solve, code: "_ReplayCode", status: np.ndarray
    ) -> Iterator[tuple[slice, Solve, "_Memory", int]]:
        """Solve the rows in order, in as few parts as fit in a record, and note their statuses.

        Each part comes with the address of its rows' slots.
        """
        try:
            memory = self._spare.get_nowait()
        except Empty:
            memory = _Memory(self._engine, self._schedule, self._tapes, self.chunk_rows)
        engine, start, size = self._engine, 0, len(solve.inputs)
        room = self._most_variables
        while start < len(solve.inputs):
            part = slice(start, start + size)
            own = solve._replace(inputs=solve.inputs[part], values=solve.values[part])
            with engine.workspace() as workspace:
                status[part] = engine.solve_in(workspace, own, memory.record(room))
                capacity, used = memory.words.array[: Word.ENTRIES].tolist()
                if used > capacity:
                    # The next try has room for all of this, or for a part of half the size or less.
                    parts = min(math.ceil(8 * used / _RECORD_BYTES), size)
                    room, size = used // parts, size // parts
                    continue
                memory.workspace, memory.failures = workspace, workspace.failures
                slots = workspace.rows.address
                for index in range(len(self._tapes)):
                    n = len(own.inputs)
                    self._sweep(code.linearise, slots, engine.block_slots, n, index, memory)
                yield part, own, memory, slots
            start += size
        self._spare.put(memory)

    def _row_shadows(self, memory: "_Memory", rows: int, directions: int) -> Held:
        """Zeros, (directions, blocks, slots, lanes)."""
        width, below = self._engine.width, self._engine.row_temporaries
        shape = directions, math.ceil(rows / width), self._block_slots, width
        shadows, address = memory.slots(self, math.prod(shape[:3]))
        shadows[:] = 0
        return Held(shadows.reshape(shape)[:, :, below:], address + 8 * width * below)

    def _sweep(
        self, sweep: jit.Code, slots: int, stride: int, rows: int, index: int, memory: "_Memory"
    ) -> None:
        (tape, address), partials = self._engine.tapes[index], memory.partials[index]
        sweep(slots, stride, rows, address, len(tape), partials.address, self._ones.address)

    @cached_property
    def _add_in(self) -> jit.Code:
        return _driver(self._engine.target, self._engine.width, Adjoint).function("add_in", 6)

    @cached_property
    def _gathers(self) -> list[Held]:
        """For each level, a tape that adds up what its segments have left for their sources."""
        schedule = self._schedule
        sources = schedule.sources.ravel()
        tape = np.zeros((len(sources), COLUMNS), np.int32)
        tape[:, 0], tape[:, 1], tape[:, 2] = OPCODES["add"], sources, sources
        tape[:, 3] = schedule.n_slots + np.arange(len(sources))
        cuts = schedule.level_segments[1:-1] * schedule.sources.shape[1]
        return [Held.of(own) for own in np.split(tape, cuts)]

    @cached_property
    def _forward(self) -> "_ReplayCode":
        return _ReplayCode(Forward, self._engine, self._formulas, self._block_slots)

    @cached_property
    def _backward(self) -> "_ReplayCode":
        return _ReplayCode(Adjoint, self._engine, self._formulas, self._block_slots)


class _Memory:
    """What one thread keeps from chunk to chunk, as fresh pages of memory are slow."""

    def __init__(
        self, engine: Engine, schedule: Schedule, tapes: list[np.ndarray], rows: int
    ) -> None:
        groups = math.ceil(rows / (engine.width * BLOCKS_AT_ONCE))
        sizes = [groups * BLOCKS_AT_ONCE * 2 * len(tape) for tape in tapes]
        self.partials = [Held.of(engine.slots(size)) for size in sizes]
        self._segments = len(schedule.starts)
        self._ends = Held.of(np.zeros((rows, self._segments, 2), np.int64))
        self._entries = Held.of(np.empty(_CHUNK_BYTES // 8))
        self.words = Held.of(np.zeros(len(Word), np.int64))
        self.workspace: Workspace
        self.failures: Held
        self._replayed = self._ends
        self._engine = engine
        self._slots: dict[object, Held] = {}

    def slots(self, owner: object, count: int) -> Held:
        """So many of the owner's own, as it has left them."""
        held = self._slots.get(owner)
        if held is None or len(held.array) < count:
            held = self._slots[owner] = Held.of(self._engine.slots(count))
        return Held(held.array[:count], held.address)

    def record(self, least: int) -> int:
        """The address of an empty record with room for at least so many doubles."""
        if len(self._entries.array) < least + len(Head):
            self._entries = Held.of(np.empty(int(1.25 * least) + len(Head)))
        entries, address = self._entries
        self.words.array[:] = len(entries), 0, address, self._ends.address, self._segments
        return self.words.address

    def repeat(self, rows: int, copies: int) -> int:
        """Let a replay find so many copies of the blocks of rows. Returns the rows that it has."""
        ends, failures = self._ends, self.workspace.failures
        if copies > 1:
            padded = math.ceil(rows / self._engine.width) * self._engine.width
            order = np.tile(np.arange(padded), copies)
            ends = Held.of(ends.array[order])
            failures = Held.of(np.where(order < rows, failures.array[order], 0))
            rows = len(order)
        self._replayed, self.failures, self.words.array[Word.ENDS] = ends, failures, ends.address
        return rows


class _ReplayCode:
    """The machine code for going through a record in one direction."""

    def __init__(
        self, kind: type[Replay], engine: Engine, formulas: list[StepFormulas], block_slots: int
    ) -> None:
        self._levels, driver = engine.levels, _driver(engine.target, engine.width, kind)
        self._replay = driver.function("replay", 10)
        self.linearise = driver.function("linearise", 7)
        self.sweep = driver.function("pull" if kind.backward else "push", 7)
        pairs = zip(engine.variants, formulas, strict=True)
        self._variants = [_VariantCode(kind, engine, *pair, block_slots) for pair in pairs]

    def lanes(
        self, kept: _Memory, directions: int, tolerances: SolveTolerances
    ) -> list[tuple[int, ...]]:
        """For each variant, the addresses of its context, its lanes and their shadows."""
        return [variant.lanes(kept, directions, tolerances) for variant in self._variants]

    def replay(
        self,
        kept: _Memory,
        lanes: list[tuple[int, ...]],
        row_shadows: int,
        rows: int,
        level: int,
        directions: int,
    ) -> None:
        """Go through the segments of one level."""
        variant, segments = self._levels[level]
        addresses = *lanes[variant], row_shadows, kept.failures.address, kept.words.address
        self._replay(*addresses, rows, *segments, directions)


class _VariantCode:
    """The part of that which is particular to one variant."""

    def __init__(
        self,
        kind: type[Replay],
        engine: Engine,
        loaded: LoadedDynamics,
        formulas: StepFormulas,
        block_slots: int,
    ) -> None:
        own = formulas.backward if kind.backward else formulas.forward
        kernels, above = dict(zip(kind.kernels, own.values(), strict=True)), formulas.n_slots
        tapes = {name: kernel.tape for name, kernel in kernels.items()}
        self._kernels = engine.compile(tapes, KernelSlots(loaded.dynamics.n_states, above))
        # In a table, each slot's role says in which memory it lies.
        self._tables = {f"{name}_table": _within(k.table, above) for name, k in kernels.items()}
        swept = [getattr(loaded.dynamics, name) for name in TAPES.values()]
        others = temporaries_in(*tapes.values(), *swept, loaded.dynamics.crossing)
        self._below = max(loaded.temporaries, others)
        self._size = self._below + above
        self._partials = 2 * BLOCKS_AT_ONCE * max(map(len, swept))
        words = layout(kind.kernels).pack(
            loaded.fields
            | self._tables
            | {f"{name}_kernel": self._kernels.address(name) for name in tapes}
            | {"crossing_kernel": 0, "partials_slot": above, "block_slots": block_slots}
            | {"shadow_slots": self._size}
        )
        self._context = Held.of(words)

    def lanes(self, kept: _Memory, directions: int, tolerances: SolveTolerances) -> tuple[int, ...]:
        """The lanes' memory is followed by partial derivatives, and then by shadows of zeros."""
        shadows = self._size + self._partials
        slots, address = kept.slots(self, shadows + self._size * directions)
        slots[shadows:] = 0
        set_tolerances(slots[self._below :], tolerances)
        lanes = address + slots.strides[0] * self._below
        return self._context.address, lanes, lanes + slots.strides[0] * shadows


def _within(table: np.ndarray, lane_slots: int) -> np.ndarray:
    """A table's slots, each within its own memory. Its other numbers are all smaller."""
    return np.where(table >= lane_slots, table - lane_slots, table).astype(np.int32)


@cache
def _driver(target: jit.Cpu, width: int, kind: type[Replay]) -> jit.Library:
    identity = f"{kind.__name__} on {width} lanes"
    return jit.Library(target, lambda: kind.module(width), identity, optimise=True)
