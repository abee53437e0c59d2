"""LOO against refitting, which a normal mean allows in closed form, and the ArviZ file."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats import loo as arviz_loo
from scipy import stats

import posterity as po
from posterity.results import Finding, Pool, Verdict

PASSED = Verdict((Finding("convergence", "passed", "Independent draws."),))
Y = np.random.default_rng(0).normal(1, 1, 24)


def normal_mean(y=Y, prior_sd=3.0, noise=1.0, **options):
    return po.Problem(
        po.Prior({"mu": po.priors.Normal(0, prior_sd)}),
        lambda theta, rng: rng.normal(theta, noise),
        y,
        batched=True,
        replicates=True,
        log_density=lambda theta, x: stats.norm.logpdf(x, theta, noise)[:, 0],
        **options,
    )


def refitted(y, prior_sd=3.0, noise=1.0):
    y = y[~np.isnan(y)]
    variance = 1 / (prior_sd**-2 + len(y) / noise**2)
    return variance * y.sum() / noise**2, variance


def exact(problem, verdict=PASSED, **model):
    mean, variance = refitted(problem.observed[:, 0], **model)
    draws = np.random.default_rng(1).normal(mean, variance**0.5, (4000, 1))
    known = problem.prior, problem.observed, verdict
    return po.Posterior(Pool(draws), ("mu",), *known, simulate=problem.simulate, problem=problem)


def by_refitting(y, labels, prior_sd=3.0, noise=1.0):
    scores = []
    for label in dict.fromkeys(labels[~np.isnan(y)]):
        mean, variance = refitted(y[labels != label], prior_sd, noise)
        own = y[(labels == label) & ~np.isnan(y)]
        law = stats.multivariate_normal(
            np.full(len(own), mean), variance + noise**2 * np.eye(len(own))
        )
        scores.append(law.logpdf(own))
    return np.array(scores)


def test_points_and_groups_agree_with_refitting():
    y, subjects = np.where(np.arange(24) == 5, np.nan, Y), np.tile(list("dacbfe"), 4)
    posterior = exact(normal_mean(y, coords={"subject": subjects}))
    points, groups = posterior.loo(), posterior.loo("subject")
    np.testing.assert_allclose(points.pointwise, by_refitting(y, np.arange(24)), atol=0.03)
    np.testing.assert_allclose(groups.pointwise, by_refitting(y, subjects), atol=0.06)
    assert groups.labels == tuple("dacbfe") and "row 6" not in points.labels
    assert np.array_equal(posterior.loo(list(subjects)).pointwise, groups.pointwise)
    assert points.verdict.status == groups.verdict.status == "passed"
    assert 0.5 < points.effective_parameters < 1.5


def test_a_point_that_moves_the_posterior_far_is_never_passed_with_a_wrong_score():
    y = np.array([0.1, -0.3, 0.4, 14.0])
    result = exact(normal_mean(y)).loo()
    is_right = np.abs(result.pointwise - by_refitting(y, np.arange(4))) < 0.3
    assert is_right[result.is_reliable].all()
    assert (result.verdict.status == "passed") == result.is_reliable.all()


def test_an_unchecked_posterior_gives_no_pass():
    assert exact(normal_mean(), Verdict()).loo().verdict.status == "doubtful"


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("site", "'site' is not a column of coords, which has subject"),
        ([1, 2], "a label for each of the 24 rows"),
        (["a"] * 24, "only one"),
        (["a"] * 23 + [None], "row 24 has no label"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(po.InputError, match=message):
        exact(normal_mean(coords={"subject": np.arange(24) // 4})).loo(groups)


def test_models_are_compared_by_loo_beside_the_evidence():
    settings = {"vague": {"prior_sd": 1e30}, "noisy": {"noise": 4.0}}
    models = {name: normal_mean(**each) for name, each in settings.items()}
    posteriors = {
        name: po.Posterior(**vars(exact(models[name], **each)) | {"log_evidence": evidence})
        for (name, each), evidence in zip(settings.items(), (-100.0, -60.0), strict=True)
    }
    result = po.compare_models(posteriors)
    table = result.summary()
    vague, noisy = (by_refitting(Y, np.arange(24), **each) for each in settings.values())
    np.testing.assert_allclose(table["loo"], [vague.sum(), noisy.sum()], atol=0.1)
    error = np.sqrt(24) * np.std(noisy - vague, ddof=1)
    np.testing.assert_allclose(table["loo_difference_error"], [0, error], rtol=0.05)
    assert "vague predicts left-out data clearly better" in result.verdict.notes[-1]


def reopened(tree):
    tree.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
    return xr.open_datatree(io.BytesIO(buffer.getvalue()), engine="h5netcdf").load()


def test_the_arviz_file_has_every_group_and_gives_the_same_loo():
    y = np.where(np.arange(24) == 5, np.nan, Y)
    posterior = exact(normal_mean(y, coords={"subject": np.arange(24) // 4}))
    tree = reopened(posterior.to_arviz(simulations=400))
    terms = tree["log_likelihood"]["x"]
    assert terms["subject"].values.tolist() == np.delete(np.arange(24) // 4, 5).tolist()
    expected = stats.norm.logpdf(np.delete(y, 5), tree["posterior"]["mu"].values[..., None])
    np.testing.assert_allclose(terms, expected)
    assert arviz_loo(tree).elpd == pytest.approx(posterior.loo().elpd, abs=0.02)
    for name in ("posterior", "prior"):
        datasets = tree[f"{name}_predictive"]["x"]
        noise = datasets - tree[name]["mu"].sel(draw=datasets["draw"])
        assert datasets.shape == (1, 400, 24, 1) and noise.std() == pytest.approx(1, abs=0.03)


def test_a_likelihood_term_that_no_parameter_moves_does_not_stop_arviz():
    def log_density(theta, x, covariates):
        return stats.norm.logpdf(x, theta * covariates)[:, 0]

    prior, gains = po.Prior({"mu": po.priors.Normal(0, 3)}), np.r_[0.0, np.ones(23)]
    problem = po.Problem(
        prior, None, Y, batched=True, replicates=True, covariates=gains, log_density=log_density
    )
    posterior = po.Posterior(
        **vars(exact(normal_mean(Y[1:])))
        | {"problem": problem, "observed": problem.observed, "simulate": None}
    )
    expected = stats.norm.logpdf(Y[0]) + by_refitting(Y[1:], np.arange(23)).sum()
    assert arviz_loo(posterior.to_arviz()).elpd == pytest.approx(expected, abs=0.1)
    assert posterior.loo().elpd == pytest.approx(expected, abs=0.1)
    assert posterior.loo().verdict.status == "passed"


def test_a_labelled_table_names_the_dimensions():
    observed = pd.DataFrame(np.ones((3, 2)), pd.Index([0, 1.5, 4], name="time"), ["a/b", "draw"])
    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, lambda theta, rng: rng.normal(theta, 1, (3, 2)), observed)
    known = prior, problem.observed
    posterior = po.Posterior(Pool(prior.sample(50)), ("mu",), *known, problem=problem)
    data = reopened(posterior.to_arviz(50))["observed_data"]["x"]
    assert data.dims == ("time", "observable") and data.sel(time=1.5, observable="a/b") == 1


@pytest.mark.parametrize("leverage", [0.4, 0.9999])
def test_a_point_that_alone_determines_a_parameter_is_never_reliable(leverage):
    """Each of 30 points has its own mean. Pareto's k alone lets several of them through."""
    sd = np.sqrt(leverage / (1 - leverage))

    def log_density(theta, x, covariates):
        return stats.norm.logpdf(x[:, 0], theta[np.arange(len(x)), covariates[:, 0].astype(int)])

    prior, y = po.Prior({"mu": po.priors.Normal(0, sd, shape=30)}), np.zeros(30)
    known = {"replicates": True, "covariates": np.arange(30), "log_density": log_density}
    problem = po.Problem(prior, None, y, batched=True, **known)
    draws = Pool(np.random.default_rng(0).normal(0, leverage**0.5, (4000, 30)))
    result = po.Posterior(draws, prior.names, verdict=PASSED, problem=problem).loo()
    is_right = np.abs(result.pointwise - stats.norm.logpdf(0, 0, np.hypot(1, sd))) < 0.1
    assert np.array_equal(result.is_reliable, is_right) and is_right.all() == (leverage < 0.5)
    assert (result.pareto_k < 0.7).any()
