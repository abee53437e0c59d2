import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kinetic_models import NO_INPUTS, ode, time_course

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import OPERATIONS, apply, number, substitute, symbol
from posterity.formulas.functions import call
from posterity.kinetics.lowering.calculus import gradients
from posterity.kinetics.lowering.hoisting import gather_factors
from posterity.kinetics.tape import ARITY

A, B, C = map(symbol, "abc")
SPECIAL = [0, 1, -1, 2, -2, 3, 0.5, -0.5, 1e-310, 1e308, 709.7, -745, np.inf, -np.inf, np.nan]


def on_lanes(formula, *columns):
    solver = time_course(ode({}), [formula], [0], "abc"[: len(columns)])
    return solver.run(np.column_stack(columns))[0].ravel()


def value(formula, point):
    return substitute([formula], dict(zip((A, B, C), map(number, point), strict=True)))[0].value


@pytest.mark.parametrize("op", OPERATIONS)
def test_each_operation_matches_numpy_on_special_values(op):
    points = list(itertools.product(map(float, SPECIAL), repeat=ARITY[op]))
    if op == "gamma":
        points = [(x,) for x in (0.5, 1.0, 6.0, -0.5, 170.0)]
    if op == "pow":
        # C gives these values that have no use in a rate law.
        points = [(x, y) for x, y in points if x != -np.inf and (x != -1 or np.isfinite(y))]
    with np.errstate(all="ignore"):
        expected = [float(OPERATIONS[op](*point)) for point in points]
    ours = on_lanes(apply(op, *(A, B, C)[: ARITY[op]]), *np.transpose(points))
    np.testing.assert_allclose(ours, expected, rtol=3e-13, atol=1e-323)


def test_exp_log_and_pow_are_accurate():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-700, 700, 20_000), rng.uniform(-5, 5, 20_000)
    np.testing.assert_array_max_ulp(on_lanes(apply("exp", A), x), np.exp(x), 2)
    for z in (np.exp(x), 1 + y / 10):
        np.testing.assert_array_max_ulp(on_lanes(apply("log", A), z), np.log(z), 3)
    np.testing.assert_allclose(on_lanes(A**B, abs(x), y), abs(x) ** y, rtol=2e-14)
    assert on_lanes(A**B, [2, 10, -3], [3, 5, 3]).tolist() == [8, 1e5, -27]


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_sine_and_cosine_are_accurate(op):
    rng = np.random.default_rng(0)
    anywhere = rng.choice([-1, 1], 20_000) * 10 ** rng.uniform(-9, 9, 20_000)
    at_zeros = np.r_[:1000, rng.integers(0, 700_000, 10_000)] * (np.pi / 2)
    for x in (anywhere, at_zeros):
        np.testing.assert_array_max_ulp(on_lanes(apply(op, A), x), OPERATIONS[op](x), 3)


def _grown(parts):
    pairs = st.tuples(parts, parts)
    bounded = st.sampled_from(["sin", "cos", "atan", "tanh", "asinh"])
    return st.one_of(
        st.builds(apply, st.sampled_from(["add", "sub", "mul"]), parts, parts),
        st.builds(apply, bounded, parts),
        parts.map(lambda x: -x),
        parts.map(lambda x: apply("exp", apply("sin", x))),
        parts.map(lambda x: apply("log", 1 + x * x)),
        pairs.map(lambda p: p[0] / (1 + p[1] ** 2)),
        pairs.map(lambda p: (1 + p[0] ** 2) ** apply("cos", p[1])),
    )


FORMULAS = st.recursive(st.sampled_from([A, B, C, number(0.5), number(-2)]), _grown, max_leaves=8)
POINT = np.array([0.3, -0.7, 1.1])


def assert_slopes(formula, point=POINT):
    (gradient,) = gradients([formula], (A, B, C))
    for variable, step in zip((A, B, C), 1e-6 * np.eye(3), strict=True):
        slope = (value(formula, point + step) - value(formula, point - step)) / 2e-6
        assert value(gradient.get(variable, number(0)), point) == pytest.approx(slope, abs=1e-6)


@given(FORMULAS)
def test_derivatives_match_differences(formula):
    assert_slopes(formula)


@pytest.mark.parametrize("op", sorted(OPERATIONS.keys() - {"gamma"}))
def test_the_derivative_of_each_operation(op):
    assert_slopes(apply(op, *(A, B, C)[: ARITY[op]]), POINT + (op == "acosh"))


@given(FORMULAS)
def test_regrouped_and_assembled_formulas_keep_their_value(formula):
    expected = pytest.approx(value(formula, POINT), abs=1e-12)
    assert value(gather_factors([formula], [A, C])[0], POINT) == expected
    assert on_lanes(formula, *POINT[:, None])[0] == expected


def test_depth_costs_no_stack():
    rate = symbol("x")
    for _ in range(3000):
        rate = 0.001 + rate
    values, _ = time_course(ode({"x": 0}, x=-rate), ["x"], [100]).run(NO_INPUTS)
    assert values[0, 0, 0] == pytest.approx(-3)


def test_a_bad_call_is_named():
    with pytest.raises(UnsupportedError, match="'erf'"):
        call("erf", A)
    with pytest.raises(InputError, match="'divide' cannot take 1"):
        call("divide", A)
