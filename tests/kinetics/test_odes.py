import math

import numpy as np
import pytest
from kinetic_models import NO_INPUTS, ode, outcome, solved, time_course
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from posterity.formulas.expressions import as_expr, symbol, total
from posterity.kinetics.design import Period
from posterity.kinetics.model import Model
from posterity.kinetics.status import Status

LOGISTIC = ode({"x": 0.01}, x="x * (1 - x) * (1 + cos(time))")


def logistic(times):
    return 1 / (1 + 99 * np.exp(-times - np.sin(times)))


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-8, 1e-11])
@pytest.mark.parametrize("n_times", [2, 2000], ids=["landing", "interpolating"])
def test_error_follows_the_tolerance(rtol, n_times):
    times = np.linspace(1, 8, n_times)
    values = solved(LOGISTIC, ["x"], times, rtol=rtol, atol=1e-16)
    np.testing.assert_allclose(values[:, 0], logistic(times), rtol=10 * rtol)


def test_steps_grow_as_the_fifth_root_of_the_tolerance():
    solver = time_course(LOGISTIC, ["x"], [8])
    coarse, fine = (solver.steps(NO_INPUTS, rtol, 1e-16)[0] for rtol in (1e-7, 1e-12))
    assert 7 < fine / coarse < 12


def test_dense_readings_do_not_each_cost_a_step():
    assert time_course(LOGISTIC, ["x"], np.linspace(0, 8, 5000)).steps(NO_INPUTS)[0] < 150


def test_interpolation_of_a_stiff_state_is_checked():
    times = np.linspace(0, 20, 400)
    values = solved(ode({"x": 2}, x="-1e9 * (x - 2 - sin(time)) + cos(time)"), ["x"], times)
    np.testing.assert_allclose(values[:, 0], 2 + np.sin(times), rtol=1e-5)


def test_robertson_agrees_with_radau():
    def rates(t, y):
        back, on = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-back, back - on, on]

    model = ode(
        {"a": 1, "b": 0, "c": 0},
        a="1e4 * b * c - 0.04 * a",
        b="0.04 * a - 1e4 * b * c - 3e7 * b^2",
        c="3e7 * b^2",
    )
    times = np.logspace(-2, 5, 8)
    expected = solve_ivp(rates, (0, 1e5), [1, 0, 0], "Radau", times, rtol=1e-9, atol=1e-14).y.T
    np.testing.assert_allclose(solved(model, "abc", times), expected, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize("n", [12, 56, 70], ids=["fused", "split", "tabled"])
def test_dense_stiff_linear_system_agrees_with_the_matrix_exponential(n, monkeypatch):
    monkeypatch.setattr("posterity.kinetics.lowering.elimination._MOST_COMPILED_TERMS", 4000)
    rng = np.random.default_rng(0)
    flows = 10 ** rng.uniform(-3, 4, (n, n))
    matrix = flows - np.diag(flows.sum(axis=0) + 0.5)
    names, start = [f"x{k}" for k in range(n)], rng.uniform(0, 1, n)
    rates = [total(a * symbol(x) for a, x in zip(r, names, strict=True)) for r in matrix.tolist()]
    initial = dict(zip(names, map(as_expr, start), strict=True))
    solver = time_course(
        Model(initial, rates=dict(zip(names, rates, strict=True))), names, [1e-4, 2]
    )
    assert (solver.to_arrays()["Dynamics.substitute_table"].size > 0) == (n == 70)
    expected = [expm(matrix * t) @ start for t in (1e-4, 2)]
    np.testing.assert_allclose(solver.run(NO_INPUTS)[0][0], expected, rtol=1e-5)


def test_a_vanishing_pivot_does_no_harm():
    # The system is stable, but the first pivot, 1/(γh) − k, passes through zero as steps grow.
    model = ode({"x": 1, "y": 0, "k": 1}, x="k * (x - 3 * y)", y="k * (3 * x - 5 * y)")
    ks = np.linspace(1, 30, 3000)[:, None]
    values, status = time_course(model, ["x"], [10], ["k"]).run(ks)
    assert not status.any()
    np.testing.assert_allclose(values[:, 0], (1 + 30 * ks) * np.exp(-20 * ks), atol=1e-9)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e-18])
def test_accuracy_does_not_depend_on_the_unit(unit):
    values = solved(ode({"x": unit, "y": 0}, x="-x", y="x - 2 * y"), "xy", [3])
    expected = [math.exp(-3), math.exp(-3) - math.exp(-6)]
    np.testing.assert_allclose(values[0] / unit, expected, rtol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e-15])
def test_nor_does_it_in_a_model_that_starts_empty(unit):
    filling = ode({"x": 0, "v": 0}, x="v", v=f"{unit} - x")
    assert solved(filling, "x", [30]).item() / unit == pytest.approx(1 - math.cos(30), rel=1e-5)
    saturating = ode({"x": 0}, x=f"{unit} - x^2 / {unit}")
    assert solved(saturating, "x", [math.inf]).item() / unit == pytest.approx(1, rel=1e-6)
    dosed = solved(ode({"x": 0}, x="-x"), "x", [6], [Period(0.0), Period(1.0, {"x": unit})])
    assert dosed.item() / unit == pytest.approx(math.exp(-5), rel=1e-5)


def test_an_inoculum_below_the_absolute_tolerance_grows():
    values = solved(ode({"x": 1e-14, "y": 5}, x="50 * x * (1 - x / y)"), ["x"], [1000])
    assert values[0, 0] == pytest.approx(5)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [("sqrt(x)", 2), ("x^0.3", 1 / 0.3), ("piecewise(x^0.3, x > 0, 0)", 1 / 0.3)],
)
def test_roots_of_a_state_that_decays_to_zero(rate, expected):
    values = solved(ode({"x": 1, "y": 0}, x="-x", y=rate), ["y"], [1e4], atol=1e-20)
    assert values[0, 0] == pytest.approx(expected, rel=1e-5)


def test_an_infinite_slope_at_the_start():
    values = solved(ode({"x": 0, "y": 0}, x="1", y="sqrt(x) + time^0.25"), ["y"], [1])
    assert values[0, 0] == pytest.approx(2 / 3 + 0.8, rel=1e-5)


@pytest.mark.parametrize(
    ("rate", "status"),
    [
        ("x^2", Status.BLOW_UP),
        ("1000 * x", Status.BLOW_UP),
        ("ln(-x)", Status.NOT_FINITE),
        ("sqrt(1 - time)", Status.NOT_FINITE),
        ("sin(1e6 * time)", Status.TOO_MANY_STEPS),
    ],
)
def test_failures_are_named(rate, status):
    assert outcome(ode({"x": 1}, x=rate), [0, 5]) == status
    assert status.reason


def test_blow_up_is_noticed_early():
    assert time_course(ode({"x": 1}, x="x^3"), ["x"], [5]).steps(NO_INPUTS)[0] < 600


@pytest.mark.parametrize("k", [1e-9, 1e-3, 1, 1e8])
def test_steady_state_on_any_time_scale_keeps_conserved_totals(k):
    model = ode({"x": 3, "y": 0, "k": k}, x="k * (y - 2 * x)", y="k * (2 * x - y)")
    np.testing.assert_allclose(solved(model, "xy", [0, math.inf]), [[3, 0], [1, 2]], rtol=1e-6)


def test_steady_state_waits_for_a_slow_mode_behind_a_fast_one():
    model = ode({"x": 0, "y": 1}, x="1e4 * (y - x)", y="1e-7 * (2 - y)")
    np.testing.assert_allclose(solved(model, "xy", [math.inf]), [[2, 2]], rtol=1e-4)


@pytest.mark.parametrize(
    "supply",
    ["piecewise(1, time > 50, 0)", "1 / (1 + exp(100 - time))", "time^4 / (50^4 + time^4)"],
)
def test_steady_state_waits_for_a_later_input(supply):
    model = ode({"x": 0}, x=f"{supply} - x")
    assert solved(model, ["x"], [math.inf])[0, 0] == pytest.approx(1)


@pytest.mark.parametrize("wave", ["sin(time)", "max(0, sin(time))", "exp(-rem(time, 24))"])
def test_a_periodic_input_that_is_off_lets_a_model_rest(wave):
    model = ode({"x": 0, "on": 0}, x=f"1 + on * {wave} - x")
    periods = [Period(-math.inf), Period(0.0, {"on": 1})]
    assert solved(model, ["x"], [0], periods)[0, 0] == pytest.approx(1)


@pytest.mark.parametrize(
    "rates",
    [{"x": "1"}, {"x": "y", "y": "-x"}, {"x": "-x", "y": "1"}, {"x": "1 / (1 + x)"}],
    ids=str,
)
def test_no_steady_state(rates):
    periods = [Period(-math.inf), Period(0.0)]
    assert outcome(ode({"x": 1, "y": 0}, **rates), [1], periods) == Status.NO_STEADY_STATE


def test_the_limit_on_steps_can_be_raised():
    solver = time_course(ode({"x": 1, "y": 0}, x="y", y="-x"), ["x"], [20_000])
    assert solver.run(NO_INPUTS)[1][0] == Status.TOO_MANY_STEPS
    values, _ = solver.run(NO_INPUTS, max_steps=10**6)
    assert values.item() == pytest.approx(math.cos(20_000), abs=0.01)
