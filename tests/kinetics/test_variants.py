"""States that stay at zero in some experiments are left out of those, and change no result."""

import math

import numpy as np
import pytest
from kinetic_models import NO_INPUTS, event, formula, ode, time_course

from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.lowering import variants
from posterity.kinetics.solver import Solver
from posterity.kinetics.status import Status

INPUTS = np.array([[0.7, 1.3], [1.1, 0.4], [2.0, 0.9]])
LENGTH = 12


def two_pathways():
    """Each ligand feeds a chain of its own, after a shared rest, and both chains drain x."""
    rates = {"x": f"k - x * (1 + a{LENGTH - 1} + b{LENGTH - 1})"}
    for chain in "ab":
        sources = [f"{chain} * x", *(f"{chain}{k}" for k in range(LENGTH - 1))]
        rates |= {f"{chain}{k}": f"{source} - r * {chain}{k}" for k, source in enumerate(sources)}
    model = ode(dict.fromkeys([*rates, "a", "b"], 0) | {"k": 1, "r": 1}, **rates)
    experiments = [
        Experiment(
            [Period(-math.inf), Period(0.0, {name: dose}), Period(6.0, {"b0": formula(late)})]
        )
        for name, late in (("a", "b0"), ("b", "b0 + r"))
        for dose in np.linspace(0.5, 3, 8).tolist()
    ]
    readings = [Reading(k, time, 0) for k in range(len(experiments)) for time in (3.0, 12.0)]
    output = Output(["x", "a3", formula("a3 + b3")])
    return Solver.build(model, Design("kr", experiments, [output], readings))


def test_values_and_derivatives_are_those_of_the_whole_model(monkeypatch):
    reduced = two_pathways()
    monkeypatch.setattr(variants, "_MOST_PATTERNS", 0)
    whole = two_pathways()
    assert (reduced.n_states, whole.n_states) == (1 + LENGTH, 1 + 2 * LENGTH)
    for call in (
        lambda solver: Solver.from_arrays(solver.to_arrays()).run(INPUTS)[0],
        lambda solver: solver.sensitivities(INPUTS)[2],
        lambda solver: solver.gradient(INPUTS, np.cos)[2],
    ):
        expected = call(whole)
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(call(reduced), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("events", "periods"),
    [([event("time > 1", x=2)], None), ([], [Period(0.0), Period(1.0, {"x": 2})])],
    ids=["event", "condition"],
)
def test_a_state_at_zero_can_still_be_given_a_value(events, periods):
    solver = time_course(ode({"x": 0, "y": 0}, events, x="-x", y="x"), "y", [3], "", periods)
    assert solver.run(NO_INPUTS)[0].item() == pytest.approx(2 - 2 * math.exp(-2), rel=1e-5)


def test_zero_over_zero_is_not_taken_for_zero():
    solver = time_course(ode({"x": 0, "y": 0}, x="-x / (x + y)", y="-y"), "x", [1])
    assert solver.run(NO_INPUTS)[1][0] == Status.NOT_FINITE
