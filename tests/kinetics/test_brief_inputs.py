"""Pulses, instants and switches that lie between the points of a step."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kinetic_models import NO_INPUTS, event, formula, ode, outcome, solved, time_course
from scipy.special import beta, gammaln, ive

from posterity.formulas.expressions import number, substitute, symbol
from posterity.kinetics.design import Period
from posterity.kinetics.lowering.intervals import Enclosure, IntervalExtension
from posterity.kinetics.lowering.pulses import pulses_in
from posterity.kinetics.status import Status

ROOT_PI = math.sqrt(math.pi)


@pytest.mark.parametrize("clock", ["time", "c"])
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("cos(pi * (T - 9) / 20)^400", 200 * beta(200.5, 0.5) / math.pi),
        ("exp(900 * (cos(pi * (T - 7) / 10) - 1))", 200 * ive(0, 900)),
        ("exp(-((T - 131) / 0.01)^2)", 0.01 * ROOT_PI),
        ("5 + exp(-((T - 131) / 0.1)^2)", 1000 + 0.1 * ROOT_PI),
        ("1 - exp(-((T - 131) / 0.1)^2)", 200 - 0.1 * ROOT_PI),
        ("exp(-(ln((T + 1) / 90) / 0.002)^2)", 0.18 * ROOT_PI * math.exp(1e-6)),
        ("exp(-50 * (T^2 - 140 * T + 4900))", ROOT_PI / math.sqrt(50)),
        (
            "(T / 30)^300 * exp(300 - 10 * T)",
            math.exp(gammaln(301) + 300 - 300 * math.log(300)) / 10,
        ),
        ("tanh(30 * (T - 77)) - tanh(30 * (T - 78))", 2),
        ("max(0, 1 - abs(T - 61) / 0.2)", 0.2),
        ("1 - tanh(25 * (T - 43))^2", 0.08),
        (
            "(T / 70)^300 / (1 + (T / 70)^300) / (1 + (T / 70)^300)",
            70 * math.pi / 9e4 / math.sin(math.pi / 300),
        ),
        ("piecewise(sqrt(T), T > 100 && T < 100.2, 0)", (100.2**1.5 - 1000) / 1.5),
        ("piecewise(sqrt(1 - (T - 31)^2), abs(T - 31) < 1, 0)", math.pi / 2),
        ("1 / (1 + ((T - 150) / 0.05)^8)", 0.1 * (math.pi / 8) / math.sin(math.pi / 8)),
        ("piecewise(1, (T - 88)^2 < 1e-6, 0)", 0.002),
        ("piecewise(1, T > 88 && T < 88.01, 0)", 0.01),
        ("piecewise(1, sin(pi * T / 10) > 0.99999, 0)", 200 * math.acos(0.99999) / math.pi),
    ],
)
def test_a_narrow_input_is_felt_whether_it_follows_time_or_a_state(pulse, area, clock):
    model = ode({"x": 0, "c": 0}, x=pulse.replace("T", clock), c="1")
    assert solved(model, "x", [200]).item() == pytest.approx(area, rel=2e-5)


def test_a_pulse_that_follows_a_decaying_state():
    model = ode({"x": 0, "s": 1}, x="s * exp(-((s - 0.3) / 1e-4)^2)", s="-s")
    assert solved(model, "x", [9]).item() == pytest.approx(1e-4 * ROOT_PI, rel=1e-3)


@pytest.mark.parametrize(
    "rate",
    [
        "a * x * y - x / (b + x) + y / (a + y)",
        "x^a / (b^a + x^a) - y",
        "a * (1 - x) * (b - y) / (1 + a * x + b * y)",
        "a * exp(-b * time) * x",
    ],
)
def test_ordinary_kinetics_are_not_watched(rate):
    assert pulses_in([formula(rate)], [symbol("x"), symbol("y")]) == []


@pytest.mark.parametrize(
    ("trigger", "times"),
    [
        ("rem(time, 8) == 0", [8, 16, 24]),
        ("rem(time, 7.3) == 0", [7.3, 14.6, 21.9, 29.2]),
        ("rem(time, 7.3) <= 0", [7.3, 14.6, 21.9, 29.2]),
        ("rem(time, 10) == 3.3", [3.3, 13.3, 23.3]),
        ("floor(time / 9.1) == time / 9.1", [9.1, 18.2, 27.3]),
        ("ceil(time / 8) == floor(time / 8)", [8, 16, 24]),
        ("sin(time / 3) == 0", [3 * math.pi, 6 * math.pi, 9 * math.pi]),
        ("ceil(time / 7.3) == floor(time / 7.3)", [7.3, 14.6, 21.9, 29.2]),
        ("rem(time, 8) == 0 && time > 8", [16, 24]),
        ("rem(time, 10) == 3.5 && time < 23.5", [3.5, 13.5]),
        ("rem(time, 8) == 0 && time != 16", [8, 24]),
        ("time^2 == 200", [math.sqrt(200)]),
        ("rem(c, 11) == 0", [11, 22]),
        ("s == 0.25", [10 * math.log(4)]),
        ("s - 0.25 == 0 && time > 1", [10 * math.log(4)]),
        ("s == 0", []),
    ],
)
def test_an_equality_that_holds_for_an_instant_fires_once(trigger, times):
    dose = event(trigger, count="count + 1", moments="moments + time")
    model = ode({"count": 0, "moments": 0, "c": 0, "s": 1}, [dose], c="1", s="-s / 10")
    count, moments = solved(model, ["count", "moments"], [30])[0]
    assert count == len(times)
    assert moments == pytest.approx(sum(times), rel=1e-6)


def test_a_reading_at_a_periodic_dose_sees_it():
    model = ode({"x": 0}, [event("rem(time, 6) == 0", x="x + 1")], x="0 * x")
    assert solved(model, "x", [5, 6, 12, 13])[:, 0].tolist() == [0, 1, 2, 2]


def test_a_threshold_that_a_state_barely_passes():
    thrown = ode({"x": 0, "v": 1, "seen": 0}, [event("x > 0.49999", seen="time")], x="v", v="-1")
    assert solved(thrown, ["seen"], [7]).item() == pytest.approx(1 - math.sqrt(2e-5))


@pytest.mark.parametrize(
    ("rest", "guard"),
    [(0, event("a < 0", a=0)), (0, event("a <= 0", a=0)), (2, event("a < 2", a=2))],
)
def test_a_guard_does_not_chatter_on_rounding(rest, guard):
    rates = {"a": f"40 * b - 70 * (a - {rest})", "b": f"2 * (a - {rest}) - 9 * b"}
    values = solved(ode({"a": rest + 1, "b": 0}, [guard], **rates), "a", [0.2, 50, 4000])
    slow, fast = np.roots([1, 79, 550])[::-1]
    early = ((slow + 9) * math.exp(slow * 0.2) - (fast + 9) * math.exp(fast * 0.2)) / (slow - fast)
    np.testing.assert_allclose(values[:, 0], rest + np.array([early, 0, 0]), rtol=1e-5, atol=1e-9)


def test_a_condition_in_a_rate_does_not_chatter_either():
    model = ode({"x": 1, "y": 0}, x="piecewise(-30 * x, x > 0, 5 * y - x)", y="x - 50 * y")
    assert solved(model, "x", [1000]).item() == pytest.approx(0, abs=1e-12)


def test_rest_waits_for_a_switch_that_is_not_linear_in_time():
    model = ode({"x": 1}, x="piecewise(3, time^2 > 1e8, 1) - x")
    assert solved(model, "x", [math.inf]).item() == pytest.approx(3)
    dosed = ode({"x": 0}, x="piecewise(1, rem(time, 5000) > 4999, 0) - x")
    assert outcome(dosed, [1], [Period(-math.inf), Period(0.0)]) == Status.NO_STEADY_STATE


def test_a_schedule_of_a_drug_that_is_absent_costs_no_steps():
    model = ode({"x": 1, "drug": 0}, x="-x * drug * sin(time)^50", drug="-drug")
    assert time_course(model, "x", [1e5]).steps(NO_INPUTS)[0] < 20


BOUNDED = [
    "x * (x - 1) - y / (x - 0.3)",
    "sin(3 * x) * cos(y) + tan(x / 2)",
    "abs(x)^y + (x - y)^2 - cosh(x)",
    "x^20 + exp(-x * y) + ln(abs(y) + 0.1) + sqrt(abs(x))",
    "piecewise(x, x > y && y != 1, floor(y), !(x == 0), min(x, y)) + max(x, 0)",
    "arccos(x / 9) + arctan(y) + tanh(x) - rem(x, 0.7)",
]
ENDS = st.lists(st.floats(-4, 4).map(lambda x: round(x, 2)), min_size=3, max_size=3).map(sorted)


@given(st.sampled_from(BOUNDED), ENDS, ENDS)
def test_intervals_hold_every_value(text, x, y):
    ranges = {symbol("x"): x, symbol("y"): y}
    symbols = {name: Enclosure(symbol(f"{name} low"), symbol(f"{name} high")) for name in ranges}
    numbers = {name: number(values[1]) for name, values in ranges.items()}
    for name, (low, high) in symbols.items():
        numbers |= {low: number(ranges[name][0]), high: number(ranges[name][2])}
    graph = formula(text)
    value, low, high = (
        n.value for n in substitute([graph, *IntervalExtension(symbols)(graph)], numbers)
    )
    if math.isfinite(value):
        slack = 1e-9 * (1 + abs(value))
        assert not low > value + slack and not high < value - slack


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(1e5 * (u - 1))", 2 * math.pi * ive(0, 1e5)),
        ("((1 + u) / 2)^40000", 2 * beta(40000.5, 0.5)),
        ("max(0, u - 0.9999)", 2 * (math.sqrt(1 - 0.9999**2) - 0.9999 * math.acos(0.9999))),
        ("(1 + tanh(1e6 * (u - 0.9999))) / 2", 2 * math.acos(0.9999)),
    ],
)
def test_a_pulse_at_the_crest_of_an_oscillating_state(pulse, area):
    model = ode({"x": 0, "u": -1, "v": 0}, x=pulse, u="v", v="-u")
    values = solved(model, "x", [6 * math.pi], rtol=1e-8)
    assert values.item() == pytest.approx(3 * area, rel=0.01)


def test_a_small_threshold_on_a_large_state_is_located():
    model = ode({"x": 5e8, "y": 0}, x="-2", y="piecewise(1, x < 5e8 - 30, 0)")
    assert solved(model, "y", [40]).item() == pytest.approx(25)
    counted = ode({"s": 1e8, "when": 0}, [event("1e8 - s > 10", when="time")], s="-exp(time)")
    assert solved(counted, ["when"], [4]).item() == pytest.approx(math.log(11), rel=1e-3)


@pytest.mark.parametrize(
    ("rate", "guards"),
    [("piecewise(40 * x, x > 0, 0)", []), ("40 * x", [event("x < 0", x=0)])],
    ids=["rate", "event"],
)
def test_a_guard_that_changes_nothing_costs_few_steps(rate, guards):
    doses = [event("rem(time, 24) == 0", x="x + 1")]
    guarded, plain = (
        time_course(ode({"x": 1, "y": 0}, events, x=f"-{r}", y=f"{r} - y / 9"), "y", [700])
        for r, events in ((rate, doses + guards), ("40 * x", doses))
    )
    assert guarded.run(NO_INPUTS)[0] == pytest.approx(plain.run(NO_INPUTS)[0], rel=1e-5)
    assert guarded.steps(NO_INPUTS) < 1.5 * plain.steps(NO_INPUTS)
