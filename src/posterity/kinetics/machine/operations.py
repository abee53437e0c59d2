"""Each operation of a tape on all lanes at once.

LLVM would call the C library's functions once for each lane, so the common ones are written out.
"""

import math
import operator
import struct
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from posterity.formulas.expressions import Expr, in_order
from posterity.formulas.rounding import SNAP_MOST, SNAP_RELATIVE
from posterity.kinetics.machine.ir import INT, INT32, REAL, Operand, Value

_LN2_HIGH = float.fromhex("0x1.62e42feep-1")  # short enough that its multiples are exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_PI = [
    float.fromhex(part) for part in ("0x1.921fb544p1", "0x1.0b4611a6p-33", "0x1.3198a2e037073p-68")
]
_FARTHEST_ANGLE = 1e6  # up to which the multiples of its first two parts are exact
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ENDLESS_POWER = 2.0**64  # takes any size but 1 to zero or infinity


def _bits_of(x: float) -> int:
    return struct.unpack("q", struct.pack("d", x))[0]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd terms apart, which halves the wait for each result."""
    square = x * x
    halves: list[Operand] = []
    for terms in (coefficients[0::2], coefficients[1::2]):
        value: Operand = terms[-1]
        for coefficient in terms[-2::-1]:
            value = square * value + coefficient
        halves.append(value)
    return x * halves[1] + halves[0]


def _economised(series: Sequence[float], low: float, high: float, n: int) -> list[float]:
    """The n coefficients that stay closest to a longer series on an interval (Lanczos, 1938)."""
    terms = np.array(series)
    while len(terms) > n:
        angles = np.pi * (np.arange(len(terms) - 1) + 0.5) / (len(terms) - 1)
        chebyshev = np.poly((high + low) / 2 + (high - low) / 2 * np.cos(angles))[::-1]
        terms = (terms - terms[-1] * chebyshev)[:-1]
    return terms.tolist()


_EXP = _economised([1 / math.factorial(k) for k in range(1, 16)], -0.347, 0.347, 11)
_LOG = _economised([2 / (2 * k + 1) for k in range(12)], 0.0, 0.0295, 8)


def exp(x: Value) -> Value:
    """The exponential, to about one unit in the last place."""
    x = x.at_least(-746.0).at_most(710.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    result = 1 + rest * _polynomial(rest, _EXP)
    # Scaling in two halves reaches both infinity and the subnormal numbers.
    biased = shifted.cast("bitcast", INT) - (_bits_of(_ROUNDER) - 2 * 1023)
    half = biased.shifted_down(1)
    return result * (half << 52).cast("bitcast", REAL) * (biased - half << 52).cast("bitcast", REAL)


def log(x: Value) -> Value:
    """The natural logarithm, to about two units in the last place."""
    subnormal = x < 2.0**-1022
    bits = subnormal.where(x * 2.0**54, x).cast("bitcast", INT)
    exponent = (bits - _bits_of(math.sqrt(0.5))) >> 52
    mantissa = (bits - (exponent << 52)).cast("bitcast", REAL)
    doublings = exponent.cast("trunc", INT32).cast("sitofp", REAL) - subnormal.where(54.0, 0.0)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, _LOG)
    result = doublings * _LN2_HIGH + (doublings * _LN2_LOW + series)
    special = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(result, special)


def power(x: Value, y: Value) -> Value:
    """x to the y. Whole powers are multiplied out, so that 10⁻³ and 1.5² are exact.

    The others have a relative error of about |y ln x| units in the last place.
    """
    # Two variables, as a blend into one would become a masked store, which is slow on some CPUs.
    real, whole = x.fn.variable(x), x.fn.variable(x)
    with x.fn.when(~_is_whole(y)):
        real.set(x.equals(1).where(1.0, exp(y * log(x))))
    with x.fn.when(_is_whole(y)):
        product = _by_squaring(x, _is_whole(y).where(abs(y).at_most(_ENDLESS_POWER), 0.0))
        whole.set((y < 0).where(1 / product, product))
    return _is_whole(y).where(whole.get(), real.get())


def _by_squaring(x: Value, count: Value) -> Value:
    fn = x.fn
    product, square, left = fn.variable(1.0), fn.variable(x), fn.variable(count)
    with fn.loop() as (_, end):
        half = left.get() * 0.5
        product.set(product.get() * _is_whole(half).where(1.0, square.get()))
        fn.jump_if(~(half >= 1).any(), end)
        square.set(square.get() * square.get())
        left.set(half.intrinsic("floor"))
    return product.get()


def snap(x: Value, unit: Value) -> Value:
    """As `rounding.snap`."""
    multiple = (x / unit).intrinsic("rint") * unit
    slack = (SNAP_RELATIVE * abs(x)).at_most(SNAP_MOST * abs(unit))
    return (abs(x - multiple) < slack).where(multiple, x)


def _is_whole(x: Value) -> Value:
    return x.intrinsic("floor").equals(x)


def _from_c(name: str) -> Callable[[Value], Value]:
    def each_lane(x: Value) -> Value:
        result = x.fn.variable(x)
        for lane in x.fn.range(0, x.fn.width):
            element = result.lane(lane)
            element.set(x.fn.call_external(name, element.get()))
        return result.get()

    return each_lane


def _sine(x: Value, quarter_turns: int) -> Value:
    """The sine so many quarter turns on, to about two units in the last place."""
    half_turns = (x * (1 / math.pi) + quarter_turns / 2).intrinsic("rint")
    rest = x
    for part in _PI:
        rest = rest - (half_turns - quarter_turns / 2) * part
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 11)]
    sine = rest + rest * (rest * rest) * _polynomial(rest * rest, terms)
    result = x.fn.variable(_is_whole(half_turns * 0.5).where(sine, -sine))
    is_far = abs(x) > _FARTHEST_ANGLE
    with x.fn.when(is_far):
        result.set(is_far.where(_from_c(("sin", "cos")[quarter_turns])(x), result.get()))
    return result.get()


_TRIGONOMETRIC = [a + f + h for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")]

ON_LANES: dict[str, Callable[..., Value]] = {
    **{name: _from_c(name) for name in _TRIGONOMETRIC},
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "gamma": _from_c("tgamma"),
    "copy": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "pow": power,
    "exp": exp,
    "log": log,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "min": lambda a, b: b.equals(b).where(a.at_most(b), b),
    "max": lambda a, b: b.equals(b).where(a.at_least(b), b),
    "snap": snap,
    "lt": lambda a, b: (a < b).as_number(),
    "le": lambda a, b: (a <= b).as_number(),
    "eq": lambda a, b: a.equals(b).as_number(),
    "not": lambda a: (~a.is_true()).as_number(),
    "and": lambda a, b: (a.is_true() & b.is_true()).as_number(),
    "or": lambda a, b: (a.is_true() | b.is_true()).as_number(),
    "select": lambda condition, yes, no: condition.is_true().where(yes, no),
}


def evaluate(formulas: Collection[Expr], given: Mapping[Expr, Value]) -> list[Value]:
    """The formulas on all lanes, from the values of their symbols."""
    known, fn = dict(given), next(iter(given.values())).fn
    for node in in_order(formulas, given):
        if node.op == "number":
            known[node] = fn.coerce(node.value, REAL, True)
        else:
            known[node] = ON_LANES[node.op](*(known[arg] for arg in node.args))
    return [known[formula] for formula in formulas]
