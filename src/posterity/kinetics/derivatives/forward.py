"""Forward sensitivities: the derivative of each Rosenbrock stage, in each direction.

A. Sandu, D. N. Daescu and G. R. Carmichael, Direct and adjoint sensitivity analysis of chemical
kinetic systems with KPP, Atmospheric Environment 37 (2003). All directions share a step's factors.
"""

from posterity.kinetics.derivatives.replay import Replay
from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import Pointer, Value


class Forward(Replay):
    """A shadow holds each slot's derivative by one input."""

    backward = False
    kernels = ("forward_matrix", "forward_stage")

    def begin(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        sources, moves = self.lanes.sources(lane), self.fn.variable(0.0, wide=False)
        for position, slot in self.lanes.entries("loaded"):
            shadow[slot] = change = row[sources[position]]
            moves.set(change.equals(0).where(moves.get(), 1.0))
        shadow[Register.STEPS] = moves.get()

    def finish(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        for slot, end in self.lanes.handed_over(lane, row):
            end.set(shadow[slot])

    def sample(self, shadow: Pointer, sample: Pointer) -> None:
        sample.set(shadow.get())

    def step(self) -> None:
        lanes, h = self.lanes, self.h.get()
        rodas.take_stages(lanes, h)
        weights = rodas.weights_at(self.fraction.get())
        for direction, shadow in self.directions():
            lanes.run("forward_matrix", shadow)
            for stage in rodas.stages(lanes, h):
                for state, change in lanes.states_in(shadow):
                    stage.prepare(change)
                    stage.recall(state)
                lanes.run("forward_stage", shadow, stage.index)
            self._sample(direction, shadow)
            for _, change in lanes.states_in(shadow):
                change[Field.VALUE] = rodas.interpolated(change, weights)

    def _sample(self, direction: Value, shadow: Pointer) -> None:
        lanes, fn = self.lanes, self.fn
        for lane in self.has_samples(lanes.running() & (shadow[Register.STEPS] > 0)):
            own, start = shadow.lane(lane), self.memory.lane(lane)[Register.TIME]
            for cursor in self.cursors(lane):
                fraction = (lanes.context.arrays["times"][cursor] - start) / self.h.lane(lane).get()
                weights = rodas.weights_at(fraction.at_most(self.fraction.lane(lane).get()))
                for slot, sample in self.sampled(self.row(lane, direction), cursor):
                    sample.set(own[slot])
                    with fn.when(lanes.is_state(slot)):
                        sample.set(rodas.interpolated(own + slot, weights))
