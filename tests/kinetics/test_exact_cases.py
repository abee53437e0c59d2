"""Whole results and ties must survive rounding, wherever a formula is evaluated."""

import math
from fractions import Fraction

import numpy as np
import pytest
from kinetic_models import event, formula, network, ode, time_course

from posterity.formulas.expressions import TIME, in_order, number, substitute, symbol
from posterity.formulas.parsing import parse
from posterity.kinetics.lowering.snaps import without_idle_snaps

TENS = [(float(f"1e{k}"), 10, k) for k in range(-22, 23)]
POWERS = [(float(Fraction(b) ** k), b, k) for b in (2, 3, 5, 7) for k in range(-18, 19)] + TENS
ROOTS = [(r**n, n, r) for n in (2, 3, 5, 7) for r in (2, 3, 5, 10, 17, 100)]
DECIMALS = [(k * step / 100, step / 100, k) for step in (1, 7, 10, 35) for k in range(-30, 31)]
# Each formula, with rows of a, b and its value.
CASES = {
    "floor(log(b, a))": POWERS,
    "ceil(log(b, a))": POWERS,
    "floor(log(b, a) - 3) + 3": POWERS,
    "floor(log10(a))": TENS,
    "ceil(ln(a) / ln(b))": TENS,
    "floor(root(b, a))": ROOTS,
    "ceil(a^(1 / b))": ROOTS,
    "floor(a^b)": [(b, k, a) for a, b, k in POWERS if k >= 0],
    "10^b == a": [(a, k, 1) for a, _, k in TENS],
    "10^b - a": [(a, k, 0) for a, _, k in TENS],
    "(a^2 <= b) + (a^2 >= b) + (a^2 != b)": [(0.1, 0.01, 2), (0.7, 0.49, 2), (1.1, 1.21, 2)],
    "floor(factorial(a) / b)": [(n, math.factorial(n - 2), n * (n - 1)) for n in range(2, 60)],
    "floor(exp(ln(a))) * b": [(n, 1, n) for n in range(1, 60)],
    "floor(a / b)": DECIMALS,
    "ceil(a / b)": DECIMALS,
    "quotient(a, b)": [*DECIMALS, (7, 2, 3), (-7, 2, -3), (0.35, 0.1, 3)],
    "rem(a, b)": [*((a, b, 0) for a, b, _ in DECIMALS), (-7, 2, -1), (2**52 + 1, 2, 1)],
    "piecewise((a - 3 * b)^0.7, a >= 3 * b, 5)": [(0.3, 0.1, 0), (0.2, 0.1, 5)],
    # What misses by more than rounding still misses.
    "floor(log(b, a)) + 0": [(999.9999999, 10, 2), (7.99999999999, 2, 2)],
    "a < b": [(1, 1 + 1e-13, 1), (0, 1e-300, 1), (-1e-300, 0, 1), (1, math.inf, 1), (2, 1, 0)],
}
A, B = symbol("a"), symbol("b")


@pytest.mark.parametrize("text", CASES)
def test_exact_cases_as_constants_and_as_inputs(text):
    rows, graph = np.array(CASES[text], float), formula(text)
    folded = [substitute([graph], {A: number(a), B: number(b)})[0].value for a, b, _ in rows]
    np.testing.assert_array_equal(folded, rows[:, 2])
    values, _ = time_course(ode({}), [graph], [0], "ab").run(rows[:, :2])
    np.testing.assert_array_equal(values.ravel(), rows[:, 2])


@pytest.mark.parametrize(
    ("text", "value"),
    [("log10(1000)", 3), ("log2(2^29)", 29), ("log(243, 3) >= 5", 1), ("1000^(1/3) < 10", 0)],
)
def test_exact_cases_in_petab_formulas(text, value):
    assert parse(text).expr.value == value


def test_exact_cases_in_rates_and_triggers_while_a_state_rests():
    model = ode(
        {"x": 1000, "k": 0, "y": 0, "z": 0, "fired": 0},
        [event("time > 1 && root(3, x) >= 10", fired=1)],
        x="-k * x",
        y="floor(log10(x))",
        z="floor(0.3 / (k + 0.1))",
    )
    values, _ = time_course(model, ["y", "z", "fired"], [2], ["k"]).run([[0]])
    np.testing.assert_allclose(values[0, 0], [6, 6, 1])


def test_a_count_is_whole_after_a_trip_through_its_concentration():
    model = network({"x": 1 / 49}, [("piecewise(1, x * cell >= 1, 0)", {"x": -1})], size=49)
    solver = time_course(model, ["x"], [100], dynamics="stochastic")
    assert solver.run(np.zeros((1, 0)), seeds=np.arange(1))[0].item() == 0


def test_smooth_rates_and_clocks_pay_nothing():
    rate = formula("x^n / (1 + x^n) + log10(x) + rem(time, a) + piecewise(1, time > a && x > b, 0)")
    (plain,) = without_idle_snaps([rate], [TIME, symbol("x")])
    assert "snap" not in {node.op for node in in_order([plain])}


def test_a_power_is_the_same_whatever_its_neighbours_in_the_batch():
    solver = time_course(ode({}), [A**B], [0], "ab")
    rows = np.array([[1.7, 3], [1.7, 2.5], [-1.1, 65], [0.3, -64], [0, 0], [1e300, 1]])
    together = solver.run(rows)[0].ravel()
    assert together.tolist() == [solver.run([row])[0].item() for row in rows]
    np.testing.assert_allclose(together, rows[:, 0] ** rows[:, 1], rtol=2e-14)
