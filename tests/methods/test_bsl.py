"""The synthetic likelihood's estimators, and what is particular to `bsl`."""

import numpy as np
import pytest
from fitting import assert_moments, fit, statuses
from known_problems import gaussian
from scipy import special, stats

import posterity as po
from posterity.methods.abc.normality import normality
from posterity.methods.abc.synthetic_likelihood import synthetic_log_likelihood

OBSERVED = np.array([0.5, -1.0])


def test_the_unbiased_estimate_averages_to_the_density_and_the_plain_one_does_not():
    s = np.random.default_rng(0).standard_normal((200_000, 8, 2)) - OBSERVED
    unbiased, plain = (np.exp(synthetic_log_likelihood(s, unbiased=u)) for u in (True, False))
    error = unbiased.std() / np.sqrt(len(s))
    assert unbiased.mean() == pytest.approx(0.08519, abs=3 * error)
    assert abs(plain.mean() - 0.08519) > 10 * error
    assert (unbiased == 0).any()


def test_the_unbiased_estimate_is_ghurye_and_olkins():
    n, d = 9, 3
    s = np.random.default_rng(0).standard_normal((n, d))
    mean, scatter = s.mean(axis=0), (n - 1) * np.cov(s.T)
    reduced = scatter - np.outer(mean, mean) / (1 - 1 / n)

    def c(v):
        gammas = special.gamma((v - np.arange(d)) / 2).prod()
        return 2 ** (-d * v / 2) * np.pi ** (-d * (d - 1) / 4) / gammas

    expected = (2 * np.pi * (1 - 1 / n)) ** (-d / 2) * c(n - 2) / c(n - 1)
    expected *= np.linalg.det(scatter) ** (-(n - d - 2) / 2)
    expected *= np.linalg.det(reduced) ** ((n - d - 3) / 2)
    assert np.exp(synthetic_log_likelihood(s[None], unbiased=True)) == pytest.approx([expected])


@pytest.mark.parametrize("shrinkage", [0.0, 0.3, 1.0])
def test_the_plain_estimate_is_the_fitted_normal_without_failed_rows(shrinkage):
    s = np.random.default_rng(0).standard_normal((12, 3)) @ [[1, 2, 0], [0, 1, 0], [0, 0, 30]]
    covariance = (1 - shrinkage) * np.cov(s.T) + shrinkage * np.diag(s.var(axis=0, ddof=1))
    expected = stats.multivariate_normal(s.mean(axis=0), covariance).logpdf(np.zeros(3))
    with_failures = np.vstack([s, np.full((2, 3), np.nan)])[None]
    found = synthetic_log_likelihood(with_failures, unbiased=False, shrinkage=shrinkage)
    assert found == pytest.approx([expected])


def test_too_few_or_identical_simulations_give_zero_likelihood():
    s = np.random.default_rng(0).standard_normal((2, 5, 2))
    assert np.all(synthetic_log_likelihood(s, unbiased=True) == -np.inf)
    assert synthetic_log_likelihood(np.ones((1, 9, 2)), unbiased=False) == -np.inf


def test_the_chain_is_exact_with_very_noisy_unbiased_estimates():
    """A chain that refreshed its state's estimate would be too wide here."""
    assert_moments(fit(gaussian(2.0), "bsl", 100_000, per_step=5), 1, np.sqrt(0.5), 0.08, 0.05)


def independent_values(count):
    def simulator(theta, rng):
        return theta + rng.standard_normal((len(theta), count))

    observed = np.random.default_rng(0).normal(1, 1, count)
    return po.Problem(po.Prior({"mu": po.priors.Normal(0, 1)}), simulator, observed, batched=True)


def test_more_summaries_get_more_simulations_a_step_and_shrinkage_saves_some():
    problem = independent_values(20)
    plain = fit(problem, "bsl", 100_000, summaries="given")
    shrunken = fit(problem, "bsl", 100_000, summaries="given", shrinkage=1.0)
    assert shrunken.details["per_step"] < plain.details["per_step"]
    for fitted in plain, shrunken:
        assert_moments(fitted, problem.observed.sum() / 21, np.sqrt(1 / 21), 0.3, 0.2)


def test_a_step_too_small_or_too_dear_is_refused():
    with pytest.raises(po.InputError, match="per_step: 20 summaries need at least 24"):
        fit(independent_values(20), "bsl", 5000, summaries="given", per_step=10)
    with pytest.raises(po.InputError, match="use up this budget"):
        fit(gaussian(), "bsl", 2000, per_step=500)


def test_counts_are_dequantised():
    def simulator(theta, rng):
        return rng.binomial(40, theta)

    problem = po.Problem(po.Prior({"p": po.priors.Uniform(0, 1)}), simulator, [16], batched=True)
    fitted = fit(problem, "bsl", 60_000)
    assert_moments(fitted, stats.beta(17, 25).mean(), stats.beta(17, 25).std())
    assert statuses(fitted)["normality"] == "passed"


def test_normality_passes_normal_summaries_and_no_others():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((4, 300, 3))
    assert normality(normal @ rng.standard_normal((3, 3))).status == "passed"
    assert normality(normal[:, :20]).status == "doubtful"
    assert normality(rng.exponential(size=(4, 300, 3))).status == "doubtful"
    assert normality(rng.standard_cauchy((4, 300, 3))).status == "failed"
    # Each of these is nearly normal alone, but their difference has two modes.
    hidden = normal[..., :1] + 0.1 * np.sign(normal[..., 1:2]) * [1, -1] + 0.01 * normal[..., 1:]
    assert normality(hidden).status != "passed"
