"""Predictions for the groups of `from_model`, under their own doses and under new ones."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.cli import main
from posterity.inference.predict import Plan
from posterity.inference.prediction_bands import Bands
from posterity.petab.reactions.translation import instant_after
from posterity.priors import LogNormal, Varying

MODEL = """
compartment V := v * weight
species Central in V = 0
substanceOnly species Gut = 0
Gut -> Central; ka * Gut
Central -> ; k * Central * V
"""
OBSERVE = {"conc [mg/L]": po.noise.LogNormal("Central", sd=0.1)}
ROLES = {"group": "subject", "inputs": {"weight": "wt"}, "doses": {"Gut": "amount"}}
THETA = np.array([[1.5, 0.2, 0.8], [0.7, 0.1, 1.3]])
KA, K, V = THETA.T[:, :, None]
TIMES = np.arange(0.0, 40, 2)
TABLE = pd.DataFrame(
    [
        [1, 0, 2.0, 100, None],
        [1, 3, 2.0, None, 20],
        [1, 12, 2.0, 50, None],
        [1, 20, 2.0, None, 10],
        [2, 1, 4.0, 80, None],
        [2, 5, 4.0, None, 9],
    ],
    columns=["subject", "time", "wt", "amount", "conc [mg/L]"],
)


def oral(doses, weight, k=K):
    """Bateman's function, summed over the doses."""
    since = [np.maximum(TIMES - time, 0) for time in doses]
    shapes = (KA / (KA - k) * (np.exp(-k * t) - np.exp(-KA * t)) for t in since)
    return sum(amount * each for amount, each in zip(doses.values(), shapes, strict=True)) / (
        V * weight
    )


def agree(found, expected):
    np.testing.assert_allclose(found, expected, 1e-6, 1e-9)


@pytest.fixture(scope="module")
def problem():
    priors = dict.fromkeys(("ka", "k", "v"), LogNormal(0, 1))
    return po.from_model(MODEL, TABLE, priors, OBSERVE, **ROLES)


def level(problem, changes, base=None):
    found = po.predict(problem, THETA, TIMES, "conc [mg/L]", {"new": changes}, base)
    return found.values[:, 0, 0]


def test_a_group_keeps_its_inputs_and_doses(problem):
    found = po.predict(problem, THETA, TIMES).sel(output="conc [mg/L]")
    agree(found.sel(condition="1"), oral({0: 100, 12: 50}, 2))
    agree(level(problem, {"k": "k / 2", "weight": "weight + 1"}, 2), oral({1: 80}, 5, K / 2))
    agree(level(problem, {"weight": 3}, "1"), oral({0: 100, 12: 50}, 3))


def test_a_schedule_replaces_the_groups_own_doses(problem):
    schedule = {0: 10, 8: 20, 16: 30}
    for base, weight in ((1, 2), (2, 4)):
        agree(level(problem, {"doses": {"Gut": schedule}}, base), oral(schedule, weight))
    assert not level(problem, {"doses": {}}, 1).any()


def test_a_new_subject_needs_no_base_and_its_doses_are_amounts(problem):
    doses = {"Central": pd.Series({0: "5 * weight", 10: 7}), "Gut": {4: 30}}
    injected = 5 * np.exp(-K * TIMES) + 7 / 3 * np.exp(-K * (TIMES - 10)) * (TIMES >= 10)
    agree(level(problem, {"weight": 3, "doses": doses}), injected / V + oral({4: 30}, 3))
    with pytest.raises(po.InputError, match="base: 1, 2"):
        level(problem, {"doses": doses})


def test_an_estimated_initial_value_and_a_column_named_as_its_species():
    table = pd.DataFrame({"time": [0, 1], "A": [None, 1.0], "B0": 3.0, "given": [2, None]})
    problem = po.from_model(
        "A -> ; k * A \n B -> ; k * B \n total = A",
        table,
        {"A": LogNormal(0, 1), "k": LogNormal(0, 1)},
        {"A": po.noise.Normal("10 * A", sd=1)},
        inputs={"B": "B0"},
        doses={"B": "given"},
    )
    changes = {
        "old": {},
        "new": {"A": "2 * A", "doses": {"B": {0: 1}}},
        "more": {"doses": {"A": {0: 4}}},
    }
    found = po.predict(problem, [5, 1], 1, ["A_observed", "A", "B", "total * exp(-1)"], changes)
    expected = [[50, 5, 5, 5], [100, 10, 4, 10], [90, 9, 3, 5]]
    agree(found.values[0, :, :, 0], np.multiply(expected, np.exp(-1)))
    assert list(po.predict(problem, [5, 1]).output) == ["A_observed", "A", "B"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"doses": {"Gut": 100}}, "doses: give each species its amounts by time"),
        ({"doses": {"gut": {0: 1}}}, "'gut' is neither .*'Gut'"),
        ({"doses": {"Gut": {np.nan: 1}}}, "nan is not a time"),
        ({"doses": {"Gut": {-2: 1}}}, "the experiment starts at 0"),
        ({"doses": {"Gut": {0: -1}}}, "'Gut' at 0: it is negative"),
        ({"doses": {"Gut": {0: 1}}, "Gut": 3}, "both set and dosed"),
        ({"V": 3}, "the model computes 'V'"),
    ],
)
def test_a_bad_schedule_is_named(problem, changes, message):
    with pytest.raises(po.InputError, match=message):
        level(problem, changes, 1)


def test_bands_that_are_solved_in_parts_keep_each_groups_own_values(monkeypatch):
    priors = {"ka": 1.5, "v": 0.8, "k": Varying(LogNormal(0, 1), sd=LogNormal(0, 1), scale="log")}
    population = po.from_model(MODEL, TABLE, priors, OBSERVE, **ROLES)
    assert population.prior.names == ("k", "k_sd", "k[1]", "k[2]")
    monkeypatch.setattr("posterity.inference.prediction_bands._VALUES_AT_ONCE", 1)
    plan = Plan.of(population, TIMES, "Central", None, None, False)
    bands, _ = Bands.solved(plan, np.array([[0.3, 1, 0.2, 0.6]]), np.random.default_rng(0), 1)
    agree(bands.values[:, 0, :, 0], [oral({0: 100, 12: 50}, 2)[0], oral({1: 80}, 4, 0.6)[0]])


@pytest.mark.slow
def test_the_command_takes_a_schedule(problem, tmp_path):
    quick = {"simulations": 1000, "check_simulations": 0, "workers": 1}
    po.infer(problem, "abc-rejection", out=tmp_path / "results", **quick)
    flags = ["--base=2", "--dose", "Gut=10@0:8:2", "--dose=Gut=5@0", "--set=ka=0", "--output=Gut"]
    assert (
        main(["predict", str(tmp_path / "results"), *flags, "--times=0,9", f"--out={tmp_path}"])
        == 0
    )
    agree(pd.read_csv(tmp_path / "predictions.tsv", sep="\t")["median"][2:], [15, 25])


def test_an_instant_after_a_negative_start_is_later():
    assert -5 < instant_after(-5.0, [-5.0]) < -4.999
