"""Rodas5P: a stiffly accurate Rosenbrock method of order 5, with an interpolant of order 4.

G. Steinebach, Construction of Rosenbrock–Wanner method Rodas5P and numerical benchmarks within the
Julia Differential Equations package, BIT Numerical Mathematics 63 (2023). Stage i solves

    (1/(γh) − J) kᵢ = f(t + cᵢh, y + Σ aᵢⱼkⱼ) + Σ Cᵢⱼkⱼ/h + dᵢh ∂f/∂t,

and the last kᵢ estimates the error.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from posterity.kinetics.layout import LOOSEST, Field, Register
from posterity.kinetics.machine.ir import REAL, Operand, Pointer, Value
from posterity.kinetics.machine.lanes import Lanes

GAMMA = 0.21193756319429014
# fmt: off
_NODES = (0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664,
          1, 1, 1)
_D = (GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069)
_A = (  # Each later stage adds the newest increment to the argument before it.
    (),
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946),
)
_C = (
    (),
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)
_DENSE = (
    (*_A[-1], 1.0, 1.0, 1.0),
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on
STAGES = len(_NODES)
LOCAL_ERROR = Field.INCREMENTS + STAGES - 1
"""The field of the last increment."""
TABLEAU = np.array([[*row, *[0.0] * (STAGES - len(row))] for row in (*_A, *_DENSE[:1] * 2, *_C)])
"""Each stage's row of a, and then of C."""
_COEFFICIENTS = (Field.STAGE, Field.SOLVED, Field.LOW, Field.HIGH)


class Stage:
    """One stage of the step that the lanes are taking."""

    def __init__(self, lanes: Lanes, index: int, inverse: Value) -> None:
        self.index, self._inverse = index, inverse
        # LLVM would load constants anew for each state, but keeps what is read here in registers.
        row = lanes.context.arrays["tableau"] + index * STAGES
        self._shifts = [row[k] for k in range(index)]
        self._couplings = [row[STAGES**2 + k] for k in range(index)]

    def prepare(self, state: Pointer) -> None:
        """Set the point, and in place of the increment its right-hand side but for the rates."""
        index, increments = self.index, _increments(state, self.index)
        if index < len(_A):
            state[Field.STAGE] = self._point(state, increments)
        else:
            state[Field.STAGE] = state[Field.STAGE] + increments[-1]
        coupled = _weighted(increments, self._couplings) * self._inverse if index else 0.0
        state[Field.INCREMENTS + index] = coupled

    def recall(self, state: Pointer) -> None:
        """Set the point again, after the whole step."""
        state[Field.STAGE] = self._point(state, _increments(state, self.index))

    def pull(self, weight: Pointer) -> None:
        """The transpose of `prepare`, from the weights of the solution and of the point."""
        solved, point = weight[Field.INCREMENTS + self.index], weight[Field.STAGE]
        weight[Field.VALUE] = weight[Field.VALUE] + point
        coupled = solved * self._inverse
        for earlier, (a, c) in enumerate(zip(self._shifts, self._couplings, strict=True)):
            increment = weight + (Field.INCREMENTS + earlier)
            increment.set(increment.get() + point * a + coupled * c)

    def _point(self, state: Pointer, increments: Sequence[Value]) -> Value:
        pairs = zip(increments, self._shifts, strict=True)
        return sum((k * a for k, a in pairs), state[Field.VALUE])


def stages(lanes: Lanes, h: Value, *, backward: bool = False) -> Iterator[Stage]:
    """Each stage in turn, with its time set."""
    inverse = 1 / h
    for index in range(STAGES)[:: -1 if backward else 1]:
        lanes.memory[Register.STAGE_TIME] = lanes.memory[Register.TIME] + h * _NODES[index]
        lanes.memory[Register.SLOPE_WEIGHT] = h * _D[index] if index < len(_D) else 0.0
        yield Stage(lanes, index, inverse)


def take_stages(lanes: Lanes, h: Value) -> None:
    """Factorise, and solve for each increment."""
    lanes.memory[Register.SHIFT] = (1 / h) * (1 / GAMMA)
    for stage in stages(lanes, h):
        if stage.index == 0:  # `factor` leaves its right-hand side too.
            lanes.run("factor")
            lanes.run("substitute", stage=0)
        else:
            for state in lanes.states():
                stage.prepare(state)
            _solve_stage(lanes, stage.index)


def _solve_stage(lanes: Lanes, index: int | None) -> None:
    lanes.run("stage", stage=index)
    with lanes.fn.when(lanes.context.numbers["is_split"] > 0):
        lanes.run("substitute", stage=index)


def time_slope_weight(weight: Pointer) -> Value:
    """The weight of h·∂f/∂t, from those of the stages' right-hand sides."""
    return _weighted(_increments(weight, len(_D)), _D)


class StepEstimate(NamedTuple):
    """What a step found of its own accuracy."""

    error: Value
    """The mean square of error over tolerance."""
    loses_digits: Value
    """Whether some state's error is over `LOOSEST` times its relative tolerance."""
    lowest_inverse_pivot: Value


def propose(lanes: Lanes, h: Value) -> StepEstimate:
    """Take a step into each state's `PROPOSED`."""
    memory = lanes.memory
    take_stages(lanes, h)
    error, excess, lowest = _MeanSquare(lanes), lanes.fn.variable(0.0), lanes.fn.variable(0.0)
    loosest = memory[Register.RTOL] * LOOSEST
    for state in lanes.states():
        last = state[LOCAL_ERROR]
        state[Field.PROPOSED] = state[Field.STAGE] + last
        error.add(state, last)
        excess.set(excess.get().at_least(abs(last) - reference_size(state) * loosest))
        lowest.set(lowest.get().at_most(state[Field.INVERSE_PIVOT]))
    return StepEstimate(error.result(), excess.get() > 0, lowest.get())


def reference_size(state: Pointer) -> Value:
    """The size to which a state's error is relative, if it is to keep its digits.

    A stiff step can take a state from 1 to a remnant of 1e-7, all of it error.
    """
    new = abs(state[Field.PROPOSED])
    return new.at_least(abs(state[Field.VALUE])).at_most(new * 4)


def weights_at(fraction: Operand) -> list[Operand]:
    """The weight of each increment in the state at this fraction of the step."""
    rest = 1 - fraction
    return [
        fraction * (b + rest * (p + fraction * (q + fraction * r)))
        for b, p, q, r in zip(*_DENSE, strict=True)
    ]


def interpolated(state: Pointer, weights: Sequence[Operand]) -> Value:
    """A state inside the step just proposed."""
    return state[Field.VALUE] + _weighted(_increments(state, STAGES), weights)


class Interpolant(NamedTuple):
    """One state's polynomial, which is the quicker way to several points of the step."""

    start: Value
    coefficients: Sequence[Value]

    @classmethod
    def of(cls, state: Pointer) -> "Interpolant":
        increments = _increments(state, STAGES)
        return cls(state[Field.VALUE], [_weighted(increments, row) for row in _DENSE])

    @classmethod
    def kept_in(cls, state: Pointer) -> "Interpolant":
        return cls(state[Field.VALUE], [state[field] for field in _COEFFICIENTS])

    def keep_in(self, state: Pointer) -> None:
        """In fields that are spare once the step is accepted."""
        for field, coefficient in zip(_COEFFICIENTS, self.coefficients, strict=True):
            state[field] = coefficient

    def at(self, fraction: Value) -> Value:
        b, p, q, r = self.coefficients
        bulge = p + fraction * (q + fraction * r)
        return self.start + fraction * (b + (1 - fraction) * bulge)

    def curvature(self) -> Value:
        """A bound on the second derivative by the fraction of the step."""
        p, q, r = map(abs, self.coefficients[1:])
        return p * 2 + q * 4 + r * 6


def interpolation_error(lanes: Lanes, h: Value) -> Value:
    """As `propose` returns it, for the middle of the step.

    A stiff state can be right at both ends of a step and wrong between them. The interpolant's
    defect, passed through the step's own matrix, is about that error.
    """
    slopes = [b + q / 4 + r / 4 for b, _, q, r in zip(*_DENSE, strict=True)]
    inverse = -1 / h
    for state in lanes.states():
        state[Field.STAGE] = interpolated(state, weights_at(0.5))
        state[Field.SOLVED] = _weighted(_increments(state, STAGES), slopes) * inverse
    lanes.memory[Register.STAGE_TIME] = lanes.memory[Register.TIME] + h * 0.5
    lanes.memory[Register.SLOPE_WEIGHT] = 0.0
    _solve_stage(lanes, None)
    error = _MeanSquare(lanes)
    for state in lanes.states():
        error.add(state, state[Field.SOLVED])
    return error.result()


def _increments(state: Pointer, count: int) -> list[Value]:
    return [state[Field.INCREMENTS + stage] for stage in range(count)]


def _weighted(values: Sequence[Value], weights: Sequence[Operand]) -> Value:
    terms = [value * weight for value, weight in zip(values, weights, strict=True)]
    return sum(terms[1:], terms[0])


class _MeanSquare:
    """Of each state's error over its tolerance."""

    def __init__(self, lanes: Lanes) -> None:
        self._rtol, self._atol = lanes.memory[Register.RTOL], lanes.memory[Register.ATOL]
        self._count = lanes.context.numbers["n_counted"].at_least(1).cast("sitofp", REAL)
        self._sum = lanes.fn.variable(0.0)

    def add(self, state: Pointer, error: Value) -> None:
        size = abs(state[Field.PROPOSED]).at_least(abs(state[Field.VALUE]))
        ratio = error / (size * self._rtol + state[Field.SCALE] * self._atol)
        self._sum.set(self._sum.get() + ratio * ratio)

    def result(self) -> Value:
        return self._sum.get() * (1 / self._count)
