"""Sensitivities and adjoints, against closed forms and differences of tight solves."""

import math

import numpy as np
import pytest
from kinetic_models import event, formula, ode, time_course
from scipy.linalg import expm_frechet

from posterity.formulas.expressions import apply, as_expr, symbol, total
from posterity.kinetics.derivatives.engine import SensitivitySolver
from posterity.kinetics.design import (
    DATUM,
    Design,
    Experiment,
    Output,
    Period,
    Reading,
    Term,
    formula_of_reading,
)
from posterity.kinetics.model import Model
from posterity.kinetics.solver import Solver

INPUTS = np.array([[0.7, 1.3, 2.1], [1.1, 0.6, 1.7], [0.4, 0.9, 3.3]])
START = {"x": "a", "y": 0, "a": 1, "b": 1, "c": 1}
TIMES = [0, 0.5, 2.5, 4, 7]


def case(outputs=("x", "y"), times=TIMES, periods=None, events=(), start=None, **rates):
    return ode(START | (start or {}), events, **rates), outputs, times, periods


CASES = {
    "nonlinear": case(
        x="1 - b * x * y + sin(c * time)", y="x^c / (b + x^c) - y", start={"x": "a + 2"}
    ),
    "stiff": case(x="1e5 * (b * y - x) - x", y="1e5 * (x - b * y) - c * y^2"),
    "readings alone": case(["b * x + c", "ln(x) * time^b / c"], TIMES[1:], x="-x"),
    "no states": case(["a * b + factorial(c)"], start={"x": 1}),
    "dense": case(times=np.linspace(0, 6, 150), x="-b * x", y="b * x - c * y"),
    "from zero": case(x="b * (1 - x)", y="1 / (1 + (c / x)^a) + sqrt(x)", start={"x": 0}),
    "timed switch": case(x="piecewise(b, time > c, 0) - x", y="piecewise(x, 2 * time <= b, -y)"),
    "state switch": case(x="b", y="piecewise(c, x > 3.1, x) - y"),
    "periodic switch": case(x="piecewise(b, rem(time, c) < 0.31, 0) - x", y="x"),
    "dose": case(events=[event("time >= c", x="x + b", y="time * y")], x="-b * x", y="x"),
    "periodic dose": case(events=[event("rem(time, c) == 0", x="x + b")], x="-x", y="x"),
    "reset": case(events=[event("x > 2 * b + 1.1", x="x / c")], x="x", y="x - y"),
    "cascade": case(
        ["x", "y * k"],
        events=[event("x < 0.3 * b", k="c * x"), event("k < 0.95", y="y + k")],
        start={"k": 1},
        x="-k * x",
        y="x",
    ),
    "periods": case(
        periods=[Period(0.0), Period(1.0, {"x": formula("x + b * y"), "k": formula("c")})],
        start={"k": "b"},
        x="-k * x",
        y="k * x - y",
    ),
    "pre-equilibration": case(
        times=[0, 1, math.inf],
        periods=[Period(-math.inf), Period(0.0, {"k": formula("c")})],
        start={"k": 1},
        x="b * y^2 - k * x",
        y="k * x - b * y^2",
    ),
    "small state": case(["ln(x)"], [30, 60], x="-b * x - c * x^2"),
    "dead branch": case(x="-b", y="piecewise(c * x^2.5, x > 0, 0)"),
    "power of time": case(x="time^c / (b^c + time^c) - x", y="exp(-b * time^c)"),
    "guarded power": case(x="-x / 2", y="piecewise(x^c / (1 + x^c), x > b / 5, 0)"),
    "corners": case(x="-b", y="min(x, a / 2) * abs(x - 0.2) + max(c, time)"),
}


def differences(solver, inputs):
    steps = 1e-5 * np.eye(inputs.shape[1])[:, None]
    up, down = ([solver.run(inputs + sign * s, 1e-12, 1e-15)[0] for s in steps] for sign in (1, -1))
    return (np.array(up) - np.array(down)) / 2e-5


@pytest.mark.parametrize("name", CASES)
def test_both_ways_agree_with_differences(name):
    model, outputs, times, periods = CASES[name]
    solver = time_course(model, outputs, times, "abc", periods)
    values, status, slopes = solver.sensitivities(INPUTS)
    expected = differences(solver, INPUTS)
    assert not status.any()
    np.testing.assert_allclose(values, solver.run(INPUTS)[0], rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(slopes, expected, rtol=1e-3, atol=2e-5 * np.abs(expected).max())

    _, _, gradient = solver.gradient(INPUTS, np.cos)
    np.testing.assert_allclose(gradient.T, (slopes * np.cos(values)).sum((2, 3)), 1e-7, 1e-10)


@pytest.mark.parametrize("n", [6, 70], ids=["compiled", "tabled"])
def test_a_linear_system_agrees_with_the_derivative_of_the_matrix_exponential(n, monkeypatch):
    monkeypatch.setattr("posterity.kinetics.lowering.elimination._MOST_COMPILED_TERMS", 4000)
    rng = np.random.default_rng(0)
    flows = 10 ** rng.uniform(-2, 2, (n, n))
    matrix, change = flows - np.diag(flows.sum(axis=0)), -np.diag(rng.uniform(0, 1, n))
    change[0, 1:] = 0.3
    names, start = [f"x{k}" for k in range(n)], rng.uniform(0, 1, n)
    rates = {
        name: total((m + symbol("p") * c) * symbol(x) for m, c, x in zip(*rows, names, strict=True))
        for name, *rows in zip(names, matrix.tolist(), change.tolist(), strict=True)
    }
    initial = dict(zip([*names, "p"], map(as_expr, [*start, 0]), strict=True))
    solver = time_course(Model(initial, rates=rates), names, [1.5], ["p"])
    expected = expm_frechet(1.5 * (matrix + 0.8 * change), 1.5 * change)[1] @ start
    np.testing.assert_allclose(solver.sensitivities([[0.8]])[2].ravel(), expected, rtol=1e-4)
    weights = rng.normal(size=(1, 1, n))
    gradient = solver.gradient([[0.8]], lambda values: weights)[2]
    assert gradient.item() == pytest.approx(weights.ravel() @ expected, rel=1e-4)


@pytest.mark.parametrize("name", ["reset", "pre-equilibration", "small state"])
def test_a_row_is_the_same_in_any_batch_and_beside_failures(name):
    model, outputs, times, periods = CASES[name]
    solver = time_course(model, outputs, times, "abc", periods)
    inputs = np.random.default_rng(0).uniform(1.1, 3, (41, 3))
    inputs[::7] = np.nan
    slopes, gradient = solver.sensitivities(inputs)[2], solver.gradient(inputs, np.cos)[2]
    assert np.isnan(slopes[:, ::7]).all() and np.isnan(gradient[::7]).all()
    for row in (1, 20, 40):
        assert np.array_equal(solver.sensitivities(inputs[[row]])[2][:, 0], slopes[:, row])
        assert np.array_equal(solver.gradient(inputs[[row]], np.cos)[2][0], gradient[row])


@pytest.mark.parametrize("name", ["cascade", "periods", "pre-equilibration"])
def test_copies_of_a_row_may_share_its_directions(name, monkeypatch):
    model, outputs, times, periods = CASES[name]
    solver = time_course(model, outputs, times, "abc", periods)
    inputs = np.random.default_rng(0).uniform(1.1, 3, (19, 3))
    inputs[::7], found = np.nan, []
    for each in (3, 2, 1):
        monkeypatch.setattr(
            SensitivitySolver, "_directions_in_a_lane", lambda *given, k=each: min(k, given[-1])
        )
        found.append(solver.sensitivities(inputs)[2])
    assert np.isfinite(found[0][:, 1:7]).all()
    assert all(np.array_equal(found[0], other, equal_nan=True) for other in found[1:])


@pytest.mark.parametrize("most", [2**28, 2**23], ids=["grows", "splits"])
def test_a_long_solve_outgrows_its_first_record(monkeypatch, most):
    monkeypatch.setattr("posterity.kinetics.derivatives.engine._RECORD_BYTES", most)
    solver = time_course(ode({"x": 1, "y": 0, "w": 1}, x="w * y", y="-w * x"), "x", [100], "w")
    w = np.linspace(5, 8, 200)[:, None]
    gradient = solver.gradient(w, np.ones_like)[2]
    np.testing.assert_allclose(gradient, -100 * np.sin(100 * w), atol=0.05)


def test_inputs_that_only_the_readings_use_are_known():
    model, outputs, times, _ = CASES["readings alone"]
    sparsity = time_course(model, outputs, times, "abc").sparsity
    assert (sparsity.colours < sparsity.moving).tolist() == [True, False, False]


@pytest.mark.parametrize("readings", [1, 200], ids=["one block", "several"])
def test_inputs_of_separate_experiments_share_a_sensitivity(readings):
    inputs = ["a", *(f"{name}{k}" for name in "kjs" for k in range(3))]
    periods = [
        [Period(0.0, {"k": formula(f"k{k}")}), Period(1.0, {"k": formula(f"j{k}")})]
        for k in range(3)
    ]
    times = [0.5, *np.linspace(2, 3, readings)]
    design = Design(
        inputs,
        [Experiment(each) for each in periods],
        [Output([formula("s * x"), formula("x^2")], ["s"])],
        [Reading(k, time, 0, [formula(f"s{(k + 1) % 3}")]) for time in times for k in range(3)],
    )
    solver = Solver.build(ode({"x": "a", "a": 1, "k": 1}, x="-k * x"), design)
    assert (solver.sparsity.moving, solver.sparsity.count) == (3, 4)
    assert (len(solver.sparsity.blocks) > 1) == (readings > 1)
    at = np.random.default_rng(0).uniform(0.3, 1.5, (2, len(inputs)))
    expected = differences(solver, at)
    np.testing.assert_allclose(solver.sensitivities(at)[2], expected, rtol=1e-3, atol=1e-6)


def test_a_model_at_rest_has_derivatives_that_move():
    times = np.array([2.0, 9.0, 14.0])
    forced = time_course(ode({"x": 1, "a": 0}, x="1 + a * cos(time) - x"), "x", times, "a")
    expected = (np.cos(times) + np.sin(times) - np.exp(-times)) / 2
    np.testing.assert_allclose(forced.sensitivities([[0.0]])[2].ravel(), expected, atol=1e-4)
    spring = time_course(ode({"x": "a", "v": 0, "a": 1}, x="v", v="1 - x"), "x", times, "a")
    assert spring.gradient([[1.0]], np.ones_like)[2].item() == pytest.approx(
        np.cos(times).sum(), abs=1e-3
    )
    empty = time_course(ode({"x": 0, "a": 0}, x="a - x / 50"), "x", [math.inf], "a")
    assert empty.gradient([[0.0]], np.ones_like)[2].item() == pytest.approx(50, rel=1e-4)


@pytest.mark.parametrize("name", ["readings alone", "small state", "pre-equilibration"])
def test_a_sum_of_terms_is_that_of_the_values_and_has_their_gradient(name):
    model, outputs, times, periods = CASES[name]
    solver = time_course(model, outputs, [*times, times[-1]], "abc", periods)
    inputs, data = np.vstack([INPUTS, [np.nan] * 3]), np.arange(len(times) + 1.0)
    each = DATUM * apply("sin", formula_of_reading(0))
    terms = [Term(each, np.flatnonzero(own), data[own]) for own in (data < 2, data >= 2)]
    expected = (data * np.sin(solver.run(inputs)[0][..., 0])).sum(axis=1)
    np.testing.assert_allclose(solver.total(inputs, terms)[0], expected, rtol=1e-12)

    def weights(values):
        return data[:, None] * np.cos(values) * (np.arange(len(outputs)) == 0)

    sums, _, gradient = solver.gradient(inputs, terms)
    np.testing.assert_allclose(sums, expected, rtol=1e-3)
    np.testing.assert_allclose(gradient, solver.gradient(inputs, weights)[2], 1e-9, 1e-12)
