import numpy as np
import pandas as pd
import pytest
from known_problems import failing
from scipy import stats

import posterity as po
from posterity.results import Conditioned


def normal_model(prior_sd, observed=(2.0,), likelihood=False, **options):
    """The evidence of one value is N(0, 1 + prior_sd²)."""
    observed = np.array(observed)
    width = 1 if options.get("replicates") else len(observed)
    if likelihood:
        options["log_likelihood"] = lambda t: stats.norm.logpdf(observed, t).sum(axis=1)

    def simulator(theta, rng):
        return theta + rng.standard_normal((len(theta), width))

    prior = po.Prior({"mu": po.priors.Normal(0, prior_sd)})
    return po.Problem(prior, simulator, observed, batched=True, **options)


def truth(prior_sds, observed=(2.0,), odds=1):
    n = len(observed)
    evidence = [
        stats.multivariate_normal(np.zeros(n), np.eye(n) + sd**2).pdf(observed) for sd in prior_sds
    ]
    return np.multiply(evidence, odds) / np.multiply(evidence, odds).sum()


def assert_within_its_error(result, expected, largest):
    assert np.all(np.abs(result.probabilities - expected) < 3.5 * result.errors)
    assert 0 < result.errors.max() < largest
    assert result.verdict.status == "passed", result.verdict


@pytest.mark.parametrize(
    ("method", "simulations", "largest"),
    [
        ("exact", 200_000, 0.005),
        ("abc", 30_000, 0.03),
        ("classifier", 3000, 0.05),
        pytest.param("jana", 10_000, 0.05, marks=pytest.mark.slow),
    ],
)
def test_three_models_with_prior_odds(method, simulations, largest):
    sds, odds = {"narrow": 0.2, "middling": 2, "wide": 8}, {"wide": 2, "narrow": 1, "middling": 1}
    models = {name: normal_model(sd, likelihood=method == "exact") for name, sd in sds.items()}
    result = po.compare_models(models, method, prior=odds, simulations=simulations, workers=1)
    assert_within_its_error(result, truth(sds.values(), odds=[1, 1, 2]), largest)
    assert list(result.summary().index) == list(sds)
    assert result.method == method


@pytest.mark.parametrize("replicates", [False, True])
def test_abc_learns_what_tells_models_apart(replicates):
    observed = np.random.default_rng(0).normal(0.5, 1, 8)
    models = [normal_model(sd, observed, replicates=replicates) for sd in (0.1, 1)]
    result = po.compare_models(models, "abc", simulations=80_000, workers=1)
    np.testing.assert_allclose(result.probabilities, truth([0.1, 1], observed), atol=0.07)
    assert "summaries" in result.verdict.notes[0]


@pytest.mark.parametrize(("method", "simulations"), [("abc", 20_000), ("auto", 3000)])
def test_a_model_that_fails_half_the_time_has_half_the_evidence(method, simulations):
    sound = po.Problem(
        failing().prior, lambda t, rng: rng.standard_normal(t.shape), [0.1], batched=True
    )
    result = po.compare_models([failing(), sound], method, simulations=simulations, workers=1)
    assert_within_its_error(result, [1 / 3, 2 / 3], 0.05)


def test_a_model_that_fits_badly_loses_without_spoiling_the_verdict():
    models = [normal_model(sd, [12.0], likelihood=True) for sd in (0.1, 10)]
    posteriors = [po.infer(model, simulations=200_000, workers=1) for model in models]
    result = po.compare_models(posteriors)
    assert np.log(result.probabilities) == pytest.approx(np.log(truth([0.1, 10], [12.0])), abs=0.1)
    assert result.verdict.status == "passed"
    assert result.summary()["log_evidence"].tolist() == [each.log_evidence for each in posteriors]


@pytest.mark.parametrize("method", ["abc", "classifier"])
def test_data_that_no_model_makes_fail(method):
    models = [normal_model(sd, [500.0]) for sd in (1, 2)]
    assert po.compare_models(models, method, simulations=500, workers=1).verdict.status == "failed"


def test_the_same_seed_repeats():
    models = [normal_model(1), normal_model(3)]
    a, b, c = (
        po.compare_models(models, "abc", simulations=2000, seed=s, workers=1) for s in (0, 0, 1)
    )
    assert a.probabilities[0] == b.probabilities[0] != c.probabilities[0]


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {}, "at least two"),
        (normal_model(1, [3.0]), {}, "different observed data"),
        (normal_model(1, summary=np.square), {}, "same summary"),
        (normal_model(2), {"method": "exact"}, "model 1 has none"),
        (normal_model(2), {"method": "npe"}, "method must be one of"),
        (normal_model(2), {"prior": [1, -1]}, "positive number"),
        (normal_model(2), {"prior": {"a": 1}}, "must name the models"),
        (
            normal_model(2),
            {"method": po.methods.AbcSmc(), "simulations": 300, "workers": 1},
            "no log evidence",
        ),
    ],
)
def test_bad_comparisons_are_refused(other, options, message):
    with pytest.raises(po.InputError, match=message):
        po.compare_models([normal_model(1), *filter(None, [other])], **options)


def test_the_evidence_of_a_summary_is_not_held_against_that_of_other_numbers():
    observed = np.array([0.5, 1.0])

    def learned_from(x):
        distribution = Conditioned(None, np.array(x))
        return po.Posterior(distribution, ("mu",), None, observed, method="jana", log_evidence=-1.0)

    for other in (learned_from(observed), normal_model(1, observed, likelihood=True)):
        with pytest.raises(po.InputError, match="same summary, and that of model 2 differs"):
            po.compare_models([learned_from([0.75]), other])
    alike = po.compare_models([learned_from([0.75]), learned_from([0.75])])
    assert alike.probabilities.tolist() == [0.5, 0.5]


def test_labelled_odds_are_matched_by_name():
    prior = po.Prior({"a": po.priors.Normal(0, 1)})
    model = po.Posterior(prior, prior.names, observed=np.zeros(1), log_evidence=0.0)
    odds = pd.Series({"second": 3.0, "first": 1.0})
    result = po.compare_models({"first": model, "second": model}, prior=odds)
    np.testing.assert_allclose(result.probabilities, [0.25, 0.75])
