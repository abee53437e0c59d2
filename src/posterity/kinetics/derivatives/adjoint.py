"""The discrete adjoint of the Rosenbrock method: one weighted sum's derivative by all inputs.

A. Sandu, D. N. Daescu and G. R. Carmichael, Direct and adjoint sensitivity analysis of chemical
kinetic systems with KPP, Atmospheric Environment 37 (2003). From the last stage to the first,

    (σ − J)ᵀ uᵢ = bᵢλ + Σⱼ (aⱼᵢ vⱼ + Cⱼᵢ uⱼ / h),    vᵢ = f′(Yᵢ)ᵀ uᵢ,

and λ gains Σ vᵢ and the derivative of Σ uᵢᵀ J kᵢ. The constants gain likewise.
"""

from posterity.kinetics.derivatives.replay import Replay
from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine import rodas
from posterity.kinetics.machine.ir import Pointer, Value


class Adjoint(Replay):
    """The one shadow holds the sum's derivative by each slot."""

    backward = True
    kernels = ("backward_solve", "backward_stage", "backward_products", "backward_matrix")

    def begin(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        shadow[Register.STEPS] = 1.0
        for slot, end in self.lanes.handed_over(lane, row):
            shadow[slot] = end.get()

    def finish(self, lane: Value, shadow: Pointer, row: Pointer) -> None:
        # Segments share sources, and end in any order. Each has its own place, at the row's end.
        context, segment = self.lanes.context, self.lanes.segment.lane(lane).get()
        own = row + (context.numbers["n_row_slots"] + segment * context.numbers["most_loaded"])
        for position, slot in self.lanes.entries("loaded"):
            own[position] = shadow[slot]

    def sample(self, shadow: Pointer, sample: Pointer) -> None:
        shadow.set(shadow.get() + sample.get())

    def step(self) -> None:
        lanes, h = self.lanes, self.h.get()
        rodas.take_stages(lanes, h)
        for direction, shadow in self.directions():
            self._sample(direction, shadow, inside=False)
            weights = rodas.weights_at(self.fraction.get())
            for _, weight in lanes.states_in(shadow):
                value = weight[Field.VALUE]
                for index, share in enumerate(weights):
                    weight[Field.INCREMENTS + index] = value * share
            self._sample(direction, shadow, inside=True)

            later = None
            for stage in rodas.stages(lanes, h, backward=True):
                for state, weight in lanes.states_in(shadow):
                    if later is not None:
                        later.pull(weight)
                    stage.recall(state)
                lanes.run("backward_solve", shadow, stage.index)
                lanes.run("backward_stage", shadow, stage.index)
                later = stage
            assert later is not None
            for _, weight in lanes.states_in(shadow):
                later.pull(weight)
                weight[Field.TIME_SLOPE] = rodas.time_slope_weight(weight) * h
            lanes.run("backward_products", shadow)
            lanes.run("backward_matrix", shadow)

    def _sample(self, direction: Value, shadow: Pointer, *, inside: bool) -> None:
        """Those at the step's end add to λ. Those inside it reach the stages directly."""
        lanes, fn = self.lanes, self.fn
        for lane in self.has_samples(lanes.running()):
            own, start = shadow.lane(lane), self.memory.lane(lane)[Register.TIME]
            for cursor in self.cursors(lane):
                time = lanes.context.arrays["times"][cursor]
                is_inside = time < self.end.lane(lane).get()
                with fn.when(is_inside if inside else ~is_inside):
                    weights = rodas.weights_at((time - start) / self.h.lane(lane).get())
                    for slot, sample in self.sampled(self.row(lane, direction), cursor):
                        self.sample(own + slot, sample)
                        with fn.when(lanes.is_state(slot)):
                            for stage, share in enumerate(weights if inside else ()):
                                increment = own + (slot + (Field.INCREMENTS + stage))
                                increment.set(increment.get() + sample.get() * share)
