import dataclasses
import math

import numpy as np
import pytest
from kinetic_models import event, formulas, network, ode, outcome, solved

from posterity.kinetics.status import Status


@pytest.mark.parametrize(
    ("condition", "duration"),
    [
        ("time > 500 && time < 500.001", 0.001),
        ("3 * time - 1 >= 0 && 2 - time / 3 > 0", 6 - 1 / 3),
        ("rem(time, 100) < 0.5", 5),
        ("sin(time * pi / 50) > 0.5", 1000 / 3),
        ("time^2 < 2", math.sqrt(2)),
        ("x < 0.25", 0.25),
        ("time == 3", 0),
        ("abs(time - 530) < 0.5", 1),
        ("(time - 530) * (531 - time) > 0", 1),
        ("abs(rem(time, 100) - 53) < 0.5", 10),
    ],
)
def test_an_input_is_on_for_exactly_its_time(condition, duration):
    model = ode({"x": 0}, x=f"piecewise(1, {condition}, 0)")
    assert solved(model, ["x"], [1000])[0, 0] == pytest.approx(duration, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("rtol", [1e-6, 1e-10])
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((time - 53) / 0.5)^2)", 0.5 * math.sqrt(math.pi)),
        ("exp(-((time - 24 * floor(time / 24) - 12) / 0.2)^2)", 0.8 * math.sqrt(math.pi)),
        ("1e6 * max(0, 1 - abs(time - 53))", 1e6),
        ("2 * min(time, 54) - min(time, 53) - min(time, 55)", 1),
        ("tanh(20 * (time - 53)) - tanh(20 * (time - 54))", 2),
        ("1 - 1 / (1 + exp(time - 60))", 40),
        ("1 / (1 + exp(-50 * (time - 53))) / (1 + exp(50 * (time - 54)))", 1),
        ("max(0, sin(time) - 0.99)", 32 * (math.sqrt(1 - 0.99**2) - 0.99 * math.acos(0.99))),
    ],
)
def test_no_step_jumps_over_a_pulse(pulse, area, rtol):
    values = solved(ode({"x": 0}, x=pulse), ["x"], [100], rtol=rtol, atol=rtol / 1e3)
    assert values[0, 0] == pytest.approx(area, rel=100 * rtol)


@pytest.mark.parametrize(
    ("trigger", "at_one"), [("time >= 1", 5), ("time > 1", 0), ("time == 1", 5)]
)
def test_a_reading_at_the_moment_of_an_event(trigger, at_one):
    values = solved(ode({"x": 0}, [event(trigger, x=5)]), ["x"], [0.5, 1, 1.5])
    assert values[:, 0].tolist() == [0, at_one, 5]


def test_repeated_roots_with_dense_readings():
    times = np.linspace(0, 10, 777)
    values = solved(ode({"x": 1}, [event("x < 0.5", x="2 * x")], x="-x"), ["x"], times)
    np.testing.assert_allclose(values[:, 0], np.exp(-(times % math.log(2))), rtol=1e-5)


def test_a_threshold_crossed_and_recrossed_within_one_step():
    thrown = ode({"x": 0, "v": 1, "seen": 0}, [event("x > 0.45", seen="time")], x="v", v="-1")
    assert solved(thrown, ["seen"], [2])[0, 0] == pytest.approx(1 - math.sqrt(0.1))


@pytest.mark.parametrize(("from_trigger_time", "expected"), [(True, 2), (False, 11)])
def test_priorities_order_simultaneous_events(from_trigger_time, expected):
    second = event("time > 1", priority=1, x="x + 1")
    second = dataclasses.replace(second, values_from_trigger_time=from_trigger_time)
    model = ode({"x": 1}, [second, event("time > 1", priority=2, x="10 * x")])
    assert solved(model, ["x"], [2])[0, 0] == expected


def test_a_tie_in_priority_fails_only_if_the_order_can_matter():
    first = event("time > 1", priority=1, x=1)
    rival, bystander = (event("time > 1", priority=1, **{name: 2}) for name in "xy")
    assert outcome(ode({"x": 0, "y": 0}, [first, rival]), [2]) == Status.RANDOM_EVENT_ORDER
    assert solved(ode({"x": 0, "y": 0}, [first, bystander]), "xy", [2]).tolist() == [[1, 2]]


def test_endless_events_end():
    events = [event("x > 0", x=-1), event("x < 0", x=1), event("time > 1", x=1)]
    assert outcome(ode({"x": 0}, events), [2]) == Status.ENDLESS_EVENTS


def test_growth_and_events_dilute_a_concentration():
    more = {"rates": formulas({"cell": "cell"}), "events": [event("time >= 1", cell="2 * cell")]}
    model = network({"a": 6}, [("a * cell", {"a": -1})], size=1e-15, **more)
    expected = [6 * math.exp(-1), 3 * math.exp(-4)]
    np.testing.assert_allclose(solved(model, ["a"], [0.5, 2])[:, 0], expected, rtol=1e-5)
