import dataclasses
import math

import numpy as np
import pytest
from kinetic_models import NO_INPUTS, formula, formulas, network, ode, solved

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.solver import Solver

TURNOVER = ode({"x": "2 * s", "s": 1, "k": 1, "gain": 1}, x="s - k * x")
PLAIN = Design([], [Experiment([Period(0.0)])], [Output(["x"])], [Reading(0, 1.0, 0)])


def test_first_changes_come_before_initial_assignments():
    assert solved(TURNOVER, ["x"], [-3], [Period(-3.0, {"s": 4})])[0, 0] == 8


def test_later_changes_use_the_old_state_and_a_reading_sees_the_new():
    periods = [Period(0.0, {"k": 0}), Period(2.0, {"x": "s", "s": formula("x + time")})]
    values = solved(TURNOVER, ["x", "s"], [1, 2, 3], periods)
    np.testing.assert_allclose(values, [[3, 1], [1, 6], [7, 6]])


def test_resizing_between_periods_keeps_a_concentration():
    model = network({"a": 6}, [("1", {"a": 1})])
    values = solved(model, ["a"], [1, 2], [Period(0.0), Period(1.0, {"cell": 4})])
    np.testing.assert_allclose(values[:, 0], [7, 7.25])


def test_experiments_share_what_starts_alike():
    def after_rest(**changes):
        return Experiment([Period(-math.inf, {"s": "rest"}), Period(0.0, changes)])

    experiments = [after_rest(s=0), after_rest(s=0, gain=3), after_rest(s=0, k=2)]
    output = Output([formula("gain * x + offset")], ["offset"])
    readings = [Reading(0, 1.0, 0, [0.5]), Reading(1, 2.0, 0, ["b"]), Reading(2, 1.0, 0, ["k"])]
    solver = Solver.build(TURNOVER, Design(["b", "rest"], experiments, [output], readings))
    assert len(solver.to_arrays()["Schedule.starts"]) == 3
    expected = [5 / math.e + 0.5, 15 / math.e**2 + 7, 5 / math.e**2 + 2]
    np.testing.assert_allclose(solver.run([[7, 5]])[0].ravel(), expected, rtol=1e-6)


def test_states_that_nothing_reads_are_left_out():
    assert Solver.build(ode({"x": 1, "y": 0}, x="-x", y="x"), PLAIN).n_states == 1


def test_a_placeholder_hides_a_symbol_and_no_name_is_special():
    model = dataclasses.replace(TURNOVER, initial=TURNOVER.initial | formulas({"time": 7, "pi": 3}))
    output = Output(["time", "pi", "k"], ["k"])
    design = dataclasses.replace(PLAIN, outputs=[output], readings=[Reading(0, 1.0, 0, [9])])
    assert Solver.build(model, design).run(NO_INPUTS)[0].ravel().tolist() == [7, 3, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outputs": [Output(["z"])]}, "observable uses the unknown symbol 'z'"),
        ({"experiments": [Experiment([Period(0.0, {"z": 1})])]}, "sets 'z'"),
        ({"experiments": [Experiment([Period(0.0, {"k": "z"})])]}, "unknown symbol 'z'"),
        ({"experiments": [Experiment([Period(0.0, {"s": "x"})])]}, "'x'.*circle"),
        ({"experiments": [Experiment([Period(0.0), Period(0.0)])]}, "in order"),
        ({"readings": [Reading(0, -1.0, 0)]}, "before its experiment"),
        ({"readings": [Reading(0, math.nan, 0)]}, "before its experiment"),
        ({"readings": [Reading(0, 1.0, 0, [2.0])]}, "each placeholder"),
        ({"inputs": ["k"], "constants": {"k": 1}}, "'k' is given a value twice"),
        ({"constants": {"k": math.nan}}, "'k' has no value"),
    ],
)
def test_a_bad_design_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Solver.build(TURNOVER, dataclasses.replace(PLAIN, **change))


def test_a_state_cannot_fill_a_placeholder():
    change = {"outputs": [Output(["p"], ["p"])], "readings": [Reading(0, 1.0, 0, ["x"])]}
    with pytest.raises(UnsupportedError, match="'x' changes in time"):
        Solver.build(TURNOVER, dataclasses.replace(PLAIN, **change))


@pytest.mark.parametrize(
    "arguments",
    [
        {"rtol": 0},
        {"atol": 0},
        {"atol": math.nan},
        {"threads": 0},
        {"max_steps": 0},
        {"inputs": [[1]]},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Solver.build(TURNOVER, PLAIN).run(**{"inputs": NO_INPUTS} | arguments)
