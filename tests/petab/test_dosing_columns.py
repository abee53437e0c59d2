"""NONMEM's additional doses and infusions, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from petab_files import DECAY

import posterity as po
from posterity.petab import unbundle

K, RATE = {"k": po.priors.Uniform(0, 2)}, 0.3
MODELS = {
    "a reaction": "x -> ; k * x",
    "a concentration": "compartment V = 4; species x in V; x -> ; V * k * x; size = 4",
    "an equation": "x' = -k * x",
    "an equation of a concentration": "compartment V = 4; species x in V; x' = -k * x; size = 4",
    "an event": "x -> ; k * x; z = 0; at (time > 1): z = 1",
}


def problem_of(doses, times, model=MODELS["a reaction"], **options):
    """The dosing rows come first, and then a row for each measurement."""
    table = pd.concat([pd.DataFrame(doses), pd.DataFrame({"time": times, "y": 1.0})])
    observe = {"y": po.noise.Normal("size * x" if "size =" in model else "x", sd=1)}
    return po.from_model(model, table, K, observe, doses={"x": "amt"}, **options)


def after_boluses(times, doses):
    """A measurement at the time of a dose comes before it."""
    since = np.subtract.outer(times, list(doses))
    return np.where(since > 1e-9, np.exp(-RATE * since), 0) @ list(doses.values())


def after_infusions(times, infusions):
    start, end, rate = np.transpose(infusions)
    since_start, since_end = (np.maximum(np.subtract.outer(times, t), 0) for t in (start, end))
    return (np.exp(-RATE * since_end) - np.exp(-RATE * since_start)) @ rate / RATE


@pytest.mark.parametrize("interval", [12, 0.1, 1 / 3])
def test_additional_doses_follow_the_measurements_of_their_time(interval):
    times = [round(n * interval, 15) for n in (0.5, 1, 3, 3.5, 4, 5)]
    problem = problem_of({"time": [0], "amt": 10, "ADDL": 3, "II": interval}, times)
    expected = after_boluses(times, dict.fromkeys(interval * np.arange(4), 10))
    assert problem.predict([RATE]) == pytest.approx(expected, rel=1e-4)


def test_each_subject_has_its_own_schedules():
    table = {
        "id": [1, 1, 1, 2, 2, 2],
        "time": [0, 1, 5, 2, 3, 9],
        "amt": [10, 4, 0, 7, 0, 0],
        "addl": [2, 1, 0, 0, 0, 0],
        "ii": [2, 1, 0, 24, 0, 0],
        "y": [None, None, 1, None, 1, 1],
    }
    observe = {"y": po.noise.Normal("x", sd=1)}
    problem = po.from_model("x -> ; k * x", table, K, observe, group="id", doses={"x": "amt"})
    first = after_boluses([5], {0: 10, 1: 4, 2: 14, 4: 10})
    expected = [*first, *after_boluses([3, 9], {2: 7})]
    assert problem.predict([RATE]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_infusions_that_overlap_repeat_and_join_a_bolus(model, tmp_path):
    doses = {
        "time": [0, 1, 8],
        "amt": [6, 0.3, 5],
        "RATE": [3, None, 0],
        "DUR": [2, 3, None],
        "ADDL": [1, 0, 0],
        "II": [6, 0, 0],
    }
    times = np.array([0, 0.5, 2, 3, 6, 7, 8, 12])
    expected = after_infusions(times, [(0, 2, 3), (1, 4, 0.1), (6, 8, 3)])
    expected += after_boluses(times + 1e-8, {8: 5})
    problem = problem_of(doses, times, MODELS[model])
    for each in (problem, po.load(problem.to_petab(tmp_path)), unbundle(problem.bundle())):
        assert each.predict([RATE]) == pytest.approx(expected, rel=1e-4, abs=1e-8)


def test_the_end_of_an_infusion_does_not_move_a_bolus_before_a_trough():
    table = {
        "time": [0, 2, 2, 2],
        "amt": [6, 0, 5, 0],
        "TINF": [2, 0, 0, 0],
        "y": [None, 1, None, 1],
    }
    observe = {"y": po.noise.Normal("x", sd=1)}
    problem = po.from_model("x -> ; k * x", table, K, observe, doses={"x": "amt"})
    expected = after_infusions([2, 2], [(0, 2, 3)]) + np.array([0, 5])
    assert problem.predict([RATE]) == pytest.approx(expected, rel=1e-4)


def test_an_infusion_into_a_model_in_sbml_and_its_gradient():
    problem = problem_of({"time": [1], "amt": 6, "rate": 2}, [2, 5], DECAY)
    without = problem_of({"time": [9], "amt": 6}, [2, 5], DECAY)
    found = problem.predict([RATE]) - without.predict([RATE])
    assert found == pytest.approx(after_infusions([2, 5], [(1, 4, 2)]), rel=1e-4)
    low, high = problem.log_likelihood([[RATE - 1e-3], [RATE + 1e-3]])
    assert problem.gradient([RATE]) == pytest.approx((high - low) / 2e-3, rel=1e-3)


def test_predictions_replace_infusions_and_may_give_new_ones():
    doses = {"time": [0, 1], "amt": [0.3, 0.7], "RATE": [0.1, 0.2]}
    conditions = {
        "old": {},
        "bolus": {"doses": {"x": {1: 5}}},
        "new": {"doses": {"x_infusion": {1: 2, 3: -2}}},
    }
    problem, times = problem_of(doses, [2]), [2, 6]
    found = po.predict(problem, [RATE], times=times, outputs="x", conditions=conditions)
    expected = [
        after_infusions(times, [(0, 3, 0.1), (1, 4.5, 0.2)]),
        after_boluses(times, {1: 5}),
        after_infusions(times, [(1, 3, 2)]),
    ]
    np.testing.assert_allclose(found.values[0, :, 0], expected, rtol=1e-5)
    assert po.predict(problem, [RATE], times=[6], outputs="x_infusion").item() == 0


def test_a_new_table_must_have_the_same_infusions(tmp_path):
    problem = problem_of({"time": [0], "amt": 6, "RATE": 2, "ADDL": 1, "II": 4}, [1, 5])
    path = tmp_path / "new.csv"
    path.write_text("time,amt,DUR,y\n0,6,3,\n4,6,3,\n5,,,7\n")
    np.testing.assert_array_equal(problem.read_observations(path)["new"], [np.nan, 7])
    path.write_text("time,amt,y\n0,6,\n4,6,\n5,,7\n")
    with pytest.raises(po.InputError, match="other doses or inputs"):
        problem.read_observations(path)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"ADDL": 2}, "column 'ADDL': additional doses need a positive interval"),
        ({"ADDL": 2, "II": -1}, "need a positive interval"),
        ({"ADDL": 1.5, "II": 1}, "must be whole and positive, not 1.5"),
        ({"ADDL": -1, "II": 1}, "must be whole and positive, not -1"),
        ({"ADDL": 1e12, "II": 1}, "more doses than the limit"),
        ({"ADDL": 2, "II": "12:00"}, "column 'II': '12:00' is not a number"),
        ({"ADDL": 2, "II": 1, "time": [None]}, "the dose in this row has no time"),
        ({"RATE": -2}, "column 'RATE': -2 asks for an estimated rate or duration"),
        ({"DUR": -1}, "column 'DUR': an infusion of 6 with the DUR -1 is not possible"),
        ({"RATE": 2, "DUR": 1}, "1 differs from the amount over the rate, 3"),
        ({"RATE": 1e15}, "too short to simulate"),
        ({"SS": 1, "II": 12}, "column 'SS': '1' marks dosing at steady state"),
        ({"SS": 1, "RATE": 2, "amt": 0}, "dosing at steady state"),
        ({"time": [0, 1], "EVID": [1, 0]}, "row 1, column 'EVID': 0 marks a row without a dose"),
    ],
)
def test_a_dose_that_cannot_be_followed_is_named(cells, message):
    with pytest.raises(po.InputError, match=message):
        problem_of({"time": [1], "amt": 6} | cells, [2])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("$x -> z; k * x", "'x' cannot be infused"),
        ("x -> ; k * x * x_infusion; x_infusion = 1", "rename 'x_infusion'"),
    ],
)
def test_a_model_that_cannot_take_an_infusion_is_refused(model, message):
    with pytest.raises(po.InputError, match=message):
        problem_of({"time": [1], "amt": 6, "RATE": 2}, [2], model)
