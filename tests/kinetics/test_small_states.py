"""States far below the absolute tolerance, against closed forms, at the default tolerances."""

import math

import numpy as np
import pytest
from kinetic_models import NO_INPUTS, event, ode, solved, time_course
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.special import expn

from posterity.kinetics.design import Period
from posterity.kinetics.status import Status

RATES = np.array([[0.3], [2.0], [7.0], [25.0]])


@pytest.mark.parametrize("n_times", [3, 300], ids=["landing", "interpolating"])
@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("ln(x)", lambda kt: math.log(3) - kt),
        ("x / (x + y)", lambda kt: 3 / (3 + np.exp(0.01 * kt))),
        ("x^0.01", lambda kt: 3**0.01 * np.exp(-0.01 * kt)),
    ],
)
def test_a_state_that_has_all_but_vanished_is_read_rightly(output, expected, n_times):
    model = ode({"x": 3, "y": 1, "k": 1}, x="-k * x", y="-0.99 * k * y")
    times = np.linspace(4, 20, n_times)
    values, status = time_course(model, [output], times, ["k"]).run(RATES)
    assert not status.any()
    np.testing.assert_allclose(values[..., 0], expected(RATES * times), rtol=3e-3)


@pytest.mark.parametrize("moment", [0, 1, 2])
def test_one_small_reading_among_large_ones_is_read_rightly(moment):
    # Each period refills x, and only the long one lets it fall below the tolerance.
    lengths = np.where(np.arange(3) == moment, 40.0, 1.0)
    starts = 50.0 * np.arange(3)
    periods = [Period(start, {"x": 1}) for start in starts]
    times = np.sort(np.r_[starts + 0.5, starts + lengths])
    values = solved(ode({"x": 1}, x="-x"), ["ln(x)"], times, periods)
    np.testing.assert_allclose(values[:, 0], -(times % 50), rtol=1e-4)


def test_a_small_state_that_nothing_needs_costs_no_steps():
    model = ode({"x": 1, "y": 0}, x="-500 * x", y="500 * x")
    assert time_course(model, ["x", "y"], [1, 100]).steps(NO_INPUTS)[0] < 70


def test_a_row_is_the_same_whichever_of_its_neighbours_are_solved_again():
    solver = time_course(ode({"x": 1, "k": 1}, x="-k * x"), ["ln(x)"], [1, 9], ["k"])
    rates = np.geomspace(0.01, 60, 37)[:, None]
    alone = np.concatenate([solver.run(row[None])[0] for row in rates])
    assert np.array_equal(solver.run(rates, threads=2)[0], alone)


@pytest.mark.parametrize("kill", [8, 20, 60])
@pytest.mark.parametrize("how", ["switch", "period", "smooth"])
def test_a_population_grows_back_from_almost_nothing(how, kill):
    # The drug is gone after 3 days, by when the cells have fallen to exp(−3·kill).
    back = 3 + 3 * kill / 2
    drug = {"switch": "piecewise(1, time < 3, 0)", "period": "on", "smooth": "exp(-time / 3)"}[how]
    model = ode({"x": 1, "on": 1}, x=f"(2 - {kill + 2} * {drug}) * x")
    periods = [Period(0.0), Period(3.0, {"on": 0})] if how == "period" else None
    expected = math.exp(3 * (kill + 2) * math.exp(-back / 3)) if how == "smooth" else 1
    assert solved(model, ["x"], [back], periods).item() == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize("therapy", [10, 40])
def test_a_virus_rebounds_through_a_loop_of_two_states(therapy):
    def matrix(infectivity):
        return np.array([[-1.0, infectivity], [300.0, -30.0]])

    model = ode({"i": 1, "v": 10, "b": 0}, i="b * v - i", v="300 * i - 30 * v")
    periods = [Period(0.0), Period(therapy, {"b": 0.2})]
    expected = expm(matrix(0.2) * therapy) @ expm(matrix(0) * therapy) @ [1, 10]
    np.testing.assert_allclose(solved(model, "iv", [2 * therapy], periods)[0], expected, rtol=3e-3)


@pytest.mark.parametrize("seeding", [1e-13, 1e-25])
def test_a_clone_grows_from_a_trickle_beside_a_large_state(seeding):
    model = ode({"host": 1, "x": 0}, host="-1e-6 * host", x=f"{seeding} * host + 3 * x")
    time = -math.log(seeding) / 3
    assert solved(model, "x", [time]).item() == pytest.approx(1 / 3, rel=3e-3)


def test_no_rest_while_a_remnant_grows():
    model = ode({"x": 1, "r": -1}, x="r * x * (1 - x / 5)")
    periods = [Period(0.0), Period(80.0, {"r": 0.5})]
    assert solved(model, "x", [math.inf], periods).item() == pytest.approx(5)


@pytest.mark.parametrize("unit", [1e-10, 1e-16])
def test_tiny_states_that_start_empty_beside_a_volume(unit):
    start = {"volume": 1, "x": 0, "v": 0, "effect": 0}
    rates = {"volume": "1e-3", "x": "v", "v": f"{unit} * volume / (1 + 1e-3 * time) - x"}
    read = solved(ode(start, **rates), [f"x / {unit}"], [30])
    assert read.item() == pytest.approx(1 - math.cos(30), rel=1e-3)
    # Nothing feels them until long after their errors were made.
    late = ode(start, **rates, effect=f"piecewise(x / {unit}, time > 29.9, 0)")
    expected = 0.1 - math.sin(30) + math.sin(29.9)
    assert solved(late, ["effect"], [30]).item() == pytest.approx(expected, rel=1e-3)


def test_a_tiny_state_fed_through_rounding():
    model = ode({"x": 0}, x="1e-14 * (1 + tanh(time - 30))")
    assert solved(model, ["1e14 * x"], [60]).item() == pytest.approx(60, rel=1e-4)


def test_a_receptor_saturated_far_below_the_tolerance():
    model = ode({"drug": 1, "y": 0}, drug="-drug", y="drug / (1e-18 + drug)")
    assert solved(model, "y", [100]).item() == pytest.approx(18 * math.log(10), rel=1e-4)


@pytest.mark.parametrize("threshold", [1e-12, 1e-40])
def test_a_threshold_below_the_tolerance(threshold):
    model = ode({"x": 1, "when": 0}, [event(f"x < {threshold}", when="time")], x="-2 * x")
    when = solved(model, ["when"], [100]).item()
    assert when == pytest.approx(-math.log(threshold) / 2, rel=1e-4)


def test_an_event_or_a_condition_that_magnifies_a_remnant():
    by_event = ode({"x": 1, "y": 0}, [event("time > 40", y="1e17 * x")], x="-x", y="-y")
    periods = [Period(0.0), Period(40.0, {"y": by_event.events[0].assignments["y"]})]
    by_condition = ode({"x": 1, "y": 0}, x="-x", y="-y")
    for values in (solved(by_event, "y", [41]), solved(by_condition, "y", [41], periods)):
        assert values.item() == pytest.approx(1e17 * math.exp(-41), rel=1e-3)


def test_a_deep_cycle_of_predators_and_prey_agrees_with_one_in_logarithms():
    def rates(t, z):
        return [1 - np.exp(z[1]), np.exp(z[0]) - 1]

    times = [30, 60, 63, 70]
    expected = solve_ivp(rates, (0, 70), np.log([40, 1]), "DOP853", times, rtol=1e-11, atol=1e-11)
    model = ode({"x": 40, "y": 1}, x="x * (1 - y)", y="y * (x - 1)")
    np.testing.assert_allclose(solved(model, ["ln(x)", "ln(y)"], times), expected.y.T, atol=0.02)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("1 / (1 + (3 / s)^2)", 4 - 3 * math.atan(4 / 3)),
        ("exp(-1 / s)", 4 * expn(2, 0.25)),
        ("1 / (1 / s + 1 / 2)", 8 - 4 * math.log(3)),
        ("1 / (1 + (3 / time)^2)", 4 - 3 * math.atan(4 / 3)),
    ],
)
def test_a_finite_rate_whose_slope_is_not(rate, expected):
    value = solved(ode({"x": 0, "s": 0}, x=rate, s="1"), "x", [4]).item()
    assert value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("start", [1, 1e9])
def test_the_remnant_of_one_stiff_step_is_not_taken_for_a_value(start):
    model = ode({"x": start, "y": 1e-20, "k": 1}, x="k * (y - x)", y="0 * y")
    values, status = time_course(model, ["ln(x)"], [1], ["k"]).run(np.logspace(2, 14, 25)[:, None])
    assert not status.any()
    np.testing.assert_allclose(values, math.log(1e-20), rtol=1e-4)


@pytest.mark.parametrize("rate", ["x / (k + x)", "x * 3 / (k * (2 + y) + 3 * x)"])
def test_a_saturated_enzyme_stops_when_its_substrate_is_gone(rate):
    model = ode({"x": 50, "y": 1, "k": 1}, x=f"-{rate}", y="0 * y")
    values, status = time_course(model, "x", [20, 90], "k").run(np.logspace(-9, -3, 30)[:, None])
    assert not status.any()
    np.testing.assert_allclose(values[..., 0], np.tile([30, 0], (30, 1)), atol=1e-3)


def test_a_removable_pole_of_a_signed_state_is_passed():
    model = ode({"v": 5, "y": 0}, v="-20", y="(v + 40) / (1 - exp(-(v + 40) / 10))")
    expected = quad(lambda u: u / -math.expm1(-u / 10), -35, 45, points=[0])[0] / 20
    assert solved(model, "y", [4]).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("basal", [1e-13, 1e-24])
def test_a_steady_state_far_below_the_start(basal):
    model = ode({"x": 1, "y": 2}, x=f"{basal} * y - x", y="(1 - y) / 3")
    assert solved(model, ["ln(x)"], [math.inf]).item() == pytest.approx(math.log(basal), rel=1e-5)


def test_a_step_into_nan_is_refused_under_relative_control_too():
    # The threshold asks for that control, long before the root has no value.
    model = ode({"x": 1, "y": 0}, [event("x < 1e-12", y=0)], x="-x", y="sqrt(45 - time)")
    assert time_course(model, "xy", [50]).run(NO_INPUTS)[1][0] == Status.NOT_FINITE


def test_a_threshold_at_which_a_state_is_wiped_out():
    wiped = event("x < 1e-14", x=0, when="time")
    values = solved(ode({"x": 1, "when": 0}, [wiped], x="-3 * x"), ["when"], [50])
    assert values.item() == pytest.approx(14 * math.log(10) / 3, rel=1e-4)


def test_the_small_complement_of_a_large_state():
    bound = solved(ode({"x": 0}, x="2 * (5 - x)"), ["ln(5 - x)"], [4, 10])
    np.testing.assert_allclose(bound[:, 0], math.log(5) - np.array([8, 20]), atol=2e-3)
    share = ode({"x": 0.5}, x="piecewise(2, time < 9, -2) * x * (1 - x)")
    assert solved(share, "x", [18]).item() == pytest.approx(0.5, rel=2e-3)
