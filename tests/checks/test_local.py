"""Zhao et al. (2021) omit a variable: θ ~ N(x₁ + x₂, 1), estimated from x₁ alone."""

import numpy as np
import pytest
from closed_forms import GaussianPosterior, gaussian_pairs, statuses
from scipy import stats

import posterity as po

PLACES = np.array([[1.0, 0.0], [-1.0, 0.0], [0.0, 0.0]])


def pairs(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n)
    return x.sum(axis=1, keepdims=True) + rng.standard_normal((n, 1)), x


def omitting(x, n, rng):
    return rng.normal(1.8 * x[0], 1.36**0.5, n)


def truth(x, n, rng):
    return rng.normal(x.sum(), 1, n)


def local(posterior, n=3000):
    theta, x = pairs(n, 0)
    return po.checks.local_calibration(po.checks.pit_values(posterior, theta, x), x)


def test_pooled_pit_passes_and_the_global_test_fails():
    theta, x = pairs(1000, 0)
    assert stats.kstest(po.checks.pit_values(omitting, theta, x)[:, 0], "uniform").pvalue > 0.01
    assert local(omitting, 1000).global_test[1] <= 0.002
    assert local(truth, 1000).global_test[1] > 0.01
    found = statuses(po.check(omitting, pairs=(theta, x)))
    assert (found["calibration"], found["data-use"]) == ("passed", "doubtful")


def test_local_curves_follow_the_closed_form_and_point_the_right_way():
    fitted = local(omitting)
    shift = 0.8 * PLACES[:, :1] - PLACES[:, 1:]
    expected = stats.norm.cdf(1.36**0.5 * stats.norm.ppf(po.checks.LocalCalibration.alphas) + shift)
    np.testing.assert_allclose(fitted.curves(PLACES), expected, atol=0.07)
    assert fitted.diagnose(PLACES[:2]) == ["too high", "too low"]
    assert (fitted.local_test(PLACES[:2]).p_value < 0.01).all()
    assert local(truth).diagnose(PLACES) == ["no error found"] * 3


def test_width_is_diagnosed_where_it_is_wrong():
    def uneven(x, n, rng):
        return rng.normal(x.sum(), np.exp(0.6 * np.tanh(x[0])), n)

    assert local(uneven).diagnose([[1, 0.8], [-1, -0.8]]) == ["too wide", "too narrow"]


@pytest.mark.parametrize("width, word", [(1.4, "too wide"), (0.7, "too narrow")])
def test_hpd_values_tell_the_width_in_several_dimensions(width, word):
    theta, x = gaussian_pairs(1000)
    values = po.checks.hpd_values(GaussianPosterior(width=width), theta, x)
    assert po.checks.local_calibration(values, x, kind="hpd").diagnose([0, 0]) == [word]


def test_local_c2st_rejects_only_the_wrong_estimate():
    theta, x = pairs(2000, 1)
    assert (po.checks.local_c2st(omitting, theta, x, PLACES[:2]).p_value < 0.01).all()
    assert (po.checks.local_c2st(truth, theta, x, PLACES).p_value > 0.01).all()


def test_local_c2st_sees_a_dropped_correlation():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 2))
    theta = x + rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    test = po.checks.local_c2st(lambda x, n, rng: rng.normal(x, 1, (n, 2)), theta, x, [0, 0])
    assert test.p_value[0] < 0.01


@pytest.mark.parametrize("classifier", ["forest", "mlp"])
def test_c2st_nears_the_best_possible_accuracy(classifier):
    a, b = np.random.default_rng(0).standard_normal((2, 600, 2))
    assert po.checks.c2st(a, b, classifier) == pytest.approx(0.5, abs=0.045)
    assert po.checks.c2st(a, b + np.array([3, 0]), classifier) == pytest.approx(
        stats.norm.cdf(1.5), abs=0.03
    )


def test_recalibration_brings_the_log_loss_within_a_twentieth_of_the_truth():
    repaired = po.checks.recalibrate(omitting, *pairs(4000, 2))
    theta, x = pairs(3000, 3)
    best = stats.norm.logpdf(theta[:, 0], x.sum(axis=1)).mean()
    assert best - stats.norm.logpdf(theta[:, 0], 1.8 * x[:, 0], 1.36**0.5).mean() > 0.12
    assert abs(best - repaired.log_prob(theta, x).mean()) < 0.05
    assert repaired.verdict.status == "passed"

    grid = np.linspace(-6, 8, 2000)[:, None]
    density = np.exp(repaired.log_prob(grid, PLACES[:1]))
    assert np.trapezoid(density, grid[:, 0]) == pytest.approx(1, abs=0.01)
    mean = np.trapezoid(density * grid[:, 0], grid[:, 0])
    assert repaired.sample(PLACES[:1], 4000).mean() == pytest.approx(mean, abs=0.06)
