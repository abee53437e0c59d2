"""Each place that takes θ or data gives for labelled values what it gives for ordered arrays."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toy_problems import PRIOR, toy

import posterity as po
from posterity.estimators import Training

RNG = np.random.default_rng(0)
THETA = PRIOR.sample(400)
X = THETA + 0.1 * RNG.standard_normal(THETA.shape)
BA = pd.DataFrame(THETA, columns=["a", "b"])[["b", "a"]]
UV = pd.DataFrame(X, columns=["u", "v"])
VU = UV[["v", "u"]]
QUICK = po.Estimator("gaussian", "linear", training=Training(max_steps=1))


def simulator(theta, rng):
    return theta + 0.1 * rng.standard_normal(theta.shape)


def posterior_draws(x, n, rng):
    return x + 0.1 * rng.standard_normal((n, 2))


def labelled_draws(x, n, rng):
    return pd.DataFrame(posterior_draws(x, n, rng), columns=["a", "b"])[["b", "a"]]


@pytest.fixture(scope="module")
def fitted():
    return QUICK.fit(BA, UV, PRIOR)


@pytest.fixture(scope="module")
def trained():
    problem = toy(simulator, UV.iloc[0], batched=True)
    return po.train(problem, estimator=QUICK, simulations=400, check_simulations=1, workers=1)


def test_a_prior():
    assert np.array_equal(PRIOR.log_prob(BA), PRIOR.log_prob(THETA))
    assert np.array_equal(PRIOR.to_scale(BA.iloc[0]), THETA[0])


def test_a_joint_prior_whose_draws_have_other_names_is_refused():
    class Joint:
        def sample(self, n, seed):
            return pd.DataFrame(seed.standard_normal((n, 2)), columns=["b", "a"])

        def log_prob(self, theta):
            return -0.5 * (theta**2).sum(axis=1)

    assert po.Prior(Joint(), names=["b", "a"]).sample(3).shape == (3, 2)
    with pytest.raises(po.InputError, match="labelled"):
        po.Prior(Joint(), names=["a", "b"])


def test_an_estimator(fitted, tmp_path):
    expected = QUICK.fit(THETA, X, PRIOR).log_prob(THETA, X)
    fitted.save(tmp_path / "fitted.zip")
    for each in (fitted, po.load_estimator(tmp_path / "fitted.zip")):
        assert np.allclose(each.log_prob(BA, VU), expected, atol=1e-4)
    assert fitted.score(BA, VU) == fitted.score(THETA, X)
    posterior = fitted.posterior(VU.iloc[0])
    assert np.array_equal(posterior.observed, X[0])
    assert np.array_equal(posterior.log_prob(BA), posterior.log_prob(THETA))
    assert QUICK.fit(BA, UV).names == ("b", "a")


def test_the_rows_of_pairs_are_matched_or_refused(fitted):
    theta, x = (each.rename_axis("run") for each in (BA, UV))
    assert np.array_equal(fitted.log_prob(theta[::-1], x), fitted.log_prob(THETA, X))
    with pytest.raises(po.InputError, match="may be mere row numbers"):
        QUICK.fit(BA[::-1], UV, PRIOR)


def test_a_trained_estimator(trained, tmp_path):
    trained.save(tmp_path / "trained.zip")
    loaded = po.load_estimator(tmp_path / "trained.zip")
    assert np.array_equal(loaded.sample(VU[:3], 5), trained.sample(X[:3], 5))
    assert np.array_equal(loaded.log_prob(BA, VU), trained.log_prob(THETA, X))
    with pytest.raises(po.InputError, match="lacks 'u'"):
        loaded.posterior({"v": 0.0, "w": 0.5})


def test_checks_on_pairs(trained):
    def results(posterior, theta, x, **options):
        verdict = po.check(posterior, pairs=(theta, x), draws=19, **options)
        return [finding.message for finding in verdict.findings]

    assert results(trained, BA, VU) == results(trained, THETA, X)
    assert results(trained, THETA[:, ::-1], X, names=["b", "a"]) == results(trained, THETA, X)
    expected = results(posterior_draws, THETA, X, names=["a", "b"])
    assert results(labelled_draws, BA[["a", "b"]], X) == expected
    draws = X[:, None] + 0.1 * RNG.standard_normal((len(X), 19, 2))
    saved = xr.Dataset(
        {"b": (("case", "draw"), draws[..., 1]), "a": (("case", "draw"), draws[..., 0])}
    )
    assert results(saved, BA[["a", "b"]], X) == results(draws, THETA, X, names=["a", "b"])


def test_another_tools_draws_for_a_problem():
    problem = toy(simulator, batched=True)
    plain, labelled = (
        po.check(each, problem, simulations=100, draws=19, workers=1)
        for each in (posterior_draws, labelled_draws)
    )
    assert plain.reasons == labelled.reasons


def test_two_samples():
    assert po.checks.c2st(BA[:200], BA[["a", "b"]][200:], folds=1) < 0.65


@pytest.mark.parametrize(
    "truth", [[0.3, 0.7], np.array([0.3, 0.7]), pd.Series({"b": 0.7, "a": 0.3})]
)
def test_the_truth_in_a_plot(fitted, truth):
    figure = po.report.plot_marginals(fitted.posterior(X[0]), truth=truth)
    assert [axes.lines[-1].get_xdata()[0] for axes in figure.axes[:2]] == [0.3, 0.7]
