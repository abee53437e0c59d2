"""Posteriors on which two runs can agree and both be wrong."""

import numpy as np
import pytest
from scipy import stats

from posterity import Prior, Verdict, priors
from posterity.samplers.posterior import sample_posterior


def log_normal(x, sd):
    return -0.5 * np.square(x / sd) - np.log(sd * np.sqrt(2 * np.pi))


def box(dim, half_width):
    return Prior({f"p{i}": priors.Uniform(-half_width, half_width) for i in range(dim)})


def run(prior, log_likelihood, evaluations=2_000_000):
    rng = np.random.default_rng(0)
    fit = sample_posterior(prior, log_likelihood, rng=rng, evaluations=evaluations)
    return fit, fit.distribution.theta, Verdict(fit.findings).status


@pytest.mark.parametrize(
    ("prior", "wide", "narrow", "share"),
    [
        (box(4, 8), (3, 1.0), (-4, 0.12), 0.5),
        (Prior({name: priors.Normal(0, 4) for name in "abcdef"}), (-2, 0.6), (2, 0.15), 0.2),
    ],
)
def test_a_narrow_mode_that_tempering_passes_by_keeps_its_weight(prior, wide, narrow, share):
    def log_likelihood(t):
        first, second = (log_normal(t - mean, sd).sum(axis=1) for mean, sd in (wide, narrow))
        return np.logaddexp(np.log(1 - share) + first, np.log(share) + second) - prior.log_prob(t)

    fit, theta, status = run(prior, log_likelihood)
    assert status == "passed"
    assert np.mean(np.abs(theta - narrow[0]).max(axis=1) < 1) == pytest.approx(share, abs=0.02)
    assert fit.log_evidence == pytest.approx(0, abs=0.02)


def test_thin_tails_far_from_a_normal_core_keep_their_weight():
    """The data fix a sum of two rates, and nearly need both: each can vanish, down a long arm."""

    def log_likelihood(t):
        rate = np.exp(t[:, :1])
        others = log_normal(t[:, 2:] - rate * [0.5, 1, 2], 0.1).sum(axis=1)
        total = log_normal(np.logaddexp(t[:, 0], t[:, 1]), 0.02)
        return total + log_normal(rate[:, 0] - 0.5, 0.15) + others

    total, ratio = np.linspace(-0.1, 0.1, 101)[:, None], np.linspace(-20, 20, 4001)
    joint = log_normal(total, 0.02) + log_normal(np.exp(total) / (1 + np.exp(-ratio)) - 0.5, 0.15)
    density = np.trapezoid(np.exp(joint), total[:, 0], axis=0)
    fit, theta, status = run(box(5, 20), log_likelihood)
    assert status == "passed"
    assert fit.log_evidence == pytest.approx(np.log(np.trapezoid(density, ratio) / 40**5), abs=0.03)
    in_the_arms = density[np.abs(ratio) > 5].sum() / density.sum()
    assert in_the_arms > 0.05
    assert np.mean(np.abs(theta[:, 0] - theta[:, 1]) > 5) == pytest.approx(in_the_arms, abs=0.012)


def non_centred(groups, size, noise):
    """Groups of values y ~ N(μ + ω η, noise²), and each ω's sd and the evidence by quadrature."""
    y = np.random.default_rng(5).normal(0, 0.4, (groups, size))
    own = {"mu": priors.Normal(0, 1), "omega": priors.Normal(0, 0.6, bounds=(0, np.inf))}
    own |= {f"eta{i}_": priors.Normal(0, 1) for i in range(size)}
    prior = Prior({f"{name}{g}": each for g in range(groups) for name, each in own.items()})

    def log_likelihood(t):
        t = t.reshape(len(t), groups, -1)
        return log_normal(y - t[..., :1] - t[..., 1:2] * t[..., 2:], noise).sum(axis=(1, 2))

    omega = np.linspace(0, 4, 401)
    laws = [stats.multivariate_normal(cov=1 + (w**2 + noise**2) * np.eye(size)) for w in omega]
    joint = np.array([law.pdf(y) for law in laws]).reshape(-1, groups).T
    joint *= stats.halfnorm(0, 0.6).pdf(omega)
    mass, first, second = (np.trapezoid(joint * omega**k, omega) for k in range(3))
    return prior, log_likelihood, np.sqrt(second / mass - (first / mass) ** 2), np.log(mass).sum()


@pytest.mark.parametrize(("groups", "size"), [(1, 5), pytest.param(3, 5, marks=pytest.mark.slow)])
def test_the_mouth_of_a_funnel_is_filled(groups, size):
    prior, log_likelihood, sds, log_evidence = non_centred(groups, size, 0.06)
    fit, theta, status = run(prior, log_likelihood, 6_000_000)
    assert status == "passed"
    np.testing.assert_allclose(theta[:, 1 :: size + 2].std(axis=0), sds, rtol=0.1)
    assert fit.log_evidence == pytest.approx(log_evidence, abs=0.06)


@pytest.mark.slow
def test_chains_that_are_still_filling_a_funnel_do_not_pass():
    prior, log_likelihood, _, log_evidence = non_centred(3, 5, 0.06)
    fit, _, _ = run(prior, log_likelihood, 300_000)
    assert fit.log_evidence < log_evidence - 0.06
    assert "stationarity" in [finding.check for finding in fit.findings if finding.is_fault]


@pytest.mark.parametrize("dim", [70, pytest.param(200, marks=pytest.mark.slow)])
def test_a_large_regression_is_right_and_passes(dim):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(dim + 20, dim))
    y = design @ rng.normal(size=dim) + rng.normal(size=dim + 20)
    prior = Prior({f"p{i}": priors.Normal(0, 1) for i in range(dim)})
    fit, theta, status = run(prior, lambda t: log_normal(y - t @ design.T, 1).sum(axis=1))
    assert status == "passed"
    marginal = stats.multivariate_normal(cov=design @ design.T + np.eye(len(y)))
    assert fit.log_evidence == pytest.approx(marginal.logpdf(y), abs=0.03)
    covariance = np.linalg.inv(design.T @ design + np.eye(dim))
    white = (theta - covariance @ design.T @ y) / np.sqrt(np.diag(covariance))
    assert np.abs(white.mean(axis=0)).max() < 0.05
    np.testing.assert_allclose(white.std(axis=0), 1, atol=0.04)
