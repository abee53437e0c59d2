"""Segments and readings into the tables of a `Schedule`."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from posterity.formulas.expressions import Expr
from posterity.kinetics.design import Design
from posterity.kinetics.layout import LOOSEST
from posterity.kinetics.lowering.equations import Equations
from posterity.kinetics.lowering.errors import error_of, unless_moved
from posterity.kinetics.lowering.readout import (
    RTOL,
    SETTINGS,
    UNRESOLVED,
    Readout,
    Samples,
)
from posterity.kinetics.lowering.slots import Slots
from posterity.kinetics.lowering.system import System
from posterity.kinetics.lowering.timeline import Segment, Stretch, Timeline, input_symbol
from posterity.kinetics.program import Schedule
from posterity.kinetics.tape import COLUMNS, assemble

# Interpolating costs a check, which pays only if a step passes over this many further samples.
_DENSE_SAMPLES = 2


class SegmentStart(NamedTuple):
    """Which dynamics solve a segment, and the formula for each of their `loaded` slots."""

    variant: int
    values: Sequence[Expr]


def build_schedule(
    design: Design,
    equations: Equations,
    system: System,
    formulas: Sequence[Sequence[Expr]],
    timeline: Timeline,
    groups: Mapping[Stretch, Mapping[int, Sequence[int]]],
    starts: Mapping[Segment, SegmentStart],
) -> Schedule:
    """`groups` has the readings of each output in each period."""

    def level_of(segment: Segment) -> tuple[int, int]:
        return segment.level, starts[segment].variant

    segments = sorted(timeline.segments, key=level_of)

    slots = Slots({}, 0)
    slots.add(map(input_symbol, design.inputs))
    slots.add(SETTINGS)
    slots.add(end for segment in segments for end in segment.ends)
    first_count = slots.reserve(len(segments))
    levels = [list(level) for _, level in groupby(segments, level_of)]
    prepare = [
        slots.compute(value for s in level for value in starts[s].values) for level in levels
    ]

    times = [sorted(segment.times) for segment in segments]
    moments = [(s, time) for s, own in zip(segments, times, strict=True) for time in own]
    first_sample = slots.reserve(len(moments) * len(system.sampled))
    first_error = slots.reserve(len(moments) * (1 + len(system.sampled_errors)))
    samples = Samples({moment: k for k, moment in enumerate(moments)}, first_sample, first_error)
    readout = Readout(design, equations, formulas, timeline.given, system, samples, slots)
    for stretch, group in groups.items():
        readout.add(stretch, group)
    assigned = ((value, 0) for value in timeline.handed_over)
    unresolved = unless_moved(UNRESOLVED, assigned, timeline.errors, RTOL * LOOSEST)
    readout.tapes.append(assemble([(slots[UNRESOLVED], unresolved)], slots.places))

    most = max((len(start.values) for start in starts.values()), default=0)
    sources = np.full((len(segments), most), slots[RTOL], np.int32)
    for own, segment in zip(sources, segments, strict=True):
        own[: len(starts[segment].values)] = slots.table(starts[segment].values)
    return Schedule(
        inputs=np.array(list(design.inputs), str),
        n_slots=slots.count,
        results=readout.results,
        level_segments=_offsets(levels),
        level_variants=np.array([starts[level[0]].variant for level in levels], np.int32),
        level_tapes=_offsets(prepare),
        prepare=_joined(prepare),
        readout=_joined(readout.tapes),
        recheck=_joined(readout.rechecks),
        recheck_parts=np.array(readout.recheck_parts, np.int32).reshape(-1, 2),
        starts=np.array([segment.start for segment in segments], float),
        handovers=np.array([math.inf if s.stop is None else s.stop for s in segments], float),
        finals=np.array(
            [max(filter(math.isfinite, own), default=math.inf) for own in times], float
        ),
        sources=sources,
        ends=np.array([slots[s.ends[0]] if s.ends else -1 for s in segments], np.int32),
        cursors=_offsets(times),
        times=np.array([time for _, time in moments], float),
        horizons=np.array([horizon for own in times for horizon in _horizons(own)], float),
        first_setting=slots[SETTINGS[0]],
        first_count=first_count,
        first_sample=first_sample,
        first_error=first_error,
        carries_errors=any(error_of(state) in system.memory for state in system.rates),
    )


def _horizons(times: list[float]) -> list[float]:
    return (times + [math.inf] * _DENSE_SAMPLES)[_DENSE_SAMPLES:]


def _offsets(parts: Sequence[Sequence[object] | np.ndarray]) -> np.ndarray:
    return np.array([0, *accumulate(map(len, parts))], np.int32)


def _joined(tapes: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros((0, COLUMNS), np.int32), *tapes])
