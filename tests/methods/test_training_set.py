"""Conflict with the prior and summed errors, for stated posteriors and with no network."""

from types import SimpleNamespace

import numpy as np
import pytest
from closed_forms import GaussianPosterior
from known_problems import gaussian

import posterity as po
from posterity.methods import Context
from posterity.methods.training_set import TrainingSet, with_training_checks
from posterity.results import Conditioned, Fit
from posterity.simulation import Runner
from posterity.simulation.datasets import Datasets


def normal(mean=0.0, sd=1.0):
    return po.Prior({"mu": po.priors.Normal(mean, sd)})


def simulated(problem, simulations, single=True):
    context = Context(Runner(problem, limit=simulations, workers=1))
    return Datasets(context.runner, single).from_prior(context.rng()).x, context


def doubts(problem, simulations, posterior=None, single=True):
    x, context = simulated(problem, simulations, single)
    fit = with_training_checks(Fit(posterior or normal()), x, context, single)
    return [finding.check for finding in fit.findings]


@pytest.mark.parametrize(
    ("rows", "single", "expected"),
    [(1, True, []), (10, True, []), (50, True, ["replicates"]), (50, False, [])],
)
def test_a_surrogate_is_doubted_when_replicates_outrun_its_simulations(rows, single, expected):
    assert doubts(gaussian(np.zeros(rows), replicates=True), 5000, single=single) == expected


@pytest.mark.parametrize(
    ("mean", "sd", "rows", "simulations", "doubted"),
    [
        (3.0, 0.7, 1, 10_000, True),
        (-3.0, 0.7, 1, 10_000, True),
        (3.0, 0.7, 1, 200_000, False),
        (3.0, 0.7, 9, 10_000, False),
        (5.0, 0.1, 1, 1000, False),
        (1.8, 0.7, 1, 1000, False),
    ],
)
def test_a_conflict_with_the_prior_is_doubted_if_too_few_simulations_reach_the_data(
    mean, sd, rows, simulations, doubted
):
    problem = gaussian(np.zeros(rows), replicates=True)
    assert doubts(problem, simulations, normal(mean, sd)) == ["conflict"] * doubted


@pytest.mark.parametrize(
    ("observed", "doubted"),
    [([4.5, 0.087], True), ([-4.5, 0.087], True), ([2.5, 0.088], False), ([np.nan, 0.087], False)],
)
def test_a_value_that_hardly_a_simulation_reaches_is_doubted_whatever_the_posterior(
    observed, doubted
):
    def simulator(theta, rng):
        return np.hstack([theta, np.full_like(theta, 0.087)])

    problem = po.Problem(normal(), simulator, observed, batched=True)
    assert doubts(problem, 10_000) == ["conflict"] * doubted


@pytest.mark.parametrize(("largest", "doubted"), [(3.0, False), (8.0, True)])
def test_one_far_replicate_of_a_set_is_doubted(largest, doubted):
    problem = gaussian([0.0, largest, -1.0], replicates=True)
    assert doubts(problem, 30_000, single=False) == ["conflict"] * doubted


def test_the_kept_extremes_count_as_all_the_simulations_would():
    x, context = simulated(gaussian(), 20_000)
    training_set, ordered = TrainingSet.of(x, context), np.sort(x[:, 0])
    # k of 20,000 reach the k-th largest, with the chance 2 (k + 1) / 20,001: 0.002 at k = 19.
    observed = ordered[[-1, -19, -20, -500, 18, 19], None]
    fits = training_set.checked([Fit(normal())] * 6, observed, normal(), 0)
    reaching = [[each.values["reaching"] for each in fit.findings] for fit in fits]
    assert reaching == [[1], [19], [], [], [19], []]


def test_screening_by_a_few_draws_misses_no_conflict():
    training_set = TrainingSet.of(*simulated(gaussian(), 3000))
    # The data stay among the simulations, so that the posterior alone decides.
    x = np.linspace(-3, 3, 61)[:, None]
    screened = [Conditioned(GaussianPosterior(shift=2), each) for each in x]
    unscreened = [SimpleNamespace(sample=each.sample) for each in screened]
    first, second = (
        [len(fit.findings) for fit in training_set.checked(list(map(Fit, way)), x, normal(), 0)]
        for way in (screened, unscreened)
    )
    assert first == second and set(first) == {0, 1}
