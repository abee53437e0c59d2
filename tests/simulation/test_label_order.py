"""Labels that the observation lacks still keep the values of all datasets in one order."""

import numpy as np
import pandas as pd
import pytest
from toy_problems import PRIOR, toy

import posterity as po

THETA = PRIOR.sample(300)
PAIRS = pd.DataFrame({"a": THETA[:, 0], "b": THETA[:, 1], "v": THETA[:, 1], "u": THETA[:, 0]})
QUICK = {"check_simulations": 0, "workers": 1}


def named(theta, rng):
    return pd.Series(rng.normal(theta, 0.1), ["u", "v"])


def ranked_rows(theta, rng):
    return pd.DataFrame({"mean": theta, "sd": 1.0}, ["u", "v"]).sort_values("mean")


@pytest.mark.parametrize(
    ("simulator", "observed"),
    [
        (lambda theta, rng: pd.Series(theta, ["u", "v"]).sort_values(), pd.Series([1.0, 2.0])),
        (ranked_rows, np.ones((2, 2))),
        (ranked_rows, pd.DataFrame({"mean": [1.0, 2.0], "sd": 1.0})),
    ],
)
def test_a_changing_order_is_refused_on_any_axis_without_labels(simulator, observed):
    with pytest.raises(po.InputError, match="labels in changing order"):
        toy(simulator, observed).simulate([[0.1, 0.2], [0.2, 0.1]], workers=1)


def test_labels_that_differ_each_time_are_not_held_to_an_order():
    problem = toy(lambda theta, rng: pd.Series(theta, rng.random(2)))
    assert np.array_equal(problem.simulate(THETA[:5], workers=1), THETA[:5])


@pytest.mark.slow
def test_an_estimator_matches_new_data_to_the_labels_of_its_file():
    trained = po.train(toy(None), simulations_from=PAIRS, missing=False, **QUICK)
    assert trained.as_data({"u": 1, "v": 2}).tolist() == [2, 1]


def test_an_estimator_matches_new_data_to_the_labels_of_its_simulator(tmp_path):
    trained = po.train(toy(named), simulations=200, missing=False, **QUICK)
    trained.save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("v,u\n0.2,0.9\n")
    assert po.load_estimator(tmp_path / "model").read(tmp_path / "new.csv")["new"].tolist() == [
        0.9,
        0.2,
    ]


def test_a_file_in_another_order_than_the_simulator_is_refused():
    with pytest.raises(po.InputError, match="the simulator's labels in another order"):
        po.infer(toy(named), "abc-rejection", simulations=400, simulations_from=PAIRS, **QUICK)
