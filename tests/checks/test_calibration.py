import numpy as np
import pytest
from closed_forms import GaussianPosterior, finding, gaussian_pairs, statuses
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import posterity as po
from posterity.checks import ecdf_bands
from posterity.checks.ranks import rank_cases


def test_every_rank_of_the_exact_posterior_is_uniform():
    ranks = rank_cases(GaussianPosterior(), *gaussian_pairs(4000, dim=3), np.random.default_rng(1))
    assert set(ranks.joint) == {"TARP", "ellipsoid", "highest-density"}
    for column in (*ranks.pit.T, *ranks.residual.T, *ranks.joint.values()):
        assert stats.kstest(column, "uniform").pvalue > 1e-3


def test_ties_leave_the_ranks_of_counts_uniform():
    rng = np.random.default_rng(0)
    rate = rng.uniform(0.1, 2, (2000, 2))
    verdict = po.check(lambda x, n, rng: rng.poisson(x, (n, 2)), pairs=(rng.poisson(rate), rate))
    assert verdict.status == "passed"
    assert (
        stats.kstest(finding(verdict, "calibration").values["pit"][:, 0], "uniform").pvalue > 0.01
    )


@pytest.mark.parametrize("cases", [50, 1000])
def test_the_band_holds_as_often_as_it_claims(cases):
    low, high = ecdf_bands.simultaneous_band(cases, 0.05)
    curves = ecdf_bands.ecdf(np.random.default_rng(0).random((cases, 3000)))
    outside = ((curves < low[:, None]) | (curves > high[:, None])).any(axis=0).mean()
    assert 0.033 < outside < 0.062


def test_a_small_error_passes_however_many_cases_prove_it():
    posterior = GaussianPosterior(shift=0.12, width=1.08)
    assert po.check(posterior, pairs=gaussian_pairs(10_000)).status == "passed"


def test_recovery_and_contraction_match_the_closed_form():
    values = finding(
        po.check(GaussianPosterior(), pairs=gaussian_pairs(3000)), "calibration"
    ).values
    np.testing.assert_allclose(values["contraction"], 0.5, atol=0.04)
    np.testing.assert_allclose(values["recovery"], np.sqrt(0.5), atol=0.04)


def test_the_prior_passes_rank_calibration_but_not_the_verdict():
    verdict = po.check(lambda x, n, rng: rng.standard_normal((n, 2)), pairs=gaussian_pairs(1000))
    assert statuses(verdict)["calibration"] == "passed"
    assert verdict.status != "passed"


def test_the_prior_is_caught_when_the_data_tell_only_the_size():
    theta, x = gaussian_pairs(1000, dim=1)
    verdict = po.check(lambda x, n, rng: rng.standard_normal(n), pairs=(theta, theta**2 + 0.2 * x))
    assert "width of parameter 1" in finding(verdict, "data-use").message


def test_a_ridge_that_is_too_thick_is_caught():
    def ridge(correlation):
        return lambda x, n, rng: rng.multivariate_normal(
            x, np.eye(2) + correlation * (1 - np.eye(2)), n
        )

    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 2))
    theta = x + ridge(0.995)(np.zeros(2), 600, rng)
    assert po.check(ridge(0.995), pairs=(theta, x)).status == "passed"
    assert "given the others" in po.check(ridge(0.95), pairs=(theta, x)).reasons[0]


def test_a_wrong_shape_with_the_right_moments_is_caught():
    def lumps(x, n, rng):
        return x / 2 + 0.7 * (
            rng.choice([-1, 1], (n, 1)) * 0.97 + 0.25 * rng.standard_normal((n, 1))
        )

    assert po.check(lumps, pairs=gaussian_pairs(2000, dim=1)).status != "passed"


@pytest.mark.parametrize("cases", [1, 2, 30, 120])
def test_too_few_cases_never_pass(cases):
    verdict = po.check(GaussianPosterior(), pairs=gaussian_pairs(cases))
    assert verdict.status == "doubtful"
    assert statuses(verdict)["power"] == "doubtful"


def test_draws_that_are_not_finite_fail():
    def broken(x, n, rng):
        return np.full((n, 2), np.nan if x[0] > 2 else 0) + x / 2 + rng.normal(0, 0.5**0.5, (n, 2))

    assert statuses(po.check(broken, pairs=gaussian_pairs(400)))["draws"] == "failed"


def test_a_point_estimate_fails():
    assert (
        po.check(lambda x, n, rng: np.tile(x / 2, (n, 1)), pairs=gaussian_pairs(300)).status
        == "failed"
    )


@given(st.floats(1e-6, 1e6), st.floats(-1e6, 1e6))
def test_ranks_do_not_depend_on_units(unit, offset):
    theta, x = gaussian_pairs(30)
    draws = GaussianPosterior().sample(x, 40)

    def pit(convert):
        return finding(po.check(convert(draws), pairs=(convert(theta), x)), "calibration").values[
            "pit"
        ]

    np.testing.assert_allclose(pit(lambda v: unit * (np.exp(v) + offset)), pit(lambda v: v))


@pytest.mark.parametrize(
    "arguments, options, words",
    [
        ((GaussianPosterior(),), {}, "either a problem or pairs"),
        (("model.zip",), {"pairs": gaussian_pairs(9)}, "cannot draw from a str"),
        ((GaussianPosterior(),), {"pairs": (np.ones((3, 2)), np.ones((4, 2)))}, "one row of theta"),
        ((lambda x, n, rng: np.ones((2, n)),), {"pairs": gaussian_pairs(9)}, r"shape \(2, 127\)"),
        ((lambda x, n, rng: np.ones((n, 3)),), {"pairs": gaussian_pairs(9)}, "2 parameters"),
        ((np.ones((9, 2, 50)),), {"pairs": gaussian_pairs(9)}, r"\(9, draws, 2\)"),
        ((np.ones((9, 5, 2)),), {"pairs": gaussian_pairs(9)}, "19 draws"),
        ((GaussianPosterior(),), {"pairs": gaussian_pairs(9), "simulations": 5}, "need a problem"),
        ((GaussianPosterior(),), {"pairs": gaussian_pairs(9), "names": ["a"]}, "one name for each"),
    ],
)
def test_bad_input_is_named(arguments, options, words):
    with pytest.raises(po.InputError, match=words):
        po.check(*arguments, **options)
