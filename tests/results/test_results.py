import numpy as np
import pytest
from arviz_stats import summary
from scipy import stats

import posterity as po
from posterity.results import Finding, Pool

PRIOR = po.Prior({"<b>": po.priors.Normal(0, 1), "draw": po.priors.LogUniform(1, 10)})


def verdict(*statuses):
    return po.Verdict(tuple(Finding("check", status, f"Is {status}.") for status in statuses))


@pytest.fixture
def posterior():
    pool = Pool(PRIOR.sample(5000))
    return po.Posterior(pool, PRIOR.names, PRIOR, np.array([1.0, np.nan]), verdict("passed"))


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ((), "doubtful"),
        (("note",), "doubtful"),
        (("passed", "note"), "passed"),
        (("passed", "doubtful"), "doubtful"),
        (("failed", "doubtful", "passed"), "failed"),
    ],
)
def test_the_verdict_is_the_worst_finding_and_needs_one(statuses, expected):
    assert verdict(*statuses).status == expected


def test_reasons_put_the_worst_first():
    assert verdict("passed", "doubtful", "failed").reasons == ["Is failed.", "Is doubtful."]


def test_a_pool_never_repeats_a_draw(posterior):
    assert len(np.unique(posterior.sample(5000), axis=0)) == 5000
    with pytest.raises(po.InputError, match="holds 5,000 distinct draws"):
        posterior.sample(5001)


def test_summaries(posterior):
    row = posterior.summary().loc["<b>"]
    levels = stats.norm.ppf([0.025, 0.25, 0.5, 0.75, 0.975])
    np.testing.assert_allclose(row, [0, 1, *levels], atol=0.15)
    theirs = summary(posterior.to_arviz(), kind="stats", round_to="none")
    np.testing.assert_allclose(theirs["mean"].astype(float), posterior.summary()["mean"])
    assert "&lt;b&gt;" in posterior._repr_html_()


def test_saving(posterior, tmp_path):
    posterior.save(tmp_path / "saved")
    loaded = po.load_posterior(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.sample(9, seed=2), posterior.sample(9, seed=2))
    assert loaded.verdict.reasons == posterior.verdict.reasons
    with pytest.raises(po.InputError, match="no simulator"):
        loaded.predictive(3)
    problem = po.Problem(PRIOR, lambda theta, rng: theta, [0.0, 0.0], batched=True)
    assert po.load_posterior(tmp_path / "saved", problem=problem).predictive(3).shape == (3, 2)
