"""A simulator of whole sets is used only if its rows are independent and alike."""

import numpy as np
import pandas as pd
import pytest
from closed_forms import GaussianPosterior
from toy_problems import PRIOR, Counting, toy

import posterity as po
from posterity.methods import Method
from posterity.results import Conditioned, Fit
from posterity.simulation.independence import dependence


def found(simulator, observed, budget=2000, **options):
    problem = toy(simulator, observed, replicates=True, **options)
    return dependence(problem, PRIOR, 0, budget, workers=1)


def chain(theta, rng):
    x = rng.standard_normal(12)
    for at in range(1, 12):
        x[at] = (2 * theta[0] - 1) * x[at - 1] + np.sqrt(1 - (2 * theta[0] - 1) ** 2) * x[at]
    return x


DEPENDENT = {
    "sorted": (lambda t, rng: np.sort(rng.exponential(t[0], 12)), "their place"),
    "drifting either way": (
        lambda t, rng: rng.normal(t[1] * np.linspace(-1, 1, 12)),
        "their place",
    ),
    "growing noisier": (lambda t, rng: rng.normal(0, np.linspace(1, 4, 12)), "their place"),
    "sharing a level": (lambda t, rng: rng.normal(rng.normal(t[1], 0.5), 1, 12), "vary together"),
    "sharing a spread": (lambda t, rng: rng.normal(0, rng.lognormal(), 12), "vary together"),
    "sharing a rate": (lambda t, rng: rng.random(12) < rng.beta(2, 2), "vary together"),
    "with a fixed total": (lambda t, rng: rng.multinomial(40, [1 / 12] * 12), "balance"),
    "autoregressive": (chain, "whole set"),
}


@pytest.mark.parametrize("kind", DEPENDENT)
def test_dependent_rows_are_found(kind):
    simulator, words = DEPENDENT[kind]
    assert words in found(simulator, np.zeros(12))


def test_a_weak_effect_is_found_where_many_rows_make_it_matter():
    def simulator(theta, rng):
        return (
            theta[:, 1:] + rng.normal(0, 0.05, (len(theta), 1)) + rng.normal(size=(len(theta), 640))
        )

    assert "vary together" in found(simulator, np.zeros(640), batched=True)


@pytest.mark.parametrize(
    "simulator",
    [
        lambda t, rng: t[1] + rng.standard_cauchy(12),
        lambda t, rng: rng.random(12) < t[0] ** 6,
        lambda t, rng: np.full(12, t[0]),
        lambda t, rng: np.where(rng.random(12) < 0.3, np.nan, rng.normal(size=12)),
        lambda t, rng: rng.normal(size=12) if rng.random() < 0.5 else None,
    ],
)
def test_independent_rows_are_accepted(simulator):
    assert found(simulator, np.zeros(12)) is None


def test_a_column_that_the_summary_drops_does_not_count():
    def simulator(theta, rng):
        return pd.DataFrame({"rt": rng.exponential(theta[0], 6), "trial": range(6)})

    observed = pd.DataFrame({"trial": range(6), "rt": 1.0})
    assert "their place" in found(simulator, observed, 0)
    assert found(simulator, observed, 0, summary=lambda row: row[1]) is None


def test_a_simulator_of_single_rows_costs_one_call():
    simulator = Counting()
    assert found(simulator, np.zeros((12, 2))) is None
    assert simulator.rows == 1


@pytest.mark.parametrize("run", [po.infer, po.train])
def test_a_run_is_refused_before_it_starts(run):
    problem = toy(DEPENDENT["sorted"][0], np.linspace(0.1, 1, 12), replicates=True)
    with pytest.raises(po.InputError, match=r"replicates=True does not hold.*return just one"):
        run(problem, simulations=1000)


def test_dependence_near_the_posterior_alone_fails_the_run():
    class Known(Method):
        name = "known"

        def run(self, context):
            return Fit(Conditioned(GaussianPosterior(), context.problem.x_observed))

    def simulator(theta, rng):
        return rng.normal(theta + rng.normal() * (theta > 2.3), 1, 40)

    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, simulator, np.linspace(2, 4, 40), replicates=True)
    verdict = po.infer(problem, Known(), simulations=1000, check_simulations=0, workers=1).verdict
    assert verdict.status == "failed" and "vary together" in verdict.reasons[0]
