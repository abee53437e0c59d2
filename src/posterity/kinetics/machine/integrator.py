"""Adaptive step-size control for the Rosenbrock method, and when to give up.

With e the mean square of error over tolerance, a step is kept if e ≤ 1, and the next has the size
h · safety · e^(−1/10). Gustafsson's predictive control (1994) adds a part of that size's trend.
"""

import math
from dataclasses import dataclass
from functools import partial

from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine import rodas, roots, steady
from posterity.kinetics.machine.ir import BOOL, INT, INT32, REAL, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes
from posterity.kinetics.machine.small_states import SmallStates
from posterity.kinetics.machine.trajectories import Trajectories
from posterity.kinetics.status import Status


@dataclass(frozen=True)
class _StepControl:
    first_step: float = 1e-2
    """Of the way to the first stop. A refusal corrects it at the cost of one step."""
    far_too_long: float = 0.5
    transient: float = 4.0
    """A first step that must shrink by more than the first factor is cut to the second, times the
    fifth root of `rtol`, in units of the fastest mode's time."""
    safety: float = 0.9
    """The usual margin, so that few steps are refused."""
    most_growth: float = 100.0
    most_shrinkage: float = 0.01
    """Wide, since a stiff model's step sizes span many decades."""
    trend: float = 0.75
    most_trend: float = 1.5
    """The exponent of the ratio of successive ideal sizes, and a bound on the resulting factor."""
    informative: float = 4.0
    """An error that allows more growth than this may be mostly rounding, so it sets no trend."""
    stretch: float = 1.05
    """To reach a stop that is just out of reach, and so spare a tiny step."""
    smallest_pivot: float = 1e-5
    """Of the shift, which is what a pivot tends to as the step shrinks."""
    smallest_step: float = 1e-14
    """Of the time since the last discontinuity: near the resolution of float64."""
    brief_step: float = 1e-6
    """Of the way to the next stop. In such a step a state may leave 0 without relative control."""
    no_progress: float = 1e-3
    """Of a step. A switch that flips sooner is taken to chatter."""
    largest_state: float = 1e100
    runaway_state: float = 1e9
    """A solve ends past the first. One that stalls past the second is reported as a blow-up."""
    still: float = 1e-2
    """Until the states have changed by this share, they say nothing of their derivatives' pace."""
    still_steps: int = 60
    still_wait: float = 1e9
    """Meanwhile, the fewest steps to the last sample, and the least time before a steady state."""
    still_rtol: float = 1e-6
    """Above this `rtol` those steps grow as all others do, with its fifth root."""


_CONTROL = _StepControl()


class Integrator:
    """Steps end on each sample time, except that a step which spans several interpolates them."""

    def __init__(self, lanes: Lanes, record: Trajectories) -> None:
        self.record = record
        self.lanes, self.fn, self.memory = lanes, lanes.fn, lanes.memory
        self.small = SmallStates(lanes)

    def start(self, lane: Value, seed: Pointer) -> None:
        """Forget the last segment's steps."""
        own = self.memory.lane(lane)
        own[Register.STEP] = own[Register.ELAPSED] = own[Register.HIGHEST] = 0.0
        own[Register.IDEAL] = own[Register.CHATTERING] = own[Register.MOVED] = 0.0
        own[Register.HAS_ERROR] = self.lanes.context.numbers["carries_errors"].cast("sitofp", REAL)
        own[Register.GROWTH] = _CONTROL.most_growth

    def advance(self) -> None:
        """Try one step in every lane."""
        lanes, memory, running = self.lanes, self.memory, self.lanes.running()
        wanted, h, end, is_brief = self._choose_step()
        self.small.start(running & memory[Register.STEPS].equals(0))
        trial = rodas.propose(lanes, h)
        estimate = self.small.relative_error(self._guarded(trial.error), is_brief)
        passed = running & (estimate <= 1)
        found = roots.search(lanes, passed, h, end)
        # The error estimate knew nothing of a pulse, so the step is tried again up to it.
        passed, error = passed & ~found.pulse, self.fn.variable(found.pulse.where(2.0, estimate))
        end = roots.time_at(lanes, found.fraction, h, end)
        interpolating = passed & (found.crossed | (memory[Register.NEXT] < end))
        with self.fn.when(interpolating):
            inside = rodas.interpolation_error(lanes, h).at_least(error.get())
            error.set(interpolating.where(inside, error.get()))
        accepted = running & (error.get() <= 1)
        crossed = found.crossed & accepted

        self.record.add_steps(accepted, h, found.fraction, end)
        self.small.follow(accepted, trial)
        self._sample_inside(accepted & (memory[Register.NEXT] < end), h, end)
        self._cut_short(crossed, found.fraction)
        change = self._change()
        largest = self._keep(accepted)
        lanes.update(Register.TIME, accepted, end)
        lanes.update(Register.ELAPSED, accepted, memory[Register.ELAPSED] + h)
        self._resize(accepted, wanted, h, error.get())
        self._restart(running & ~accepted & memory[Register.ELAPSED].equals(0), h)
        with self.fn.when(found.pulse):
            lanes.update(Register.STEP, found.pulse, h * found.fraction.at_most(_CONTROL.safety))
        resting = self._stop_at_rest(
            accepted & ~crossed & ~self._limit_steps_at_rest(accepted, change)
        )
        with self.fn.when(crossed):
            # Only a step without a crossing can show rest, so leave room for one before the next.
            waiting = crossed & memory[Register.NEXT].equals(math.inf)
            lanes.update(Register.STEP, waiting, memory[Register.STEP].at_most(h * 0.1))
        self._give_up(running, error.get(), largest)
        self.small.check(resting, accepted & found.unresolved)
        self._note_switches(accepted, crossed, found, end)

    def _note_switches(
        self, accepted: Value, crossed: Value, found: roots.Detection, end: Value
    ) -> None:
        lanes, memory, context = self.lanes, self.memory, self.lanes.context
        with self.fn.when((context.lengths["watch"] > 0) | (context.numbers["has_guards"] > 0)):
            imprecise = found.imprecise | (memory[Register.IMPRECISE] > 0)
            lanes.update(Register.OUTCOME, accepted & imprecise, Status.IMPRECISE)
            chattering = found.late | (crossed & (found.fraction < _CONTROL.no_progress))
            lanes.update(Register.CHATTERING, accepted, chattering.as_number())
            lanes.update(Register.EVENTS_DUE, accepted & found.late, 1.0)
        broken = crossed | (accepted & (memory[Register.CLOCK] <= end))
        with self.fn.when(broken):
            lanes.update(Register.EVENTS_DUE, broken, 1.0)
            for register in (Register.ELAPSED, Register.IDEAL, Register.MOVED):
                lanes.update(register, broken, 0.0)

    def _choose_step(self) -> tuple[Value, Value, Value, Value]:
        """The size that the error allows, the size to take, its end, and whether it is brief."""
        memory = self.memory
        time, step, clock = memory[Register.TIME], memory[Register.STEP], memory[Register.CLOCK]
        dense = time + step >= memory[Register.HORIZON]
        stop = dense.where(memory[Register.FINAL], memory[Register.NEXT]).at_most(clock)
        way = stop - time
        finite_way = (way < math.inf).where(way, memory[Register.ELAPSED].at_least(1.0))
        wanted = (step > 0).where(step, finite_way * _CONTROL.first_step)
        arrives = way <= wanted * _CONTROL.stretch
        h = arrives.where(way, wanted.at_most(way * 0.5)).at_least(1e-290)
        is_brief = h <= (finite_way * _CONTROL.brief_step).at_least(
            abs(time) * _CONTROL.smallest_step * 100
        )
        return wanted, h, arrives.where(stop, time + h), is_brief

    def _guarded(self, error: Value) -> Value:
        """Refuse a step that passes a pole, or meets a tiny pivot, since rows are never swapped."""
        shift = self.memory[Register.SHIFT]
        smallness = -self.memory[Register.INVERSE_PIVOTS] * shift * shift
        with self.fn.when(self.lanes.context.numbers["has_guards"] > 0):
            self.lanes.run("guards")
        refused = (smallness > _CONTROL.smallest_pivot**-2) | (self.memory[Register.POLE] > 0)
        return refused.where(error.at_least(1e3), error)

    def _sample_inside(self, mask: Value, h: Value, end: Value) -> None:
        lanes, fn = self.lanes, self.fn
        with fn.when(mask):
            for _, slot in lanes.entries("sampled"):
                with fn.when(lanes.is_state(slot)):
                    rodas.Interpolant.of(self.memory + slot).keep_in(self.memory + slot)
            inverse = 1 / h
            for lane in fn.lanes_of(mask):
                own, scale, until = self.memory.lane(lane), inverse[lane], end[lane]
                with fn.loop() as (_, done):
                    fn.jump_if(own[Register.NEXT] >= until, done)
                    fraction = (own[Register.NEXT] - own[Register.TIME]) * scale
                    lanes.take_sample(lane, partial(self._value_inside, own, fraction))

    def _value_inside(self, own: Pointer, fraction: Value, slot: Value) -> Value:
        value = self.fn.variable(own[slot], wide=False)
        with self.fn.when(self.lanes.is_state(slot)):
            value.set(rodas.Interpolant.kept_in(own + slot).at(fraction))
        return value.get()

    def _cut_short(self, crossed: Value, fraction: Value) -> None:
        with self.fn.when(crossed):
            for state in self.lanes.states():
                at_root = rodas.Interpolant.of(state).at(fraction)
                state[Field.PROPOSED] = crossed.where(at_root, state[Field.PROPOSED])

    def _keep(self, accepted: Value) -> Value:
        """Move the states on, and return the size of the largest."""
        largest = self.fn.variable(0.0)
        for state in self.lanes.states():
            value = accepted.where(state[Field.PROPOSED], state[Field.VALUE])
            state[Field.VALUE] = value
            largest.set(largest.get().at_least(abs(value)))
        self.memory[Register.HIGHEST] = self.memory[Register.HIGHEST].at_least(largest.get())
        return largest.get()

    def _resize(self, accepted: Value, wanted: Value, h: Value, error: Value) -> None:
        memory = self.memory
        factor = (error < math.inf).where(_rough_power(error, -0.1) * _CONTROL.safety, 0.0)
        ideal, last = h * factor, memory[Register.IDEAL]
        trend = (
            _rough_power(ideal / last, _CONTROL.trend)
            .at_least(1 / _CONTROL.most_trend)
            .at_most(_CONTROL.most_trend)
        )
        is_informative = accepted & (factor < _CONTROL.informative)
        factor = (is_informative & (last > 0)).where(factor * trend, factor)
        memory[Register.IDEAL] = is_informative.where(ideal, accepted.where(0.0, last))
        step = h * factor.at_least(_CONTROL.most_shrinkage).at_most(memory[Register.GROWTH])
        # A step that was cut short by a stop says little against the size that was wanted.
        memory[Register.STEP] = (accepted & (factor > 2)).where(step.at_least(wanted), step)
        memory[Register.GROWTH] = accepted.where(_CONTROL.most_growth, 1.0)

    def _restart(self, refused: Value, h: Value) -> None:
        """A first step that was far too long has mostly met a transient of the fastest mode.

        Its error says little of that mode's rate, but the step's largest pivot does.
        """
        memory = self.memory
        far = refused & (memory[Register.STEP] < h * _CONTROL.far_too_long)
        with self.fn.when(far):
            least = self.fn.variable(math.inf)
            for state in self.lanes.states():
                least.set(least.get().at_most(abs(state[Field.INVERSE_PIVOT])))
            reach = _rough_power(memory[Register.RTOL], 0.2) * _CONTROL.transient
            pivot = 1 / least.get() - memory[Register.SHIFT]
            step = memory[Register.STEP].at_most(reach / pivot)
            self.lanes.update(Register.STEP, far & (pivot > 0) & (step > 0), step)

    def _change(self) -> Value:
        """The largest relative change of a state in this step, if the steps are being recorded."""
        memory, largest = self.memory, self.fn.variable(0.0)
        with self.fn.when(self.record.is_kept & (memory[Register.MOVED] < _CONTROL.still)):
            floor = memory[Register.ATOL] / memory[Register.RTOL]
            for state in self.lanes.states():
                size = abs(state[Field.VALUE]) + floor * state[Field.SCALE]
                change = abs(state[Field.PROPOSED] - state[Field.VALUE]) / size
                largest.set(largest.get().at_least(change))
        return largest.get()

    def _limit_steps_at_rest(self, accepted: Value, change: Value) -> Value:
        """Keep recorded steps short while nothing moves, and return the lanes that may not rest.

        The derivatives of a model at rest do move, as by an effect that is just now zero, and no
        error of the states would reveal it.
        """
        memory, early = self.memory, self.fn.variable(0, BOOL)
        with self.fn.when(self.record.is_kept):
            self.lanes.update(Register.MOVED, accepted, memory[Register.MOVED] + change)
            still, elapsed = (
                accepted & (memory[Register.MOVED] < _CONTROL.still),
                memory[Register.ELAPSED],
            )
            span = memory[Register.FINAL] - memory[Register.TIME] + elapsed
            span = (memory[Register.NEXT] < math.inf).where(span, math.inf)
            looseness = _rough_power(memory[Register.RTOL] * (1 / _CONTROL.still_rtol), 0.2)
            longest = (elapsed * 0.5).at_most(span * (1 / _CONTROL.still_steps))
            longest = longest * looseness.at_least(1.0)
            self.lanes.update(Register.STEP, still, memory[Register.STEP].at_most(longest))
            early.set(still & (elapsed < _CONTROL.still_wait))
        return early.get()

    def _stop_at_rest(self, moved: Value) -> Value:
        memory, arrived = self.memory, self.fn.variable(0, BOOL)
        waiting = moved & memory[Register.NEXT].equals(math.inf)
        waiting = waiting & (memory[Register.CLOCK] > steady.LONGEST_WAIT)
        with self.fn.when(waiting):
            arrived.set(steady.is_at_rest(self.lanes, waiting))
            self.lanes.update(Register.NEXT, arrived.get(), memory[Register.TIME])
        return arrived.get()

    def _give_up(self, running: Value, error: Value, largest: Value) -> None:
        memory = self.memory
        elapsed, waiting = memory[Register.ELAPSED], memory[Register.NEXT].equals(math.inf)
        stalled = memory[Register.STEP] < elapsed * _CONTROL.smallest_step + 1e-40
        stalled = stalled & ~(error <= 1e-3)
        spent = self.lanes.count_step() | (waiting & (elapsed > steady.LONGEST_WAIT))
        failed = running & (stalled | spent | (largest > _CONTROL.largest_state))
        with self.fn.when(failed):
            why_stalled = (error < math.inf).where(Status.STEP_TOO_SMALL, Status.NOT_FINITE)
            why_stalled = (largest > _CONTROL.runaway_state).where(Status.BLOW_UP, why_stalled)
            why_spent = waiting.where(Status.NO_STEADY_STATE, Status.TOO_MANY_STEPS)
            why = stalled.where(why_stalled, spent.where(why_spent, Status.BLOW_UP))
            why = (~spent & self.small.explains_failure()).where(Status.UNRESOLVED, why)
            self.lanes.update(Register.OUTCOME, failed, why)


def _rough_power(x: Value, exponent: float) -> Value:
    """Within 6%: the leading bits of a double are about linear in its logarithm."""
    one = 1023 << 20
    leading = (x.cast("bitcast", INT) >> 32).cast("trunc", INT32).cast("sitofp", REAL)
    scaled = ((leading - one) * exponent + one).cast("fptosi", INT32).cast("sext", INT)
    return (scaled << 32).cast("bitcast", REAL)
