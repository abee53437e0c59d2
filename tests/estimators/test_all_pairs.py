"""Every density with every score: it fits a correlated Gaussian, or is refused."""

import dataclasses
import itertools

import numpy as np
import pytest
from estimator_cases import normal_prior, quick
from scipy import special

import posterity as po
from posterity.estimators.densities import Density
from posterity.estimators.scores import Score

COVARIANCE = 0.4 * np.array([[1, 0.6], [0.6, 1]])
SLOPES = np.linalg.cholesky(np.eye(2) - COVARIANCE)
SD = np.sqrt(0.4)
POINTS = np.array([[0.0, 0.0], [0.8, -0.5], [-0.6, 0.7]])

GENERAL = set(Score.names()) - {"velocity"}
ALLOWED = {
    **dict.fromkeys(("gaussian", "mixture", "autoregressive", "transport"), GENERAL),
    **dict.fromkeys(("spline", "riemann", "quantile"), GENERAL - {"hyvarinen"}),
    "series": {"quadratic"},
    "ratio": {"logistic", "generalized-kl", "hyvarinen"},
    "generator": {"energy", "kernel", "variogram"},
    "flow-matching": {"velocity"},
}
QUICK = {
    ("quantile", "pinball"),
    ("series", "quadratic"),
    ("ratio", "logistic"),
    ("generator", "energy"),
    ("flow-matching", "velocity"),
}
PAIRS = list(itertools.product(Density.names(), Score.names()))


def fit(density, score):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20_000, 2))
    theta = x @ SLOPES.T + rng.multivariate_normal([0, 0], COVARIANCE, len(x))
    density = Density.resolve(density)
    density = dataclasses.replace(density, width=16) if hasattr(density, "width") else density
    # The linear start would solve this model, and leave the score nothing to do.
    return quick(density, score=score, steps=500, linear_start=False).fit(theta, x, normal_prior(2))


def assert_recovers_moments(fitted):
    for x, draws in zip(POINTS, fitted.sample(POINTS, 4000), strict=True):
        np.testing.assert_allclose(draws.mean(axis=0), SLOPES @ x, atol=0.2 * SD)
        np.testing.assert_allclose(draws.std(axis=0), SD, rtol=0.15)
        assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.6, abs=0.12)


def assert_recovers_quantiles(fitted, levels):
    grid = np.array(list(itertools.product(levels, repeat=2)))
    for x in POINTS:
        residuals = fitted.quantile(grid, x) - SLOPES @ x
        scores = np.linalg.solve(np.linalg.cholesky(COVARIANCE), residuals.T).T
        np.testing.assert_allclose(scores, special.ndtri(grid), atol=0.25)


def assert_recovers_the_variogram(fitted):
    noise = np.random.default_rng(1).multivariate_normal([0, 0], COVARIANCE, 100_000)
    for x, draws in zip(POINTS, fitted.sample(POINTS, 4000), strict=True):
        found, true = (
            np.sqrt(np.abs(np.diff(each))).mean() for each in (draws, noise + SLOPES @ x)
        )
        assert found == pytest.approx(true, rel=0.08)


@pytest.mark.parametrize(
    ("density", "score"),
    [
        pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in QUICK))
        for pair in PAIRS
        if pair[1] in ALLOWED[pair[0]]
    ],
)
def test_a_pair_recovers_what_its_score_identifies(density, score):
    fitted = fit(density, score)
    if score == "variogram":
        assert_recovers_the_variogram(fitted)
    elif score in ("interval", "pinball"):
        assert_recovers_quantiles(
            fitted, (0.1, 0.9) if score == "interval" else (0.125, 0.5, 0.875)
        )
    else:
        assert_recovers_moments(fitted)


@pytest.mark.parametrize(("density", "score"), [(d, s) for d, s in PAIRS if s not in ALLOWED[d]])
def test_another_pair_is_refused_with_the_scores_that_fit(density, score):
    with pytest.raises(po.InputError, match=f"{score} score needs") as refusal:
        po.Estimator(density, score=score)
    assert set(str(refusal.value).split("fit it are ")[1].split(", ")) == ALLOWED[density]


@pytest.mark.slow
def test_a_sum_identifies_more_than_its_terms():
    assert_recovers_moments(fit("generator", {"variogram": 1, "energy": 1}))


def test_a_sum_needs_what_each_term_needs():
    with pytest.raises(po.InputError, match="smooth"):
        po.Estimator("spline", score={"log": 1, "hyvarinen": 0.1})
