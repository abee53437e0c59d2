"""Gillespie's direct method (1977). The model's kernel makes the jump; this draws its numbers.

With propensities aⱼ and their sum a₀, the wait is −ln(u₁)/a₀, and the reaction is the first j with
a₁ + … + aⱼ > u₂a₀.
"""

from posterity.kinetics.layout import Register
from posterity.kinetics.machine.ir import INT, REAL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.machine.trajectories import Trajectories
from posterity.kinetics.status import Status

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


class Gillespie:
    """Each segment has a SplitMix64 stream that depends on the row's seed and the segment alone."""

    def __init__(self, lanes: Lanes, record: Trajectories) -> None:
        self.lanes = lanes
        self._stream = Pointer((lanes.memory + Register.STREAM).address, INT, wide=True)

    def start(self, lane: Value, seed: Pointer) -> None:
        """Seed one lane."""
        self.lanes.memory.lane(lane)[Register.HAS_ERROR] = 0.0
        segment = self.lanes.segment.lane(lane).get()
        self._stream.lane(lane).set(_mixed(_mixed(seed.get()) + (segment + 1) * _GOLDEN))

    def advance(self) -> None:
        """Jump, or move to the next stop if that comes first: waiting times have no memory."""
        lanes, memory, running = self.lanes, self.lanes.memory, self.lanes.running()
        memory[Register.WAIT_DRAW] = self._uniform()
        memory[Register.PICK_DRAW] = self._uniform()
        lanes.run("stage")
        with lanes.fn.when(lanes.context.lengths["watch"] > 0):
            lanes.run("watch")
            memory[Register.EVENTS_DUE] = memory[Register.CROSSED]
        lanes.update(Register.EVENTS_DUE, memory[Register.CLOCK] <= memory[Register.TIME], 1.0)
        spent = lanes.count_step()
        failed = running & (spent | (memory[Register.FAULT] > 0))
        why = spent.where(Status.TOO_MANY_STEPS, memory[Register.FAULT])
        lanes.update(Register.OUTCOME, failed, why)

    def _uniform(self) -> Value:
        """Strictly between 0 and 1."""
        self._stream.set(state := self._stream.get() + _GOLDEN)
        one_to_two = (_mixed(state).shifted_down(12) | 1023 << 52).cast("bitcast", REAL)
        return one_to_two - (1 - 2.0**-53)


def _mixed(x: Value) -> Value:
    x = (x ^ x.shifted_down(30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ x.shifted_down(27)) * (0x94D049BB133111EB - 2**64)
    return x ^ x.shifted_down(31)
