"""Which readings depend on which inputs, and the inputs that can therefore share a direction.

A. R. Curtis, M. J. D. Powell and J. K. Reid, On the estimation of sparse Jacobian matrices (1974).
A study of many experiments has inputs that each concern only some. Those that no reading has in
common get one colour, and one sensitivity gives the derivatives by all of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_

import numpy as np

from posterity.kinetics.program import Dynamics, Schedule
from posterity.kinetics.tape import ARITY, NAMES

_FEWEST_READINGS = 128
"""In a block. Smaller ones would take longer to go through than their zeros do."""


@dataclass(frozen=True, eq=False)
class JacobianBlock:
    """Some readings, and all the inputs that any of them depends on."""

    readings: np.ndarray
    inputs: np.ndarray
    colours: np.ndarray
    pattern: np.ndarray
    """(inputs, readings): whether the one depends on the other."""

    def expanded(self, slopes: np.ndarray) -> np.ndarray:
        """(formulas, rows, inputs, readings), from (colours, rows, all readings, formulas)."""
        own = slopes.take(self.readings, axis=2)[self.colours].transpose(3, 1, 0, 2)
        whole = np.zeros(own.shape)
        np.copyto(whole, own, where=self.pattern)
        return whole


@dataclass(frozen=True, eq=False)
class Sparsity:
    colours: np.ndarray
    """Of each input."""
    moving: int
    """So many colours, the first, are of inputs that the trajectories depend on."""
    blocks: list[JacobianBlock]
    """Each reading that depends on any input is in one."""

    @classmethod
    def of(cls, variants: Sequence[Dynamics], schedule: Schedule) -> "Sparsity":
        """Sets of inputs are the bits of integers."""
        count, readings = len(schedule.inputs), defaultdict(list)
        of_readings, moving = _dependence(variants, schedule)
        for reading, inputs in enumerate(of_readings):
            readings[inputs].append(reading)
        readings.pop(0, None)
        first, rest = (_coloured(each, list(readings)) for each in (moving, 2**count - 1 - moving))
        colours = np.zeros(count, int)
        for colour, inputs in enumerate([*first, *rest]):
            colours[_members(inputs)] = colour
        return cls(colours, len(first), list(_blocks(readings, colours)))

    @property
    def count(self) -> int:
        """Of the colours."""
        return int(self.colours.max(initial=-1)) + 1

    def expanded(self, slopes: np.ndarray) -> np.ndarray:
        """(inputs, rows, readings, formulas), from the same by colours."""
        whole = np.zeros((len(self.colours), *slopes.shape[1:]))
        for block in self.blocks:
            own = block.expanded(slopes).transpose(2, 3, 1, 0)
            whole[block.inputs[:, None], :, block.readings] = own
        return whole


def _dependence(variants: Sequence[Dynamics], schedule: Schedule) -> tuple[list[int], int]:
    """The inputs of each reading, and those of any trajectory.

    All that a segment leaves is taken to depend on all that it starts from.
    """
    inputs = defaultdict(int, {slot: 1 << slot for slot in range(len(schedule.inputs))})
    arities, moving = [ARITY[name] for name in NAMES], 0

    def union(slots: Sequence[int]) -> int:
        return reduce(or_, map(inputs.__getitem__, slots), 0)

    def follow(tape: np.ndarray) -> None:
        for opcode, target, *operands in tape.tolist():
            inputs[target] = union(operands[: arities[opcode]])

    levels = zip(schedule.level_variants, pairwise(schedule.level_segments.tolist()), strict=True)
    for tape, (variant, level) in zip(schedule.prepares, levels, strict=True):
        follow(tape)
        sampled, carried = len(variants[variant].sampled), len(variants[variant].carried)
        for segment in range(*level):
            own, end = union(schedule.sources[segment].tolist()), int(schedule.ends[segment])
            samples = schedule.first_sample + sampled * schedule.cursors[segment : segment + 2]
            inputs.update(dict.fromkeys(range(*samples), own))
            inputs.update(dict.fromkeys(range(end, end + carried * (end >= 0)), own))
            moving |= own
    follow(schedule.readout)
    return [union(slots) for slots in schedule.results.tolist()], moving


def _coloured(inputs: int, together: list[int]) -> list[int]:
    """Greedily, into few sets that have at most one member of each set in `together`."""
    neighbours: dict[int, int] = defaultdict(int)
    for each in together:
        for member in _members(each & inputs).tolist():
            neighbours[member] |= each
    sets: list[int] = []
    for member in _members(inputs).tolist():
        free = next((k for k, own in enumerate(sets) if not own & neighbours[member]), len(sets))
        sets += [0] * (free == len(sets))
        sets[free] |= 1 << member
    return sets


def _blocks(readings: dict[int, list[int]], colours: np.ndarray) -> Iterator[JacobianBlock]:
    """From the readings of each set of inputs."""
    sets: list[int] = []
    size = 0
    for left, each in zip(reversed(range(len(readings))), readings, strict=True):
        sets.append(each)
        size += len(readings[each])
        if size >= _FEWEST_READINGS or not left:
            inputs = _members(reduce(or_, sets))
            pattern = np.column_stack([np.isin(inputs, _members(own)) for own in sets])
            pattern = pattern.repeat([len(readings[own]) for own in sets], axis=1)
            places = np.concatenate([readings[own] for own in sets])
            yield JacobianBlock(places, inputs, colours[inputs], pattern)
            sets, size = [], 0


def _members(bits: int) -> np.ndarray:
    raw = np.frombuffer(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(raw, bitorder="little"))
