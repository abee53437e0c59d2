import numpy as np
import pytest
from known_problems import add_noise
from scipy import stats
from trained_models import model_of, reloaded

import posterity as po
from posterity.methods import Carl
from posterity.methods.carl.calibration import NEIGHBOURHOODS, calibrate
from posterity.methods.carl.profile import ProfileLikelihood

ROWS = 10
OBSERVED = 0.3 + np.random.default_rng(0).standard_normal(ROWS)
PRIOR = po.Prior({"mu": po.priors.Uniform(-3, 3)})
PROBLEM = po.Problem(PRIOR, add_noise, OBSERVED, batched=True, replicates=True)


@pytest.fixture(scope="module")
def model():
    return model_of(Carl(), PROBLEM, 30_000)


def test_the_interval_is_the_sample_mean_and_its_error(model):
    error = 1 / np.sqrt(ROWS)
    assert model.estimate(OBSERVED) == pytest.approx(OBSERVED.mean(), abs=0.25 * error)
    for level, width in ((0.95, 1.96), (0.6827, 1.0)):
        exact = OBSERVED.mean() + np.array([[-width, width]]) * error
        np.testing.assert_allclose(model.intervals(OBSERVED, level), exact, atol=0.25 * error)
    ends = model.intervals(OBSERVED).T
    np.testing.assert_allclose(model.statistic(ends, OBSERVED), 3.841, atol=0.01)


def test_the_posterior_comes_with_the_estimate_and_a_calibrated_ratio(model):
    fit = Carl().condition(model, PROBLEM.x_observed, 0)
    draws = fit.distribution.sample(4000)
    assert draws.mean() == pytest.approx(OBSERVED.mean(), abs=0.08)
    assert draws.std() == pytest.approx(1 / np.sqrt(ROWS), rel=0.1)
    low, high = fit.details["intervals"]["mu"]
    assert low < fit.details["estimate"]["mu"] < high
    assert [each.status for each in fit.findings if each.check == "ratio"] == ["passed"]


def test_the_ratio_for_one_pair_is_the_closed_form(model):
    x = np.linspace(-1, 2, 7)
    found = model.pair_log_ratio(x, PROBLEM, 1.0, 0.0, workers=1)
    np.testing.assert_allclose(found, x - 0.5, atol=0.12)


@pytest.mark.slow
def test_the_simulated_threshold_falls_at_a_bound(model):
    """Half of the estimates then lie on the bound, so the 90% point is χ²'s 80% point."""
    found = model.simulated_thresholds(PROBLEM, -2.999, 0.9, repeats=100, workers=1)
    assert 0.7 < found[0] < stats.chi2.ppf(0.9, 1)
    wide, narrow = model.intervals(OBSERVED, 0.9), model.intervals(OBSERVED, thresholds=found)
    assert np.ptp(narrow) < np.ptp(wide)


def test_a_saved_model_gives_the_same_intervals(model, tmp_path):
    again = reloaded(model, tmp_path)
    np.testing.assert_array_equal(again.intervals(OBSERVED), model.intervals(OBSERVED))


def test_bad_questions_are_refused(model):
    with pytest.raises(po.InputError, match="level"):
        model.intervals(OBSERVED, 95)
    with pytest.raises(po.InputError, match="shape"):
        model.estimate(np.zeros((4, 3)))
    with pytest.raises(po.InputError, match="numerator"):
        model.pair_log_ratio([0.0], PROBLEM, 5.0, 0.0)


@pytest.mark.parametrize("kind", NEIGHBOURHOODS)
@pytest.mark.parametrize("distorted", [lambda r: 3 * r + 1, np.arcsinh, lambda r: r + r**3 / 3])
def test_calibration_recovers_the_ratio_from_any_monotone_score(kind, distorted):
    rng = np.random.default_rng(0)
    top, bottom = (distorted(rng.normal(mean, 1, (20_000, 1)) - 0.5) for mean in (1, 0))
    curve, exact = calibrate(kind, top, bottom, np.zeros((20_000, 1))), np.linspace(-1.5, 1.5, 7)
    found = curve(distorted(exact)[:, None], np.zeros((7, 1)))[:, 0]
    np.testing.assert_allclose(found, exact, atol=0.2)


def test_calibration_follows_an_error_that_changes_with_the_parameter():
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, (8000, 1))
    top, bottom = (rng.normal(mean, 1, u.shape) - 0.5 + u for mean in (1, 0))
    places = np.array([[-0.6], [0.0], [0.6]])
    np.testing.assert_allclose(calibrate("kernel", top, bottom, u)(places, places), 0, atol=0.15)


@pytest.mark.parametrize("kind", NEIGHBOURHOODS)
def test_scores_that_one_class_never_has_stay_finite(kind):
    rng = np.random.default_rng(0)
    top, bottom = rng.normal(8, 1, (300, 1)), rng.normal(-8, 1, (300, 1))
    found = calibrate(kind, top, bottom, np.zeros((300, 1)))(
        np.array([[-20.0, 0, 20]]), np.zeros((1, 1))
    )
    assert np.isfinite(found).all() and (np.diff(found) > 0).all()


def profile_of(log_likelihood, dim):
    prior = po.Prior({f"p{index}": po.priors.Uniform(-5, 5) for index in range(dim)})
    return ProfileLikelihood(log_likelihood, prior, prior.to_real(prior.sample(20_000)))


def test_nuisance_parameters_are_profiled_out():
    normal = stats.multivariate_normal([1, -1], [[0.25, 0.27], [0.27, 0.36]])
    profile = profile_of(lambda theta: np.atleast_1d(normal.logpdf(theta)), 2)
    np.testing.assert_allclose(profile.estimate, [1, -1], atol=1e-3)
    np.testing.assert_allclose(profile.interval(0, 4.0), [0, 2], atol=2e-3)
    np.testing.assert_allclose(profile.interval(1, 4.0), [-2.2, 0.2], atol=2e-3)
    np.testing.assert_allclose(profile.profile_statistics(np.array([1.5, -1])), [1, 0], atol=2e-3)


def test_an_interval_spans_separate_modes_and_ends_at_a_bound_that_data_do_not_fix():
    profile = profile_of(lambda theta: -0.5 * ((np.abs(theta[:, 0]) - 3) / 0.2) ** 2, 2)
    np.testing.assert_allclose(profile.interval(0, 4.0), [-3.4, 3.4], atol=2e-3)
    np.testing.assert_array_equal(profile.interval(1, 4.0), [-5, 5])
