import bz2

import numpy as np
import pytest
from trained_models import model_of
from two_moons import SQUARE, two_moons

import posterity as po
from posterity.methods import method_class


@pytest.mark.suite
@pytest.mark.parametrize(
    ("method", "most"), [("nqe", 0.65), ("transport", 0.75), ("flexcode", 0.75)]
)
def test_two_moons(suites, method, most):
    problem = po.Problem(SQUARE, two_moons, [0.0, 0.0], batched=True)
    model, accuracies = model_of(method_class(method)(), problem, 10_000), []
    for folder in (suites / "sbibm" / "two_moons" / number for number in "123"):
        draws = model.sample(
            np.loadtxt(folder / "observation.csv", delimiter=",", skiprows=1), 2000
        )
        with bz2.open(folder / "reference_posterior_samples.csv.bz2", "rt") as file:
            reference = np.loadtxt(file, delimiter=",", skiprows=1)
        assert np.mean(draws.sum(axis=1) > 0) == pytest.approx(0.5, abs=0.15)
        accuracies.append(po.checks.c2st(reference, draws, folds=2))
    assert np.mean(accuracies) <= most
