import time

import numpy as np
import pytest
from scipy import stats

from posterity import InputError, Prior, Verdict, priors
from posterity.samplers.posterior import sample_posterior

log_normal = stats.norm.logpdf


def box(dim, half_width=100):
    return Prior({f"p{i}": priors.Uniform(-half_width, half_width) for i in range(dim)})


def run(prior, log_likelihood, **options):
    fit = sample_posterior(prior, log_likelihood, rng=np.random.default_rng(0), **options)
    return fit, fit.distribution.sample(4000), Verdict(fit.findings).status


def test_the_prior_counts_once():
    fit, theta, status = run(Prior({"a": priors.Normal(0, 1)}), lambda t: log_normal(t[:, 0], 1))
    assert status == "passed"
    assert fit.log_evidence == pytest.approx(-1.5155, abs=4 * fit.log_evidence_error + 1e-4)
    assert fit.log_evidence_error < 0.01
    truth = stats.norm(0.5, 0.5**0.5)
    assert stats.kstest(theta[:, 0], truth.cdf).pvalue > 1e-3
    np.testing.assert_allclose(
        fit.distribution.log_prob(theta), truth.logpdf(theta[:, 0]), atol=0.02
    )
    more = fit.distribution.sample(35_000)[:, 0]
    assert len(np.unique(more)) == 35_000
    assert stats.kstest(more, truth.cdf).statistic < 0.015


def test_thirteen_dimensions_keep_their_width():
    fit, theta, status = run(box(13), lambda t: log_normal(t).sum(axis=1))
    assert status == "passed"
    assert theta.std(axis=0).mean() == pytest.approx(1, abs=0.015)
    assert fit.log_evidence == pytest.approx(-13 * np.log(200), abs=0.03)


def test_thin_curved_ridges():
    def log_likelihood(t):
        return (log_normal(t[:, ::2]) + log_normal(t[:, 1::2], t[:, ::2] ** 2, 0.03)).sum(axis=1)

    fit, theta, status = run(box(6), log_likelihood)
    assert status == "passed"
    assert fit.log_evidence == pytest.approx(-6 * np.log(200), abs=0.03)
    np.testing.assert_allclose(theta[:, ::2].std(axis=0), 1, atol=0.05)


def test_unequal_modes_keep_their_weights():
    def log_likelihood(t):
        wide, narrow = log_normal(t, 30).sum(axis=1), log_normal(t, -30, 0.3).sum(axis=1)
        return np.logaddexp(np.log(0.875) + wide, np.log(0.125) + narrow)

    _, theta, status = run(box(3), log_likelihood)
    assert status == "passed"
    assert np.mean(theta[:, 0] < 0) == pytest.approx(0.125, abs=0.02)


def test_failures_count_as_zero_likelihood():
    fit, theta, status = run(box(2, 1), lambda t: np.where(t[:, 0] > 0.98, 0.0, np.nan))
    assert status == "passed"
    assert theta[:, 0].min() > 0.98
    assert fit.log_evidence == pytest.approx(np.log(0.01), abs=0.03)
    with pytest.raises(InputError, match="zero, or fails, at all"):
        run(box(2), lambda t: np.full(len(t), -np.inf))


def test_a_joint_prior_with_holes_in_its_box():
    class Triangle:
        def sample(self, n, seed):
            return np.sort(np.random.default_rng(seed).random((n, 2)), axis=1)

        def log_prob(self, t):
            return np.where((t[:, 0] > 0) & (t[:, 0] < t[:, 1]) & (t[:, 1] < 1), np.log(2), -np.inf)

    fit, theta, _ = run(Prior(Triangle(), names=["a", "b"]), lambda t: np.log(t[:, 1]))
    assert fit.log_evidence == pytest.approx(np.log(2 / 3), abs=0.02)
    np.testing.assert_allclose(theta.mean(axis=0), [3 / 8, 3 / 4], atol=0.015)


@pytest.mark.parametrize("limit", [500, 3000, 10_000])
def test_too_few_evaluations_are_kept_to_and_do_not_pass(limit):
    calls = []

    def log_likelihood(t):
        calls.append(len(t))
        return log_normal(t, scale=0.01).sum(axis=1)

    fit = sample_posterior(box(20), log_likelihood, rng=np.random.default_rng(0), evaluations=limit)
    assert sum(calls) <= limit
    assert Verdict(fit.findings).status != "passed"
    assert len(np.unique(fit.distribution.sample(4000), axis=0)) == 4000


def test_searches_that_find_different_modes_do_not_pass():
    def comb(t):
        return 30 * np.cos(t * 2 * np.pi).sum(axis=1) + 3 * np.sin(np.round(t) ** 2).sum(axis=1)

    assert run(box(8, 20), comb, evaluations=400_000)[2] != "passed"


def test_a_deadline_that_has_passed_fails_at_once():
    _, _, status = run(box(2), lambda t: log_normal(t).sum(axis=1), deadline=time.monotonic())
    assert status == "failed"
