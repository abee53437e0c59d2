import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from trained_models import model_of, reloaded

import posterity as po
from posterity.estimators.ratio_classifier import RatioClassifier, random_masks
from posterity.methods import Amnre

NAMES = ("a", "b", "alone", "unused")
DESIGN = np.array([[2.0, 2, 0, 0], [0.6, 0, 0, 0], [0, 0, 1, 0]])
OBSERVED = np.array([1.5, -0.3, 0.0])
COVARIANCE = np.linalg.inv(np.eye(4) + DESIGN.T @ DESIGN)
MEAN = COVARIANCE @ DESIGN.T @ OBSERVED


@pytest.fixture(scope="module")
def model():
    """a and b have a posterior correlation of −0.77; `alone` is seen with unit noise."""
    prior = po.Prior({name: po.priors.Normal(0, 1) for name in NAMES})

    def simulator(theta, rng):
        return theta @ DESIGN.T + rng.standard_normal((len(theta), 3))

    return model_of(Amnre(), po.Problem(prior, simulator, OBSERVED, batched=True), 20_000)


@pytest.mark.parametrize(
    "columns", [*itertools.combinations(range(3), 1), (0, 1), (1, 0), (0, 2), (1, 3)]
)
def test_marginal_densities_match_the_correlated_gaussian(model, columns):
    columns = list(columns)
    exact = stats.multivariate_normal(MEAN[columns], COVARIANCE[np.ix_(columns, columns)])
    theta = exact.rvs(2000, random_state=0).reshape(2000, -1)
    errors = model.log_prob(theta, OBSERVED, [NAMES[i] for i in columns]) - exact.logpdf(theta)
    total_variation = np.abs(np.exp(errors) - 1).mean() / 2
    assert total_variation < 0.05


def test_the_ratio_is_the_closed_form_and_nothing_for_an_unused_parameter(model):
    assert model.log_ratio([0.0], OBSERVED, ["alone"]) == pytest.approx(np.log(2) / 2, abs=0.05)
    unused = model.log_ratio(np.linspace(-1.5, 1.5, 5), OBSERVED, ["unused"])
    np.testing.assert_allclose(unused, 0, atol=0.08)


def test_a_marginal_posterior_has_only_the_named_parameters(model):
    posterior = model.marginal(OBSERVED, ["b", "a"])
    draws = posterior.sample(4000)
    assert (posterior.names, posterior.verdict.status) == (("b", "a"), "passed")
    np.testing.assert_allclose(draws.mean(axis=0), MEAN[[1, 0]], atol=0.07)
    np.testing.assert_allclose(np.cov(draws.T), COVARIANCE[1::-1, 1::-1], atol=0.06)


def test_a_wrong_marginal_does_not_pass_on_the_strength_of_the_joint_ratio(model, monkeypatch):
    right = RatioClassifier.log_ratio

    def overconfident_in_part(classifier, theta, x, columns=None):
        return right(classifier, theta, x, columns) * (1 if len(columns) == len(NAMES) else 4)

    monkeypatch.setattr(RatioClassifier, "log_ratio", overconfident_in_part)
    assert model.findings[0].status == "passed"
    verdict = model.marginal(OBSERVED, ["alone"]).verdict
    assert verdict.status != "passed"
    assert "alone is" in verdict.reasons[0]


def test_a_marginal_that_cannot_be_tested_does_not_pass(model):
    untested = dataclasses.replace(model, held_out=None)
    assert untested.marginal(OBSERVED, ["alone"]).verdict.status == "doubtful"


def test_masks_are_never_empty_and_reach_every_subset():
    masks = np.asarray(jax.jit(random_masks, static_argnums=(1, 2))(jax.random.key(0), 2000, 4))
    assert masks.sum(axis=1).min() == 1
    assert len(np.unique(masks, axis=0)) == 15


def test_a_saved_model_gives_the_same_ratios(model, tmp_path):
    question = [[0.1, 0.2]], OBSERVED, ["a", "alone"]
    assert reloaded(model, tmp_path).log_ratio(*question) == model.log_ratio(*question)


@pytest.mark.parametrize("names", [[], ["a", "a"], ["c"]])
def test_bad_names_are_refused(model, names):
    with pytest.raises(po.InputError, match="names"):
        model.marginal(OBSERVED, names)
