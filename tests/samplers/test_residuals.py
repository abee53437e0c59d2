import time

import numpy as np
import pytest
from scipy import integrate, stats

from posterity import Prior, Verdict, priors
from posterity.differences import gauss_newton_differences
from posterity.samplers import starts
from posterity.samplers.gauss_newton import GaussNewton
from posterity.samplers.posterior import sample_posterior
from posterity.samplers.target import Differentiator, Target
from posterity.samplers.transport_map import box_map
from posterity.samplers.trust_region import minimise


def box(dim, low, high):
    return Prior({f"p{i}": priors.Uniform(low, high) for i in range(dim)})


class Model:
    """A normal likelihood, from a function that gives the errors and their scales."""

    def __init__(self, errors_and_scales):
        self.errors_and_scales, self.calls = errors_and_scales, 0

    def misfit(self, theta):
        self.calls += len(theta)
        with np.errstate(all="ignore"):
            errors, scales = np.broadcast_arrays(*self.errors_and_scales(theta))
            value = stats.norm.logpdf(errors, scale=scales).sum(axis=1)
            terms = np.column_stack([value, errors / scales, np.log(scales)])
        terms[~np.isfinite(value)] = [-np.inf] + [0] * (terms.shape[1] - 1)
        return terms

    def log_likelihood(self, theta):
        return self.misfit(theta)[:, 0]

    def gauss_newton(self, prior):
        width = 1 + 2 * np.broadcast(*self.errors_and_scales(prior.sample(1))).size

        def derivatives(theta):
            steps = np.full(theta.shape, 1e-7)
            return gauss_newton_differences(self.misfit, width, theta, steps, prior.bounds)

        return Differentiator(derivatives, prior.dim + 1)

    def run(self, prior, evaluations=3_000_000, **options):
        rng = np.random.default_rng(0)
        options |= {
            "rng": rng,
            "evaluations": evaluations,
            "gauss_newton": self.gauss_newton(prior),
        }
        fit = sample_posterior(prior, self.log_likelihood, **options)
        return fit, Verdict(fit.findings).status


def test_searches_follow_a_thin_curved_valley():
    model = Model(lambda t: (np.column_stack([t[:, 0] - 1, t[:, 1] - t[:, 0] ** 2]), [1e-2, 1e-4]))
    prior = box(2, -5, 5)
    fit = GaussNewton(Target(prior, model.log_likelihood, gauss_newton=model.gauss_newton(prior)))
    points = fit.from_real(prior.to_real([[-2, 4], [-1.2, 1], [3, -4]]))
    ends = minimise(fit.objective(), points).points
    np.testing.assert_allclose(prior.from_real(fit.to_real(ends)), 1, atol=0.005)


def test_a_peak_that_only_one_search_found_does_not_pass(monkeypatch):
    """The second search is kept from the better of two peaks, as if it had been unlucky."""
    search_twice = starts._search_twice

    def unlucky(fit, rng, saved):
        first, second = search_twice(fit, rng, saved)
        lower = minimise(fit.objective(), fit.from_real(np.array([[-1.0]])))
        second.minima = lambda: lower
        return first, second

    model = Model(lambda t: (np.column_stack([t[:, 0] ** 2 - 4, t[:, 0] - 2]), [0.1, 0.8]))
    assert model.run(box(1, -5, 5))[1] == "passed"
    monkeypatch.setattr(starts, "_search_twice", unlucky)
    faults = [each for each in model.run(box(1, -5, 5))[0].findings if each.is_fault]
    assert [each.check for each in faults] == ["search"]
    assert faults[0].values["gap"] == pytest.approx(0.5 * (4 / 0.8) ** 2, abs=0.1)


def test_the_box_map_is_linear_in_each_parameters_scale():
    prior = Prior({"a": priors.LogUniform(1e-5, 1e3), "b": priors.LogNormal(1, 2)})
    theta = prior.sample(2000)
    w = box_map(prior).forward(prior.to_real(theta))
    np.testing.assert_allclose(np.diag(np.corrcoef(w.T, np.log(theta).T), 2), 1, atol=1e-9)
    np.testing.assert_allclose(w.std(axis=0), 1, atol=0.05)


def test_a_conjugate_regression_gets_its_evidence_and_any_number_of_draws():
    rng = np.random.default_rng(1)
    design, y = rng.normal(size=(12, 5)), rng.normal(size=12)
    prior = Prior({f"p{i}": priors.Normal(0, 3) for i in range(5)})
    fit, status = Model(lambda t: (y - t @ design.T, 0.5)).run(prior)
    assert status == "passed" and fit.details["draws_from"] == "importance sampling"
    marginal = stats.multivariate_normal(cov=9 * design @ design.T + 0.25 * np.eye(12))
    assert fit.log_evidence == pytest.approx(marginal.logpdf(y), abs=0.02)
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(5) / 9)
    theta = fit.distribution.sample(25_000)
    assert len(np.unique(theta, axis=0)) == 25_000
    np.testing.assert_array_equal(theta, fit.distribution.sample(25_000))
    white = (theta - covariance @ design.T @ y / 0.25) / np.sqrt(np.diag(covariance))
    assert stats.kstest(white, "norm").statistic.max() < 0.015


@pytest.mark.slow
def test_thin_arms_that_meet_at_corners_are_filled():
    """Three sums of two rates are known closely, so the ridge has eight long arms."""
    fit, status = Model(lambda t: (np.logaddexp(t[:, ::2], t[:, 1::2]), 0.01)).run(box(6, -20, 5))
    assert status == "passed"

    # On the ridge b is ln(1 − eᵃ), and the sum's slope in b is 1 − eᵃ.
    def length(low):
        return 2 * integrate.quad(lambda a: 1 / -np.expm1(a), low, np.log(0.5))[0]

    mass = length(-20)
    assert fit.log_evidence == pytest.approx(3 * np.log(mass / 25**2), abs=0.1)
    theta = fit.distribution.sample(10_000)
    np.testing.assert_allclose((theta < -10).mean(axis=0), 10 / mass, atol=0.03)
    in_a_corner = np.minimum(theta[:, ::2], theta[:, 1::2]) > -3
    assert in_a_corner.mean() == pytest.approx(length(-3) / mass, abs=0.04)


def test_the_mass_is_found_far_from_the_peak():
    """The noise is free, so the fit is best in a funnel's neck, which holds little mass."""
    model = Model(lambda t: (t[:, 1:], np.exp(t[:, :1])))
    prior = Prior({"log_sd": priors.Uniform(-3, 0)} | box(4, -10, 10).marginals)
    fit, status = model.run(prior)
    assert status == "passed"
    assert fit.log_evidence == pytest.approx(-4 * np.log(20), abs=0.1)
    log_sd = fit.distribution.sample(10_000)[:, 0]
    assert stats.kstest(log_sd, stats.uniform(-3, 3).cdf).statistic < 0.05


def test_separate_modes_get_their_weights():
    def errors(t):
        right = t[:, :1] > 0
        return np.where(right, t - 3, t + 3) * np.where(right, 1, [7, 1, 1]), 0.05

    fit, status = Model(errors).run(box(3, -10, 10))
    assert status == "passed"
    assert np.mean(fit.distribution.sample(10_000)[:, 0] < 0) == pytest.approx(1 / 8, abs=0.015)
    assert fit.log_evidence == pytest.approx(np.log(8 / 7 / 20**3), abs=0.03)


def test_failures_count_as_zero_likelihood():
    fit, status = Model(lambda t: (np.where(t[:, :1] > 0, t, np.nan), 1)).run(box(2, -10, 10))
    assert status == "passed"
    assert fit.distribution.sample(10_000)[:, 0].min() > 0
    assert fit.log_evidence == pytest.approx(np.log(0.5 / 400), abs=0.03)


@pytest.mark.slow
def test_more_modes_than_a_search_can_find_do_not_pass():
    model = Model(lambda t: (np.sin(np.pi * t), 0.02))
    assert model.run(box(4, -10.5, 10.5), evaluations=600_000)[1] != "passed"


def test_modes_that_both_sets_of_chains_leave_out_are_noticed():
    prior = Prior({name: priors.Normal(0, 2.5) for name in "ab"})
    fit, status = Model(lambda t: (np.sin(np.pi * t), 0.003)).run(prior, evaluations=1_000_000)
    assert status != "passed"
    assert "modes" in [finding.check for finding in fit.findings]


def test_a_wide_mode_far_below_the_summit_keeps_its_weight():
    def errors(t):
        right = t[:, :1] > 0
        return np.where(right, t - 3, t + 3), np.where(right, 0.003, 0.3)

    fit, status = Model(errors).run(box(10, -10, 10))
    assert status == "passed"
    assert np.mean(fit.distribution.sample(10_000)[:, 0] < 0) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("marginal", "datum", "mean"),
    [(priors.Normal(0, 1), 50, 50 / 1.0001), (priors.Uniform(-5, 5), 9, 5 - 1e-4 / 4)],
)
def test_data_far_beyond_the_prior_are_reached(marginal, datum, mean):
    fit, status = Model(lambda t: (t - datum, 0.01)).run(Prior({"a": marginal}))
    theta = fit.distribution.sample(4000)
    assert status == "passed"
    assert theta.mean() == pytest.approx(mean, abs=0.1 * theta.std())


@pytest.mark.parametrize("limit", [100_000, 130_000])
def test_too_few_evaluations_are_kept_to_and_do_not_pass(limit):
    model = Model(lambda t: (np.logaddexp(t[:, ::2], t[:, 1::2]), 0.001))
    fit, status = model.run(box(12, -20, 5), evaluations=limit)
    assert model.calls <= limit and status != "passed" and "sweeps" in fit.details
    assert len(np.unique(fit.distribution.sample(4000), axis=0)) == 4000


def test_a_deadline_that_has_passed_fails_at_once():
    model = Model(lambda t: (t, 1))
    assert model.run(box(2, -5, 5), deadline=time.monotonic())[1] == "failed"
    assert model.calls == 0
