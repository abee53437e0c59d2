"""The neural methods against published reference posteriors."""

import numpy as np
import pytest
from two_moons import SQUARE, two_moons

import posterity as po


@pytest.mark.suite
@pytest.mark.parametrize(
    ("method", "most"),
    [("npe", 0.65), ("snpe", 0.65), ("nle", 0.65), ("snle", 0.65), ("nre", 0.75)],
)
def test_two_moons(suites, method, most):
    def read(name):
        return np.loadtxt(suites / "sbibm" / "two_moons" / "3" / name, delimiter=",", skiprows=1)

    problem = po.Problem(SQUARE, two_moons, read("observation.csv"), batched=True)
    theta = po.infer(problem, method, simulations=10_000, workers=1).sample(4000)
    assert np.mean(theta.sum(axis=1) > 0) == pytest.approx(0.5, abs=0.1)
    assert po.checks.c2st(read("reference_posterior_samples.csv.bz2"), theta, folds=1) <= most


@pytest.mark.suite
def test_snpe_finds_a_published_posterior_without_its_likelihood(suites):
    name = "Boehm_JProteomeRes2014"
    folder = suites / "petab-benchmark" / name
    problem = po.load(folder / f"{name}.yaml")
    posterior = po.infer(problem, "snpe", workers=1)
    reference = np.loadtxt(folder / "reference_posterior.tsv", skiprows=1)
    on_scale = map(problem.prior.to_scale, (reference, posterior.sample(4000)))
    assert posterior.run["counts"]["likelihoods"] == 0
    assert po.checks.c2st(*on_scale, folds=2) <= 0.65
