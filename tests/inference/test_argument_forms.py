"""The forms in which users try to pass methods, estimators and simulations."""

import numpy as np
import pandas as pd
import pytest
from known_problems import gaussian
from toy_problems import PRIOR, toy

import posterity as po
from posterity.estimators import Training
from posterity.inference.precomputed import Precomputed
from posterity.inference.setup import choose_method
from posterity.methods.auto import learns_likelihood
from posterity.simulation.data_files import read_simulations

LINEAR = po.Estimator("gaussian", "linear", training=Training(max_steps=20))
THETA = PRIOR.sample(300)
X = THETA + np.random.default_rng(0).standard_normal(THETA.shape)
FRAME = pd.DataFrame({"z": X[:, 1], "b": THETA[:, 1], "a": THETA[:, 0], "y": X[:, 0]})


def test_the_default_method_fits_the_estimator_even_beside_a_likelihood():
    problem = gaussian(log_likelihood=lambda theta: -0.5 * (theta[:, 0] - 1) ** 2)
    posterior = po.infer(
        problem, estimator=LINEAR, simulations=4000, check_simulations=0, workers=1
    )
    draws = posterior.sample(4000)
    assert (posterior.method, posterior.run["counts"]["simulations"]) == ("snpe", 4000)
    assert np.allclose([draws.mean(), draws.std()], [0.5, 0.5**0.5], atol=0.08)


def test_with_replicates_the_estimator_learns_what_it_is_made_for():
    problem = gaussian([0.5, 1.5], replicates=True)
    assert learns_likelihood(problem, LINEAR)
    assert not learns_likelihood(problem, po.Estimator(mapping="set"))
    assert not learns_likelihood(gaussian(), LINEAR)


def test_a_method_may_be_a_class_or_an_estimator_and_that_a_density():
    assert choose_method(po.methods.Npe) == po.methods.Npe()
    assert choose_method(LINEAR, default="npe") == po.methods.Npe(LINEAR)
    assert choose_method("auto", "mixture").estimator == po.Estimator("mixture")
    with pytest.raises(po.InputError, match="method must be a name"):
        choose_method(["npe"])


@pytest.mark.parametrize(
    "source",
    [
        (THETA, X),
        [THETA.tolist(), X.tolist()],
        {"x": X, "theta": THETA},
        (FRAME[["b", "a"]], FRAME[["z", "y"]]),
        (FRAME[["b", "a"]].rename_axis("run")[::-1], FRAME[["z", "y"]].rename_axis("run")),
        FRAME,
        FRAME.to_dict("list"),
    ],
)
def test_simulations_may_come_from_memory(source):
    theta, x = read_simulations(source, toy(data_names=["y", "z"]))
    assert np.array_equal(theta, THETA) and np.array_equal(x, X)
    assert not np.shares_memory(x, X)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X, "must be a file, the pair"),
        ((THETA, X[1:]), "theta has 300 rows"),
        ((X, THETA), "which the prior cannot give"),
        ((THETA, FRAME[["y", "a"]]), "lacks 'z'"),
    ],
)
def test_simulations_from_memory_are_held_to_the_problem(source, message):
    with pytest.raises(po.InputError, match=f"simulations_from.*{message}"):
        read_simulations(source, toy(data_names=["y", "z"]))


def test_pairs_and_an_estimator_need_no_simulator():
    theta = gaussian().prior.sample(4000)
    pairs = theta[:, 0], gaussian().simulate(theta, workers=1)[:, 0]
    problem = po.Problem(gaussian().prior, None, [1.0])
    posterior = po.infer(problem, estimator=LINEAR, simulations_from=pairs, check_simulations=0)
    draws = posterior.sample(4000)
    assert np.allclose([draws.mean(), draws.std()], [0.5, 0.5**0.5], atol=0.05)
    repeated = po.Problem(gaussian().prior, None, [1.0, 2.0], replicates=True)
    given = Precomputed.read(pairs, repeated, 0, None)
    assert given.method_for(choose_method("auto"), repeated, None).name == "nle"
