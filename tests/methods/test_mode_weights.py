"""The check of separate modes' weights, on a closed form and with no network.

x is |θ| and a faint sign of θ₀, plus noise. So θ₀ > 0 fits the observation worse by the factor
`ODDS`, which ABC's tolerance alone would blur.
"""

import dataclasses

import numpy as np
import pytest

import posterity as po
from posterity.methods import Context
from posterity.methods.sequential import mode_weights
from posterity.methods.sequential.rounds import Batch
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.mixture import StudentMixture
from posterity.results import Fit, Pool
from posterity.simulation import Runner
from posterity.simulation.datasets import Datasets

NOISE, SIGN = 0.05, 0.07
ODDS = np.exp(-((SIGN / NOISE) ** 2) / 2)
PRIOR = po.Prior({name: po.priors.Normal(0, 1) for name in "ab"})
CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
RIGHT = np.array([1, 1, ODDS, ODDS])


def mean(theta):
    return np.hstack([np.abs(theta), SIGN * (theta[:, :1] > 0)])


def simulator(theta, rng):
    return mean(theta) + NOISE * rng.standard_normal((len(theta), 3))


def log_likelihood(theta, x):
    return -np.square((x - mean(theta)) / NOISE).sum(axis=1) / 2


def findings(weights, simulations=20_000, replicates=False, sign=0):
    """For a posterior with these weights, after a proposal whose modes differ in width."""
    observed, rng = [1, 1, sign], np.random.default_rng(0)
    observed = [observed] * 3 if replicates else observed
    problem = po.Problem(PRIOR, simulator, observed, batched=True, replicates=replicates)
    context = Context(Runner(problem, workers=1))
    factors = np.multiply.outer([0.08, 0.1, 0.12, 0.16], np.eye(2))
    proposal = TemperedProposal(PRIOR, StudentMixture(np.full(4, 0.25), 1.0 * CORNERS, factors), 0)
    pairs = Datasets(context.runner, single=True).draw(proposal, simulations, rng)
    theta = rng.normal(
        np.repeat(CORNERS, np.ceil(4000 * weights / weights.sum()).astype(int), 0), NOISE
    )
    fit, batch = Fit(Pool(theta)), Batch(proposal, pairs)
    return mode_weights.of_likelihood(fit, log_likelihood, batch, context).findings


def test_right_weights_pass():
    assert [each.status for each in findings(RIGHT)] == ["passed"]


@pytest.mark.parametrize("factors", [[0.5, 1, 1, 1], [1, 1, 2, 1], [1, 1, 1, 0.4]])
def test_one_wrong_weight_is_found(factors):
    (finding,) = findings(RIGHT * factors)
    assert finding.status == "doubtful"
    assert np.ptp(np.log(finding.values["ratios"])) == pytest.approx(
        np.ptp(np.log(factors)), abs=0.3
    )


@pytest.mark.parametrize("options", [{"simulations": 200}, {"replicates": True}])
def test_weights_that_cannot_be_borne_out_do_not_pass(options):
    assert [each.status for each in findings(RIGHT, **options)] == ["doubtful"]


def test_light_modes_are_resolved_by_regressing_more_cases(monkeypatch):
    sign = -0.04
    odds = ODDS * np.exp(sign * SIGN / NOISE**2)
    right = np.array([1, 1, odds, odds])
    assert findings(right, 60_000, sign=sign)[0].status == "passed"
    assert findings(right * [1, 1, 1.7, 1.7], 60_000, sign=sign)[0].status == "doubtful"
    fewer = dataclasses.replace(mode_weights.SETTINGS, regressed=(400, 400))
    monkeypatch.setattr(mode_weights, "SETTINGS", fewer)
    assert findings(right, 60_000, sign=sign)[0].status == "doubtful"


def test_one_mode_has_no_finding():
    assert findings(np.array([1, 0, 0, 0])) == ()
