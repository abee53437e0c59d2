import numpy as np
import pytest
from known_problems import failing, gaussian
from scipy import stats
from trained_models import model_of, reloaded

import posterity as po
from posterity.estimators import Training
from posterity.methods import Context, Jana
from posterity.methods.jana.networks import kernel, mmd_to_normal
from posterity.simulation import Runner


@pytest.fixture(scope="module")
def model():
    return model_of(Jana(), gaussian(), 10_000)


def test_the_evidence_is_the_closed_form_at_every_parameter(model):
    np.testing.assert_allclose(
        model.log_evidence_at([[-0.3], [0.5], [1.3]], [1.0]), -1.5155, atol=0.1
    )
    for x in (-2.0, 0.0, 1.0):
        value, error = model.log_evidence([x])
        assert value == pytest.approx(stats.norm.logpdf(x, 0, np.sqrt(2)), abs=0.1)
        assert 0 < error < 0.15


def test_the_fit_carries_the_evidence_and_both_calibrations(model):
    fit = Jana().condition(model, np.array([1.0]), 0)
    assert fit.log_evidence == pytest.approx(-1.5155, abs=0.1)
    assert 1 - fit.distribution.sample(4000).var() == pytest.approx(0.5, abs=0.05)
    found = {each.check: each.status for each in fit.findings}
    assert found == {"emulator": "passed", "joint-calibration": "passed"}


def test_the_predictive_density_is_the_closed_form(model):
    new = np.array([-1.0, 0.5, 2.0])
    exact = stats.norm.logpdf(new, 0.5, np.sqrt(1.5))
    np.testing.assert_allclose(model.log_predictive(new, [1.0], 4000), exact, atol=0.1)


def test_the_emulator_serves_as_a_simulator(model):
    x = po.Problem(model.prior, model.simulate, [1.0], batched=True).simulate(
        [[0.7]] * 4000, workers=1
    )
    assert stats.kstest(x[:, 0], stats.norm(0.7).cdf).statistic < 0.04


def test_summaries_are_near_normal_and_show_misspecification(model):
    x = np.random.default_rng(1).normal(0, np.sqrt(2), (1000, 1))
    assert stats.kstest(model.summaries(x)[:, 0], "norm").statistic < 0.1
    assert model.misspecification(x[:50]).p_value > 0.02
    assert model.misspecification(x[:50] + 1.5).p_value < 0.005
    assert model.misspecification([0.5]).p_value > 0.2
    assert model.misspecification([6.0]).p_value < 0.01


def test_the_closed_form_mmd_agrees_with_sampling():
    rng = np.random.default_rng(0)
    h, normal = rng.normal(0.5, 1.5, (1000, 3)), rng.standard_normal((1000, 3))
    sampled = kernel(h, h).mean() + kernel(normal, normal).mean() - 2 * kernel(h, normal).mean()
    assert mmd_to_normal(h) == pytest.approx(sampled, abs=0.01)
    assert sampled > 0.05 and abs(mmd_to_normal(normal)) < 0.002


def test_a_saved_model_gives_the_same_evidence(model, tmp_path):
    assert reloaded(model, tmp_path).log_evidence([1.0]) == model.log_evidence([1.0])


def test_two_different_trainings_are_refused():
    first, second = (po.Estimator(training=Training(max_steps=steps)) for steps in (10, 20))
    with pytest.raises(po.InputError, match="same training"):
        Jana(first, second)


@pytest.mark.slow
def test_failures_count_in_the_evidence_and_in_the_emulator():
    model = model_of(Jana(), failing(), 10_000)
    assert model.log_evidence([0.1]).value == pytest.approx(
        stats.norm.logpdf(0.1) - np.log(2), abs=0.1
    )
    assert np.isnan(model.simulate([[0.8]] * 2000)).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
def test_the_evidence_of_replicates():
    observed = np.array([0.3, 1.2, -0.4, 0.9])
    model = model_of(Jana(), gaussian(observed, replicates=True), 40_000)
    for count in (2, 4):
        exact = stats.multivariate_normal(cov=np.eye(count) + 1).logpdf(observed[:count])
        assert model.log_evidence(observed[:count, None]).value == pytest.approx(exact, abs=0.1)


@pytest.mark.slow
def test_a_replicate_that_is_missing_altogether_is_left_out_of_the_evidence():
    problem = gaussian([np.nan, 0.3, 1.2], replicates=True)
    fit = Jana().run(Context(Runner(problem, limit=10_000, workers=1)))
    exact = stats.multivariate_normal(cov=np.eye(2) + 1).logpdf([0.3, 1.2])
    assert fit.log_evidence == pytest.approx(exact, abs=0.1)


@pytest.mark.slow
def test_online_training_gives_the_evidence_and_stops_when_it_gains_no_more():
    posterior = po.infer(gaussian(), Jana(online=True), workers=1)
    assert posterior.log_evidence == pytest.approx(-1.5155, abs=0.03)
    assert 40_000 < posterior.run["counts"]["simulations"] < 500_000
